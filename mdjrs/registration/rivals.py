"""What a step works on: for each pair, the transforms still in the running, with the best first.

What is chosen is chosen for each pair, so a batch changes nothing.
"""

from collections.abc import Callable, Iterable

from mdjrs.registration.match import Match, matched
from mdjrs.registration.pair import Pair

Rivals = list[Pair]
Run = Callable[[list[Rivals]], list[Rivals]]


def each(work: Callable[[Match], Iterable[Pair]], size: float) -> Run:
    """A step that takes every rival of every pair through `work`, in batches."""

    def run(batch: list[Rivals]) -> list[Rivals]:
        going = [pair for rivals in batch for pair in rivals if not pair.is_settled]
        done = dict(zip(going, matched(going, size, work), strict=True))
        return [[done.get(pair, pair) for pair in rivals] for rivals in batch]

    return run


def alone(work: Callable[[Rivals], Rivals]) -> Run:
    """A step that takes each pair's rivals by themselves."""
    return lambda batch: [work(rivals) for rivals in batch]


def ranked(rivals: Rivals) -> Rivals:
    return sorted(rivals, key=lambda pair: -pair.score)


def best(rivals: Rivals) -> Rivals:
    return ranked(rivals)[:1]
