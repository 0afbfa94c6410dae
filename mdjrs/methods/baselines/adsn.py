"""ADSN-style (Xu et al. 2020): one stream on (G(x), y), one on (x, y), and their fields fused."""

import torch
from torch import Tensor, nn

from mdjrs.config import Config
from mdjrs.geometry.fields import warp
from mdjrs.losses.regularity import smooth
from mdjrs.losses.similarity import mind, ssim_loss
from mdjrs.methods.base import Phase, Stage, Step, Terms, X, Y
from mdjrs.methods.cyclegan import CycleGanMethod
from mdjrs.networks.layers import conv


class Adsn(CycleGanMethod):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        dims = config.registrar.dims
        assert dims
        fusion = conv(dims, 2 * dims, dims, 1)
        with torch.no_grad():  # It starts as the mean of the two fields.
            fusion.weight.copy_(torch.eye(dims).repeat(1, 2).view_as(fusion.weight) / 2)
        fusion.bias = None
        self.registrar = nn.ModuleDict(
            {"synthetic": self.new_voxelmorph(), "raw": self.new_voxelmorph(), "fusion": fusion}
        )

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self._fused(x, self.translate(x, X), y)

    def _fused(self, x: Tensor, synthetic: Tensor, y: Tensor) -> Tensor:
        streams = [self.registrar["synthetic"](synthetic, y), self.registrar["raw"](x, y)]
        return self.registrar["fusion"](torch.cat(streams, 1))

    def stages(self) -> list[Stage]:
        return [
            Stage(
                "synthesis",
                0.5,
                (Phase((self.generators,), self.generator_terms), self.discriminator_phase()),
            ),
            Stage("register", 0.5, (Phase((self.registrar,), self.registrar_terms),)),
        ]

    def generator_terms(self, step: Step) -> Terms:
        batch = step.slices()
        terms, fakes, _ = self.cyclegan_terms(step, batch)
        return terms | {
            "structure": (10, mind(fakes.flatten(0, 1), batch.images.flip(0).flatten(0, 1)))
        }

    def registrar_terms(self, step: Step) -> Terms:
        batch = step.misaligned_batch()
        x, y = batch.partners[X], batch.images[Y]
        synthetic = self.translate(x, X)
        field = self._fused(x, synthetic, y)
        return {
            "ssim": (1, ssim_loss(warp(synthetic, field), y, batch.valid)),
            "smooth": (1, smooth(field)),
        }
