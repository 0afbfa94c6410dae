"""The scores of one case."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mdjrs.data.cases import Case
from mdjrs.data.check import read_placed
from mdjrs.errors import InputError
from mdjrs.evaluation.overlap import crop, dice, slice_dice, surface_distances_mm
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.points import by_slab, displaced, inside, pull, sample, through
from mdjrs.geometry.transform import Transform, jacobian_map, resample
from mdjrs.io.images import read_scan
from mdjrs.io.landmarks import read_landmarks
from mdjrs.io.slices import stored_field, stored_grid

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
    landmarks: tuple[np.ndarray, np.ndarray] | None  # Moving and fixed, in LPS millimetres.
    labels: tuple[Scan, Scan] | None
    ids: list[int]

    @classmethod
    def read(cls, case: Case, ids: Sequence[int] | None = None) -> Truth:
        """Every organ that the fixed labels mark is scored, whether or not the moving ones do."""
        moving, fixed = read_scan(case.moving.image), read_scan(case.fixed.image)
        landmarks = _read_landmarks(case, moving.grid, fixed.grid)
        if not (case.moving.labels and case.fixed.labels):
            return cls(case, moving, fixed, landmarks, None, [])
        source = read_placed(case.moving.labels, moving)
        target = _moved(read_placed(case.fixed.labels, fixed), fixed.grid, labels=True)
        marked = np.unique(target.array[target.array != 0]).tolist()
        scored = [i for i in marked if not ids or i in ids]
        return cls(case, moving, fixed, landmarks, (source, target), scored)

    def masks(
        self, motion: Transform | np.ndarray | None
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each organ's id, and its moved and its fixed mask in a box that holds both."""
        if self.labels is None or not self.ids:
            return
        source, target = self.labels
        if isinstance(motion, Transform):
            moved = resample(source, target.grid, motion, labels=True).array
        else:
            moved = _moved(source, target.grid, motion, labels=True).array
        moved, fixed = crop(moved, target.array)
        for organ in self.ids:
            yield organ, *crop(moved == organ, fixed == organ)


def score_case(
    truth: Truth,
    vectors_mm: np.ndarray,
    stages: dict[str, Transform] | None = None,
) -> CaseResult:
    """Score a field as written. Dice and landmarks are scored before it and at `stages` too."""
    grid, stages = truth.fixed.grid, stages or {}
    organs: dict[int, Scores] = {organ: {} for organ in truth.ids}
    for stage, earlier in {"before": None, **stages}.items():
        for organ, moved, fixed in truth.masks(earlier):
            organs[organ][f"dice_{stage}"] = dice(moved, fixed)
    for organ, moved, fixed in truth.masks(vectors_mm):
        asd_mm, hd95_mm = surface_distances_mm(moved, fixed, grid.spacing_mm.tolist())
        organs[organ] |= {"dice": dice(moved, fixed), "asd_mm": asd_mm, "hd95_mm": hd95_mm}
        if grid.dims == 3:
            organs[organ]["slice_dice"] = slice_dice(moved, fixed)
    scores = mean_scores(list(organs.values()))
    if organs:
        scores["lost_organs"] = sum(math.isinf(organ["asd_mm"]) for organ in organs.values())
    scores |= {
        **_regularity(jacobian_map(vectors_mm, grid)),
        "rel_ssd": _relative_ssd(truth, vectors_mm),
        **_landmark_errors(truth, vectors_mm, stages),
    }
    return CaseResult(truth.case, scores, organs)


def mean_scores(rows: Sequence[Scores]) -> Scores:
    """Each score's mean over the rows that have it. One infinite distance makes it infinite."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}


def _moved(
    scan: Scan, grid: Grid, vectors_mm: np.ndarray | None = None, labels: bool = False
) -> Scan:
    if vectors_mm is None and scan.grid.matches(grid):
        return Scan(scan.array, grid)
    return pull(scan, grid, through(vectors_mm), labels)


def _regularity(determinant: np.ndarray) -> Scores:
    folds = int((determinant <= 0).sum())
    logs = np.log(determinant.clip(1e-9, out=determinant), out=determinant)
    logs -= logs.mean(dtype=np.float64)
    return {"folds": folds, "sd_log_j": math.sqrt(_sum_of_squares(logs) / logs.size)}


def _relative_ssd(truth: Truth, vectors_mm: np.ndarray) -> float:
    """The thesis's score, in percent. It means something only within one domain."""
    background = truth.moving.array.min()

    def both_ssds(rows: slice, slab: Grid) -> list[float]:
        reached = (through(motion)(rows, slab) for motion in (None, vectors_mm))
        moved = (sample(truth.moving, points, outside=background) for points in reached)
        return [_sum_of_squares(values - truth.fixed.array[rows]) for values in moved]

    before, after = np.sum(by_slab(truth.fixed.grid, both_ssds), axis=0).tolist()
    return 100 * after / before if before else 100.0


def _sum_of_squares(spent: np.ndarray) -> float:
    """Squares the array in place, since a large scan has no room for copies."""
    return float(np.square(spent, out=spent).sum(dtype=np.float64))


def _landmark_errors(truth: Truth, vectors_mm: np.ndarray, stages: dict[str, Transform]) -> Scores:
    if not truth.landmarks:
        return {}
    (moving, fixed), grid = truth.landmarks, truth.fixed.grid

    def moved(vectors_mm: np.ndarray) -> np.ndarray:
        return displaced(stored_field(vectors_mm, grid, truth.moving.grid), fixed.T).T

    found = {
        "landmark_before_mm": fixed,
        **{f"landmark_{stage}_mm": moved(t.vectors_mm(grid)) for stage, t in stages.items()},
        "landmark_mm": moved(vectors_mm),
    }
    return {name: float(np.linalg.norm(p - moving, axis=1).mean()) for name, p in found.items()}


def _read_landmarks(case: Case, moving: Grid, fixed: Grid) -> tuple[np.ndarray, np.ndarray] | None:
    if not (case.moving.landmarks and case.fixed.landmarks):
        return None
    grid = stored_grid(fixed, moving)
    ends, starts = (
        read_landmarks(path, grid.dims).points_mm
        for path in (case.moving.landmarks, case.fixed.landmarks)
    )
    if len(ends) != len(starts):
        raise InputError(f"there are {len(ends)} moving landmarks and {len(starts)} fixed ones")
    if not (within := inside(grid, starts.T)).all():
        raise InputError(
            f"point {within.argmin() + 1} of {case.fixed.landmarks} lies outside its scan. "
            "Points are in LPS millimetres"
        )
    return ends, starts
