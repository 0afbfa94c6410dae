"""How far to trust a deformation, by how well it holds where it was not fitted."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from mdjrs.geometry import fields
from mdjrs.geometry.transform import Transform
from mdjrs.registration import box
from mdjrs.registration.features import BRIGHTNESS, SYNTHESIS
from mdjrs.registration.match import Match
from mdjrs.registration.pair import USUAL_HELD_OUT, Pair
from mdjrs.registration.refine import Refinement

BLOCK = 12  # In voxels: wider than a feature reaches, and narrower than an organ.
SMALL_GAIN = 0.003  # A rise in the score of this size says little either way.
# A pair is left where it started if its match is this weak, a deformation carries over this
# little, and the start scores this share of what the linear fit does.
WEAK_SCORE, WEAK_HELD_OUT, AS_GOOD = 0.3, 0.3, 0.7


@dataclass(frozen=True)
class HoldOut:
    """Fit to the black blocks of a checkerboard, and see what the white ones gain."""

    trial: Refinement

    def __call__(self, match: Match) -> list[Pair]:
        measures = (
            self._held_out(match),
            match.score(match.field()),
            _score_at_start(match),
        )
        weighed = []
        for pair, held_out, score, before in zip(
            match.pairs, *(m.tolist() for m in measures), strict=True
        ):
            is_weak = score < WEAK_SCORE and held_out < WEAK_HELD_OUT
            if is_weak and before > AS_GOOD * score:
                pair = replace(pair.placed(pair.start), is_settled=True)
            weighed.append(replace(pair, held_out=held_out, score=score))
        return weighed

    def _held_out(self, match: Match) -> Tensor:
        black = (fields.identity(match.shape, match.device) // BLOCK).sum(1, keepdim=True) % 2
        plain = [Pair(p.moving, p.fixed, Transform(p.transform.matrix)) for p in match.pairs]
        # These two reach too far for one block to be hidden from the next.
        sides = match.moving, match.fixed
        moving, fixed = (side.without(BRIGHTNESS, SYNTHESIS) for side in sides)
        shown, hidden = (
            Match(plain, match.grids, moving, replace(fixed, valid=fixed.valid * half))
            for half in (black, 1 - black)
        )
        field = self.trial.fit(shown)
        fitted, carried = (half.score(field) - half.score(None) for half in (shown, hidden))
        share = (carried + USUAL_HELD_OUT * SMALL_GAIN) / (fitted.clamp(min=0) + SMALL_GAIN)
        return share.clamp(0, 1)


def _score_at_start(match: Match) -> Tensor:
    back = match.per_pair(
        [
            np.linalg.inv(pair.transform.matrix @ box.to_mm(grid)) @ pair.start @ box.to_mm(grid)
            for pair, grid in zip(match.pairs, match.grids, strict=True)
        ]
    )
    return match.agreement(lambda points: fields.map_points(back, points.mT).mT.contiguous())[0]
