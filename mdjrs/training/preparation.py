"""Training pairs, aligned without labels and stored where the bank can read them."""

import hashlib
import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mdjrs import __version__
from mdjrs.config.plan import PlannedData
from mdjrs.data.cases import Case
from mdjrs.data.prepare import Layers, write_prepared
from mdjrs.geometry.transform import Transform
from mdjrs.io.fingerprint import fingerprint
from mdjrs.methods.model import Model
from mdjrs.registration.pipeline import align, sources_of
from mdjrs.training.progress import map_with_progress
from mdjrs.training.ranks import Ranks


def prepared_files(
    cases: Sequence[Case], data: PlannedData, folder: Path, ranks: Ranks
) -> list[Path]:
    """Align and store the pairs that are not yet in the cache, or else in `folder`."""
    home = Path(data.cache or folder).expanduser()
    files = ranks.map(lambda case: home / f"{_name(case, data)}.npy", cases)
    _prepare(cases, files, data, ranks)
    return files


def realigned_files(
    cases: Sequence[Case],
    first: Sequence[Path],
    model: Model,
    folder: Path,
    ranks: Ranks,
    seconds: float,
) -> list[Path]:
    """Align again with the model, for at most `seconds`. Other pairs keep their `first` file."""
    files = [folder / f"realigned-{file.name}" for file in first]
    _prepare(cases, files, model.plan.data, ranks, model, time.monotonic() + seconds)
    made = ranks.map(_is_sound, files)
    return [new if sound else old for old, new, sound in zip(first, files, made, strict=True)]


def _prepare(
    cases: Sequence[Case],
    files: Sequence[Path],
    data: PlannedData,
    ranks: Ranks,
    model: Model | None = None,
    deadline: float = math.inf,
) -> None:
    def prepare(index: int) -> None:
        if time.monotonic() >= deadline:
            return
        moving, fixed = sources_of(cases[index], ranks.device)
        start = aligned = Transform.identity(fixed.grid.dims)
        if data.align != "none":
            alignment = align(moving, fixed, model, stop_after=data.align)
            start, aligned = alignment.transforms["translation"], alignment.transform
        write_prepared(files[index], moving, fixed, start, aligned, data)

    missing = [index for index, sound in enumerate(ranks.map(_is_sound, files)) if not sound]
    map_with_progress("realign" if model else "align", prepare, missing, ranks)


def _is_sound(file: Path) -> bool:
    try:
        return bool(np.isfinite(np.load(file, mmap_mode="r")).all())
    except (OSError, ValueError, EOFError):
        return False


def _name(case: Case, data: PlannedData) -> str:
    """After all that a prepared pair depends on."""
    paths = [path for side in (case.moving, case.fixed) for path in (side.image, side.mask)]
    contents = [path and fingerprint(path) for path in paths]
    layout = data.model_dump(include={"spacing_mm", "size_px", "intensity", "align"})
    facts = __version__, Layers._fields, contents, layout
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
