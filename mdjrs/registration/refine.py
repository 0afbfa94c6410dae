"""Gradient descent on the whole deformation, so that no pass can add distortion unseen."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdjrs.geometry.filters import blur
from mdjrs.registration import box
from mdjrs.registration.descent import Term, descend
from mdjrs.registration.distance import Distance
from mdjrs.registration.match import Match
from mdjrs.registration.pair import Pair
from mdjrs.registration.regularity import Regularity

# Scans that match this well show the same tissue, which keeps its volume. So from the first
# score to the second, a change of volume comes to cost this many times more.
SAME_TISSUE_SCORES, SAME_TISSUE_FIRMNESS = (0.65, 0.76), 6.0
FLAT_STIFFNESS = 2.5  # A node in 2D has fewer voxels to go by.


@dataclass(frozen=True)
class Refinement:
    """One pass. Lengths are in voxels of the match's grid."""

    pooling: int  # Features are averaged over this many voxels, which widens their reach.
    node_stride: float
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
        weight = (
            FLAT_STIFFNESS ** (3 - len(nodes))
            * stiffness
            / (distance.share.clamp(min=0.01) * math.prod(n - 1 for n in nodes))
        )
        extent_mm = match.per_pair([grid.extent_mm for grid in match.grids])
        firmness = match.per_pair([_firmness(pair) for pair in match.pairs])
        regularity = Regularity(
            nodes, extent_mm, self.strain * weight, self.volume * firmness * weight
        )
        voxel = box.voxel_size(match.shape, start)

        def field_of(change: Tensor) -> Tensor:
            return start.addcmul(blur(change, self.sigma_nodes), voxel)

        def terms(change: Tensor, points: Tensor, wanted: Tensor) -> list[Term]:
            field = field_of(change)
            return [distance.pull(box.displaced(points, field), wanted), regularity.term(field)]

        still = torch.zeros_like(start)
        return field_of(descend(terms, still, distance.samples, self.steps, self.rate))


def _firmness(pair: Pair) -> float:
    score = 0 if pair.guided_by else pair.score  # Labels match well between two people too.
    return float(np.interp(score, SAME_TISSUE_SCORES, (1, SAME_TISSUE_FIRMNESS)))
