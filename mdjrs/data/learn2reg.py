"""The Learn2Reg challenge's data set layout, and its submission files."""

import json
import re
from pathlib import Path

import nibabel
import numpy as np

from mdjrs.data.cases import Case, Side
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, apply_affine
from mdjrs.io.files import atomic, read_text

LISTS = {"registration_test": "test", "registration_val": "val", "training_paired_images": "train"}


def read_cases(path: Path) -> list[Case]:
    """Validation cases are listed for training too, and are taken out of it here."""
    cases: list[Case] = []
    try:
        listing = json.loads(read_text(path))
        for key, split in LISTS.items():
            held = {side.image for case in cases for side in (case.moving, case.fixed)}
            for entry in listing.get(key) or []:
                names = ("fixed", "moving") if "fixed" in entry else ("0", "1")
                fixed, moving = (_side(path.parent / entry[name]) for name in names)
                if not {fixed.image, moving.image} & held:
                    cases.append(Case(f"{_number(fixed)}_{_number(moving)}", moving, fixed, split))
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a Learn2Reg data set file: {error!r}") from None
    if not cases:
        raise InputError(f"{path} lists no pairs under {', '.join(LISTS)}")
    return cases


def _side(image: Path) -> Side:
    def beside(kind: str) -> Path | None:
        path = image.parents[1] / image.parent.name.replace("images", kind) / image.name
        return path.resolve() if path != image and path.is_file() else None

    return Side(image.resolve(), beside("labels"), beside("masks"))


def _number(side: Side) -> str:
    found = re.search(r"_(\d{4})_\d{4}\.", side.image.name)
    if not found:
        raise InputError(f"{side.image.name} is not named like TASK_0001_0000.nii.gz")
    return found[1]


def write_submission(
    folder: Path, case: Case, vectors_mm: np.ndarray, fixed: Grid, moving: Grid
) -> None:
    """The moving voxel less the fixed voxel, in nibabel's axis order."""
    index = np.moveaxis(np.indices(fixed.shape, np.float32), 0, -1)
    voxels = apply_affine(moving.inverse, apply_affine(fixed.affine, index) + vectors_mm) - index
    displacement = np.moveaxis(voxels[..., ::-1].T, 0, -1).astype(np.float32)
    with atomic(folder / f"disp_{_number(case.fixed)}_{_number(case.moving)}.nii.gz") as scratch:
        nibabel.save(nibabel.Nifti1Image(displacement, np.eye(4)), scratch)
