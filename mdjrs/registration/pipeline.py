"""The stages of a registration, each kept only if a label-free score agrees."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import torch

from mdjrs.data.cases import Case
from mdjrs.data.domains import Domain
from mdjrs.data.source import Source, sources
from mdjrs.geometry.transform import Transform
from mdjrs.io.images import read_scan
from mdjrs.registration.learnt import Learnt
from mdjrs.registration.linear import find_translation, fit_affine
from mdjrs.registration.pair import Features, Pair
from mdjrs.registration.refine import COARSE, FINE, Level, refine
from mdjrs.registration.request import Options
from mdjrs.registration.search import search
from mdjrs.registration.unfold import unfold
from mdjrs.stages import STAGES

# A model suits a pair if its synthetic images match the real ones by this share of MIND's score.
LEAST_LIKENESS = 0.2
LIKENESS = slice(-2, None)
UNSUITED = "the model does not suit this pair, so its synthetic images were not used"


@dataclass
class Alignment:
    """The whole transform and its score after each stage that ran."""

    transforms: dict[str, Transform] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def transform(self) -> Transform:
        return next(reversed(self.transforms.values()))

    @property
    def score(self) -> float:
        return next(reversed(self.scores.values()))


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A transform, the moving scan's features under it, and how well those match."""

    pair: Pair
    transform: Transform
    moved: Features
    score: float

    @classmethod
    def of(cls, pair: Pair, transform: Transform) -> _Candidate:
        moved = pair.moved(transform)
        return cls(pair, transform, moved, pair.score(moved))

    def or_better(self, transform: Transform) -> _Candidate:
        return _best([self, self.of(self.pair, transform)])

    def searched(self) -> list[_Candidate]:
        """The search is coarse, so it can lower the score and still find the better basin."""
        transform = unfold(self.transform.refined_by(search(self.pair, self.moved)))
        found = self.of(self.pair, transform)
        return [found] if found.score > self.score else [self.unfolded(), found]

    def refined(self, level: Level) -> _Candidate:
        return self.or_better(self.transform.refined_by(refine(self.pair, self.moved, level)))

    def unfolded(self) -> _Candidate:
        return replace(self, transform=unfold(self.transform))


def _best(candidates: Iterable[_Candidate]) -> _Candidate:
    return max(candidates, key=lambda candidate: candidate.score)


def sources_of(case: Case, device: torch.device | None = None) -> tuple[Source, Source]:
    sides = case.moving, case.fixed
    moving_mask, fixed_mask = (read_scan(s.mask, labels=True) if s.mask else None for s in sides)
    moving, fixed = (read_scan(side.image) for side in sides)
    return sources(moving, fixed, moving_mask, fixed_mask, device)


def starting_point(moving: Source, fixed: Source, model: Learnt | None = None) -> Transform:
    """The best translation; or none, for a network that was trained on pairs as they lie."""
    if model and not model.needs_translation:
        return Transform.identity(fixed.grid.dims)
    return find_translation(moving, fixed)


@torch.no_grad()
def align(
    moving: Source,
    fixed: Source,
    model: Learnt | None = None,
    moving_domain: Domain = Domain.X,
    stop_after: str = "refinement",
) -> Alignment:
    Options(stop_after).check(model is not None)
    wanted, result = STAGES[: STAGES.index(stop_after) + 1], Alignment()
    shift = starting_point(moving, fixed, model if stop_after == "network" else None)
    pair, dims = Pair(moving, fixed, shift), fixed.grid.dims
    best, unmoved = _Candidate.of(pair, shift), _Candidate.of(pair, Transform.identity(dims))

    def record(stage: str, candidate: _Candidate) -> None:
        result.transforms[stage] = candidate.transform
        # MIND's channels alone, so that scores compare with and without a model.
        result.scores[stage] = pair.score(candidate.moved, slice(pair.target.values.shape[1]))

    result.scores["before"] = unmoved.score
    record("translation", best)
    if model and stop_after == "network":  # The paper's method, and nothing else.
        flow = model.flow(moving, fixed, shift, moving_domain)
        record("network", _Candidate.of(pair, shift.refined_by(flow)))
        return result
    if "linear" in wanted:
        best = best.or_better(fit_affine(pair, shift, best.moved))
        if pair.overlap(unmoved.moved) > 0.8 * pair.overlap(best.moved):
            best = _best([unmoved, best])
        record("linear", best)
    rivals = [best]
    if model and "network" in wanted:
        if model.synthesises:
            if guided := _guided(best, shift, model, moving_domain):
                best = guided
            else:
                result.warnings.append(UNSUITED)
        flow = model.flow(moving, fixed, best.transform, moving_domain)
        predicted = best.or_better(best.transform.refined_by(flow))
        # A field can raise the score and still lead into a worse basin, so both starts go on.
        rivals = [best] if predicted is best else [best, predicted]
        record("network", predicted)
    if "search" in wanted:
        rivals = [found for rival in rivals for found in rival.searched()]
        record("search", _best(rivals))
    if "refinement" in wanted:
        best = _best(rival.refined(COARSE) for rival in rivals)
        record("refinement", best.refined(FINE).unfolded())
    return result


def _guided(
    plain: _Candidate, shift: Transform, model: Learnt, moving_domain: Domain
) -> _Candidate | None:
    """The same transform judged with the model's synthetic images too, if those suit the pair."""
    moving = model.with_likeness(plain.pair.moving, moving_domain)
    fixed = model.with_likeness(plain.pair.fixed, moving_domain.other)
    guided = _Candidate.of(Pair(moving, fixed, shift), plain.transform)
    suited = guided.pair.score(guided.moved, LIKENESS) > LEAST_LIKENESS * plain.score
    return guided if suited else None
