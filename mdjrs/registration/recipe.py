"""The steps of a registration, in order. The features that they match are in `features.py`.

A step takes each pair's rivals, which are the transforms still in the running with the best
first, and returns the same. What is chosen is chosen for each pair, so a batch changes nothing.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from mdjrs.geometry.filters import doubled
from mdjrs.geometry.transform import Flow
from mdjrs.registration import starts
from mdjrs.registration.evidence import WEAK_HELD_OUT, HoldOut
from mdjrs.registration.features import CONTRAST, MIND, SYNTHESIS
from mdjrs.registration.learnt import Learnt
from mdjrs.registration.linear import LinearFit
from mdjrs.registration.match import Match, matched
from mdjrs.registration.pair import Pair
from mdjrs.registration.refine import Refinement
from mdjrs.registration.request import Options
from mdjrs.registration.search import search
from mdjrs.stages import STAGES

Rivals = list[Pair]
Run = Callable[[list[Rivals]], list[Rivals]]

# Sizes of grids, as multiples of the working number of voxels.
SKETCH, WORKING, FINER = 0.25, 1.0, 4.5
LARGEST = {2: 25, 3: 5}  # Unless the user asks for more.

STRAIN = 0.12
TRIAL_FIT = LinearFit(pooling=2, steps=20, strain=STRAIN, rate=0.28, points=1500)
COARSE = Refinement(
    pooling=2, node_stride=6, steps=40, rate=1.3, points=6000, strain=0.009, volume=0.018
)
TRIAL = replace(COARSE, steps=20, points=3000, strain=0.02, volume=0.035)
FINE = Refinement(
    pooling=1, node_stride=4, steps=30, rate=0.9, points=12_000, strain=0.005, volume=0.018
)
DETAIL = Refinement(
    pooling=1, node_stride=2.5, steps=50, rate=1.1, points=50_000, strain=0.008, volume=0.036
)

# A model suits a pair if its synthetic images match the real ones by this share of MIND's score.
LEAST_LIKENESS = 0.2
UNSUITED = "the model does not suit this pair, so its synthetic images were not used"
DETAIL_SCORE = 0.58


@dataclass(frozen=True)
class Step:
    stage: str
    run: Run


def recipe(model: Learnt | None, options: Options) -> list[Step]:
    with_turns = options.stop_after not in ("translation", "network")
    translate = alone(lambda rivals: starts.starts(rivals[0], with_turns))
    if model and options.stop_after == "network":  # The paper's method, and nothing else.
        start = translate if model.needs_translation else alone(list)
        return [Step("translation", start), Step("network", partial(predict, model))]
    strain = None if options.transform == "rigid" else STRAIN
    steps = [
        Step("translation", translate),
        Step("linear", alone(starts.distinct)),
        Step("linear", each(replace(TRIAL_FIT, strain=strain), SKETCH)),
        Step("linear", alone(starts.contenders)),
        Step("linear", settle_close_calls),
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
            Step("refinement", alone(lambda rivals: _ranked(rivals)[:1])),
            Step("refinement", each(FINE, WORKING)),
            Step("refinement", add_detail),
            Step("refinement", alone(_rounded)),
        ]
    wanted = STAGES[: STAGES.index(options.stop_after) + 1]
    return [step for step in steps if step.stage in wanted]


def each(work: Callable[[Match], Iterable[Pair]], size: float) -> Run:
    """A step that takes every rival of every pair through `work`."""

    def run(batch: list[Rivals]) -> list[Rivals]:
        going = [pair for rivals in batch for pair in rivals if not pair.is_settled]
        done = dict(zip(going, matched(going, size, work), strict=True))
        return [[done.get(pair, pair) for pair in rivals] for rivals in batch]

    return run


def alone(work: Callable[[Rivals], Rivals]) -> Run:
    """A step that takes each pair's rivals by themselves."""
    return lambda batch: [work(rivals) for rivals in batch]


def _ranked(rivals: Iterable[Pair]) -> Rivals:
    return sorted(rivals, key=lambda pair: -pair.score)


def _rounded(rivals: Rivals) -> Rivals:
    """Between nodes a field is linear, which shows as blocks in its Jacobian."""
    (pair,) = rivals
    if (flow := pair.transform.flow) is None:
        return rivals
    field = 2 * doubled(flow.field)
    return [pair.deformed(Flow(field, flow.grid.resized(tuple(field.shape[2:]))))]


def settle_close_calls(batch: list[Rivals]) -> list[Rivals]:
    """Ribs and organs can each claim a start, so close rivals are judged once deformed."""
    tried = each(TRIAL, SKETCH)([rivals if len(rivals) > 1 else [] for rivals in batch])
    return [[starts.winner(new or old)] for new, old in zip(tried, batch, strict=True)]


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
    both = [plain + new for plain, new in zip(batch, predict(model, batch), strict=True)]
    return [_ranked(rivals)[:1] for rivals in each(Match.rescored, WORKING)(both)]


def add_search(batch: list[Rivals]) -> list[Rivals]:
    """The search is coarse. It can lower the score and still find the better basin, and so can
    a network's field. So unless it clearly wins, both go on."""

    def rivals(pair: Pair, found: Pair) -> Rivals:
        wins = (
            found.score > pair.score and pair.held_out > WEAK_HELD_OUT and not pair.transform.flow
        )
        return [found] if wins or pair.is_settled else _ranked([pair, found])

    return [rivals(a, b) for (a,), (b,) in zip(batch, each(search, WORKING)(batch), strict=True)]


def add_detail(batch: list[Rivals]) -> list[Rivals]:
    """Fine detail is matched where the two contrasts are alike, or where the user asks."""

    def wanting(match: Match) -> list[Rivals]:
        alike = match.score(match.field(match.nodes(FINE.node_stride)), [CONTRAST]).abs().tolist()
        pairs = zip(match.pairs, alike, strict=True)
        return [
            [p] if not p.is_settled and (p.finest_mm or a > DETAIL_SCORE) else [] for p, a in pairs
        ]

    going, size = matched([pair for (pair,) in batch], WORKING, wanting), WORKING
    while any(going):
        size *= FINER
        going = each(DETAIL, size)(going)
        batch = [new or old for new, old in zip(going, batch, strict=True)]
        going = [[pair for pair in rivals if _has_more_detail(pair, size)] for rivals in going]
    return batch


def _has_more_detail(pair: Pair, size: float) -> bool:
    if not pair.finest_mm and size * FINER > LARGEST[pair.dims]:
        return False
    return math.prod(pair.grid(size * FINER).shape) > 2 * math.prod(pair.grid(size).shape)
