"""Scores on held-out pairs while a run goes on, on the networks' own grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdjrs.data.cases import Case, Side
from mdjrs.data.check import read_labels
from mdjrs.data.domains import Images
from mdjrs.data.prepare import network_grid, network_views
from mdjrs.evaluation.cases import Scores, mean_scores
from mdjrs.evaluation.overlap import dice
from mdjrs.geometry import fields
from mdjrs.geometry.grid import Grid
from mdjrs.geometry.transform import Transform, resample
from mdjrs.losses.similarity import mind
from mdjrs.methods.model import Model
from mdjrs.registration.pipeline import align_pairs, sources_of, starting_point
from mdjrs.registration.request import Options
from mdjrs.reports.training import Glimpse
from mdjrs.training.batches import in_batches, pairs_of
from mdjrs.training.ranks import Ranks

PICTURED_CASES = 4
# A whole registration takes seconds, so a short run scores fewer cases that way.
CASES_IN_FULL, MINUTES_A_CASE = 6, 2.5


@dataclass(frozen=True, eq=False)
class _Placed:
    """A pair after the translation."""

    images: Images
    shown: Tensor
    grid: Grid
    moving_labels: Tensor | None
    organs: dict[int, np.ndarray]  # The fixed scan's.

    def dice(self, moved_labels: np.ndarray) -> float:
        return float(np.mean([dice(moved_labels == i, mask) for i, mask in self.organs.items()]))


def merit(scores: Scores, stop_after: str) -> float | None:
    """What the best model is chosen by. None, if these scores lack the whole registration's."""
    if stop_after != "network" and "similarity" not in scores:
        return None
    if "dice" in scores:  # Users get both results, and the two together are less noisy.
        return (scores["dice"] + scores["dice_network"]) / 2
    return scores.get("similarity", -scores["mind_distance"])


class Validator:
    def __init__(self, model: Model, cases: list[Case], ranks: Ranks) -> None:
        self.model, self.cases, self.ranks = model, cases, ranks
        affordable = (model.plan.train.minutes or math.inf) / MINUTES_A_CASE
        self.cases_in_full = cases[: max(1, int(min(affordable, CASES_IN_FULL)))]
        self.headline: dict[str, str] = {}
        self._placed: dict[Case, _Placed] = {}

    def run(self, in_full: bool) -> tuple[Scores, Sequence[Glimpse]]:
        """The network's scores and, `in_full`, those of the registration that users get."""
        rows, glimpses = zip(*self.ranks.map(self._judge_network, self.cases), strict=True)
        scores = mean_scores(rows)
        if self.model.plan.evaluation.stop_after == "network":
            scores |= {"dice": scores["dice_network"]} if "dice_network" in scores else {}
        elif in_full:
            scores |= mean_scores(in_batches(self._judge_whole, self.cases_in_full, self.ranks))
        name = "dice_network" if "dice_network" in scores else "mind_distance"
        self.headline = {f"val {name}": f"{scores[name]:.3g}"}
        return scores, glimpses[:PICTURED_CASES]

    def _pair(self, case: Case) -> _Placed:
        if case not in self._placed:
            self._placed[case] = self._place(case)
        return self._placed[case]

    def _place(self, case: Case) -> _Placed:
        data, wanted = self.model.plan.data, self.model.plan.evaluation.labels
        moving, fixed = sources_of(case)
        start, grid = starting_point(moving, fixed, self.model), network_grid(fixed, data)
        x, y = network_views(moving, fixed, start, data)
        labels, organs = None, {}
        if case.labelled:
            truth = _labels_on(grid, case.fixed)
            organs = {i: truth == i for i in np.unique(truth) if i and (not wanted or i in wanted)}
            placed = _labels_on(grid, case.moving, start)
            labels = torch.from_numpy(placed.astype(np.float32))[None, None]
        return _Placed(Images(x.image, y.image), x.valid * y.valid * y.body, grid, labels, organs)

    @torch.no_grad()
    def _judge_network(self, case: Case) -> tuple[Scores, Glimpse | None]:
        pair, model = self._pair(case), self.model
        (moving, fixed), field = pair.images, model.field(*pair.images)
        moved, determinant = fields.warp(moving, field), fields.jacobian_determinant(field)
        scores = {
            "mind_distance": float(mind(moved, fixed, pair.shown)),
            "folds": float((determinant <= 0).sum()),
        }
        if model.plan.loss.ssd:
            before, after = (float((image - fixed).square().sum()) for image in (moving, moved))
            scores["rel_ssd"] = 100 * after / max(before, 1e-12)
        labels = {}
        if pair.moving_labels is not None and pair.organs:
            guess = fields.warp(pair.moving_labels, field, "nearest")
            scores["dice_network"] = pair.dice(guess[0, 0].numpy())
            truth = np.sum([organ * mask for organ, mask in pair.organs.items()], 0, np.int32)
            labels = {"moved": guess.int(), "fixed": torch.from_numpy(truth)[None, None]}
        if case not in self.cases[:PICTURED_CASES]:
            return scores, None
        return scores, Glimpse.of(model, moving, moved, fixed, determinant[:, None], labels)

    def _judge_whole(self, cases: Sequence[Case]) -> list[Scores]:
        rows = []
        alignments = align_pairs(pairs_of(cases, self.model.device), self.model, Options())
        for case, alignment in zip(cases, alignments, strict=True):
            rows.append({"similarity": alignment.score})
            if (pair := self._pair(case)).organs:
                moved = _labels_on(pair.grid, case.moving, alignment.transform)
                rows[-1]["dice"] = pair.dice(moved)
        return rows


def _labels_on(grid: Grid, side: Side, transform: Transform | None = None) -> np.ndarray:
    return resample(read_labels(side), grid, transform, labels=True).array
