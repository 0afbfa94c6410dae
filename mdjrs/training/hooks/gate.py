"""The FID gate, which keeps poor synthetic images out of the registrar's training."""

from __future__ import annotations

import time
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from mdjrs.data.augment import NO_AUGMENTATION
from mdjrs.data.batch import Draw
from mdjrs.data.domains import Domain, Images
from mdjrs.evaluation.fid import InceptionFeatures, frechet_distance
from mdjrs.geometry.filters import blur
from mdjrs.methods.base import Phase
from mdjrs.training.hooks.base import Hook

if TYPE_CHECKING:
    from mdjrs.training.trainer import Trainer

DIRECTIONS = {Domain.X: "x_to_y", Domain.Y: "y_to_x"}  # By the domain that is repainted.
# A timed stage has at least this many decisions, and more while they cost less than this share.
LEAST_DECISIONS, BUDGET_SHARE = 6, 0.03
WINDOW_PERCENTILES = (1, 99.5)


@dataclass(frozen=True)
class Judgement:
    fid: float
    threshold: float
    real_fid: float  # Real against real, at the same count: the bias of a small sample.
    untranslated_fid: float


@dataclass(frozen=True, eq=False)
class _Reference:
    sources: Tensor
    features: Tensor  # Of real slices of the other domain.
    window: tuple[float, float]
    real_fid: float
    untranslated_fid: float


class Gate(Hook):
    """Judges G and F on fixed slices, and is open while both pass.

    The adaptive threshold lies a margin above the best FID so far, which starts as that of
    not translating at all. So it tightens as the generators learn, and closes if they slip.
    """

    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer)
        self.settings = trainer.plan.gate
        self.references: dict[Domain, _Reference] = {}
        if self.settings.mode != "off":
            inception = InceptionFeatures(self.settings.weights, self.settings.image_px)
            self.inception = trainer.inception = inception.to(trainer.ranks.device)

    def before_step(self, phases: tuple[Phase, ...], done: float) -> tuple[Phase, ...]:
        if self.settings.mode != "off" and self._is_due(done):
            self.decide()
        if self.trainer.progress.gate_open:
            return phases
        return tuple(phase.while_gate_closed or phase for phase in phases)

    def _is_due(self, done: float) -> bool:
        progress = self.trainer.progress
        made, seconds = len(progress.gate_decisions), progress.seconds
        by_steps = progress.step >= progress.gate_due_step
        if not self.trainer.plan.train.minutes or not made:
            return by_steps
        affordable = seconds["gate"] * (made + 1) / made <= BUDGET_SHARE * seconds["total"]
        return made <= done * LEAST_DECISIONS or (by_steps and affordable)

    def decide(self) -> bool:
        trainer, started = self.trainer, time.monotonic()
        progress, judgements = trainer.progress, trainer.ranks.map(self._judge, list(Domain))
        progress.gate_open = all(judged.fid <= judged.threshold for judged in judgements)
        progress.gate_decisions.append(progress.gate_open)
        progress.gate_due_step = progress.step + self.settings.every_steps
        values: dict[str, float] = {"gate/open": int(progress.gate_open)}
        for direction, judged in zip(DIRECTIONS.values(), judgements, strict=True):
            best = progress.best_fids.get(direction, judged.untranslated_fid)
            progress.best_fids[direction] = min(best, judged.fid)
            values |= {f"gate/{name}_{direction}": v for name, v in asdict(judged).items()}
        trainer.log(values | {"gate/slices": self.settings.images})
        progress.seconds["gate"] += trainer.ranks.largest(time.monotonic() - started)[0]
        return progress.gate_open

    @torch.no_grad()
    def _judge(self, source: Domain) -> Judgement:
        if source not in self.references:
            self.references[source] = self._reference(source)
        reference, settings = self.references[source], self.settings
        synthetic = self.trainer.method.translate(reference.sources, source).nan_to_num()
        fid = frechet_distance(self._features(synthetic, reference.window), reference.features)
        real, untranslated = reference.real_fid, reference.untranslated_fid
        best = self.trainer.progress.best_fids.get(DIRECTIONS[source], untranslated)
        # When two domains look alike, the small sample's own bias sets the scale.
        adaptive = best + settings.tolerance * max(untranslated - real, real)
        threshold = settings.threshold if settings.mode == "fixed" else adaptive
        return Judgement(fid, threshold, real, untranslated)

    def _reference(self, source: Domain) -> _Reference:
        rng = np.random.default_rng(0)
        first, wanted = self._slices(rng), self._slices(rng)[source.other]
        low, high = np.percentile(wanted.cpu().numpy(), WINDOW_PERCENTILES)
        window = float(low), float(high) + 1e-6
        features = self._features(wanted, window)
        real, untranslated = (
            frechet_distance(self._features(first[domain], window), features)
            for domain in (source.other, source)
        )
        return _Reference(first[source], features, window, real, untranslated)

    def _slices(self, rng: np.random.Generator) -> Images:
        draw, data = Draw(self.settings.images), self.trainer.plan.data
        return self.trainer.bank.batch(draw, rng, data, NO_AUGMENTATION).images

    def _features(self, slices: Tensor, window: tuple[float, float]) -> Tensor:
        slices = blur(slices, self.settings.blur_px) if self.settings.blur_px else slices
        reduced, (black, white) = self.trainer.precision == torch.bfloat16, window
        with torch.autocast(slices.device.type, torch.bfloat16 if reduced else None, reduced):
            return self.inception((slices - black) / (white - black))
