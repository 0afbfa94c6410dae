"""Planes through a scan, the way a radiologist looks at them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mdjrs.geometry.grid import Grid, Scan, apply_affine
from mdjrs.geometry.points import displaced, inside, sample, transformed, voxel_points
from mdjrs.reports.pictures import paint

# Most of the greys go to soft tissue, and a few each to lung and bone.
CT_HU, CT_SHADES = (-1000, -160, 240, 1000), (0, 0.2, 0.9, 1)
AIR_HU = (-1100, -700)
SAMPLED_VOXELS = 50_000


@dataclass(frozen=True, eq=False)
class Cut:
    """A picture's pixels, and the points of a scan that they show."""

    grid: Grid
    points_mm: np.ndarray  # (dims, rows, columns)

    def through(self, field: Scan) -> Cut:
        """The same pixels, showing the points that a field takes these to."""
        return replace(self, points_mm=displaced(field, self.points_mm))

    def grey(self, scan: Scan) -> np.ndarray:
        values, shades = _grey_scale(scan)
        shown = sample(scan, self.points_mm, outside=values[0])
        return paint.grey(np.interp(shown, values, shades))

    def ids(self, labels: Scan) -> np.ndarray:
        return sample(labels, self.points_mm, labels=True)

    def determinant(self, field: Scan) -> np.ndarray:
        """At each pixel's nearest voxel, so that no fold is averaged away. Outside it is 1."""
        grid = field.grid
        last = np.reshape(grid.shape, (-1, 1, 1)) - 1
        voxels = (transformed(grid.inverse, self.points_mm) + 0.5).astype(int).clip(0, last)
        to_voxels = grid.inverse[:-1, :-1].T.astype(np.float32)
        slopes = []
        for step in np.eye(grid.dims, dtype=int)[..., None, None]:
            ahead, behind = np.minimum(voxels + step, last), np.maximum(voxels - step, 0)
            rise = (field.array[*ahead] - field.array[*behind]) @ to_voxels
            slopes.append(rise / (ahead - behind).sum(0).clip(1)[..., None] + step.ravel())
        return np.where(inside(grid, self.points_mm), np.linalg.det(np.stack(slopes, -1)), 1)

    @property
    def reached_px(self) -> np.ndarray:
        """The row and column in the plane at which each pixel's point lies."""
        return transformed(self.grid.inverse, self.points_mm)[-2:]


def cuts(grid: Grid, through_mm: np.ndarray | None = None, side_px: int = 256) -> list[Cut]:
    """An axial, a coronal and a sagittal plane of a volume, or a 2D image's own. They have square
    pixels of one size, and no side is longer than `side_px`."""
    axes = grid.upright_axes()
    pixel_mm = np.ptp(grid.corners_mm @ axes, axis=0).max() / (side_px - 1.01)
    if grid.dims == 2:
        plane = Grid.covering(grid.corners_mm, axes, pixel_mm)
        return [Cut(plane, voxel_points(plane))]
    through_mm = grid.centre_mm if through_mm is None else through_mm
    found = []
    for order, signs in ([0, 1, 2], 1), ([1, 0, 2], [1, -1, 1]), ([2, 0, 1], [1, -1, 1]):
        box = Grid.covering(grid.corners_mm, axes[:, order] * signs, pixel_mm)
        depth = apply_affine(box.inverse, through_mm)[0]
        plane = box.window([depth, 0, 0], (1, *(max(side, 2) for side in box.shape[1:])))
        found.append(Cut(plane, voxel_points(plane)[:, 0]))
    return found


def centre_of_labels(labels: Scan) -> np.ndarray | None:
    stride = 1 + max(labels.grid.shape) // 128
    marked = np.argwhere(labels.array[(slice(None, None, stride),) * labels.grid.dims])
    return apply_affine(labels.grid.affine, stride * marked.mean(0)) if len(marked) else None


def _grey_scale(scan: Scan) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Values, and the shades from 0 to 1 that they are drawn in."""
    stride = int((scan.array.size / SAMPLED_VOXELS) ** (1 / scan.grid.dims)) or 1
    some = scan.array[(slice(None, None, stride),) * scan.grid.dims]
    if np.mean((some > AIR_HU[0]) & (some < AIR_HU[1])) > 0.02:
        return CT_HU, CT_SHADES
    bright = some[some >= some.mean(dtype=np.float64)]
    low, high = float(np.percentile(some, 0.5)), float(np.percentile(bright, 99))
    return (low, high if high > low else low + 1), (0, 1)
