"""Where to start: the scanner's placement, a shift or a turn, whichever the evidence favours."""

import math
from dataclasses import replace

import numpy as np

from mdjrs.geometry.grid import apply_affine
from mdjrs.registration.pair import Pair, Start
from mdjrs.registration.translation import ShiftSearch

# A start's evidence is divided by this. The more places it was picked from, the higher it is.
HURDLES = {Start.PLACED: 1.0, Start.SHIFTED: 1.05, Start.TURNED: 1.15}
# The scanner's placement is no lucky find, so it is believed on this many times less overlap.
PLACED_CREDIT = 3.0
CLOSE_CALL, MOST_CONTENDERS = 0.88, 3
# Shares of the box's side: a fit takes starts this close to one place, and a deformation ends.
SAME_START, SAME_END = 0.04, 0.15


def starts(pair: Pair, with_turns: bool) -> list[Pair]:
    """The best shift comes first. A start that the user gave has no rival."""
    if pair.initial is not None:
        return [pair]
    search = ShiftSearch.of(pair.moving, pair.fixed)
    shifted = [replace(pair.placed(matrix), began=Start.SHIFTED) for matrix in search.shifts()]
    turns = search.turned() if with_turns else []
    return [*shifted, pair, *(replace(pair.placed(m), began=Start.TURNED) for m in turns)]


def distinct(rivals: list[Pair]) -> list[Pair]:
    """Of starts that are nearly the same, the one with the lowest hurdle stands for all."""
    return _without_repeats(sorted(rivals, key=lambda pair: HURDLES[pair.began]))


def contenders(rivals: list[Pair]) -> list[Pair]:
    """The fitted starts that are too close to call, best first, with the best one's lead."""
    evidence = _evidence(rivals)
    best, *others = sorted(rivals, key=lambda pair: -evidence[pair])
    elsewhere = [evidence[p] * HURDLES[p.began] for p in others if _gap(best, p) > SAME_END]
    lead = evidence[best] * HURDLES[best.began] / max([*elsewhere, 1e-9]) if others else math.inf
    close = [best, *(pair for pair in others if evidence[pair] > CLOSE_CALL * evidence[best])]
    return [replace(pair, lead=lead) for pair in _without_repeats(close)[:MOST_CONTENDERS]]


def winner(rivals: list[Pair]) -> Pair:
    """The best, without the deformation that it was tried with."""
    best = max(rivals, key=_evidence(rivals).__getitem__)
    return best.placed(best.transform.matrix)


def _evidence(rivals: list[Pair]) -> dict[Pair, float]:
    """Fisher's z: the correlation, by the root of how much of the body bears it out."""
    most_mm = max(pair.overlap_mm for pair in rivals)
    evidence = {}
    for pair in rivals:
        credit = PLACED_CREDIT if pair.began is Start.PLACED else 1
        share = min(credit * pair.overlap_mm / most_mm, 1) if most_mm else 0
        evidence[pair] = math.atanh(np.clip(pair.score, 0, 0.99)) * share**0.5 / HURDLES[pair.began]
    return evidence


def _without_repeats(rivals: list[Pair]) -> list[Pair]:
    return [a for i, a in enumerate(rivals) if all(_gap(a, b) > SAME_START for b in rivals[:i])]


def _gap(a: Pair, b: Pair) -> float:
    """How far apart two matrices take the body, as a share of its side."""
    box = a.box()
    places_mm = box.resized((2,) * box.dims).corners_mm
    ours, theirs = (apply_affine(pair.transform.matrix, places_mm) for pair in (a, b))
    return float(np.linalg.norm(ours - theirs, axis=1).max() / box.extent_mm.mean())
