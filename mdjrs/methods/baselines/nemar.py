"""NeMAR-style (Arar et al. 2020): translating then warping must equal warping then translating."""

import itertools

import torch
from torch import Tensor, nn

from mdjrs.config.plan import Plan
from mdjrs.config.schema import Weight
from mdjrs.data.batch import Batch
from mdjrs.geometry.fields import per_axis, warp
from mdjrs.geometry.filters import crop
from mdjrs.losses.adversarial import discriminator_loss, generator_loss
from mdjrs.losses.similarity import l1
from mdjrs.methods.base import GAN_KEYS, VOXELMORPH_KEYS, Adam, Phase, Stage, Terms
from mdjrs.methods.baselines.compared import ComparedMethod, ComparedOptions

PLANE_DIRECTIONS = 4  # Its authors sum over these. A volume's 13 are scaled to match.


class NemarOptions(ComparedOptions):
    l1: Weight = 100


class Nemar(ComparedMethod):
    Options = NemarOptions
    weights = {"adversarial": 1, "smooth": 200, "known_field": 0}
    reads = (*VOXELMORPH_KEYS, *GAN_KEYS)

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.registrar = self.new_compared_registrar()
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
        first, second = self.discriminator(fakes).chunk(2)
        distance = l1(warped_first, y, batch.valid) + l1(painted_first, y, batch.valid)
        return {
            "l1": (self.options.l1, distance),
            "adversarial": (weights.adversarial, generator_loss(first) + generator_loss(second)),
            "smooth": (weights.smooth, _edge_weighted_smoothness(field, moved.detach())),
        } | self.supervision(field, batch)

    def discriminator_terms(self, batch: Batch) -> Terms:
        real = self.discriminator(torch.cat([batch.partners.x, batch.images.y], 1))
        fake = self.discriminator(batch.shared["fakes"])
        # Each of the two orders counts as much as the real pair does.
        return {"discriminator": (1, discriminator_loss(real, fake) + fake.square().mean() / 2)}


def _edge_weighted_smoothness(field: Tensor, image: Tensor) -> Tensor:
    """Absolute differences between neighbours, diagonal ones too, with each side spanning -1 to 1.

    The field may change more freely across the image's edges.
    """
    shape = field.shape[2:]
    both = torch.cat([field * per_axis([2 / side for side in shape], field), image], 1)
    costs = []
    for step in itertools.product((-1, 0, 1), repeat=len(shape)):
        if step > (0,) * len(shape):  # Each direction once: four in a plane.
            size = [side - abs(along) for side, along in zip(shape, step, strict=True)]
            here, there = (
                crop(both, [max(sign * along, 0) for along in step], size) for sign in (-1, 1)
            )
            offsets, edge = (there - here).abs().split([len(shape), 1], 1)
            costs.append((offsets * (-edge).exp()).mean())
    return PLANE_DIRECTIONS * torch.stack(costs).mean()
