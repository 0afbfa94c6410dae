"""The stages of a registration, each kept only if a label-free score agrees."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch

from mdjrs.alignment.linear import find_translation, fit_affine
from mdjrs.alignment.pair import Pair
from mdjrs.alignment.refine import LEVELS, refine
from mdjrs.alignment.search import search
from mdjrs.alignment.source import Source, sources
from mdjrs.alignment.unfold import unfold
from mdjrs.data.cases import Case
from mdjrs.errors import InputError
from mdjrs.geometry.transform import Transform
from mdjrs.io.images import read_scan
from mdjrs.stages import STAGES

if TYPE_CHECKING:
    from mdjrs.inference.model import Model

# A model suits a pair if its synthetic images match the real ones by this share of MIND's score.
LEAST_LIKENESS = 0.4
LIKENESS = slice(-2, None)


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


class _Best:
    """The best transform so far, and the moving scan's features under it."""

    def __init__(self, pair: Pair, transform: Transform) -> None:
        self.pair, self.transform, self.moved = pair, transform, pair.moved(transform)
        self.score = pair.score(self.moved)

    def offer(self, transform: Transform) -> None:
        moved = self.pair.moved(transform)
        if (score := self.pair.score(moved)) > self.score:
            self.transform, self.moved, self.score = transform, moved, score


def sources_of(case: Case, device: torch.device | None = None) -> tuple[Source, Source]:
    sides = case.moving, case.fixed
    moving_mask, fixed_mask = (read_scan(s.mask, labels=True) if s.mask else None for s in sides)
    moving, fixed = (read_scan(side.image) for side in sides)
    return sources(moving, fixed, moving_mask, fixed_mask, device)


def starting_point(moving: Source, fixed: Source, model: Model | None = None) -> Transform:
    """The best translation; or none, for a network that was trained on pairs as they lie."""
    if model and model.config.data.align == "none":
        return Transform.identity(fixed.grid.dims)
    return find_translation(moving, fixed)


def check_stage(stop_after: str, has_model: bool) -> None:
    if stop_after not in STAGES:
        raise InputError(f"there is no stage '{stop_after}'; the stages are {', '.join(STAGES)}")
    if stop_after == "network" and not has_model:
        raise InputError("the network stage needs a trained model; pass --model")


@torch.no_grad()
def align(
    moving: Source,
    fixed: Source,
    model: Model | None = None,
    reverse: bool = False,
    stop_after: str = "refinement",
) -> Alignment:
    """`reverse` says that the moving scan is of the model's fixed domain."""
    check_stage(stop_after, model is not None)
    wanted, result = STAGES[: STAGES.index(stop_after) + 1], Alignment()
    shift = starting_point(moving, fixed, model if stop_after == "network" else None)
    pair = Pair(moving, fixed, shift)
    best, unmoved = _Best(pair, shift), _Best(pair, Transform.identity(fixed.grid.dims))

    def record(stage: str) -> None:
        result.transforms[stage] = best.transform
        # MIND's channels alone, so that scores compare with and without a model.
        result.scores[stage] = best.pair.score(best.moved, slice(pair.target.values.shape[1]))

    result.scores["before"] = unmoved.score
    record("translation")
    if model and stop_after == "network":  # The paper's method, and nothing else.
        best = _Best(pair, shift.refined_by(model.flow(moving, fixed, shift, reverse)))
        record("network")
        return result
    if "linear" in wanted:
        best.offer(fit_affine(pair, shift, best.moved))
        if unmoved.score >= best.score and pair.overlap(unmoved.moved) > 0.8 * pair.overlap(
            best.moved
        ):
            best = unmoved
        record("linear")
    if model and "network" in wanted:
        if model.method.synthesises:
            guided = _Best(
                Pair(
                    model.with_likeness(moving, int(reverse)),
                    model.with_likeness(fixed, int(not reverse)),
                    shift,
                ),
                best.transform,
            )
            if guided.pair.score(guided.moved, LIKENESS) > LEAST_LIKENESS * best.score:
                best = guided
            else:
                result.warnings.append(
                    "the model does not suit this pair, so its synthetic images were not used"
                )
        best.offer(best.transform.refined_by(model.flow(moving, fixed, best.transform, reverse)))
        record("network")
    if "search" in wanted:
        best.offer(best.transform.refined_by(search(best.pair, best.moved)))
        best.transform = unfold(best.transform)
        record("search")
    if "refinement" in wanted:
        for level in LEVELS:
            best.offer(best.transform.refined_by(refine(best.pair, best.moved, level)))
        best.transform = unfold(best.transform)
        record("refinement")
    return result
