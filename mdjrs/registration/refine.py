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

# One person's tissue deforms less than two people differ, and it keeps its volume. It shows in a
# high score, and sooner than that in a trial field that carries over almost whole.
SAME_TISSUE_SCORES, SAME_TISSUE_HELD_OUT, SAME_TISSUE_STIFFNESS = (0.65, 0.76), (0.8, 0.88), 3.0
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
        nodes, start = match.nodes(self.node_stride), match.field(self.node_stride)
        distance = Distance(match, self.pooling, self.points, self.steps, start)
        # The distance is a mean over the body, so the cost is too, however much air the box holds.
        cells = distance.share.clamp(min=0.01) * math.prod(side - 1 for side in nodes)
        strain, volume = match.per_pair(list(map(self._weights, match.pairs))).T / cells
        extent_mm = match.per_pair([grid.extent_mm for grid in match.grids])
        regularity = Regularity(nodes, extent_mm, strain, volume)
        voxel = box.voxel_size(match.shape, start)

        def field_of(change: Tensor) -> Tensor:
            return start.addcmul(blur(change, self.sigma_nodes), voxel)

        def terms(change: Tensor, points: Tensor, wanted: Tensor) -> list[Term]:
            field = field_of(change)
            return [distance.pull(box.displaced(points, field), wanted), regularity.term(field)]

        still = torch.zeros_like(start)
        return field_of(descend(terms, still, distance.samples, self.steps, self.rate))

    def _weights(self, pair: Pair) -> tuple[float, float]:
        """Of the strain, and of the change of volume."""
        stiffness = pair.chosen_stiffness * (FLAT_STIFFNESS if pair.dims == 2 else 1)
        score = 0 if pair.guided_by else pair.score  # Labels match well between two people too.
        by_score = float(np.interp(score, SAME_TISSUE_SCORES, (1, SAME_TISSUE_STIFFNESS)))
        by_held_out = float(
            np.interp(pair.held_out, SAME_TISSUE_HELD_OUT, (1, SAME_TISSUE_STIFFNESS))
        )
        return stiffness * by_score * self.strain, stiffness * max(
            by_score, by_held_out
        ) * self.volume
