"""A registration, everything that follows from it, and the folder that it is saved as."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from mdjrs.api.folder import FILES, ResultFolder
from mdjrs.api.pair import Pair
from mdjrs.data import learn2reg
from mdjrs.data.check import read_placed
from mdjrs.errors import expendable
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.points import THREADS, pull, through
from mdjrs.geometry.transform import Transform, resample
from mdjrs.io import nifti
from mdjrs.io.files import staged
from mdjrs.io.images import ImageLike, read_scan, write_scan
from mdjrs.io.itk import to_itk
from mdjrs.io.slices import stored_field, stored_matrix
from mdjrs.io.transforms import to_itk_affine, write_transform
from mdjrs.registration.result import Result
from mdjrs.reports.pictures.paint import write_picture
from mdjrs.reports.pictures.panels import overlay_panel

WRITTEN_VOXELS = 1 << 21  # At a time. Whole, a large scan's outputs would add over a gigabyte.


@dataclass(frozen=True, eq=False)
class Registration:
    """A result. Its images are SimpleITK's, and are computed when asked for."""

    pair: Pair
    settings: dict[str, Any]
    result: Result

    @property
    def moving(self) -> Scan:
        return self.pair.moving.scan

    @property
    def fixed(self) -> Scan:
        return self.pair.fixed.scan

    @property
    def transform(self) -> Transform:
        return self.result.transform

    @property
    def vectors_mm(self) -> np.ndarray:
        return self.result.vectors_mm

    @property
    def field(self) -> sitk.Image:
        """On the fixed grid, in LPS millimetres, from a fixed point to its moving point."""
        return _itk_field(self._field())

    @property
    def inverse_field(self) -> sitk.Image:
        return _itk_field(self._inverse_field())

    @property
    def linear(self) -> sitk.AffineTransform:
        """The linear stage's result, which for a rigid or affine transform is all of it."""
        return to_itk_affine(stored_matrix(self.result.linear, self.fixed.grid, self.moving.grid))

    @property
    def moved(self) -> sitk.Image:
        return to_itk(self._move(self.moving).array, self.fixed.grid)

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
    def verdict(self) -> str:
        """Either "good" or "doubtful", with the reasons among the warnings."""
        return self.result.verdict

    @property
    def jacobian_range(self) -> tuple[float, float]:
        """The determinant's 1st and 99th percentiles inside the body."""
        return self.result.jacobian_range

    @property
    def warnings(self) -> list[str]:
        return self.result.warnings + self.pair.warnings

    def move_labels(self, labels: ImageLike) -> sitk.Image:
        scan = read_scan(labels, labels=True)
        moved = self._move(read_placed(scan, self.moving) if scan.array.any() else scan, True)
        return to_itk(moved.array, moved.grid)

    def save(
        self, folder: str | Path, moving_labels: ImageLike | None = None, overwrite: bool = False
    ) -> None:
        """Write every output, or none. Only a result for the same scans is replaced unasked."""
        pair = self.pair
        if moving_labels is not None:
            pair = pair.with_moving_labels(moving_labels)
        target = ResultFolder(Path(folder), overwrite=overwrite)
        replace(self, pair=pair).write(target)

    def write(self, folder: ResultFolder) -> None:
        provenance = folder.claim(self.pair, self.settings)
        with staged(folder.path) as scratch:
            # Compressing takes one core a file, so the files are made side by side.
            with ThreadPoolExecutor(THREADS) as pool:
                parts = self._write_inverse_field, self._write_moved, self._write_field
                for part in [pool.submit(write, scratch) for write in parts]:
                    part.result()
            written = sorted(scratch.iterdir())
            if folder.submission:
                field = Scan(self.vectors_mm, self.fixed.grid)
                learn2reg.write_submission(folder.submission, field, self.moving.grid)
            facts = self.result.facts() | {"warnings": self.warnings}
            facts = ({"subject": folder.subject} if folder.subject else {}) | facts
            provenance.write(scratch / FILES.record, [*written, *folder.others], **facts)
            left_out = [name for name in FILES if not (scratch / name).exists()]
        for name in left_out:  # An earlier field's would pass for this one's.
            (folder.path / name).unlink(missing_ok=True)

    def _field(self) -> Scan:
        return stored_field(self.vectors_mm, self.fixed.grid, self.moving.grid)

    def _inverse_field(self) -> Scan:
        vectors_mm = self.transform.inverse().vectors_mm(self.moving.grid)
        return stored_field(vectors_mm, self.moving.grid, self.fixed.grid)

    def _move(self, scan: Scan, labels: bool = False) -> Scan:
        if self.transform.device.type != "cpu":
            return resample(scan, self.fixed.grid, self.transform, labels)
        # Reading the field is cheaper than computing it again, and needs no copy of the scan.
        return pull(scan, self.fixed.grid, through(self.vectors_mm), labels)

    def _write_moved_image(self, path: Path) -> None:
        grid = self.fixed.grid
        if grid.dims == 2 or self.transform.device.type != "cpu":
            write_scan(path, self._move(self.moving))
            return
        slabs = (
            pull(self.moving, slab, through(self.vectors_mm[rows])).array
            for rows, slab in grid.slabs(WRITTEN_VOXELS)
        )
        nifti.write_volume(path, slabs, grid)

    def _write_field(self, folder: Path) -> None:
        write_scan(folder / FILES.field, self._field())
        write_transform(folder / FILES.linear, self.linear)
        write_scan(folder / FILES.jacobian, Scan(self.result.determinant, self.fixed.grid))

    def _write_inverse_field(self, folder: Path) -> None:
        path, grid = folder / FILES.inverse_field, self.moving.grid
        if grid.dims == 2:
            write_scan(path, self._inverse_field())
            return
        inverse = self.transform.inverse()
        slabs = (inverse.vectors_mm(slab) for _, slab in grid.slabs(WRITTEN_VOXELS))
        nifti.write_field(path, slabs, grid)

    def _write_moved(self, folder: Path) -> None:
        self._write_moved_image(folder / FILES.moved)
        if labels := self.pair.moving.labels:
            write_scan(folder / FILES.moved_labels, self._move(labels, labels=True))
        with expendable(FILES.overlay):
            overlay = overlay_panel(self.moving, self.fixed, self.vectors_mm)
            write_picture(folder / FILES.overlay, overlay)


def _itk_field(field: Scan) -> sitk.Image:
    """ITK's DisplacementFieldTransform takes only float64."""
    return to_itk(field.array.astype(np.float64), field.grid)
