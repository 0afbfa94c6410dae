"""The FID gate, which keeps poor synthetic images out of the registrar's training."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mdjrs.config.schema import Augment
from mdjrs.data.sampler import Sampler
from mdjrs.evaluation.fid import InceptionFeatures, frechet_distance
from mdjrs.geometry.filters import blur
from mdjrs.methods.base import Method, X, Y
from mdjrs.training.ranks import Ranks


@dataclass(frozen=True)
class Decision:
    fid: float
    threshold: float
    real_fid: float  # Real against real, at the same count: the bias of a small sample.
    untranslated_fid: float

    @property
    def open(self) -> bool:
        return self.fid <= self.threshold


@dataclass(frozen=True)
class _Reference:
    sources: Tensor
    features: Tensor
    white: tuple[float, float]
    real_fid: float
    untranslated_fid: float


class Gate:
    """Judges G and F on fixed slices, and goes by the worse of the two.

    The adaptive threshold lies a margin above the best FID so far, which starts as that of
    not translating at all. So it tightens as the generators learn, and closes if they slip.
    """

    def __init__(
        self,
        method: Method,
        inception: InceptionFeatures,
        sampler: Sampler,
        ranks: Ranks,
        precision: torch.dtype,
    ) -> None:
        self.method, self.inception, self.ranks, self.precision = (
            method,
            inception,
            ranks,
            precision,
        )
        self.settings = method.config.gate
        self.sampler = replace(sampler, augment=Augment(rotation_deg=0, zoom=0, gamma=0))
        self._references: dict[int, _Reference] = {}

    def decide(self) -> Decision:
        decisions = self.ranks.map(self._judge, (X, Y))
        return max(decisions, key=lambda decision: decision.fid - decision.threshold)

    @torch.no_grad()
    def _judge(self, target: int) -> Decision:
        if target not in self._references:
            self._references[target] = self._reference(target)
        reference = self._references[target]
        synthetic = self.method.translate(reference.sources, 1 - target)
        fid = frechet_distance(
            self._features(synthetic.nan_to_num(), reference.white), reference.features
        )
        real, untranslated = reference.real_fid, reference.untranslated_fid
        best = self.method.memory.setdefault(f"best_fid_{target}", torch.tensor(untranslated))
        # When two domains look alike, the small sample's own bias sets the scale.
        adaptive = float(best) + self.settings.tolerance * max(untranslated - real, real)
        best.clamp_(max=fid)
        threshold = self.settings.threshold if self.settings.mode == "fixed" else adaptive
        return Decision(fid, threshold, real, untranslated)

    def _reference(self, target: int) -> _Reference:
        rng = np.random.default_rng(0)
        first, second = (self.sampler.draw(rng, self.settings.images).images for _ in range(2))
        low, high = np.percentile(second[target].cpu().numpy(), (1, 99.5))
        white = float(low), float(high) + 1e-6
        features = self._features(second[target], white)
        real, untranslated = (
            frechet_distance(self._features(first[d], white), features)
            for d in (target, 1 - target)
        )
        return _Reference(first[1 - target], features, white, real, untranslated)

    def _features(self, slices: Tensor, white: tuple[float, float]) -> Tensor:
        slices = blur(slices, self.settings.blur_px) if self.settings.blur_px else slices
        with torch.autocast(
            slices.device.type, enabled=self.precision == torch.bfloat16, dtype=torch.bfloat16
        ):
            return self.inception((slices - white[0]) / (white[1] - white[0]))
