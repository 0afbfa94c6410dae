"""A trained model's two steps: it adds a feature, and it proposes a field."""

from dataclasses import replace

from mdjrs.registration.features import MIND, SYNTHESIS
from mdjrs.registration.learnt import Learnt
from mdjrs.registration.match import Match, matched
from mdjrs.registration.pair import WORKING, Pair
from mdjrs.registration.rivals import Rivals, best, each

# A model suits a pair if its synthetic images match the real ones by this share of MIND's score.
LEAST_LIKENESS = 0.2
UNSUITED = "the model does not suit this pair, so its synthetic images were not used"


def synthesise(model: Learnt, batch: list[Rivals]) -> list[Rivals]:
    """Add the model's synthetic images to the features, for each pair that they suit."""
    painted = [_painted(model, pair) for (pair,) in batch]
    suited = matched(painted, WORKING, _suited)
    return [
        [new if suits else replace(old, warnings=(*old.warnings, UNSUITED))]
        for (old,), new, suits in zip(batch, painted, suited, strict=True)
    ]


def predict(model: Learnt, batch: list[Rivals]) -> list[Rivals]:
    return [
        [pair.deformed(model.flow(pair.moving, pair.fixed, pair.transform, pair.moving_domain))]
        for pair, *_ in batch
    ]


def predict_if_better(model: Learnt, batch: list[Rivals]) -> list[Rivals]:
    both = [plain + new for plain, new in zip(batch, predict(model, batch), strict=True)]
    return [best(rivals) for rivals in each(Match.rescored, WORKING)(both)]


def _painted(model: Learnt, pair: Pair) -> Pair:
    moving = model.with_likeness(pair.moving, pair.moving_domain)
    fixed = model.with_likeness(pair.fixed, pair.moving_domain.other)
    return replace(pair, moving=moving, fixed=fixed, memo={})


def _suited(match: Match) -> list[bool]:
    likeness, plain = (match.score(None, [feature]) for feature in (SYNTHESIS, MIND))
    return (likeness > LEAST_LIKENESS * plain).tolist()
