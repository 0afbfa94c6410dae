"""The scores of one case."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mdjrs.data.cases import Case
from mdjrs.data.check import require_placed
from mdjrs.errors import InputError
from mdjrs.evaluation.overlap import dice, slice_dice, surface_distances_mm
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.points import move_points
from mdjrs.geometry.transform import Transform, jacobian_map, resample
from mdjrs.io.images import read_scan
from mdjrs.io.landmarks import read_landmarks

Scores = dict[str, float]


@dataclass
class CaseResult:
    case: Case
    scores: Scores
    organs: dict[int, Scores] = field(default_factory=dict)
    picture: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Truth:
    """A case's scans, and its labels with the fixed ones on the fixed scan's grid."""

    case: Case
    moving: Scan
    fixed: Scan
    labels: tuple[Scan, Scan] | None
    ids: list[int]

    @classmethod
    def read(cls, case: Case, ids: Sequence[int] | None = None) -> Truth:
        """Every organ that the fixed labels mark is scored, whether or not the moving ones do."""
        moving, fixed = read_scan(case.moving.image), read_scan(case.fixed.image)
        if not (case.moving.labels and case.fixed.labels):
            return cls(case, moving, fixed, None, [])
        source, target = (
            read_scan(path, labels=True) for path in (case.moving.labels, case.fixed.labels)
        )
        require_placed(source, moving, str(case.moving.labels))
        require_placed(target, fixed, str(case.fixed.labels))
        target = resample(target, fixed.grid, labels=True)
        marked = np.unique(target.array[target.array != 0]).tolist()
        return cls(
            case, moving, fixed, (source, target), [i for i in marked if not ids or i in ids]
        )

    def masks(self, transform: Transform | None) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        if self.labels is None:
            return {}
        moved = resample(self.labels[0], self.fixed.grid, transform, labels=True).array
        return {organ: (moved == organ, self.labels[1].array == organ) for organ in self.ids}


def score_case(
    truth: Truth,
    vectors_mm: np.ndarray,
    stages: dict[str, Transform] | None = None,
) -> CaseResult:
    """Score a field as written. Dice is also given before it, and after each of `stages`."""
    grid = truth.fixed.grid
    vectors = Scan(vectors_mm, grid)
    transform, determinant = Transform.from_vectors(vectors), jacobian_map(vectors_mm, grid)
    organs: dict[int, Scores] = {organ: {} for organ in truth.ids}
    for stage, earlier in {"before": None, **(stages or {})}.items():
        for organ, masks in truth.masks(earlier).items():
            organs[organ][f"dice_{stage}"] = dice(*masks)
    for organ, masks in truth.masks(transform).items():
        asd_mm, hd95_mm = surface_distances_mm(*masks, grid.spacing_mm.tolist())
        organs[organ] |= {"dice": dice(*masks), "asd_mm": asd_mm, "hd95_mm": hd95_mm}
        if grid.dims == 3:
            organs[organ]["slice_dice"] = slice_dice(*masks)
    scores = mean_scores(list(organs.values()))
    if organs:
        scores["lost_organs"] = sum(math.isinf(organ["asd_mm"]) for organ in organs.values())
    scores |= {
        "folds": int((determinant <= 0).sum()),
        "sd_log_j": float(np.log(determinant.clip(1e-9)).std(dtype=np.float64)),
        "rel_ssd": _relative_ssd(truth, transform),
        **_landmark_errors(truth.case, vectors),
    }
    return CaseResult(truth.case, scores, organs)


def mean_scores(rows: Sequence[Scores]) -> Scores:
    """Each score's mean over the rows that have it. One infinite distance makes it infinite."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}


def _relative_ssd(truth: Truth, transform: Transform) -> float:
    """The thesis's score, in percent. It means something only within one domain."""
    moved = (resample(truth.moving, truth.fixed.grid, t).array for t in (None, transform))
    before, after = (float(np.square(image - truth.fixed.array).sum()) for image in moved)
    return 100 * after / before if before else 100.0


def _landmark_errors(case: Case, vectors: Scan) -> Scores:
    if not (case.moving.landmarks and case.fixed.landmarks):
        return {}
    moving, fixed = (
        read_landmarks(path, vectors.grid.dims).points_mm
        for path in (case.moving.landmarks, case.fixed.landmarks)
    )
    if len(moving) != len(fixed):
        raise InputError(f"there are {len(moving)} moving landmarks and {len(fixed)} fixed ones")
    moved = move_points(vectors, fixed, str(case.fixed.landmarks))
    before, after = (float(np.linalg.norm(p - moving, axis=1).mean()) for p in (fixed, moved))
    return {"landmark_before_mm": before, "landmark_mm": after}
