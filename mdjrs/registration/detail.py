"""The top of the pyramid: finer grids, for the pairs whose fine detail can be matched."""

import math

from mdjrs.geometry.filters import doubled
from mdjrs.geometry.transform import Flow
from mdjrs.registration.features import CONTRAST
from mdjrs.registration.match import Match, matched
from mdjrs.registration.pair import WORKING, Pair
from mdjrs.registration.refine import Refinement
from mdjrs.registration.rivals import Rivals, each

GROWTH = 4.5  # Each grid has this many times the voxels of the last.
LARGEST = {2: GROWTH**2, 3: GROWTH}  # Times the working grid, unless the user asks for more.
LEAST_GROWTH = 2  # A grid that the scans' own resolution holds to less than this is not made.
ALIKE = 0.58  # Local correlation: above two contrasts of one organ, and below two people's brains.


def add_detail(refinement: Refinement, batch: list[Rivals]) -> list[Rivals]:
    going, size = matched([pair for (pair,) in batch], WORKING, _promising), WORKING
    while any(going):
        size *= GROWTH
        going = each(refinement, size)(going)
        batch = [new or old for new, old in zip(going, batch, strict=True)]
        going = [[pair for pair in rivals if _has_more(pair, size)] for rivals in going]
    return batch


def rounded(rivals: Rivals) -> Rivals:
    """Between nodes a field is linear, which would show as blocks in its Jacobian."""
    (pair,) = rivals
    if (flow := pair.transform.flow) is None:
        return rivals
    field = 2 * doubled(flow.field)
    return [pair.deformed(Flow(field, flow.grid.resized(tuple(field.shape[2:]))))]


def _promising(match: Match) -> list[Rivals]:
    """The pairs whose contrasts are alike, or whose user asks for detail."""
    scores = match.score(match.field(), [CONTRAST]).abs().tolist()
    return [
        [pair] if (score > ALIKE or pair.finest_mm) and not pair.is_settled else []
        for pair, score in zip(match.pairs, scores, strict=True)
    ]


def _has_more(pair: Pair, size: float) -> bool:
    now, finer = (math.prod(pair.grid(times).shape) for times in (size, size * GROWTH))
    return finer > LEAST_GROWTH * now and (pair.finest_mm > 0 or size < LARGEST[pair.dims])
