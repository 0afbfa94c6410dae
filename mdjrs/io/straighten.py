"""Resampling of tilted, sheared and unevenly spaced volumes to their true geometry."""

import logging

import numpy as np
from scipy import linalg, ndimage

from mdjrs.geometry.grid import Grid, Scan, homogeneous
from mdjrs.io.limits import check_size

log = logging.getLogger(__name__)
ROUNDING_SKEW = 1e-3  # The cosine between two axes that a header's few digits can explain.


def stack(
    slices: np.ndarray, origins_mm: np.ndarray, steps_mm: np.ndarray, name: str, labels: bool
) -> Scan:
    """A volume from sorted slices. `steps_mm` has the row and column steps as columns."""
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
    skew = np.abs(grid.axes.T @ grid.axes - np.eye(grid.dims)).max()
    if skew < ROUNDING_SKEW:
        # The nearest right angles, as ITK would write them. No voxel is resampled.
        steps_mm = linalg.polar(grid.axes)[0] * grid.spacing_mm
        return Scan(scan.array, Grid(grid.shape, homogeneous(steps_mm, grid.affine[:-1, -1])))
    log.warning(
        "%s is sheared by %.1f degrees, as by gantry tilt; resampled to its true geometry",
        name,
        np.degrees(np.arcsin(min(skew, 1))),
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
    return Scan(array, square)
