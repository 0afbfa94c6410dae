"""How true a model's synthetic images are, in look and in anatomy."""

import torch
from torch import Tensor

from mdjrs.data.domains import Domain
from mdjrs.data.prepare import network_grid
from mdjrs.data.source import Source
from mdjrs.evaluation.fid import InceptionFeatures, frechet_distance
from mdjrs.geometry.transform import Transform
from mdjrs.losses.similarity import l1, ssim_loss
from mdjrs.methods.model import Model
from mdjrs.networks.layers import as_slices
from mdjrs.registration.drift import drift_mm

FID_SLICES = 16  # From each volume.


class SynthesisJudge:
    """Compares G(x), aligned, with y. Errors are shares of y's tissue range."""

    def __init__(self, model: Model, inception: InceptionFeatures | None) -> None:
        self.model, self.inception = model, inception
        self.features: list[Tensor] = []

    @torch.no_grad()
    def judge(self, moving: Source, fixed: Source, transform: Transform) -> dict[str, float]:
        synthetic = self.model.repainted(moving, Domain.X)
        grid = network_grid(fixed, self.model.plan.data)
        fake, real = synthetic.view(grid, transform), fixed.view(grid)
        shown = fake.valid * real.valid * real.body
        if self.inception:
            area = as_slices(shown).sum((1, 2, 3))
            kept = (area >= 0.5 * area.max()).nonzero().flatten()
            kept = kept[:: max(1, len(kept) // FID_SLICES)]
            self.features.append(
                torch.stack([self.inception(as_slices(v.image)[kept]) for v in (fake, real)]).cpu()
            )
        return {
            "synthesis_mae": float(l1(fake.image, real.image, shown)),
            "synthesis_ssim": 1 - float(ssim_loss(fake.image, real.image, shown)),
            "synthesis_drift_mm": drift_mm(synthetic, moving),
        }

    def fid(self) -> dict[str, float]:
        """Over all the cases judged, if they make a set."""
        if sum(features.shape[1] for features in self.features) < 2:
            return {}
        return {"synthesis_fid": frechet_distance(*torch.cat(self.features, 1))}
