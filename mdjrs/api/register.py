"""Two scans in, and everything that follows from their transform out."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk
import torch

from mdjrs.data.check import require_contrast, require_placed
from mdjrs.data.domains import Domain
from mdjrs.errors import expendable
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.transform import Transform, resample
from mdjrs.io.files import protect_inputs, staged, write_json
from mdjrs.io.images import ImageLike, name_of, read_scan, write_scan
from mdjrs.io.itk import to_itk
from mdjrs.registration.request import Options, Request
from mdjrs.registration.result import Result, register_scans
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


@dataclass(frozen=True, eq=False)
class Registration:
    """A result. Its images are SimpleITK's, and are computed when asked for."""

    moving: Scan
    fixed: Scan
    result: Result
    inputs: tuple[Path, ...]

    @property
    def transform(self) -> Transform:
        return self.result.transform

    @property
    def vectors_mm(self) -> np.ndarray:
        return self.result.vectors_mm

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
        return to_itk(self.result.determinant, self.fixed.grid)

    @property
    def scores(self) -> dict[str, float]:
        """The label-free score `before`, and after each stage. 1 is a perfect match."""
        return self.result.scores

    @property
    def folds(self) -> int:
        return self.result.folds

    @property
    def warnings(self) -> list[str]:
        return self.result.warnings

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
            write_scan(scratch / "jacobian.nii.gz", Scan(self.result.determinant, grid))
            with expendable("overlay.png"):
                overlay = overlay_panel(self.moving, self.fixed, self.transform)
                write_picture(scratch / "overlay.png", overlay)
            write_json(scratch / "registration.json", self.result.facts())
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
    options = Options(stop_after)
    options.check(model is not None)
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if isinstance(model, str | Path):
        from mdjrs.methods.model import load_model  # Not needed without a model, and slow.

        model = load_model(model, device)
    scans, masks = [], []
    for role, image, mask in (("moving", moving, moving_mask), ("fixed", fixed, fixed_mask)):
        scans.append(read_scan(image))
        require_contrast(scans[-1], name_of(image, f"the {role} image"))
        masks.append(None if mask is None else read_placed(mask, scans[-1]))
    assumed = Domain.Y if reverse else Domain.X
    request = Request(scans[0], scans[1], masks[0], masks[1], moving_domain=assumed)
    (result,) = register_scans([request], model, options, device)
    if isinstance(result, Exception):
        raise result
    given = moving, fixed, moving_mask, fixed_mask
    inputs = tuple(Path(path).resolve() for path in given if isinstance(path, str | Path))
    return Registration(scans[0], scans[1], result, inputs)


def read_placed(labels: ImageLike, image: Scan) -> Scan:
    """Read a label map or mask, and check that it belongs to the image."""
    scan = read_scan(labels, labels=True)
    require_placed(scan, image, name_of(labels, "the label map"))
    return scan
