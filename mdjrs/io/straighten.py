"""Resampling of tilted, sheared and unevenly spaced volumes to their true geometry."""

import logging
from dataclasses import replace

import numpy as np

from mdjrs.geometry.grid import Grid, Scan, homogeneous
from mdjrs.io.limits import check_size

log = logging.getLogger(__name__)
ROUNDING_SKEW = 1e-3  # The cosine between two axes that a header's few digits can explain.


def stack(
    slices: np.ndarray, origins_mm: np.ndarray, steps_mm: np.ndarray, name: str, labels: bool
) -> Scan:
    """A volume from sorted slices. `steps_mm` has the row and column steps as columns."""
    if len(slices) == 1:
        normal = np.cross(steps_mm[:, 1], steps_mm[:, 0])
        axes = np.column_stack([normal / np.linalg.norm(normal), steps_mm])
        return Scan(slices, Grid(slices.shape, homogeneous(axes, origins_mm[0])))
    along_mm = np.linalg.norm(origins_mm - origins_mm[0], axis=1)
    gaps_mm = np.diff(along_mm)
    if np.abs(along_mm - np.linspace(0, along_mm[-1], len(slices))).max() > 0.05 * gaps_mm.mean():
        count = round(along_mm[-1] / np.median(gaps_mm)) + 1
        check_size((*slices.shape[1:], count))
        log.warning(
            "%s has uneven slice spacing (%.3g to %.3g mm); resampled to even slices",
            name,
            gaps_mm.min(),
            gaps_mm.max(),
        )
        at = np.interp(np.linspace(0, along_mm[-1], count), along_mm, np.arange(len(slices)))
        if labels:
            slices = slices[at.round().astype(int)]
        else:
            share = (at % 1).astype(np.float32)[:, None, None]
            slices = slices[at.astype(int)] * (1 - share) + slices[np.ceil(at).astype(int)] * share
    through_mm = (origins_mm[-1] - origins_mm[0]) / (len(slices) - 1)
    affine = homogeneous(np.column_stack([through_mm, steps_mm]), origins_mm[0])
    return Scan(slices, Grid(slices.shape, affine))


def unshear(scan: Scan, name: str, labels: bool) -> Scan:
    """Put a scan whose axes are not at right angles on a grid whose axes are."""
    grid = scan.grid
    if grid.skew < ROUNDING_SKEW:
        # The nearest right angles, as ITK would write them. No voxel is resampled.
        left, _, right = np.linalg.svd(grid.axes)
        affine = homogeneous(left @ right * grid.spacing_mm, grid.affine[:-1, -1])
        return Scan(scan.array, replace(grid, affine=affine))
    from scipy import ndimage  # Slow to import, and seldom needed.

    log.warning(
        "%s is sheared by %.1f degrees, as by gantry tilt; resampled to its true geometry",
        name,
        np.degrees(np.arcsin(min(grid.skew, 1))),
    )
    # Gram-Schmidt from the last axis keeps the slices' own plane.
    axes, upper = np.linalg.qr(grid.affine[:-1, :-1][:, ::-1])
    lengths = np.diag(upper)
    square = Grid.covering(
        grid.corners_mm, (axes * np.sign(lengths))[:, ::-1], np.abs(lengths)[::-1]
    )
    check_size(square.shape)
    array = ndimage.affine_transform(
        scan.array,
        grid.inverse @ square.affine,
        output_shape=square.shape,
        output=None if labels else np.float32,
        order=0 if labels else 1,
        mode="grid-constant",
        cval=0 if labels else float(scan.array.min()),
    )
    return Scan(array, replace(square, plane=grid.plane))
