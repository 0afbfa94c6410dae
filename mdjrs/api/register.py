"""Two scans in, and everything that follows from their transform out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk
import torch

from mdjrs.data.check import require_contrast, require_placed
from mdjrs.data.domains import Domain
from mdjrs.data.source import sources
from mdjrs.errors import expendable
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.transform import Transform, resample
from mdjrs.io.files import protect_inputs, staged, write_json
from mdjrs.io.images import ImageLike, name_of, read_scan, write_scan
from mdjrs.io.itk import to_itk
from mdjrs.registration.pipeline import Alignment, align, check_stage
from mdjrs.registration.result import on_grid
from mdjrs.reports.pictures.paint import write_picture
from mdjrs.reports.pictures.panels import overlay_panel

if TYPE_CHECKING:
    from mdjrs.methods.model import Model

FIELD_FILE, LABELS_FILE = "field.nii.gz", "moved_labels.nii.gz"
OUTPUT_FILES = (
    FIELD_FILE,
    "inverse_field.nii.gz",
    "moved.nii.gz",
    "jacobian.nii.gz",
    "overlay.png",
    "registration.json",
    LABELS_FILE,
)
# Refinement brings unrelated images nearly this far, in 2D and in 3D.
POOR_SCORE = {2: 0.3, 3: 0.2}


@dataclass(frozen=True, eq=False)
class Registration:
    """A result. Its images are SimpleITK's, and are computed when asked for."""

    moving: Scan
    fixed: Scan
    alignment: Alignment
    transform: Transform
    vectors_mm: np.ndarray
    determinant: np.ndarray
    inputs: tuple[Path, ...]

    @property
    def field(self) -> sitk.Image:
        """On the fixed grid, in LPS millimetres, from a fixed point to its moving point."""
        return to_itk(self.vectors_mm.astype(np.float64), self.fixed.grid)

    @property
    def inverse_field(self) -> sitk.Image:
        return to_itk(self._inverse_mm().astype(np.float64), self.moving.grid)

    @property
    def moved(self) -> sitk.Image:
        return to_itk(resample(self.moving, self.fixed.grid, self.transform).array, self.fixed.grid)

    @property
    def jacobian(self) -> sitk.Image:
        return to_itk(self.determinant, self.fixed.grid)

    @property
    def scores(self) -> dict[str, float]:
        """The label-free score `before`, and after each stage. 1 is a perfect match."""
        return self.alignment.scores

    @cached_property
    def folds(self) -> int:
        return int((self.determinant <= 0).sum())

    @cached_property
    def warnings(self) -> list[str]:
        found = list(self.alignment.warnings)
        if (
            max(self.vectors_mm.max(), -self.vectors_mm.min())
            < 0.25 * self.fixed.grid.spacing_mm.min()
        ):
            found.append(
                "nothing moved: the scans were aligned already, or no better match was found"
            )
        least = POOR_SCORE[self.fixed.grid.dims] if "refinement" in self.scores else 0.03
        if self.alignment.score < max(least, self.scores["before"] - 0.02):
            found.append(
                "the result looks wrong: the scans match poorly; do they show the same anatomy?"
            )
        if self.folds:
            found.append(
                f"the field folds at {self.folds} voxels; the later stages would remove them"
            )
        return found

    def move_labels(self, labels: ImageLike) -> sitk.Image:
        moved = resample(
            read_scan(labels, labels=True), self.fixed.grid, self.transform, labels=True
        )
        return to_itk(moved.array, moved.grid)

    def _inverse_mm(self) -> np.ndarray:
        return self.transform.inverse().vectors_mm(self.moving.grid)

    def save(self, folder: str | Path, moving_labels: ImageLike | None = None) -> None:
        """Write every output, or none."""
        folder, grid = Path(folder), self.fixed.grid
        protect_inputs([folder / name for name in OUTPUT_FILES], [*self.inputs, moving_labels])
        with staged(folder) as scratch:
            write_scan(scratch / FIELD_FILE, Scan(self.vectors_mm, grid))
            write_scan(scratch / "inverse_field.nii.gz", Scan(self._inverse_mm(), self.moving.grid))
            write_scan(scratch / "moved.nii.gz", resample(self.moving, grid, self.transform))
            write_scan(scratch / "jacobian.nii.gz", Scan(self.determinant, grid))
            with expendable("overlay.png"):
                overlay = overlay_panel(self.moving, self.fixed, self.transform)
                write_picture(scratch / "overlay.png", overlay)
            write_json(
                scratch / "registration.json",
                {"scores": self.scores, "folds": self.folds, "warnings": self.warnings},
            )
            if moving_labels is not None:
                labels = read_scan(moving_labels, labels=True)
                write_scan(
                    scratch / LABELS_FILE, resample(labels, grid, self.transform, labels=True)
                )
            left_out = [name for name in OUTPUT_FILES if not (scratch / name).exists()]
        for name in left_out:  # An earlier field's would pass for this one's.
            (folder / name).unlink(missing_ok=True)


def register(
    moving: ImageLike,
    fixed: ImageLike,
    model: Model | str | Path | None = None,
    *,
    stop_after: str = "refinement",
    moving_mask: ImageLike | None = None,
    fixed_mask: ImageLike | None = None,
    reverse: bool = False,
    device: torch.device | str | None = None,
) -> Registration:
    """Align `moving` to `fixed`. Each is a path or a SimpleITK image.

    A model tells from the intensities which of its domains each scan is of. Where they leave
    doubt, `reverse` says that the moving scan is of the domain that was fixed in training.
    """
    check_stage(stop_after, model is not None)
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if isinstance(model, str | Path):
        from mdjrs.methods.model import load_model  # Not needed without a model, and slow.

        model = load_model(model, device)
    scans, masks = [], []
    for role, image, mask in (("moving", moving, moving_mask), ("fixed", fixed, fixed_mask)):
        scans.append(read_scan(image))
        require_contrast(scans[-1], name_of(image, f"the {role} image"))
        masks.append(None if mask is None else read_placed(mask, scans[-1]))
    pair = sources(scans[0], scans[1], masks[0], masks[1], device)
    assumed = Domain.Y if reverse else Domain.X
    moving_domain = model.moving_domain(*pair, otherwise=assumed) if model else assumed
    alignment = align(*pair, model, moving_domain, stop_after)
    given = moving, fixed, moving_mask, fixed_mask
    inputs = tuple(Path(path).resolve() for path in given if isinstance(path, str | Path))
    written = on_grid(alignment.transform, scans[1].grid, may_fold=stop_after == "network")
    return Registration(scans[0], scans[1], alignment, *written, inputs)


def read_placed(labels: ImageLike, image: Scan) -> Scan:
    """Read a label map or mask, and check that it belongs to the image."""
    scan = read_scan(labels, labels=True)
    require_placed(scan, image, name_of(labels, "the label map"))
    return scan
