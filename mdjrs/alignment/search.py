"""Discrete search for large motion, after the coupled convex step of Siebert et al. (ConvexAdam)."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from mdjrs.alignment.pair import P, Features, Pair
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, resize, shrink
from mdjrs.geometry.transform import Flow


def search(pair: Pair, moved: Features) -> Flow:
    """Try every displacement nearby at every node, then pull the choices towards each other."""
    stride, radius = P.get("sstride", 3), P.get("sradius", 4)
    source, target = moved.shrunk(stride), pair.target.shrunk(stride)
    dims = pair.grid.dims
    costs = _costs(source, target, radius)
    nodes = [-(-side // 2) for side in costs.shape[2:]]
    costs = blur(costs, P.get("ssigma", 1.5), nodes)[0].flatten(1).T.contiguous()
    costs = costs / costs.std(1).mean().clamp(min=1e-12)
    moves = fields.identity([2 * radius + 1] * dims, costs.device)[0].flatten(1) - radius
    trust = resize(target.body * target.valid, nodes) + 0.01
    field = costs.new_zeros(1, dims, *nodes)
    for pull in (0.01, 0.03, 0.06, 0.1, 0.2, 0.4, 1.0):
        gap = moves.square().sum(0) - 2 * field[0].flatten(1).T @ moves
        choice = moves[:, (costs + pull * P.get("spull", 1) * gap).argmin(1)].view_as(field)
        field = blur(choice * trust, P.get("ssmooth", 1.0)) / blur(trust, P.get("ssmooth", 1.0))
    velocity = resize(field, target.body.shape[2:])
    return Flow(fields.resize_field(fields.integrate(velocity, 5), pair.grid.shape), pair.grid)


def _costs(source: Features, target: Features, radius: int) -> Tensor:
    """The feature distance at each node, a channel for each displacement."""
    shape = target.body.shape[2:]
    padding = [radius] * 2 * len(shape)
    values, valid = F.pad(source.values, padding, mode="replicate"), F.pad(source.valid, padding)
    windows = [
        (..., *(slice(start, start + side) for start, side in zip(corner, shape, strict=True)))
        for corner in itertools.product(range(2 * radius + 1), repeat=len(shape))
    ]
    costs = torch.stack([(values[w] - target.values).square_().sum(1) for w in windows], 1)
    seen = torch.cat([valid[w] for w in windows], 1)
    # A displacement that leaves the field of view is neither rewarded nor punished.
    typical = (costs * seen).sum(1, keepdim=True) / seen.sum(1, keepdim=True).clamp(min=1e-6)
    typical = typical - P.get("sneutral", 0) * (((costs-typical).square() * seen).sum(1, keepdim=True) / seen.sum(1, keepdim=True).clamp(min=1e-6)).sqrt()
    return (costs - typical) * seen * target.body * target.valid
