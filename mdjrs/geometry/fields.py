"""Displacement fields: float32, in voxels, in array order, shaped (batch, dims, *space).

A field `u` takes the fixed point `p` to the moving point `p + u(p)`.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mdjrs.geometry.constants import constant
from mdjrs.geometry.filters import interpolate, resize

# Up to this many voxels a side, a matrix for each axis interpolates faster than `grid_sample`.
SHORT_SIDE = 160
FINE_STEP = 0.25  # Of a voxel. Between points twice as far apart, an image is all but linear.


@constant
def _vector(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def per_axis(values: Sequence[float], like: Tensor) -> Tensor:
    """One number an axis, shaped to broadcast against fields or points like `like`."""
    vector = _vector(tuple(values), like.dtype, like.device)
    return vector.view(1, -1, *[1] * (like.ndim - 2))


def identity(shape: Sequence[int], device: torch.device | None = None) -> Tensor:
    """Each voxel's own index, shaped (1, dims, *shape)."""
    axes = [torch.arange(side, dtype=torch.float32, device=device) for side in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))[None]


def map_points(matrix: np.ndarray | Tensor, points: Tensor) -> Tensor:
    """Apply a homogeneous matrix to points shaped (batch, dims, ...)."""
    matrix = torch.as_tensor(matrix).to(points)
    flat = matrix[..., :-1, :-1] @ points.flatten(2) + matrix[..., :-1, -1:]
    return flat.view(*flat.shape[:2], *points.shape[2:])


def lattice(matrix: np.ndarray, shape: Sequence[int], device: torch.device | None = None) -> Tensor:
    """Each voxel's index mapped by homogeneous matrices (..., n, n): (batch, dims, *shape)."""
    dims = len(shape)
    columns = matrix.reshape(-1, dims + 1, dims + 1)[:, :-1, :, None]
    rows = np.indices(shape[:-1]).reshape(dims - 1, -1)
    starts = columns[:, :, :-2, 0] @ rows + columns[:, :, -1]
    along = columns[:, :, -2] * np.arange(shape[-1])
    first, last = (
        torch.as_tensor(part, dtype=torch.float32, device=device)
        for part in (
            starts.reshape(-1, dims, *shape[:-1], 1),
            along.reshape(-1, dims, *[1] * (dims - 1), shape[-1]),
        )
    )
    return first + last


def sample_lattice(image: Tensor, matrix: np.ndarray, shape: Sequence[int]) -> Tensor:
    """`sample` at a `lattice`. One that runs along the image's axes is read an axis at a time."""
    linear, dims = matrix[:-1, :-1], len(shape)
    order = np.abs(linear).argmax(0)
    steps = linear[order, range(dims)]
    stray_voxels = (np.abs(linear).sum(0) - np.abs(steps)) @ shape
    if len(set(order)) < dims or stray_voxels > 1e-3 or max(image.shape[2:]) > SHORT_SIDE:
        return _sample_oblique(image, matrix, shape)
    lines = zip(matrix[order, -1], steps, shape, strict=True)
    places = [start + step * np.arange(side) for start, step, side in lines]
    return interpolate(image.permute(0, 1, *(order + 2).tolist()), places)


def _sample_oblique(image: Tensor, matrix: np.ndarray, shape: Sequence[int]) -> Tensor:
    """Rows and columns that lie far closer than the image's voxels are half filled in."""
    if np.linalg.norm(matrix[:-1, -3:-1], axis=0).max() > FINE_STEP:
        return sample(image, lattice(matrix, shape, image.device))
    *depth, rows, columns = shape
    plane = rows // 2 + 1, columns // 2 + 1
    every_other = matrix * [*[1] * len(depth), 2, 2, 1]
    found = sample(image, lattice(every_other, (*depth, *plane), image.device))
    between = [2 * side - 1 for side in plane]
    filled = F.interpolate(found.view(1, -1, *plane), between, mode="bilinear", align_corners=True)
    return filled[..., :rows, :columns].reshape(*image.shape[:2], *shape)


def sample(image: Tensor, points: Tensor, mode: str = "bilinear") -> Tensor:
    """Read `image` at voxel coordinates shaped (batch, dims, ...), repeating its border."""
    batch, dims = points.shape[:2]
    flat = points.flatten(2)
    count = flat.shape[2]
    # The CPU kernel runs in parallel over the batch alone, so one image is shared out.
    shares = torch.get_num_threads() if batch == 1 and image.is_cpu and count > 2048 else 1
    unit = (flat + 0.5) * per_axis([2 / side for side in image.shape[2:]], flat) - 1
    grid = torch.stack(unit.unbind(1)[::-1], -1)
    grid.detach().nan_to_num_(0, 2, -2)  # NaN would crash the kernel before a loss could show it.
    if count % shares:
        grid = F.pad(grid, (0, 0, 0, -count % shares))
    grid = grid.view(batch * shares, *[1] * (dims - 1), -1, dims)
    image = image.expand(batch * shares, *image.shape[1:])
    values = F.grid_sample(image, grid, mode, padding_mode="border", align_corners=False)
    if shares > 1:
        values = values.transpose(0, 1).flatten(1)[:, :count]
    return values.reshape(batch, image.shape[1], *points.shape[2:])


def inside(points: Tensor, shape: Sequence[int]) -> Tensor:
    """Whether points lie in a grid's box, which ends half a voxel past its last centre."""
    room = torch.minimum(points, per_axis([side - 1 for side in shape], points) - points)
    return room.amin(1, keepdim=True) >= -0.5


def warp(image: Tensor, field: Tensor, mode: str = "bilinear") -> Tensor:
    return sample(image, identity(field.shape[2:], field.device) + field, mode)


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """The field that warps an image as `outer` and then `inner` would."""
    return inner + warp(outer, inner)


def integrate(velocity: Tensor, steps: int = 7) -> Tensor:
    """The exponential of a stationary velocity, by scaling and squaring."""
    voxels = identity(velocity.shape[2:], velocity.device)
    field = velocity / 2**steps
    for _ in range(steps):
        field = field + sample(field, voxels + field)
    return field


def resize_field(field: Tensor, shape: Sequence[int]) -> Tensor:
    ratios = [new / old for new, old in zip(shape, field.shape[2:], strict=True)]
    return resize(field * per_axis(ratios, field), shape)


def gradients(field: Tensor) -> list[Tensor]:
    """Central differences along each axis, one-sided at the border."""
    return [
        torch.gradient(field, dim=axis)[0] if field.shape[axis] > 1 else torch.zeros_like(field)
        for axis in range(2, field.ndim)
    ]


def _determinant(slopes: Sequence[Tensor]) -> Tensor:
    rows = [
        [entry + 1 if i == j else entry for j, entry in enumerate(slope.unbind(1))]
        for i, slope in enumerate(slopes)
    ]
    if len(rows) == 2:
        (a, b), (c, d) = rows
        return a * d - b * c
    (a, b, c), (d, e, f), (g, h, i) = rows
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


def jacobian_determinant(field: Tensor) -> Tensor:
    """det(I + ∇u) by central differences, shaped (batch, *space)."""
    return _determinant(gradients(field))


def least_corner_determinant(field: Tensor) -> Tensor:
    """Each cell's least one-sided determinant. Unlike central ones, it sees checkerboard folds."""
    dims = field.shape[1]
    steps = [field.diff(dim=axis + 2) for axis in range(dims)]

    def at(corner: tuple[int, ...]) -> Tensor:
        sides = [slice(1, None) if far else slice(None, -1) for far in corner]
        edges = [step[..., *sides[:a], :, *sides[a + 1 :]] for a, step in enumerate(steps)]
        return _determinant(edges)

    return torch.stack([at(corner) for corner in itertools.product((0, 1), repeat=dims)]).amin(0)


def invert(field: Tensor, guess: Tensor | None = None, rounds: int = 12) -> Tensor:
    """The inverse field by damped fixed-point steps, keeping each voxel's best."""
    best = -field if guess is None else guess
    best_miss = compose(field, best)
    step = torch.full_like(field[:, :1], 0.7)
    for _ in range(rounds):
        trial = best - step * best_miss
        miss = compose(field, trial)
        better = miss.square().sum(1, keepdim=True) < best_miss.square().sum(1, keepdim=True)
        best, best_miss = torch.where(better, trial, best), torch.where(better, miss, best_miss)
        step = torch.where(better, step * 1.2, step / 2)
    return best
