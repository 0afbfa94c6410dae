"""Discrete search for large motion, after the coupled convex step of ConvexAdam."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, resize, shifted
from mdjrs.geometry.transform import Flow
from mdjrs.registration.pair import Features, Pair

STRIDE, RADIUS = 3, 4  # In working voxels, and in strides: about 50 mm each way in an abdomen.
COST_SIGMA, FIELD_SIGMA = 1.5, 1.0
UNSEEN_DEVIATIONS = 1.0


def search(pair: Pair, moved: Features) -> Flow:
    """Try every displacement nearby at every node, then pull the choices towards each other."""
    source, target = moved.shrunk(STRIDE), pair.target.shrunk(STRIDE)
    dims = pair.grid.dims
    costs = _costs(source, target)
    nodes = [-(-side // 2) for side in costs.shape[2:]]
    costs = blur(costs, COST_SIGMA, nodes)[0].flatten(1).T.contiguous()
    costs = costs / costs.std(1).mean().clamp(min=1e-12)
    moves = fields.identity([2 * RADIUS + 1] * dims, costs.device)[0].flatten(1) - RADIUS
    trust = resize(target.body * target.valid, nodes) + 0.01
    field = costs.new_zeros(1, dims, *nodes)
    for pull in (0.01, 0.03, 0.06, 0.1, 0.2, 0.4, 1.0):
        gap = moves.square().sum(0) - 2 * field[0].flatten(1).T @ moves
        choice = moves[:, (costs + pull * gap).argmin(1)].view_as(field)
        field = blur(choice * trust, FIELD_SIGMA) / blur(trust, FIELD_SIGMA)
    velocity = resize(field, target.body.shape[2:])
    return Flow(fields.resize_field(fields.integrate(velocity, 5), pair.grid.shape), pair.grid)


def _costs(source: Features, target: Features) -> Tensor:
    """The feature distance at each node, a channel for each displacement."""
    shape = target.body.shape[2:]
    padding = [RADIUS] * 2 * len(shape)
    values, valid = F.pad(source.values, padding, mode="replicate"), F.pad(source.valid, padding)
    costs = torch.stack([(v - target.values).square_().sum(1) for v in shifted(values, shape)], 1)
    seen = torch.cat(shifted(valid, shape), 1)
    # A displacement that leaves the field of view costs as much as a fair match inside it.
    share = seen / seen.sum(1, keepdim=True).clamp(min=1e-6)
    costs -= (costs * share).sum(1, keepdim=True)
    costs += UNSEEN_DEVIATIONS * (costs.square() * share).sum(1, keepdim=True).sqrt()
    return costs * seen * (target.body * target.valid)
