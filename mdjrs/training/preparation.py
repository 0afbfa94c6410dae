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
from mdjrs.data.check import read_labels
from mdjrs.data.prepare import Layers, write_prepared
from mdjrs.io.fingerprint import fingerprint
from mdjrs.methods.model import Model
from mdjrs.registration.pipeline import align_pairs
from mdjrs.registration.request import Options
from mdjrs.training.batches import in_batches, pairs_of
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
    def prepare(batch: Sequence[int]) -> list[None]:
        if time.monotonic() >= deadline:
            return []
        pairs = pairs_of([cases[index] for index in batch], ranks.device)
        motions = [(pair.transform, pair.transform) for pair in pairs]
        if data.align != "none":
            alignments = align_pairs(pairs, model, Options(data.align))
            motions = [(found.transforms["translation"], found.transform) for found in alignments]
        for index, pair, (start, aligned) in zip(batch, pairs, motions, strict=True):
            case, labels = cases[index], None
            if _labels_train(case, data):
                labels = read_labels(case.moving), read_labels(case.fixed)
            write_prepared(files[index], pair.moving, pair.fixed, start, aligned, data, labels)
        return []

    missing = [index for index, sound in enumerate(ranks.map(_is_sound, files)) if not sound]
    in_batches(prepare, missing, ranks, "realign" if model else "align")


def _labels_train(case: Case, data: PlannedData) -> bool:
    return bool(data.label_ids) and case.labelled


def _is_sound(file: Path) -> bool:
    try:
        return bool(np.isfinite(np.load(file, mmap_mode="r")).all())
    except (OSError, ValueError, EOFError):
        return False


def _name(case: Case, data: PlannedData) -> str:
    """After all that a prepared pair depends on."""
    paths = [path for side in (case.moving, case.fixed) for path in (side.image, side.mask)]
    paths += [case.moving.labels, case.fixed.labels] if _labels_train(case, data) else []
    contents = [path and fingerprint(path) for path in paths]
    layout = data.model_dump(
        include={"spacing_mm", "size_px", "intensity", "align", "blank_background", "label_ids"}
    )
    facts = __version__, Layers._fields, contents, layout
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
