"""Gradient descent on the whole deformation, so that no pass can add distortion unseen."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mdjrs.geometry.filters import blur
from mdjrs.registration import box
from mdjrs.registration.descent import Term, descend
from mdjrs.registration.distance import Distance
from mdjrs.registration.match import Match
from mdjrs.registration.pair import Pair
from mdjrs.registration.regularity import Regularity


@dataclass(frozen=True)
class Refinement:
    """One pass. Lengths are in voxels of the match's grid."""

    pooling: int  # Features are averaged over this many voxels, which widens their reach.
    node_stride: int
    steps: int
    rate: float
    points: int
    strain: float
    volume: float
    sigma_nodes: float = 1.0

    def __call__(self, match: Match) -> list[Pair]:
        return match.deformed(self.fit(match))

    def fit(self, match: Match) -> Tensor:
        nodes = match.nodes(self.node_stride)
        start = match.field(nodes)
        distance = Distance(match, self.pooling, self.points, self.steps, start)
        # The distance is a mean over the body, so the cost is too, however much air the box holds.
        stiffness = match.per_pair([pair.chosen_stiffness for pair in match.pairs])
        weight = stiffness / (distance.share.clamp(min=0.01) * math.prod(n - 1 for n in nodes))
        extent_mm = match.per_pair([grid.extent_mm for grid in match.grids])
        regularity = Regularity(nodes, extent_mm, self.strain * weight, self.volume * weight)
        voxel = box.voxel_size(match.shape, start)

        def field_of(change: Tensor) -> Tensor:
            return start.addcmul(blur(change, self.sigma_nodes), voxel)

        def terms(change: Tensor) -> list[Term]:
            field, (points, wanted) = field_of(change), distance.draw()
            return [distance.pull(box.displaced(points, field), wanted), regularity.term(field)]

        return field_of(descend(terms, torch.zeros_like(start), self.steps, self.rate))
