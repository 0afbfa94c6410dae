"""YAML files and KEY=VALUE overrides, read strictly."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from mdjrs.config.migration import migrated
from mdjrs.config.plan import Plan
from mdjrs.config.schema import WEIGHT_FILES, Config
from mdjrs.errors import InputError

Settings = dict[str, Any]  # By dotted key.
Schema = TypeVar("Schema", bound=Config)
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the named configs inside the package; a checkout has them beside it.
NAMED_CONFIGS = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars (`2e-5` is a number, `off` is a word), and no key twice."""

    yaml_implicit_resolvers: dict = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                line = key.start_mark.line + 1
                raise yaml.YAMLError(f"line {line}: the key '{key.value}' is repeated")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None
    )


def find_config(name: str | Path) -> Path:
    """A path, or the name of a config that comes with the package, such as `paper`."""
    named = NAMED_CONFIGS / Path(str(name).removeprefix("configs/")).with_suffix(".yaml")
    for path in (Path(name), named):
        if path.is_file():
            return path
    known = sorted(
        p.relative_to(NAMED_CONFIGS).with_suffix("").as_posix()
        for p in NAMED_CONFIGS.rglob("*.yaml")
    )
    raise InputError(f"there is no config file {name}; the named ones are {', '.join(known)}")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        tree = yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid UTF-8 YAML: {error}") from None
    if not isinstance(tree, dict | None):
        raise InputError(f"{path} must hold `key: value` lines")
    return tree or {}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested and dotted keys alike, as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        entries = flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
        if repeated := flat.keys() & entries.keys():
            raise InputError(f"the key '{min(repeated)}' is repeated")
        flat |= entries
    return flat


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not '{override}'")
        try:
            entries = flatten({key.strip(): yaml.load(text, _Loader)})
        except yaml.YAMLError:
            raise InputError(f"--set {key}: '{text}' is not a YAML value") from None
        if not entries:
            raise InputError(f"--set {override} sets no key")
        settings |= entries
    return settings


def read_settings(name: str | Path) -> dict[str, Any]:
    """A config file's dotted keys. Its `data.pairs` is relative to the file."""
    path = find_config(name)
    settings = migrated(flatten(read_yaml(path)))
    if isinstance(pairs := settings.get("data.pairs"), str):
        settings["data.pairs"] = str((path.parent / Path(pairs).expanduser()).resolve())
    return settings


def schema_keys(
    model: type[BaseModel] = Config, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from schema_keys(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def nearest(word: str, known: Iterable[str]) -> str:
    """The most similar name, favouring one that ends as `word` does."""

    def likeness(name: str) -> float:
        pairs = (word, name), (word.split(".")[-1], name.split(".")[-1])
        return sum(difflib.SequenceMatcher(None, a.lower(), b).ratio() for a, b in pairs)

    return max(known, key=likeness)


def build_config(settings: Mapping[str, Any]) -> Config:
    return _build(Config, settings)


def build_plan(settings: Mapping[str, Any]) -> Plan:
    return _build(Plan, settings)


def given_settings(config: Config) -> Settings:
    """The keys that were set, and not left to a default."""
    return flatten(config.model_dump(mode="json", exclude_unset=True, exclude_none=True))


def all_settings(config: Config) -> Settings:
    return flatten(config.model_dump(mode="json"))


def _build(schema: type[Schema], settings: Mapping[str, Any]) -> Schema:
    known = dict(schema_keys())
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in known and not key.startswith("options."):
            if value is None and any(name.startswith(f"{key}.") for name in known):
                continue  # A section whose lines are all commented out.
            raise InputError(f"unknown config key '{key}'; did you mean '{nearest(key, known)}'?")
        *sections, leaf = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[leaf] = value
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def explain(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']} (it is {fault['input']!r})"
        if fault["loc"]
        else fault["msg"].removeprefix("Value error, ")
        for fault in error.errors()
    )


def load_config(path: str | Path | None = None, overrides: Iterable[str] = ()) -> Config:
    """The defaults, then a file or named config, then KEY=VALUE overrides."""
    return build_config((read_settings(path) if path else {}) | parse_overrides(overrides))


def dump_config(config: Config) -> str:
    """A plan whole; of a config only what was set, so that its method's defaults still apply."""
    tree = config.model_dump(mode="json", exclude_unset=not isinstance(config, Plan))
    tree = {"format_version": config.format_version} | tree
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def shareable(plan: Plan) -> dict[str, Any]:
    """The plan as a model file and W&B hold it: with names in place of this machine's paths."""
    tree = plan.model_dump(mode="json")
    for section, key in (("data", "pairs"), ("data", "cache"), ("train", "init")):
        tree[section][key] = tree[section][key] and Path(tree[section][key]).name
    if (weights := Path(plan.gate.weights)).suffix in WEIGHT_FILES or weights.is_absolute():
        tree["gate"]["weights"] = weights.name
    return tree
