"""Where voxels lie in the patient."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

SLAB_VOXELS = 1 << 18  # A CPU is fastest on what fits its cache.


def apply_affine(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map points of shape (..., n) by a homogeneous (n + 1, n + 1) matrix."""
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


def homogeneous(linear: ArrayLike, offset: ArrayLike) -> np.ndarray:
    matrix = np.eye(len(np.asarray(offset)) + 1)
    matrix[:-1, :-1], matrix[:-1, -1] = linear, offset
    return matrix


@dataclass(frozen=True, eq=False)
class Plane:
    """Where a 2D scan that was one slice of a volume lies in the patient."""

    frame: np.ndarray  # Rigid and homogeneous: takes a 2D point (x, y, 0) to LPS millimetres.
    axis: int = 0  # The array axis that had one voxel.
    step_mm: float = 1.0  # That axis's step along the frame's normal.


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice. `affine` takes an array index (z, y, x) to LPS millimetres (x, y, z).

    A grid that was read from a file remembers how to put an output in the same place: its `plane`,
    and the geometry of its NIfTI `header`. Grids that are made from it do not.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    plane: Plane | None = None
    header: Mapping[str, Any] | None = None

    @classmethod
    def regular(cls, shape: tuple[int, ...], spacing_mm: ArrayLike = 1.0) -> Grid:
        """An LPS-aligned grid at the origin, with spacing in array order."""
        axes = np.eye(len(shape))[::-1] * np.asarray(spacing_mm)
        return cls(tuple(shape), homogeneous(axes, np.zeros(len(shape))))

    @classmethod
    def covering(
        cls, points_mm: np.ndarray, axes: np.ndarray, spacing_mm: ArrayLike, multiple: int = 1
    ) -> Grid:
        """The smallest grid along `axes` that holds the points, each side a `multiple`."""
        steps = axes * np.asarray(spacing_mm)
        indices = points_mm @ np.linalg.inv(steps).T
        low, high = indices.min(0), indices.max(0)
        shape = multiple * np.ceil((high - low + 1 - 1e-6) / multiple).astype(int)
        origin = steps @ ((low + high - shape + 1) / 2)
        return cls(tuple(shape.tolist()), homogeneous(steps, origin))

    @property
    def dims(self) -> int:
        return len(self.shape)

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    @property
    def extent_mm(self) -> np.ndarray:
        return self.spacing_mm * self.shape

    @property
    def axes(self) -> np.ndarray:
        """The unit direction of each array axis, as columns."""
        return self.affine[:-1, :-1] / self.spacing_mm

    @property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.affine)

    @property
    def centre_mm(self) -> np.ndarray:
        return apply_affine(self.affine, (np.array(self.shape) - 1) / 2)

    @property
    def corners_mm(self) -> np.ndarray:
        corners = np.array(list(itertools.product(*[(0, side - 1) for side in self.shape])))
        return apply_affine(self.affine, corners)

    @property
    def skew(self) -> float:
        """The greatest cosine between two axes; 0 where all are at right angles."""
        return float(np.abs(self.axes.T @ self.axes - np.eye(self.dims)).max())

    def upright_axes(self) -> np.ndarray:
        """These axes, swapped and flipped to come nearest to an axial LPS scan's."""
        ideal = np.eye(self.dims)[::-1]
        cosines = ideal.T @ self.axes
        rows = np.arange(self.dims)
        orders = map(list, itertools.permutations(range(self.dims)))
        order = max(orders, key=lambda order: np.abs(cosines[rows, order]).sum())
        return self.axes[:, order] * np.where(cosines[rows, order] < 0, -1, 1)

    def spacing_along(self, axes: np.ndarray) -> np.ndarray:
        """The spacing of the array axis that is nearest to each of `axes`."""
        return self.spacing_mm[np.abs(axes.T @ self.axes).argmax(1)]

    def resized(self, shape: tuple[int, ...]) -> Grid:
        """The same box, cut into another number of voxels."""
        ratio = np.divide(self.shape, shape)
        return Grid(tuple(shape), self.affine @ homogeneous(np.diag(ratio), (ratio - 1) / 2))

    def coarsened(self, spacing_mm: ArrayLike) -> Grid:
        """The same box with no axis finer than about `spacing_mm`."""
        shape = np.clip(np.round(self.extent_mm / np.asarray(spacing_mm)), 1, self.shape)
        return self.resized(tuple(shape.astype(int).tolist()))

    def window(self, start: ArrayLike, shape: tuple[int, ...]) -> Grid:
        """Part of this lattice, which may reach past its ends."""
        return Grid(tuple(shape), self.affine @ homogeneous(np.eye(self.dims), start))

    def slabs(self, voxels: int = SLAB_VOXELS) -> Iterator[tuple[slice, Grid]]:
        """Cuts along the first axis, so that working memory does not grow with the grid."""
        depth = max(1, voxels // math.prod(self.shape[1:]))
        for start in range(0, self.shape[0], depth):
            shape = (min(depth, self.shape[0] - start), *self.shape[1:])
            yield slice(start, start + depth), self.window([start] + [0] * (self.dims - 1), shape)

    def matches(self, other: Grid) -> bool:
        tolerance_mm = 0.01 * self.spacing_mm.min()
        return self.shape == other.shape and np.allclose(
            self.corners_mm, other.corners_mm, rtol=0, atol=tolerance_mm
        )


@dataclass(frozen=True, eq=False)
class Scan:
    """An image or label map in its own units, on its grid."""

    array: np.ndarray
    grid: Grid
