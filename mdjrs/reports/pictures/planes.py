"""Planes through a scan, the way a radiologist looks at them."""

import numpy as np

from mdjrs.data.source import is_hounsfield, tissue_range
from mdjrs.geometry.grid import Grid, Scan, apply_affine
from mdjrs.geometry.transform import Transform, resample

SOFT_TISSUE_HU = (-160.0, 240.0)


def planes(grid: Grid, through_mm: np.ndarray | None = None, width_px: int = 256) -> list[Grid]:
    """An axial and a coronal plane of a volume, or a 2D image's own, with square pixels."""
    axes = grid.upright_axes()
    pixel_mm = np.ptp(grid.corners_mm @ axes[:, -1]) / (width_px - 1.01)
    if grid.dims == 2:
        return [Grid.covering(grid.corners_mm, axes, pixel_mm)]
    through_mm = grid.centre_mm if through_mm is None else through_mm
    cuts = []
    for facing in (axes, axes[:, [1, 0, 2]] * [1, -1, 1]):
        box = Grid.covering(grid.corners_mm, facing, pixel_mm)
        depth = apply_affine(box.inverse, through_mm)[0]
        cuts.append(box.window([depth, 0, 0], (1, *box.shape[1:])))
    return cuts


def centre_of_labels(labels: Scan) -> np.ndarray:
    marked = np.nonzero(labels.array)
    return apply_affine(labels.grid.affine, np.mean(marked, axis=1))


def cut(
    scan: Scan, plane: Grid, transform: Transform | None = None, labels: bool = False
) -> np.ndarray:
    return resample(scan, plane, transform, labels).array.reshape(plane.shape[-2:])


def window(scan: Scan) -> tuple[float, float]:
    """The values to draw as black and as white."""
    if scan.array.min() == scan.array.max():
        return float(scan.array.min()), float(scan.array.min()) + 1
    return SOFT_TISSUE_HU if is_hounsfield(scan.array) else tissue_range(scan.array)
