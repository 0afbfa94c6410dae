"""A batch of pairs, described on grids of one shape, and the points at which they are compared."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from mdjrs.data.source import Source, View
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, shrink
from mdjrs.geometry.grid import Grid
from mdjrs.geometry.transform import Transform
from mdjrs.registration import box
from mdjrs.registration.features import BRIGHTNESS, MIND, Feature, Layers, stacked_views
from mdjrs.registration.pair import Pair

Item = TypeVar("Item")
Out = TypeVar("Out")

EDGE_SCORES = (0.4, 0.52)  # Over these scores of MIND, brightness gives way to the edges.
SCORE_POINTS = 8000


def grouped(
    items: Sequence[Item],
    key: Callable[[Item], Hashable],
    work: Callable[[list[Item]], Iterable[Out]],
) -> list[Out]:
    """Give `work` the items that share a key together, and return its answers in their order."""
    groups = defaultdict(list)
    for index, item in enumerate(items):
        groups[key(item)].append(index)
    answers: dict[int, Out] = {}
    for indices in groups.values():
        answers.update(zip(indices, work([items[i] for i in indices]), strict=True))
    return [answers[index] for index in range(len(items))]


def matched(
    pairs: Sequence[Pair], size: float, step: Callable[[Match], Iterable[Out]]
) -> list[Out]:
    """Run a step on batches of pairs, at `size` times the working number of voxels."""

    def kind(pair: Pair) -> Hashable:
        extras = pair.fixed.likeness, pair.fixed.labels
        return pair.grid(size).shape, *(None if e is None else e.shape[1] for e in extras)

    return grouped(pairs, kind, lambda batch: step(Match.of(batch, size)))


def view_on(source: Source, grid: Grid, transform: Transform | None = None) -> View:
    return source.coarsened(grid.spacing_mm.min()).view(grid, transform)


@dataclass(frozen=True, eq=False)
class Match:
    """The moving scans are as their matrices place them. Deformations are left to the fields."""

    pairs: list[Pair]
    grids: list[Grid]
    moving: Layers
    fixed: Layers

    @classmethod
    def of(cls, pairs: list[Pair], size: float) -> Match:
        if fresh := [pair for pair in pairs if size not in pair.memo]:
            grids = [pair.grid(size) for pair in fresh]
            views = [
                (view_on(p.moving, grid, Transform(p.transform.matrix)), view_on(p.fixed, grid))
                for p, grid in zip(fresh, grids, strict=True)
            ]
            sides = [
                Layers.of(stacked_views(list(side))).unstacked()
                for side in zip(*views, strict=True)
            ]
            for pair, *described in zip(fresh, grids, *sides, strict=True):
                pair.memo.clear()
                pair.memo[size] = described
        grids, moving, fixed = map(list, zip(*(pair.memo[size] for pair in pairs), strict=True))
        return cls(pairs, grids, Layers.stacked(moving), Layers.stacked(fixed))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grids[0].shape

    @property
    def device(self) -> torch.device:
        return self.fixed.body.device

    def per_pair(self, values: Sequence) -> Tensor:
        return torch.as_tensor(np.array(values), dtype=torch.float32, device=self.device)

    def nodes(self, stride: float) -> tuple[int, ...]:
        return tuple(max(2, math.ceil(side / stride)) for side in self.shape)

    def field(self, stride: float = 3) -> Tensor:
        """The pairs' deformations so far, in box coordinates, on nodes `stride` voxels apart."""
        nodes = self.nodes(stride)
        still = torch.zeros(1, len(nodes), *nodes, device=self.device)
        flows = [pair.transform.flow for pair in self.pairs]
        return torch.cat(
            [
                box.from_flow(flow, grid.resized(nodes), self.device) if flow else still
                for flow, grid in zip(flows, self.grids, strict=True)
            ]
        )

    def region(self, pooling: int = 1) -> Tensor:
        """The fixed bodies and their outlines, as far as they were seen."""
        body, valid = shrink(self.fixed.body, pooling), shrink(self.fixed.valid, pooling)
        return (blur(body, 0.5) > 0.1) & (valid > 0.5)

    def agreement(
        self, move: Callable[[Tensor], Tensor], features: Sequence[Feature] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The features' correlation once points are moved, and the overlap's share of the box.

        By default these are the features that have a weight of their own.
        """
        features = features or [feature for feature in self.fixed.features if not feature.earn]
        moved = move(self._points)
        seen = box.read(self.moving.valid, moved) * (moved.abs().amax(2) < 1)[:, None]
        found, wanted = (
            torch.cat([box.read(side.features[f], points) * f.weight**0.5 for f in features], 1)
            for side, points in ((self.moving, moved), (self.fixed, self._points))
        )
        overlap = seen.mean((1, 2)) * self._region.flatten(1).float().mean(1)
        return correlation(found, wanted, seen), overlap

    def score(self, field: Tensor | None, features: Sequence[Feature] | None = None) -> Tensor:
        return self.agreement(lambda points: box.displaced(points, field), features)[0]

    def scored(self, pairs: list[Pair], move: Callable[[Tensor], Tensor]) -> list[Pair]:
        """These pairs, with the score and the overlap that `move` gives."""
        scores, shares = torch.stack(self.agreement(move)).tolist()
        return [
            replace(pair, score=score, overlap_mm=share * grid.extent_mm.prod())
            for pair, grid, score, share in zip(pairs, self.grids, scores, shares, strict=True)
        ]

    def deformed(self, field: Tensor) -> list[Pair]:
        pairs = list(map(Pair.deformed, self.pairs, box.to_flows(field, self.grids)))
        return self.scored(pairs, lambda points: box.displaced(points, field))

    def rescored(self) -> list[Pair]:
        field = self.field()
        return self.scored(self.pairs, lambda points: box.displaced(points, field))

    def weighted(self, field: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The moving and the fixed features, each by the weight that it earns under a field."""
        earning = [feature for feature in self.fixed.features if feature.earn]
        gains = {f: self.score(field, [f]).clamp(-f.earn, f.earn) for f in earning}
        if BRIGHTNESS in gains:
            weak, strong = EDGE_SCORES
            gains[BRIGHTNESS] *= ((strong - self.score(field, [MIND])) / (strong - weak)).clamp(
                0, 1
            )
        return self.moving.weighted(gains), self.fixed.weighted(
            {f: g.abs() for f, g in gains.items()}
        )

    @cached_property
    def _region(self) -> Tensor:
        return self.region()

    @cached_property
    def _points(self) -> Tensor:
        return draw_points(self._region, 1, min(SCORE_POINTS, self._region[0].numel()))[0]


def correlation(a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
    """Of features shaped (..., channels, count), each channel about its own mean."""
    weight = weight / weight.sum(-1, keepdim=True).clamp(min=1e-6)
    a, b = (x - x @ weight.mT for x in (a, b))
    shared, first, second = ((x @ weight.mT).sum((-2, -1)) for x in (a * b, a * a, b * b))
    return shared / (first * second).sqrt().clamp(min=1e-12)


def draw_points(region: Tensor, rounds: int, count: int) -> Tensor:
    """Sets of points, each spread evenly over each region: (rounds, batch, count, dims).

    They lie between voxels, since interpolation smooths noise there and points on the lattice
    would be drawn off it. The same numbers are drawn for every pair and on every device.
    """
    shape, batch = tuple(region.shape[2:]), len(region)
    chance = torch.rand(1 + len(shape), rounds, count, generator=torch.Generator().manual_seed(0))
    along, within = chance.to(region.device).split([1, len(shape)])
    running = region.flatten(1).cumsum(1)
    shares = (torch.arange(count, device=region.device) + along).view(1, -1) / count
    found = torch.searchsorted(running, (shares * running[:, -1:]).long(), right=True)
    voxels = fields.identity(shape, region.device).flatten(2)[
        0, :, found.clamp(max=running.shape[1] - 1)
    ]
    voxels = voxels.transpose(0, 1).view(batch, -1, rounds, count).flip(1) + within
    return (voxels * box.voxel_size(shape, voxels) - 1).permute(2, 0, 3, 1).contiguous()
