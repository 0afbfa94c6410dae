"""Points carried through a stored field, and scans read at them.

Points are LPS millimetres shaped (dims, ...). Applying a stored result needs no torch, which takes
longer to import than most scans take to warp.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from scipy import ndimage

from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan

Done = TypeVar("Done")
THREADS = min(os.cpu_count() or 1, 8)


def transformed(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a homogeneous matrix, in the points' own precision."""
    matrix = matrix.astype(points.dtype)
    flat = matrix[:-1, :-1] @ points.reshape(len(points), -1)
    flat += matrix[:-1, -1:]
    return flat.reshape(-1, *points.shape[1:])


def voxel_points(grid: Grid) -> np.ndarray:
    affine = grid.affine[:-1].astype(np.float32).reshape(grid.dims, -1, *[1] * grid.dims)
    indices = np.indices(grid.shape, np.float32, sparse=True)
    # Summed by broadcasting, so that only the last term is as large as the grid.
    return sum((affine[:, axis] * index for axis, index in enumerate(indices)), affine[:, -1])


def inside(grid: Grid, points: np.ndarray) -> np.ndarray:
    return _within(grid, transformed(grid.inverse, points))


def _within(grid: Grid, voxels: np.ndarray) -> np.ndarray:
    """A grid's box ends half a voxel past its last centre."""
    within = np.ones(voxels.shape[1:], bool)
    for along, side in zip(voxels, grid.shape, strict=True):
        within &= (along >= -0.5) & (along <= side - 0.5)
    return within


def sample(scan: Scan, points: np.ndarray, labels: bool = False, outside: float = 0) -> np.ndarray:
    """An image's values as float32, or a label map's nearest ids."""
    voxels = transformed(scan.grid.inverse, points)
    values = ndimage.map_coordinates(
        scan.array, voxels, scan.array.dtype if labels else np.float32, int(not labels), "nearest"
    )
    values[~_within(scan.grid, voxels)] = outside
    return values


def displaced(field: Scan, points: np.ndarray) -> np.ndarray:
    """As in ITK, points outside the field stay where they are."""
    components = np.moveaxis(field.array, -1, 0)
    return points + np.stack([sample(Scan(along, field.grid), points) for along in components])


def move_points(vectors: Scan, points_mm: np.ndarray, name: str) -> np.ndarray:
    """Landmarks shaped (count, dims), which must all lie in the field."""
    if not (within := inside(vectors.grid, points_mm.T)).all():
        raise InputError(
            f"point {within.argmin() + 1} of {name} lies outside the field. "
            "Points are in LPS millimetres; field.nii.gz takes the fixed scan's, and "
            "inverse_field.nii.gz the moving scan's"
        )
    return displaced(vectors, points_mm.T).T


def by_slab(grid: Grid, work: Callable[[slice, Grid], Done]) -> list[Done]:
    """Do the work for each slab of a grid, several at a time."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda slab: work(*slab), grid.slabs()))


def pull(
    scan: Scan, grid: Grid, reached: Callable[[slice, Grid], np.ndarray], labels: bool = False
) -> Scan:
    """A scan on a grid, given the points of the scan that each slab of the grid reaches."""
    moved = np.empty(grid.shape, scan.array.dtype if labels else np.float32)
    background = 0 if labels else scan.array.min()

    def fill(rows: slice, slab: Grid) -> None:
        moved[rows] = sample(scan, reached(rows, slab), labels, background)

    by_slab(grid, fill)
    return Scan(moved, grid)


def through(vectors_mm: np.ndarray | None) -> Callable[[slice, Grid], np.ndarray]:
    """For `pull`: where a field on the same grid takes each slab. With none, it stays."""
    if vectors_mm is None:
        return lambda _, slab: voxel_points(slab)
    return lambda rows, slab: voxel_points(slab) + np.moveaxis(vectors_mm[rows], -1, 0)
