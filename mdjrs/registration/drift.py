"""How far a synthetic scan's anatomy lies from its source's."""

import torch

from mdjrs.data.source import Source
from mdjrs.geometry.transform import Transform
from mdjrs.registration import box
from mdjrs.registration.match import Match, draw_points
from mdjrs.registration.pair import Pair
from mdjrs.registration.refine import Refinement

# The measure has settings of its own, so that it reads the same when the recipe is tuned.
SIZE, POINTS = 1.0, 4000
PASSES = (
    Refinement(pooling=2, node_stride=8, steps=30, rate=1.0, points=4000, strain=0.05, volume=0.02),
    Refinement(pooling=1, node_stride=6, steps=25, rate=0.6, points=8000, strain=0.05, volume=0.02),
)


@torch.no_grad()
def drift_mm(synthetic: Source, source: Source) -> float:
    """How far anatomy moved: the mean motion that aligns a synthetic scan to its own source."""
    match = Match.of([Pair(synthetic, source, Transform.identity(source.grid.dims))], SIZE)
    for refinement in PASSES:
        field = refinement.fit(match)
        match = Match.of(match.deformed(field), SIZE)
    (points,) = draw_points(match.region(), 1, POINTS)
    half_mm = match.per_pair([match.grids[0].extent_mm[::-1] / 2])
    return float((box.read(field, points) * half_mm[..., None]).norm(dim=1).mean())
