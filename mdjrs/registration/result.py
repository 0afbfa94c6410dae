"""Scans in, and for each pair a transform out, with its field and a verdict on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from mdjrs.data.source import sources
from mdjrs.geometry.filters import blur
from mdjrs.geometry.grid import Grid
from mdjrs.geometry.transform import Transform, jacobian_map
from mdjrs.registration.learnt import Learnt
from mdjrs.registration.pipeline import align
from mdjrs.registration.request import Options, Request

# Refinement brings unrelated images nearly this far, in 2D and in 3D.
POOR_SCORE = {2: 0.3, 3: 0.2}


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
    results: list[Result | Exception] = []
    for request in requests:
        try:
            results.append(_register(request, model, options, device))
        except Exception as error:
            results.append(error)
    return results


def _register(
    request: Request, model: Learnt | None, options: Options, device: torch.device | None
) -> Result:
    if options != Options(options.stop_after) or request.initial or request.fixed_labels:
        raise NotImplementedError("only the stage to stop after can be chosen so far")
    grid = request.fixed.grid
    pair = sources(request.moving, request.fixed, request.moving_mask, request.fixed_mask, device)
    domain = request.moving_domain
    domain = model.moving_domain(*pair, otherwise=domain) if model else domain
    alignment = align(*pair, model, domain, options.stop_after)
    may_fold = options.stop_after == "network"
    transform, vectors_mm, determinant = on_grid(alignment.transform, grid, may_fold)
    scores, warnings = alignment.scores, list(alignment.warnings)
    if max(vectors_mm.max(), -vectors_mm.min()) < 0.25 * grid.spacing_mm.min():
        warnings.append(
            "nothing moved: the scans were aligned already, or no better match was found"
        )
    least = POOR_SCORE[grid.dims] if "refinement" in scores else 0.03
    if wrong := alignment.score < max(least, scores["before"] - 0.02):
        warnings.append(
            "the result looks wrong: the scans match poorly; do they show the same anatomy?"
        )
    if folds := int((determinant <= 0).sum()):
        warnings.append(f"the field folds at {folds} voxels; the later stages would remove them")
    body = pair[1].body[0, 0].cpu().numpy() > 0
    inside = jacobian_map(transform.vectors_mm(pair[1].grid), pair[1].grid)[body]
    low, high = np.percentile(inside, [1, 99]).tolist()
    verdict = "doubtful" if wrong else "good"
    return Result(
        transform,
        transform.matrix,
        vectors_mm,
        determinant,
        scores,
        folds,
        warnings,
        verdict,
        1 - alignment.score,
        (low, high),
    )


def on_grid(
    transform: Transform, grid: Grid, may_fold: bool
) -> tuple[Transform, np.ndarray, np.ndarray]:
    """Slices far apart can see a fold in a field that has none, so it is checked as written."""
    while True:
        vectors_mm = transform.vectors_mm(grid)
        determinant = jacobian_map(vectors_mm, grid)
        if may_fold or transform.flow is None or not determinant.min() <= 0:
            return transform, vectors_mm, determinant
        smoother = replace(transform.flow, field=blur(transform.flow.field, 1.0))
        transform = replace(transform, flow=smoother)
