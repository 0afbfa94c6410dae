"""Transforms between two patients' millimetres, and scans resampled through them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mdjrs.geometry import fields
from mdjrs.geometry.grid import SLAB_VOXELS, Grid, Scan, homogeneous

GPU_SLAB_VOXELS = 1 << 24  # A GPU is fastest on as much as it can be given.


def slabs(
    grid: Grid, device: torch.device | None = None, times: int = 1
) -> Iterator[tuple[slice, Grid]]:
    return grid.slabs(
        times * SLAB_VOXELS if device is None or device.type == "cpu" else GPU_SLAB_VOXELS
    )


def points_mm(grid: Grid, device: torch.device | None = None) -> Tensor:
    return fields.map_points(grid.affine, fields.identity(grid.shape, device))


@dataclass(frozen=True, eq=False)
class Flow:
    """A deformation of space: a field on a grid of its own."""

    field: Tensor
    grid: Grid

    @classmethod
    def from_mm(cls, vectors_mm: Tensor, grid: Grid) -> Flow:
        to_voxels = homogeneous(grid.inverse[:-1, :-1], np.zeros(grid.dims))
        return cls(fields.map_points(to_voxels, vectors_mm), grid)

    def __call__(self, points: Tensor) -> Tensor:
        field = self.field.to(points.device)
        voxels = fields.sample(field, fields.map_points(self.grid.inverse, points))
        to_mm = homogeneous(self.grid.affine[:-1, :-1], np.zeros(self.grid.dims))
        return points + fields.map_points(to_mm, voxels)

    def on(self, grid: Grid, units: np.ndarray, device: torch.device | None = None) -> Tensor:
        """The displacements at a grid's voxels. The matrix `units` converts them from mm."""
        to_own = self.grid.inverse @ grid.affine
        voxels = fields.sample_lattice(self.field.to(device), to_own, grid.shape)
        linear = (units @ self.grid.affine)[:-1, :-1]
        return fields.map_points(homogeneous(linear, np.zeros(grid.dims)), voxels)


@dataclass(frozen=True, eq=False)
class Transform:
    """Takes a fixed point to its moving point: first `flow`, if any, then `matrix`."""

    matrix: np.ndarray
    flow: Flow | None = None

    @classmethod
    def identity(cls, dims: int) -> Transform:
        return cls(np.eye(dims + 1))

    @classmethod
    def from_vectors(cls, field: Scan) -> Transform:
        """From a field as ITK stores it."""
        vectors = torch.from_numpy(field.array).movedim(-1, 0)[None]
        return cls(np.eye(field.grid.dims + 1), Flow.from_mm(vectors, field.grid))

    @property
    def device(self) -> torch.device:
        """Where its fields and resampled scans are computed."""
        return self.flow.field.device if self.flow else torch.device("cpu")

    def __call__(self, points: Tensor) -> Tensor:
        return fields.map_points(self.matrix, self.flow(points) if self.flow else points)

    def voxels(self, grid: Grid, onto: Grid, device: torch.device | None = None) -> Tensor:
        """Where each voxel of `grid` lands, in voxels of `onto`, shaped (1, dims, *grid.shape)."""
        to_onto = onto.inverse @ self.matrix
        voxels = fields.lattice(to_onto @ grid.affine, grid.shape, device)
        return voxels if self.flow is None else voxels.add_(self.flow.on(grid, to_onto, device))

    def inverse(self) -> Transform:
        matrix = np.linalg.inv(self.matrix)
        if self.flow is None:
            return Transform(matrix)
        # Moving the flow's grid through the matrix lets the two swap places. The margin
        # holds the points that the flow carries out of its own box.
        grid, reach = self.flow.grid, self.flow.field.abs().flatten(2).amax(2)[0]
        margin = np.ceil(reach.cpu().numpy()).astype(int)
        wide = grid.window(-margin, tuple((grid.shape + 2 * margin).tolist()))
        padding = np.repeat(margin[::-1], 2).tolist()
        field = torch.nn.functional.pad(self.flow.field, padding, mode="replicate")
        coarse = fields.invert(fields.resize_field(field, [-(-side // 2) for side in wide.shape]))
        inverse = fields.invert(field, fields.resize_field(coarse, wide.shape), rounds=3)
        return Transform(matrix, Flow(inverse, replace(wide, affine=self.matrix @ wide.affine)))

    def vectors_mm(self, grid: Grid) -> np.ndarray:
        """The whole transform as ITK stores it: (*shape, dims) displacements in LPS."""
        vectors = np.empty((*grid.shape, grid.dims), np.float32)
        motion = self.matrix - np.eye(grid.dims + 1)
        for rows, slab in slabs(grid, self.device):
            part = fields.lattice(motion @ slab.affine, slab.shape, self.device)
            if self.flow:
                part += self.flow.on(slab, self.matrix)
            torch.from_numpy(vectors[rows]).copy_(torch.stack(part[0].unbind(), -1))
        return vectors


def jacobian_map(
    vectors_mm: np.ndarray, grid: Grid, device: torch.device | None = None
) -> np.ndarray:
    """The central-difference Jacobian determinant of a field that is stored as ITK stores it."""
    determinant = np.empty(grid.shape, np.float32)
    # Each slab needs a slice more at both ends, so thin ones would repeat much of the work.
    for rows, _ in slabs(grid, device, times=4):
        start = max(rows.start - 1, 0)
        vectors = torch.from_numpy(vectors_mm[start : rows.stop + 1]).to(device)
        field = Flow.from_mm(vectors.movedim(-1, 0)[None], grid).field
        slab = fields.jacobian_determinant(field)[0, rows.start - start : rows.stop - start]
        determinant[rows] = slab.cpu().numpy()
    return determinant


def resample(
    scan: Scan, grid: Grid, transform: Transform | None = None, labels: bool = False
) -> Scan:
    """Pull a scan onto a grid. Labels keep their ids; images keep their units."""
    transform = transform or Transform.identity(grid.dims)
    device, shape = transform.device, scan.grid.shape
    moved = np.empty(grid.shape, scan.array.dtype if labels else np.float32)
    array = np.ascontiguousarray(scan.array, moved.dtype)
    image = None if labels else torch.from_numpy(array)[None, None].to(device)
    background = 0 if labels else array.min()
    for rows, slab in slabs(grid, device):
        voxels = transform.voxels(slab, scan.grid, device)
        if image is None:  # NumPy does the picking, since torch lacks some of the integer types.
            nearest = (voxels[0] + 0.5).floor().long().cpu().numpy()
            values = array.take(np.ravel_multi_index(tuple(nearest), shape, mode="clip"))
        else:
            values = fields.sample(image, voxels)[0, 0].cpu().numpy()
        moved[rows] = np.where(fields.inside(voxels, shape)[0, 0].cpu(), values, background)
    return Scan(moved, grid)
