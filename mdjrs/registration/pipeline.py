"""Pairs go through the recipe together, and each stage's transform is kept and scored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from mdjrs.data.cases import Case
from mdjrs.data.check import read_placed
from mdjrs.data.domains import Domain
from mdjrs.data.source import Source, sources
from mdjrs.geometry.transform import Transform
from mdjrs.io.images import read_scan
from mdjrs.registration.learnt import Learnt
from mdjrs.registration.pair import Pair
from mdjrs.registration.recipe import recipe
from mdjrs.registration.request import Options
from mdjrs.registration.scores import Scores, score_stages
from mdjrs.registration.translation import ShiftSearch
from mdjrs.registration.unfold import unfold
from mdjrs.registration.unseen import without_blanks

PAIR_BYTES = 1 << 30  # A generous guess at what one pair takes of a GPU's memory.
LARGEST_BATCH = 32


@dataclass(frozen=True, eq=False)
class Alignment:
    """The whole transform and its score after each stage that ran."""

    pair: Pair
    transforms: dict[str, Transform]
    measures: Scores

    @property
    def transform(self) -> Transform:
        return next(reversed(self.transforms.values()))

    @property
    def scores(self) -> dict[str, float]:
        return self.measures.by_stage

    @property
    def score(self) -> float:
        return next(reversed(self.scores.values()))

    @property
    def warnings(self) -> list[str]:
        return list(self.pair.warnings)


def sources_of(case: Case, device: torch.device | None = None) -> tuple[Source, Source]:
    sides = case.moving, case.fixed
    moving, fixed = scans = [read_scan(side.image) for side in sides]
    moving_mask, fixed_mask = (
        read_placed(side.mask, scan) if side.mask else None
        for side, scan in zip(sides, scans, strict=True)
    )
    return sources(moving, fixed, moving_mask, fixed_mask, device)


def starting_point(moving: Source, fixed: Source, model: Learnt | None = None) -> Transform:
    """The best translation; or none, for a network that was trained on pairs as they lie."""
    if model and not model.needs_translation:
        return Transform.identity(fixed.grid.dims)
    best, _ = ShiftSearch.of(*without_blanks(moving, fixed)).shifts()
    return Transform(best)


def batch_size(device: torch.device | None) -> int:
    """A CPU is fastest on one pair at a time, and a GPU on as many as its free memory holds."""
    if device is None or device.type != "cuda":
        return 1
    free_bytes, _ = torch.cuda.mem_get_info(device)
    free_bytes += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(max(1, free_bytes // PAIR_BYTES), LARGEST_BATCH)


def align(
    moving: Source,
    fixed: Source,
    model: Learnt | None = None,
    moving_domain: Domain = Domain.X,
    stop_after: str = "refinement",
) -> Alignment:
    pair = Pair(moving, fixed, Transform.identity(fixed.grid.dims), moving_domain)
    return align_pairs([pair], model, Options(stop_after))[0]


@torch.no_grad()
def align_pairs(pairs: Sequence[Pair], model: Learnt | None, options: Options) -> list[Alignment]:
    """One batch. `batch_size` says how many pairs a device should be given."""
    options.check(model is not None)
    batch = []
    for pair in pairs:
        moving, fixed = without_blanks(pair.moving, pair.fixed)
        batch.append([replace(pair, moving=moving, fixed=fixed, memo={})])
    histories: list[dict[str, Transform]] = [{} for _ in pairs]
    for step in recipe(model, options):
        batch = step.run(batch)
        for history, (best, *_) in zip(histories, batch, strict=True):
            history[step.stage] = best.transform
    for history in histories:
        if options.stop_after in history.keys() & {"search", "refinement"}:
            history[options.stop_after] = unfold(history[options.stop_after])
    done = [replace(best, memo={}) for best, *_ in batch]
    starts = [{"before": pair.transform} | h for pair, h in zip(pairs, histories, strict=True)]
    return list(map(Alignment, done, histories, score_stages(done, starts)))
