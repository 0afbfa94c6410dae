"""The steps of a registration, in order. The features that they match are in `features.py`.

A step takes each pair's rivals, which are the transforms still in the running with the best
first, and returns the same. What is chosen is chosen for each pair, so a batch changes nothing.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mdjrs.geometry.grid import apply_affine
from mdjrs.registration.evidence import HoldOut
from mdjrs.registration.features import MIND, SYNTHESIS
from mdjrs.registration.learnt import Learnt
from mdjrs.registration.linear import LinearFit
from mdjrs.registration.match import Match, matched
from mdjrs.registration.pair import Pair
from mdjrs.registration.refine import Refinement
from mdjrs.registration.request import Options
from mdjrs.registration.search import search
from mdjrs.registration.translation import ShiftSearch
from mdjrs.stages import STAGES

Rivals = list[Pair]

# Sizes of grids, as multiples of the working number of voxels.
SKETCH, WORKING, FINER = 0.25, 1.0, 4.0

STRAIN = 0.12
TRIAL_FIT = LinearFit(pooling=2, steps=20, strain=STRAIN, rate=0.2, points=1500)
COARSE = Refinement(
    pooling=2, node_stride=6, steps=40, rate=0.9, points=6000, strain=0.025, volume=0.04
)
TRIAL = replace(COARSE, steps=20, points=3000)
FINE = Refinement(
    pooling=1, node_stride=4, steps=30, rate=1.0, points=12_000, strain=0.0125, volume=0.04
)
DETAIL = Refinement(
    pooling=1, node_stride=3, steps=40, rate=0.9, points=40_000, strain=0.0125, volume=0.04
)

# The scanner's placement is given up only for a start that is better by this factor, and the
# scans' orientation only for one that is better by the second.
SHIFT_HURDLE, TURN_HURDLE = 1.05, 1.15
TURNS_TRIED = 2
# Shares of the box's side: a fit takes starts this close to one place, and a deformation ends.
SAME_START, SAME_END = 0.04, 0.15
# A model suits a pair if its synthetic images match the real ones by this share of MIND's score.
LEAST_LIKENESS = 0.2
UNSUITED = "the model does not suit this pair, so its synthetic images were not used"
DETAIL_SCORE = 0.78


@dataclass(frozen=True)
class Step:
    stage: str
    run: Callable[[list[Rivals]], list[Rivals]]


def recipe(model: Learnt | None, options: Options) -> list[Step]:
    if model and options.stop_after == "network":  # The paper's method, and nothing else.
        start = translate if model.needs_translation else list
        return [Step("translation", start), Step("network", partial(predict, model))]
    strain = None if options.transform == "rigid" else STRAIN
    turns = 0 if options.stop_after == "translation" else TURNS_TRIED
    steps = [
        Step("translation", partial(translate, turns=turns)),
        Step("linear", drop_repeats),
        Step("linear", each(replace(TRIAL_FIT, strain=strain), SKETCH)),
        Step("linear", choose_start),
        Step("linear", each(LinearFit(pooling=2, steps=30, strain=strain and strain / 4), WORKING)),
    ]
    if options.transform != "deformable":
        last = LinearFit(pooling=1, steps=40, strain=strain and strain / 10, points=12_000)
        steps.append(Step("linear", each(last, WORKING)))
    else:
        if model and model.synthesises:
            steps.append(Step("network", partial(synthesise, model)))
        if model:
            steps.append(Step("network", partial(add_prediction, model)))
        steps += [
            Step("search", each(HoldOut(TRIAL), WORKING)),
            Step("search", add_search),
            Step("refinement", each(COARSE, WORKING)),
            Step("refinement", keep_best),
            Step("refinement", each(FINE, WORKING)),
            Step("refinement", add_detail),
        ]
    wanted = STAGES[: STAGES.index(options.stop_after) + 1]
    return [step for step in steps if step.stage in wanted]


def each(
    work: Callable[[Match], Iterable[Pair]], size: float
) -> Callable[[list[Rivals]], list[Rivals]]:
    """A step that takes every rival of every pair through `work`."""

    def run(batch: list[Rivals]) -> list[Rivals]:
        going = [pair for rivals in batch for pair in rivals if not pair.is_settled]
        done = dict(zip(going, matched(going, size, work), strict=True))
        return [[done.get(pair, pair) for pair in rivals] for rivals in batch]

    return run


def keep_best(batch: list[Rivals]) -> list[Rivals]:
    return [_ranked(rivals)[:1] for rivals in batch]


def _ranked(rivals: Iterable[Pair]) -> Rivals:
    return sorted(rivals, key=lambda pair: -pair.score / pair.hurdle)


def translate(batch: list[Rivals], turns: int = 0) -> list[Rivals]:
    """The best shift, and then the other places to start from, each with its hurdle."""

    def starts(pair: Pair) -> Rivals:
        shift_search = ShiftSearch.of(pair.moving, pair.fixed)
        shifts = [replace(pair.placed(m), hurdle=SHIFT_HURDLE) for m in shift_search.shifts()]
        turned = shift_search.turned(turns) if turns else []
        return [*shifts, pair, *(replace(pair.placed(m), hurdle=TURN_HURDLE) for m in turned)]

    return [starts(pair) if pair.initial is None else [pair] for (pair,) in batch]


def drop_repeats(batch: list[Rivals]) -> list[Rivals]:
    """Of starts that are nearly the same, the one with the lowest hurdle stands for all."""
    ordered = (sorted(rivals, key=lambda pair: pair.hurdle) for rivals in batch)
    return [
        [
            a
            for index, a in enumerate(rivals)
            if not any(_is_near(a, b, SAME_START) for b in rivals[:index])
        ]
        for rivals in ordered
    ]


def choose_start(batch: list[Rivals]) -> list[Rivals]:
    chosen = []
    for best, *others in map(_ranked, batch):
        elsewhere = [pair.score for pair in others if not _is_near(best, pair, SAME_END)]
        chosen.append([replace(best, lead=best.score / max([*elsewhere, 1e-9]))])
    return chosen


def _is_near(a: Pair, b: Pair, share: float) -> bool:
    box = a.box()
    corners_mm = box.resized((2,) * box.dims).corners_mm
    ours, theirs = (apply_affine(pair.transform.matrix, corners_mm) for pair in (a, b))
    return bool(np.linalg.norm(ours - theirs, axis=1).max() < share * box.extent_mm.mean())


def synthesise(model: Learnt, batch: list[Rivals]) -> list[Rivals]:
    """Add the model's synthetic images to the features, for each pair that they suit."""

    def suited(match: Match) -> list[bool]:
        likeness, plain = (match.score(None, [feature]) for feature in (SYNTHESIS, MIND))
        return (likeness > LEAST_LIKENESS * plain).tolist()

    painted = [
        replace(
            pair,
            moving=model.with_likeness(pair.moving, pair.moving_domain),
            fixed=model.with_likeness(pair.fixed, pair.moving_domain.other),
            memo={},
        )
        for (pair,) in batch
    ]
    return [
        [guided if suits else replace(plain, warnings=(*plain.warnings, UNSUITED))]
        for (plain,), guided, suits in zip(
            batch, painted, matched(painted, WORKING, suited), strict=True
        )
    ]


def predict(model: Learnt, batch: list[Rivals]) -> list[Rivals]:
    return [
        [pair.deformed(model.flow(pair.moving, pair.fixed, pair.transform, pair.moving_domain))]
        for pair, *_ in batch
    ]


def add_prediction(model: Learnt, batch: list[Rivals]) -> list[Rivals]:
    """The network's field goes on only if it raises the score."""

    def scored(match: Match) -> list[Pair]:
        scores = match.score(match.field(match.nodes(2))).tolist()
        return [replace(pair, score=s) for pair, s in zip(match.pairs, scores, strict=True)]

    both = [plain + new for plain, new in zip(batch, predict(model, batch), strict=True)]
    return keep_best(each(scored, WORKING)(both))


def add_search(batch: list[Rivals]) -> list[Rivals]:
    """A network's field can score well and still lead into a worse basin, so both go on."""
    return [
        _ranked([found, pair]) if pair.transform.flow else [found]
        for (pair,), (found,) in zip(batch, each(search, WORKING)(batch), strict=True)
    ]


def add_detail(batch: list[Rivals], size: float = WORKING) -> list[Rivals]:
    """Go on to finer grids, down to the scans' own, for the pairs whose detail matches."""
    going = [[pair for pair in rivals if _wants_detail(pair, size)] for rivals in batch]
    if not any(going):
        return batch
    finer = add_detail(each(DETAIL, size * FINER)(going), size * FINER)
    return [new or old for new, old in zip(finer, batch, strict=True)]


def _wants_detail(pair: Pair, size: float) -> bool:
    is_finer = np.prod(pair.grid(size * FINER).shape) > 1.6 * np.prod(pair.grid(size).shape)
    return bool(is_finer and (pair.finest_mm > 0 or pair.score > DETAIL_SCORE))
