"""Penalties on a displacement field in voxels. Each is a mean over voxels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mdjrs.geometry.fields import gradients, jacobian_determinant
from mdjrs.geometry.filters import crop


def smooth(field: Tensor) -> Tensor:
    """VoxelMorph's mean squared forward difference."""
    axes = [axis for axis in range(2, field.ndim) if field.shape[axis] > 1]
    return torch.stack([field.diff(dim=axis).square().mean() for axis in axes]).mean()


def anchor(field: Tensor) -> Tensor:
    """The mean absolute displacement on each slice's border.

    A volume's first and last slices are left free: they cut through organs that do move.
    """
    edges = [field[..., 0, :], field[..., -1, :], field[..., 0], field[..., -1]]
    return torch.cat(edges, -1).abs().mean()


def _squared_slopes(field: Tensor) -> Tensor:
    return torch.stack(gradients(field)).square().sum(0)


def diffusion(field: Tensor) -> Tensor:
    """|∇u|², by central differences."""
    return _squared_slopes(field).sum(1).mean()


def total_variation(field: Tensor) -> Tensor:
    return (_squared_slopes(field) + 1e-12).sqrt().sum(1).mean()


def curvature(field: Tensor) -> Tensor:
    """(Δu)², with the border repeated."""
    dims = field.ndim - 2
    padded = F.pad(field, [1, 1] * dims, mode="replicate")
    starts = [[int(other != axis) for other in range(dims)] for axis in range(dims)]
    bends = [crop(padded.diff(n=2, dim=a + 2), starts[a], field.shape[2:]) for a in range(dims)]
    return torch.stack(bends).sum(0).square().sum(1).mean()


def cauchy_riemann(field: Tensor) -> Tensor:
    """Zero for a conformal map of the plane."""
    if field.shape[1] != 2:
        raise ValueError("the Cauchy-Riemann equations are defined in 2D only")
    first, second = gradients(field)
    return ((first[:, 0] - second[:, 1]).square() + (second[:, 0] + first[:, 1]).square()).mean()


def sigma_1(field: Tensor) -> Tensor:
    """max(0, -J): it acts only once a fold exists."""
    return (-jacobian_determinant(field)).relu().mean()


def sigma_p(field: Tensor) -> Tensor:
    """(J - 1)² / max(J, 1)²: shrinking and growing by one factor cost the same."""
    determinant = jacobian_determinant(field)
    return ((determinant - 1) / determinant.clamp(min=1)).square().mean()


REGULARISERS = {
    loss.__name__: loss
    for loss in (
        smooth,
        anchor,
        diffusion,
        total_variation,
        curvature,
        cauchy_riemann,
        sigma_1,
        sigma_p,
    )
}
