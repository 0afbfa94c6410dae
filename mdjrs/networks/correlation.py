"""A correlation layer: where each patch of the fixed image best matches the moving one."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mdjrs.geometry.descriptors import local_contrast
from mdjrs.geometry.fields import identity
from mdjrs.geometry.filters import blur, shifted


class Correlation(nn.Module):
    """Gives the soft best displacement, and how sure it is, at two window sizes.

    A U-Net needs thousands of patients to discover matching; with this it only has to weigh it.
    """

    SIGMAS = (1.5, 4.0)

    def __init__(self, dims: int, radius: int) -> None:
        super().__init__()
        self.radius = radius
        self.channels = len(self.SIGMAS) * (dims + 1)

    def forward(self, moving: Tensor, fixed: Tensor, shape: Sequence[int]) -> Tensor:
        dims, span = len(shape), 2 * self.radius + 1
        moving, fixed = local_contrast(moving, 2.0), local_contrast(fixed, 2.0)
        padded = F.pad(moving, [self.radius] * 2 * dims, mode="replicate")
        by_channel = map(_ShiftedDistances.apply, padded.split(1, 1), fixed.split(1, 1))
        costs = blur(reduce(torch.add, by_channel), self.SIGMAS[0], shape) / fixed.shape[1]
        wider = self.SIGMAS[1] * shape[-1] / fixed.shape[-1]
        moves = identity([span] * dims, fixed.device)[0].flatten(1).to(fixed) - self.radius
        hints = []
        for cost in (costs, blur(costs, wider)):
            cost = cost.flatten(2)
            belief = (-8 * cost / (cost.mean(1, keepdim=True) + 0.02)).softmax(1)
            hints += [moves @ belief, belief.square().sum(1, keepdim=True).sqrt()]
        return torch.cat(hints, 1).unflatten(2, tuple(shape))


class _ShiftedDistances(torch.autograd.Function):
    """Squared differences, a channel a shift. Autograd would fill a whole image for each slice."""

    @staticmethod
    def forward(ctx: Any, padded: Tensor, fixed: Tensor) -> Tensor:
        differences = torch.cat(shifted(padded, fixed.shape[2:]), 1).sub_(fixed)
        ctx.save_for_backward(padded, fixed, differences)
        return differences.square()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        padded, fixed, differences = ctx.saved_tensors
        slopes = (gradient * differences).mul_(2)
        total = torch.zeros_like(padded)
        for window, slope in zip(shifted(total, fixed.shape[2:]), slopes.split(1, 1), strict=True):
            window += slope
        return total, -slopes.sum(1, keepdim=True)
