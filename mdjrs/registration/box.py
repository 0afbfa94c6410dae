"""Box coordinates: from -1 to 1 across a grid, with the last axis first, as `grid_sample` has them.

A point has the same coordinates on every grid over one box. So the optimisers can read features
at one resolution and a field at another, with no conversion in their loops. Points are shaped
(batch, count, dims), and fields (batch, dims, *nodes).
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mdjrs.geometry import fields
from mdjrs.geometry.grid import Grid, homogeneous
from mdjrs.geometry.transform import Flow


def to_mm(grid: Grid) -> np.ndarray:
    """The homogeneous matrix from box coordinates to LPS millimetres."""
    return homogeneous((grid.axes * grid.extent_mm / 2)[:, ::-1], grid.centre_mm)


def read(layers: Tensor, points: Tensor) -> Tensor:
    """Interpolate at points, repeating the border: (batch, channels, count)."""
    batch, count, dims = points.shape
    # The CPU kernel runs in parallel over the batch alone, so one pair's points are shared out.
    shares = torch.get_num_threads() if batch == 1 and points.is_cpu else 1
    if shares > 1 and count % shares == 0:
        parts = read(layers.expand(shares, *layers.shape[1:]), points.view(shares, -1, dims))
        return parts.transpose(0, 1).reshape(1, -1, count)
    grid = points.view(batch, *[1] * (dims - 1), count, dims)
    return F.grid_sample(layers, grid, padding_mode="border", align_corners=False).flatten(2)


def displaced(points: Tensor, field: Tensor | None) -> Tensor:
    return points if field is None else points + read(field, points).mT


def voxel_size(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """A voxel's sides in box coordinates, shaped to broadcast against a field."""
    return fields.per_axis([2 / side for side in reversed(shape)], like)


def from_flow(flow: Flow, nodes: Grid, device: torch.device) -> Tensor:
    return flow.on(nodes, np.linalg.inv(to_mm(nodes)), device)


def to_flows(field: Tensor, boxes: list[Grid]) -> list[Flow]:
    shape = tuple(field.shape[2:])
    in_voxels = (field / voxel_size(shape, field)).flip(1).split(1)
    return [Flow(one, box.resized(shape)) for one, box in zip(in_voxels, boxes, strict=True)]
