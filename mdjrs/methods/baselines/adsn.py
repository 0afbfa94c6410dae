"""ADSN-style (Xu et al. 2020): one stream on (G(x), y), one on (x, y), and their fields fused."""

import torch
from torch import Tensor, nn

from mdjrs.config.plan import Plan
from mdjrs.data.batch import Batch
from mdjrs.data.domains import Domain
from mdjrs.geometry.fields import warp
from mdjrs.losses.regularity import smooth
from mdjrs.losses.similarity import mind, ssim_loss
from mdjrs.methods.base import Phase, Stage, Terms
from mdjrs.methods.baselines.compared import ComparedMethod
from mdjrs.methods.cyclegan import CYCLEGAN_WEIGHTS, CycleGanMethod
from mdjrs.networks.layers import conv


class Adsn(CycleGanMethod, ComparedMethod):
    weights = CYCLEGAN_WEIGHTS | {"structure": 10, "smooth": 1, "known_field": 0}

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        dims = plan.registrar.dims
        fusion = conv(dims, 2 * dims, dims, 1)
        with torch.no_grad():  # It starts as the mean of the two fields.
            fusion.weight.copy_(torch.eye(dims).repeat(1, 2).view_as(fusion.weight) / 2)
        fusion.bias = None
        self.registrar = nn.ModuleDict(
            {
                "synthetic": self.new_compared_registrar(),
                "raw": self.new_compared_registrar(),
                "fusion": fusion,
            }
        )

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self._fused(x, self.translate(x, Domain.X), y)

    def _fused(self, x: Tensor, synthetic: Tensor, y: Tensor) -> Tensor:
        streams = [self.registrar["synthetic"](synthetic, y), self.registrar["raw"](x, y)]
        return self.registrar["fusion"](torch.cat(streams, 1))

    def stages(self) -> list[Stage]:
        paint = Phase((self.generators,), self.generator_terms, self.slices())
        register = Phase((self.registrar,), self.registrar_terms, self.misaligned())
        return [
            Stage("synthesis", 0.5, (paint, self.discriminator_phase())),
            Stage("register", 0.5, (register,)),
        ]

    def generator_terms(self, batch: Batch) -> Terms:
        terms, fakes, _ = self.cyclegan_terms(batch)
        distance = mind(fakes.joined(), batch.images.swapped().joined())
        return terms | {"structure": (self.plan.loss.structure, distance)}

    def registrar_terms(self, batch: Batch) -> Terms:
        x, y = batch.partners.x, batch.images.y
        synthetic = self.translate(x, Domain.X)
        field = self._fused(x, synthetic, y)
        return {
            "ssim": (1, ssim_loss(warp(synthetic, field), y, batch.valid)),
            "smooth": (self.plan.loss.smooth, smooth(field)),
        } | self.supervision(field, batch)
