"""NeMAR-style (Arar et al. 2020): translating then warping must equal warping then translating."""

import torch
from torch import Tensor, nn

from mdjrs.config.plan import Plan
from mdjrs.config.schema import Section, Weight
from mdjrs.data.batch import Batch
from mdjrs.geometry.fields import warp
from mdjrs.losses.adversarial import discriminator_loss, generator_loss
from mdjrs.losses.similarity import l1
from mdjrs.methods.base import GAN_KEYS, VOXELMORPH_KEYS, Adam, Method, Phase, Stage, Terms


class NemarOptions(Section):
    l1: Weight = 100


class Nemar(Method):
    Options = NemarOptions
    weights = {"adversarial": 1, "smooth": 10}
    reads = (*VOXELMORPH_KEYS, *GAN_KEYS)

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.registrar = self.new_voxelmorph()
        self.generator = self.new_generator()
        self.discriminator = self.new_discriminator(inputs=2)

    def optimisers(self) -> dict[nn.Module, Adam]:
        return super().optimisers() | self.gan_optimisers(self.generator, self.discriminator)

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(x, y)

    def stages(self) -> list[Stage]:
        phases = (
            Phase((self.registrar, self.generator), self.terms, self.misaligned()),
            Phase((self.discriminator,), self.discriminator_terms),
        )
        return [Stage("joint", 1, phases)]

    def terms(self, batch: Batch) -> Terms:
        weights, x, y = self.plan.loss, batch.partners.x, batch.images.y
        field = self.registrar(x, y)
        moved = warp(x, field)
        warped_first, painted_first = self.generator(moved), warp(self.generator(x), field)
        fakes = torch.cat([torch.cat([x, fake], 1) for fake in (warped_first, painted_first)])
        batch.shared["fakes"] = fakes.detach()
        distance = l1(warped_first, y, batch.valid) + l1(painted_first, y, batch.valid)
        return {
            "l1": (self.options.l1, distance),
            "adversarial": (weights.adversarial, generator_loss(self.discriminator(fakes))),
            "smooth": (weights.smooth, _edge_weighted_smoothness(field, moved.detach())),
        }

    def discriminator_terms(self, batch: Batch) -> Terms:
        real = self.discriminator(torch.cat([batch.partners.x, batch.images.y], 1))
        fake = self.discriminator(batch.shared["fakes"])
        return {"discriminator": (1, discriminator_loss(real, fake))}


def _edge_weighted_smoothness(field: Tensor, image: Tensor) -> Tensor:
    """The field may change more freely across the image's edges."""
    costs = [
        (field.diff(dim=a).square() * (-image.diff(dim=a).abs()).exp()).mean()
        for a in range(2, field.ndim)
    ]
    return torch.stack(costs).mean()
