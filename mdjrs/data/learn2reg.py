"""The Learn2Reg challenge's data set layout, and its submission files."""

import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from mdjrs.data.cases import Case, Side
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.points import transformed, voxel_points
from mdjrs.io import nifti
from mdjrs.io.files import atomic, read_text

LISTS = {"registration_test": "test", "registration_val": "val", "training_paired_images": "train"}
NAME = re.compile(r"_(\d{4})_(\d{4})\.")  # The case, and the modality.


def read_cases(path: Path) -> list[Case]:
    """Held-out patients are listed for training too, and are taken out of it here."""
    cases: list[Case] = []
    try:
        listing = json.loads(read_text(path))
        for key, split in LISTS.items():
            held = {_patient(side.image) for case in cases for side in (case.moving, case.fixed)}
            pairs = [pair for entry in listing.get(key) or [] for pair in _pairs(entry)]
            if split == "train" and not pairs:
                pairs = _among_patients(listing.get("training") or [], held)
            for pair in pairs:
                fixed, moving = (_side(path.parent / name) for name in pair)
                if not {_patient(fixed.image), _patient(moving.image)} & held:
                    cases.append(Case(_pair_name(fixed, moving), moving, fixed, split))
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a Learn2Reg data set file: {error!r}") from None
    if not cases:
        raise InputError(f"{path} lists no pairs under {', '.join(LISTS)} or training")
    return cases


def _pairs(entry: dict[str, str]) -> list[tuple[str, str]]:
    """As (fixed, moving). An entry may list a patient's modalities by number instead."""
    if "fixed" in entry:
        return [(entry["fixed"], entry["moving"])]
    return [(entry["0"], entry[key]) for key in sorted(entry) if key.isdigit() and key != "0"]


def _among_patients(training: list | dict, held: set[tuple[str, str]]) -> list[tuple[str, str]]:
    """An unpaired task's scans, two patients a pair, so that a validation split can part them."""
    lists = training.values() if isinstance(training, dict) else [training]
    by_modality = defaultdict(list)
    for name in sorted({entry["image"] for entries in lists for entry in entries}):
        if _patient(Path(name)) not in held:
            by_modality[_numbers(Path(name))[1]].append(name)
    fixed, *others = [by_modality[modality] for modality in sorted(by_modality)] or [[]]
    sides = [(fixed, moving) for moving in others] or [(fixed[::2], fixed[1::2])]
    return [
        (a[n % len(a)], b[n % len(b)]) for a, b in sides if b for n in range(max(len(a), len(b)))
    ]


def _side(image: Path) -> Side:
    def beside(kind: str) -> Path | None:
        path = image.parents[1] / image.parent.name.replace("images", kind) / image.name
        return path.resolve() if path != image and path.is_file() else None

    # The name says which case it is, so a link is not followed.
    return Side(image.parent.resolve() / image.name, beside("labels"), beside("masks"))


def _patient(image: Path) -> tuple[str, str]:
    """A case's number is its own only within its folder."""
    return image.parent.name, _numbers(image)[0]


def _numbers(image: Path) -> tuple[str, str]:
    if not (found := NAME.search(image.name)):
        raise InputError(f"{image.name} is not named like TASK_0001_0000.nii.gz")
    return found[1], found[2]


def _pair_name(fixed: Side, moving: Side) -> str:
    """As the challenge's evaluation looks for it: short for the usual modalities, else in full."""
    (case_f, modality_f), (case_m, modality_m) = _numbers(fixed.image), _numbers(moving.image)
    if modality_f == modality_m or (modality_f, modality_m) == ("0000", "0001"):
        return f"{case_f}_{case_m}"
    return f"{case_f}_{modality_f}_{case_m}_{modality_m}"


def submission_file(folder: Path, case: Case) -> Path:
    return folder / "submission" / f"disp_{_pair_name(case.fixed, case.moving)}.nii.gz"


def write_submission(path: Path, field: Scan, moving: Grid) -> None:
    """The moving voxel less the fixed voxel, in nibabel's axis order."""
    grid = field.grid
    there = transformed(moving.inverse, voxel_points(grid) + np.moveaxis(field.array, -1, 0))
    displacement = there - np.indices(grid.shape, np.float32)
    in_voxels = nifti.grid_from_ras(grid.shape[::-1], np.eye(4))
    with atomic(path) as scratch:
        nifti.write_series(scratch, displacement[::-1], grid.dims, in_voxels)
