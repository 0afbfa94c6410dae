"""Quick scores of the network on held-out pairs, on the networks' own grid."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdjrs.data.cases import Case
from mdjrs.data.prepare import network_grid, network_source
from mdjrs.errors import expendable
from mdjrs.evaluation.cases import Scores, mean_scores
from mdjrs.evaluation.overlap import dice
from mdjrs.geometry import fields
from mdjrs.geometry.transform import resample
from mdjrs.io.images import read_scan
from mdjrs.losses.similarity import mind
from mdjrs.methods.base import X
from mdjrs.methods.model import Model
from mdjrs.registration.pipeline import sources_of, starting_point
from mdjrs.reports.pictures import paint
from mdjrs.training.ranks import Ranks

PICTURED_CASES = 4


@dataclass(frozen=True, eq=False)
class _Placed:
    """A pair after the translation."""

    moving: Tensor
    fixed: Tensor
    shown: Tensor
    labels: list[np.ndarray]


class Validator:
    def __init__(self, model: Model, cases: list[Case], ranks: Ranks) -> None:
        self.model, self.cases, self.ranks = model, cases, ranks
        self._placed: dict[Case, _Placed] = {}

    def run(self) -> tuple[Scores, np.ndarray | None]:
        scores, rows = zip(*self.ranks.map(self._judge, self.cases), strict=True)
        captions = [
            "moving",
            *["synthetic"] * self.model.method.synthesises,
            "moved",
            "fixed",
            "Jacobian",
        ]
        picture = None
        with expendable("The validation picture"):
            picture = paint.sheet(rows[:PICTURED_CASES], captions)
        return mean_scores(scores), picture

    def _place(self, case: Case) -> _Placed:
        data = self.model.config.data
        moving, fixed = sources_of(case)
        start, grid = starting_point(moving, fixed, self.model), network_grid(fixed, data)
        x, y = (
            network_source(moving, data).view(grid, start),
            network_source(fixed, data).view(grid),
        )
        labels = []
        if case.moving.labels and case.fixed.labels:
            sides = (case.moving.labels, start), (case.fixed.labels, None)
            labels = [
                resample(read_scan(path, True), grid, motion, True).array for path, motion in sides
            ]
        return _Placed(x.image, y.image, x.valid * y.valid * y.body, labels)

    @torch.no_grad()
    def _judge(self, case: Case) -> tuple[Scores, list[np.ndarray]]:
        if case not in self._placed:
            self._placed[case] = self._place(case)
        pair, model = self._placed[case], self.model
        field = model.field(pair.moving, pair.fixed)
        moved, determinant = fields.warp(pair.moving, field), fields.jacobian_determinant(field)
        scores = {
            "similarity": -float(mind(moved, pair.fixed, pair.shown)),
            "folds": float((determinant <= 0).sum()),
        }
        if model.config.method == "registrar":
            before, after = (
                float((image - pair.fixed).square().sum()) for image in (pair.moving, moved)
            )
            scores["rel_ssd"] = 100 * after / max(before, 1e-12)
        if pair.labels:
            source, truth = pair.labels
            guess = fields.warp(
                torch.from_numpy(source.astype(np.float32))[None, None], field, "nearest"
            )[0, 0].numpy()
            wanted = model.config.evaluation.labels
            ids = [i for i in np.unique(truth) if i and (not wanted or i in wanted)]
            if ids:
                scores["dice"] = float(np.mean([dice(guess == i, truth == i) for i in ids]))
        images = [_middle(image) for image in (pair.moving, moved, pair.fixed)]
        if model.method.synthesises:
            images.insert(1, model.method.translate(images[0].to(model.device), X).cpu())
        window = (0, 1) if model.config.data.intensity == "range" else (-1, 3)
        row = [paint.grey(image[0, 0].numpy(), window) for image in images]
        row.append(paint.jacobian(_middle(determinant[None])[0, 0].numpy()))
        return scores, [picture.repeat(2, 0).repeat(2, 1) for picture in row]


def _middle(image: Tensor) -> Tensor:
    return image[:, :, image.shape[2] // 2] if image.ndim == 5 else image
