"""Whether a result can be trusted, and if not, the likely cause.

The score alone cannot say: a failure can score as well as a good match between CT and MR.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mdjrs.data.source import Source
from mdjrs.geometry.grid import Scan, apply_affine
from mdjrs.registration.pair import Pair
from mdjrs.registration.pipeline import Alignment

LOOKS_WRONG = "the result looks wrong"
POOR_SCORE = 0.2  # Unrelated scans come this far once they are deformed.
POOR_EARLY_SCORE = 0.05  # And this far by a shift or a linear fit.
SURE_SCORE = 0.45  # Failures seldom score this well, so above it only gross faults count.
# Over the best start that ended elsewhere: if no deformation holds, and if one nearly does.
LEAST_LEADS = (1.45, 1.12)
NO_HELD_OUT, LEAST_HELD_OUT = 0.2, 0.55
LEAST_OVERLAP = 0.1
MOST_SQUEEZE = 5.0  # Of volume, either way, in more than one part in a hundred of the body.
MOST_SIZE_RATIO, MOST_VOLUME_RATIO = 3.0, 4.0  # Of the bodies' lengths, and of their volumes.
OUTLINED = 0.6  # A body that fills less than this share of its scan.
BODY_POINTS = 100_000


@dataclass(frozen=True)
class Verdict:
    reasons: list[str]  # Empty for a result that looks right.
    doubt: float
    jacobian_range: tuple[float, float]

    @classmethod
    def of(cls, alignment: Alignment, determinant: Scan) -> Verdict:
        low, high = _range_in_body(determinant, alignment.pair.fixed)
        faults = list(_faults(alignment, low, high))
        reasons = (
            [f"{LOOKS_WRONG}: {', and '.join(faults)}; {_cause(alignment.pair)}"] if faults else []
        )
        distortion = math.log(max(high, 0.01) / max(low, 0.01))
        # Any doubtful result ranks above any other. Distortion parts those that score alike.
        doubt = 1 - max(alignment.score, 0) + 0.1 * min(distortion, 5) + 2 * len(reasons)
        return cls(reasons, doubt, (low, high))


def _range_in_body(determinant: Scan, fixed: Source) -> tuple[float, float]:
    body = np.flatnonzero(fixed.body.cpu().numpy())
    some = np.stack(np.unravel_index(body[:: len(body) // BODY_POINTS + 1], fixed.grid.shape), 1)
    voxels = apply_affine(determinant.grid.inverse @ fixed.grid.affine, some).round().astype(int)
    low, high = np.percentile(determinant.array[*voxels.T], [1, 99]).tolist()
    return low, high


def _faults(alignment: Alignment, low: float, high: float) -> Iterator[str]:
    pair, score = alignment.pair, alignment.score
    is_refined = "refinement" in alignment.scores
    is_unsure = score < SURE_SCORE and pair.held_out < LEAST_HELD_OUT
    least_lead = np.interp(pair.held_out, (NO_HELD_OUT, LEAST_HELD_OUT), LEAST_LEADS)
    if not score > (POOR_SCORE if is_refined else POOR_EARLY_SCORE):
        yield "the scans match poorly"
    elif is_unsure and pair.lead < least_lead:
        yield "another placement matches nearly as well"
    elif _differ_in_size(pair, is_unsure):
        yield "the two bodies differ greatly in size"
    if alignment.measures.overlap < LEAST_OVERLAP:
        yield "the two bodies hardly overlap"
    overall = abs(np.linalg.det(alignment.transform.matrix))  # One body may simply be larger.
    if is_refined and not overall / MOST_SQUEEZE < low <= high < overall * MOST_SQUEEZE:
        yield f"volumes change by {low:.2f} to {high:.2f} times"


def _length_mm(source: Source) -> float:
    return float(np.ptp(source.body_corners_mm @ source.grid.axes, axis=0).max()) + 1e-9


def _size_ratio(pair: Pair) -> float:
    shorter, longer = sorted(map(_length_mm, (pair.moving, pair.fixed)))
    return longer / shorter


def _volume_ratio(pair: Pair) -> float:
    return pair.moving.body_volume_mm / pair.fixed.body_volume_mm


def _differ_in_size(pair: Pair, is_unsure: bool) -> bool:
    """A part may be far smaller than a whole, so size alone counts only between two wholes."""
    if _size_ratio(pair) > MOST_SIZE_RATIO:
        return is_unsure or _are_whole(pair)
    is_lopsided = not 1 / MOST_VOLUME_RATIO < _volume_ratio(pair) < MOST_VOLUME_RATIO
    return is_lopsided and is_unsure and _are_whole(pair)


def _are_whole(pair: Pair) -> bool:
    """Whether both bodies have an outline, so that neither is a part cut from the other."""
    return all(
        source.mask is None and source.body_volume_mm < OUTLINED * source.grid.extent_mm.prod()
        for source in (pair.moving, pair.fixed)
    )


def _roughly(ratio: float) -> str:
    return f"{float(f'{ratio:.1g}'):.0f}"


def _cause(pair: Pair) -> str:
    if (ratio := _size_ratio(pair)) > MOST_SIZE_RATIO:
        size = "smaller" if _length_mm(pair.moving) < _length_mm(pair.fixed) else "larger"
        return f"the moving scan is about {_roughly(ratio)} times {size}: check its spacing"
    volumes = _volume_ratio(pair)
    if not 1 / MOST_VOLUME_RATIO < volumes < MOST_VOLUME_RATIO:
        role = "moving" if volumes < 1 else "fixed"
        return (
            f"the {role} scan shows much less than the other: check its spacing, "
            "or give --initial if it is a small part"
        )
    return "do they show the same anatomy?"
