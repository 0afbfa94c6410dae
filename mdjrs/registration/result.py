"""Scans in, and for each pair a transform out, with its field and a verdict on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from mdjrs.data.source import sources
from mdjrs.errors import InputError
from mdjrs.geometry.filters import blur
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Transform, jacobian_map
from mdjrs.registration import guide, initial
from mdjrs.registration.learnt import Learnt
from mdjrs.registration.pair import Pair
from mdjrs.registration.pipeline import Alignment, align_pairs, batch_size
from mdjrs.registration.request import Options, Request
from mdjrs.registration.verdict import Verdict

MOST_VOXELS = 24_000_000  # Matching on so many takes about 10 GB.
NOTHING_MOVED = "nothing moved: the scans were aligned already, or no better match was found"


@dataclass(frozen=True, eq=False)
class Result:
    transform: Transform
    linear: np.ndarray  # The linear stage's homogeneous matrix, fixed to moving LPS millimetres.
    vectors_mm: np.ndarray  # (*fixed shape, dims), as ITK stores a field.
    determinant: np.ndarray
    scores: dict[str, float]  # `before`, and after each stage. 1 is a perfect match.
    folds: int
    warnings: list[str]
    verdict: str  # "good", or "doubtful" with the reasons among the warnings.
    doubt: float  # Sorts a cohort: the higher, the likelier that the result is wrong.
    jacobian_range: tuple[float, float]  # The 1st and 99th percentiles inside the body.
    guided_by: tuple[int, ...] = ()  # The label ids that were matched.

    @property
    def score(self) -> float:
        return next(reversed(self.scores.values()))

    def facts(self) -> dict[str, object]:
        """What `registration.json` holds."""
        return {
            "verdict": self.verdict,
            "doubt": self.doubt,
            "warnings": self.warnings,
            "scores": self.scores,
            "folds": self.folds,
            "jacobian_range": list(self.jacobian_range),
            "guided_by": list(self.guided_by),
        }


def register_scans(
    requests: Sequence[Request],
    model: Learnt | None = None,
    options: Options | None = None,
    device: torch.device | None = None,
) -> list[Result | Exception]:
    """For each request its result, or the exception that it met."""
    options = options or Options()
    options.check(model is not None)
    size = batch_size(device)
    batches = (requests[first : first + size] for first in range(0, len(requests), size))
    return [result for batch in batches for result in _attempt(batch, model, options, device)]


def _attempt(
    requests: Sequence[Request], model: Learnt | None, options: Options, device: torch.device | None
) -> list[Result | Exception]:
    """A batch that fails, for want of memory or through one bad pair, is tried again in halves."""
    try:
        pairs = [_pair(request, model, options, device) for request in requests]
        alignments = align_pairs(pairs, model, options)
        return [_result(*both, options) for both in zip(requests, alignments, strict=True)]
    except Exception as error:
        if len(requests) == 1:
            return [error]
    halves = requests[: len(requests) // 2], requests[len(requests) // 2 :]
    return [result for half in halves for result in _attempt(half, model, options, device)]


def _pair(
    request: Request, model: Learnt | None, options: Options, device: torch.device | None
) -> Pair:
    scans = request.moving, request.fixed, request.moving_mask, request.fixed_mask
    moving, fixed = sources(*scans, device, options.detail_mm or math.inf)
    domain = request.moving_domain
    domain = model.moving_domain(moving, fixed, otherwise=domain) if model else domain
    ids: tuple[int, ...] = ()
    if request.moving_labels and request.fixed_labels:
        ids = guide.shared_ids(request.moving_labels, request.fixed_labels)
        moving = guide.with_labels(moving, request.moving_labels, ids)
        fixed = guide.with_labels(fixed, request.fixed_labels, ids)
    pair = Pair(
        moving,
        fixed,
        Transform.identity(fixed.grid.dims),
        domain,
        finest_mm=options.detail_mm or 0,
        stiffness=options.stiffness,
        guided_by=ids,
    )
    if options.detail_mm and (voxels := math.prod(pair.grid(math.inf).shape)) > MOST_VOXELS:
        raise InputError(
            f"a detail of {options.detail_mm:g} mm would cut this body into {voxels / 1e6:.0f} "
            f"million voxels, and the most is {MOST_VOXELS / 1e6:.0f} million; ask for less detail"
        )
    return initial.started(pair, request.initial, options) if request.initial else pair


def _result(request: Request, alignment: Alignment, options: Options) -> Result:
    grid, pair = request.fixed.grid, alignment.pair
    transform, linear = alignment.transform, alignment.transform.matrix
    if request.initial and request.initial.flow:
        transform, linear = initial.included(request.initial, pair)
    may_fold = options.stop_after == "network"
    transform, vectors_mm, determinant = on_grid(transform, grid, may_fold)
    verdict = Verdict.of(alignment, Scan(determinant, grid))
    warnings = [*verdict.reasons, *alignment.warnings]
    if max(vectors_mm.max(), -vectors_mm.min()) < 0.25 * grid.spacing_mm.min():
        warnings.append(NOTHING_MOVED)
    if folds := int(np.count_nonzero(determinant <= 0)):
        warnings.append(f"the field folds at {folds} voxels; the later stages would remove them")
    return Result(
        transform,
        linear,
        vectors_mm,
        determinant,
        alignment.scores,
        folds,
        warnings,
        "doubtful" if verdict.reasons else "good",
        verdict.doubt,
        verdict.jacobian_range,
        pair.guided_by,
    )


def on_grid(
    transform: Transform, grid: Grid, may_fold: bool
) -> tuple[Transform, np.ndarray, np.ndarray]:
    """Slices far apart can see a fold in a field that has none, so it is checked as written."""
    while True:
        vectors_mm = transform.vectors_mm(grid)
        determinant = jacobian_map(vectors_mm, grid, transform.device)
        if may_fold or transform.flow is None or not determinant.min() <= 0:
            return transform, vectors_mm, determinant
        smoother = replace(transform.flow, field=blur(transform.flow.field, 1.0))
        transform = replace(transform, flow=smoother)
