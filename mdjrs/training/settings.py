"""A run's settings: what the user gave, over a model to start from or the run to resume."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mdjrs.config.loading import Settings, all_settings, flatten, parse_overrides, read_settings
from mdjrs.config.plan import Plan
from mdjrs.errors import InputError

BUDGET = ("train.minutes", "train.steps")
# These may differ when a run is resumed: none changes what the run is.
FREE_ON_RESUME = (
    *BUDGET,
    *("train.log_steps", "train.checkpoint_seconds", "train.precision", "train.graphs"),
    *("data.cache", "wandb."),
)
# These decide what a model's weights mean, so a run that starts from them takes these too.
INHERITED = (
    *("method", "options.", "size", "generator.", "discriminator.", "registrar."),
    *("data.intensity", "data.blank_background", "data.resolution_px"),
)

Overrides = Mapping[str, Any] | Iterable[str]


def given_by_user(
    config: str | Path | None, overrides: Overrides, paths: Mapping[str, str | Path | None]
) -> Settings:
    """A file, then the overrides, then the paths that have flags of their own."""
    given = read_settings(config) if config else {}
    given |= flatten(overrides) if isinstance(overrides, Mapping) else parse_overrides(overrides)
    for key, path in paths.items():
        if path := path or given.get(key):
            given[key] = str(Path(str(path)).expanduser().resolve())
    return given


def inherited(start: Plan) -> Settings:
    return {key: value for key, value in all_settings(start).items() if key.startswith(INHERITED)}


def resumed(stored: Settings, given: Settings) -> Settings:
    """A null or `auto` asks for a derived value, which the stored settings hold."""
    return stored | {
        key: value
        for key, value in given.items()
        if key.startswith(FREE_ON_RESUME) or not (stored and value in (None, "auto"))
    }


def require_same_run(stored: Settings, plan: Plan, folder: Path) -> None:
    now = all_settings(plan)
    for key, value in stored.items():
        if value != now[key] and not key.startswith(FREE_ON_RESUME):
            raise InputError(
                f"{folder} was started with {key}={value}, so it cannot resume with {now[key]}"
            )
