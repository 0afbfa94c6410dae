"""Diffeomorphic refinement: gradient descent on a smooth stationary velocity."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur
from mdjrs.geometry.transform import Flow
from mdjrs.registration.descent import descend
from mdjrs.registration.pair import Features, Pair


@dataclass(frozen=True)
class Level:
    """Lengths are in voxels of the working grid."""

    feature_stride: int
    node_stride: int
    steps: int
    rate: float
    stiffness: float
    sigma_nodes: float
    points: int  # Drawn afresh at each step.


COARSE = Level(2, 5, steps=40, rate=0.3, stiffness=0.035, sigma_nodes=0.9, points=8000)
FINE = Level(1, 3, steps=30, rate=0.25, stiffness=0.06, sigma_nodes=1.0, points=16000)


def refine(pair: Pair, moved: Features, level: Level) -> Flow:
    source, target = moved.shrunk(level.feature_stride), pair.target.shrunk(level.feature_stride)
    nodes = [-(-side // level.node_stride) for side in pair.grid.shape]
    body = ((blur(target.body, 0.5) > 0.1) * target.valid > 0.5)[0, 0]
    points, wanted = body.nonzero().T[None].float(), target.values[:, :, body]
    # With channels last, one point's features share a cache line.
    layers = torch.cat([source.valid, source.values], 1).movedim(1, -1).contiguous().movedim(-1, 1)
    ratio = fields.per_axis([a / b for a, b in zip(body.shape, nodes, strict=True)], points)
    at_nodes = (points + 0.5) / ratio - 0.5
    every = max(1, round(points.shape[2] / level.points))
    firsts = torch.arange(points.shape[2] // every) * every
    chance = torch.Generator().manual_seed(0)

    def cost(raw: Tensor) -> Tensor:
        velocity = blur(raw, level.sigma_nodes)
        some = (firsts + torch.randint(every, firsts.shape, generator=chance)).to(points.device)
        moves = fields.sample(fields.integrate(velocity, 2), at_nodes[..., some]) * ratio
        found = fields.sample(layers, points[..., some] + moves)
        distance = (found[:, 1:] - wanted[..., some]).square().mean(1) * found[:, 0].detach()
        roughness = sum(velocity.diff(dim=axis).square().mean() for axis in range(2, raw.ndim))
        return distance.mean() + level.stiffness * roughness

    raw = descend(cost, points.new_zeros(1, len(nodes), *nodes), level.steps, level.rate)
    field = fields.integrate(blur(raw, level.sigma_nodes), 5)
    return Flow(fields.resize_field(field, pair.grid.shape), pair.grid)
