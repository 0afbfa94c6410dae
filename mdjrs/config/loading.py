"""YAML files and KEY=VALUE overrides, read strictly."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from mdjrs.config.schema import Config
from mdjrs.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the named configs inside the package; a checkout has them beside it.
NAMED_CONFIGS = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars (`2e-5` is a number, `off` is a word), and no key twice."""

    yaml_implicit_resolvers: dict = {}  # noqa: RUF012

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
    settings = flatten(read_yaml(path))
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
    known = dict(schema_keys())
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in known:
            if value is None and any(name.startswith(f"{key}.") for name in known):
                continue  # A section whose lines are all commented out.
            raise InputError(f"unknown config key '{key}'; did you mean '{nearest(key, known)}'?")
        *sections, leaf = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[leaf] = value
    try:
        return Config.model_validate(tree)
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
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
