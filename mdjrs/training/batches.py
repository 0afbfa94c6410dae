"""Cases through the registration engine, in batches that suit each rank's device."""

import math
from collections.abc import Callable, Sequence
from itertools import chain

import torch

from mdjrs.data.cases import Case
from mdjrs.geometry.transform import Transform
from mdjrs.registration.pair import Pair
from mdjrs.registration.pipeline import batch_size, sources_of
from mdjrs.training.progress import progress_bar
from mdjrs.training.ranks import Item, Ranks, Result


def pairs_of(cases: Sequence[Case], device: torch.device) -> list[Pair]:
    sources = (sources_of(case, device) for case in cases)
    return [Pair(moving, fixed, Transform.identity(fixed.grid.dims)) for moving, fixed in sources]


def in_batches(
    work: Callable[[Sequence[Item]], Sequence[Result]],
    items: Sequence[Item],
    ranks: Ranks,
    name: str = "",
) -> list[Result]:
    """Share the items out, and give every rank all the results. With a `name`, show progress."""
    size = min(*ranks.gather(batch_size(ranks.device)), math.ceil(len(items) / ranks.count) or 1)
    batches = [items[first : first + size] for first in range(0, len(items), size)]
    with progress_bar(name, len(items), ranks.leads and bool(name and items)) as bar:

        def counted(batch: Sequence[Item]) -> Sequence[Result]:
            results = work(batch)
            bar.update(min(ranks.count * len(batch), len(items) - bar.n))
            return results

        return list(chain(*ranks.map(counted, batches)))
