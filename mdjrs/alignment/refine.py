"""Diffeomorphic refinement: gradient descent on a smooth stationary velocity."""

import torch
from torch import Tensor

from mdjrs.alignment.descent import descend
from mdjrs.alignment.pair import P, Features, Pair
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, resize
from mdjrs.geometry.transform import Flow


def refine(pair: Pair, moved: Features, level, sofar=None) -> Flow:
    factor, stride, steps, rate, stiffness, sigma, count = level
    source, target = moved.shrunk(factor), pair.target.shrunk(factor)
    shape = target.body.shape[2:]
    nodes = [-(-side // stride) for side in pair.grid.shape]
    body = ((blur(target.body, P.get("grow", 0.5)) > 0.1) * target.valid > 0.5)[0, 0]
    points = body.nonzero().T[None].float()
    wanted = target.values[:, :, body]
    layers = torch.cat([source.valid, source.values], 1)
    layers = layers.movedim(1, -1).contiguous().movedim(-1, 1)
    ratio = fields.per_axis([a / b for a, b in zip(shape, nodes, strict=True)], points)
    at_nodes = (points + 0.5) / ratio - 0.5
    every = max(1, round(points.shape[2] / count))
    chance = torch.Generator().manual_seed(0)
    prior = 0 if sofar is None else fields.resize_field(sofar.field, nodes) * P.get("prior", 0)

    def cost(raw: Tensor) -> Tensor:
        velocity = blur(raw, sigma)
        field = fields.integrate(velocity, P.get("isteps", 2))
        n = points.shape[2] // every
        some = (torch.arange(n) * every + torch.randint(every, (n,), generator=chance)).to(points.device)
        found = fields.sample(layers, points[..., some] + fields.sample(field, at_nodes[..., some]) * ratio)
        distance = (found[:, 1:] - wanted[..., some]).square().mean(1)
        if P.get("robust"): distance = (distance + P["robust"]).sqrt() * 0.4
        total = velocity + prior
        roughness = sum(total.diff(dim=axis).square().mean() for axis in range(2, raw.ndim))
        return (distance * found[:, 0].detach()).mean() + stiffness * roughness

    velocity = blur(descend(cost, points.new_zeros(1, len(nodes), *nodes), steps, rate), sigma)
    return Flow(fields.resize_field(fields.integrate(velocity, 5), pair.grid.shape), pair.grid)
