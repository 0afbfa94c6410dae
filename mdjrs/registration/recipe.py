"""The steps of a registration, in order. The features that they match are in `features.py`."""

from dataclasses import dataclass, replace
from functools import partial

from mdjrs.registration import detail, network, starts
from mdjrs.registration.evidence import HoldOut
from mdjrs.registration.learnt import Learnt
from mdjrs.registration.linear import LinearFit
from mdjrs.registration.pair import SKETCH, WORKING, Pair
from mdjrs.registration.refine import Refinement
from mdjrs.registration.request import Options
from mdjrs.registration.rivals import Rivals, Run, alone, best, each, ranked
from mdjrs.registration.search import search
from mdjrs.stages import STAGES

# A trial fit is stiff, so that no wrong start can stretch its way to a good score.
TRIAL_FIT = LinearFit(pooling=2, steps=20, strain=0.12, rate=0.28, points=1500)
FIT = LinearFit(pooling=2, steps=30, strain=0.03, rate=0.2, points=3000)
LAST_FIT = LinearFit(pooling=1, steps=40, strain=0.012, rate=0.2, points=12_000)

TRIAL = Refinement(2, node_stride=6, steps=20, rate=1.3, points=3000, strain=0.02, volume=0.035)
COARSE = Refinement(2, node_stride=6, steps=40, rate=1.3, points=6000, strain=0.012, volume=0.014)
FINE = Refinement(1, node_stride=4, steps=30, rate=0.9, points=12_000, strain=0.009, volume=0.014)
DETAIL = Refinement(
    1, node_stride=2.5, steps=50, rate=1.1, points=50_000, strain=0.008, volume=0.036
)

CLEAR_HELD_OUT = 0.4  # Below this, a higher score after the search may be only noise.


@dataclass(frozen=True)
class Step:
    stage: str
    run: Run


def recipe(model: Learnt | None, options: Options) -> list[Step]:
    with_turns = options.stop_after not in ("translation", "network")
    translate = alone(lambda rivals: starts.starts(rivals[0], with_turns))
    if model and options.stop_after == "network":  # The paper's method, and nothing else.
        start = translate if model.needs_translation else alone(list)
        return [Step("translation", start), Step("network", partial(network.predict, model))]

    def fit(settings: LinearFit, size: float) -> Run:
        return each(
            replace(settings, strain=None) if options.transform == "rigid" else settings, size
        )

    steps = [
        Step("translation", translate),
        Step("linear", alone(starts.distinct)),
        Step("linear", fit(TRIAL_FIT, SKETCH)),
        Step("linear", alone(starts.contenders)),
        Step("linear", _decide_close_calls),
        Step("linear", fit(FIT, WORKING)),
    ]
    if options.transform == "deformable":
        steps += _deformation(model)
    else:
        steps.append(Step("linear", fit(LAST_FIT, WORKING)))
    wanted = STAGES[: STAGES.index(options.stop_after) + 1]
    return [step for step in steps if step.stage in wanted]


def _deformation(model: Learnt | None) -> list[Step]:
    steps = []
    if model and model.synthesises:
        steps.append(Step("network", partial(network.synthesise, model)))
    if model:
        steps.append(Step("network", partial(network.predict_if_better, model)))
    return [
        *steps,
        Step("search", each(HoldOut(TRIAL), WORKING)),
        Step("search", _add_search),
        Step("refinement", each(COARSE, WORKING)),
        Step("refinement", alone(best)),
        Step("refinement", each(FINE, WORKING)),
        Step("refinement", partial(detail.add_detail, DETAIL)),
        Step("refinement", alone(detail.rounded)),
    ]


def _decide_close_calls(batch: list[Rivals]) -> list[Rivals]:
    """Ribs and organs can each claim a start, so close rivals are judged once deformed."""
    tried = each(TRIAL, SKETCH)([rivals if len(rivals) > 1 else [] for rivals in batch])
    return [[starts.winner(new or old)] for new, old in zip(tried, batch, strict=True)]


def _add_search(batch: list[Rivals]) -> list[Rivals]:
    """A score can mislead this early, so unless the search clearly wins, both fields go on."""

    def rivals(pair: Pair, found: Pair) -> Rivals:
        is_clear = pair.held_out > CLEAR_HELD_OUT and pair.transform.flow is None
        wins = is_clear and found.score > pair.score
        return [found] if wins or pair.is_settled else ranked([pair, found])

    return [rivals(a, b) for (a,), (b,) in zip(batch, each(search, WORKING)(batch), strict=True)]
