"""Discrete search for large motion, after the coupled convex step of ConvexAdam."""

import torch.nn.functional as F
from torch import Tensor

from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, resize, shrink
from mdjrs.registration import box
from mdjrs.registration.match import Match
from mdjrs.registration.pair import Pair

STRIDE, RADIUS = 4, 3  # In working voxels, and in strides: about 50 mm each way in an abdomen.
NODE_STRIDE = 6
COST_SIGMA, FIELD_SIGMA = 1.1, 1.0  # In strides, and in nodes.
PULLS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 1.0)  # Towards the neighbours' choices, round by round.
LEAST_TRUST = 0.01  # In a node outside the body.


def search(match: Match) -> list[Pair]:
    """Try every displacement nearby at every node, then pull the choices towards each other."""
    nodes, dims = match.nodes(NODE_STRIDE), len(match.shape)
    moving, fixed = (shrink(side, STRIDE) for side in match.weighted())
    weight = shrink(match.fixed.body * match.fixed.valid, STRIDE)
    costs = _costs(moving, shrink(match.moving.valid, STRIDE), fixed) * weight
    costs = blur(costs, COST_SIGMA, nodes).flatten(2).mT.contiguous()
    costs /= costs.std(2).mean(1).clamp(min=1e-12)[:, None, None]
    moves = (fields.identity([2 * RADIUS + 1] * dims, match.device)[0].flatten(1) - RADIUS).flip(0)
    trust = resize(weight, nodes) + LEAST_TRUST
    trust_nearby, field = blur(trust, FIELD_SIGMA), trust.new_zeros(len(trust), dims, *nodes)
    for pull in PULLS:
        gap = moves.square().sum(0) - 2 * field.flatten(2).mT @ moves
        choice = moves.T[costs.add(gap, alpha=pull).argmin(2)].mT.reshape(field.shape)
        field = blur(choice * trust, FIELD_SIGMA) / trust_nearby
    return match.deformed(field * box.voxel_size(weight.shape[2:], field))


def _costs(moving: Tensor, valid: Tensor, fixed: Tensor) -> Tensor:
    """The feature distance at each voxel, a channel for each displacement."""
    batch, _, *shape = fixed.shape

    def shifted(layers: Tensor, mode: str) -> Tensor:
        layers = F.pad(layers, [RADIUS] * 2 * len(shape), mode)
        for axis, side in enumerate(shape, 2):
            layers = layers.unfold(axis, side, 1)
        return layers

    # |m - f|² without |f|², which is the same for every displacement.
    costs = shifted(moving.square().sum(1, keepdim=True), "replicate")[:, 0].contiguous()
    targets = fixed.view(batch, -1, *[1] * len(shape), *shape)
    for found, wanted in zip(
        shifted(moving, "replicate").unbind(1), targets.unbind(1), strict=True
    ):
        costs.addcmul_(found, wanted, value=-2)
    costs, seen = (
        costs.view(batch, -1, *shape),
        shifted(valid, "constant").reshape(batch, -1, *shape),
    )
    # A displacement that leaves the field of view costs as much as a fair match inside it:
    # one deviation better than the mean.
    share = seen / seen.sum(1, keepdim=True).clamp(min=1e-6)
    costs -= (costs * share).sum(1, keepdim=True)
    costs += (costs.square() * share).sum(1, keepdim=True).sqrt()
    return costs.mul_(seen)
