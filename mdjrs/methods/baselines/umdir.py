"""UMDIR-style (Qin et al. 2019): split shape from appearance, and register the shapes."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from mdjrs.config.plan import Plan
from mdjrs.config.schema import Weight
from mdjrs.data.batch import Batch
from mdjrs.data.domains import Domain, Images
from mdjrs.geometry.fields import warp
from mdjrs.losses.adversarial import discriminator_loss, generator_loss
from mdjrs.losses.regularity import smooth
from mdjrs.losses.similarity import l1
from mdjrs.methods.base import GAN_KEYS, VOXELMORPH_KEYS, Adam, Phase, Stage, Terms
from mdjrs.methods.baselines.compared import ComparedMethod, ComparedOptions
from mdjrs.networks.generator import Generator
from mdjrs.networks.layers import block, conv

SHAPE_CHANNELS, APPEARANCE_CHANNELS = 4, 4


class UmdirOptions(ComparedOptions):
    reconstruction: Weight = 10
    shape_code: Weight = 1
    appearance_code: Weight = 0.1


class Codec(nn.Module):
    """One domain's encoders of shape and appearance, and the decoder that joins the two."""

    def __init__(self, width: int, new_generator: Callable[..., Generator]) -> None:
        super().__init__()
        self.shape_of = new_generator(outputs=SHAPE_CHANNELS)
        self.appearance = nn.Sequential(
            block(2, 1, width, stride=2),
            block(2, width, width, stride=2),
            nn.AdaptiveAvgPool2d(1),
            conv(2, width, APPEARANCE_CHANNELS, 1),
        )
        self.decoder = new_generator(waves=0, inputs=SHAPE_CHANNELS + APPEARANCE_CHANNELS)

    def shape(self, image: Tensor) -> Tensor:
        return nn.functional.instance_norm(self.shape_of(image))

    def decode(self, shape: Tensor, appearance: Tensor) -> Tensor:
        return self.decoder(torch.cat([shape, appearance.expand(-1, -1, *shape.shape[2:])], 1))


class Umdir(ComparedMethod):
    Options = UmdirOptions
    weights = {"adversarial": 1, "smooth": 0.5, "known_field": 0}
    reads = (*VOXELMORPH_KEYS, *GAN_KEYS)

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.codecs = nn.ModuleList(Codec(plan.generator.width, self.new_generator) for _ in Domain)
        # Equal starting weights give the two domains one shape space from the first step.
        self.codecs[Domain.Y].load_state_dict(self.codecs[Domain.X].state_dict())
        self.discriminators = nn.ModuleList(self.new_discriminator() for _ in Domain)
        self.registrar = self.new_compared_registrar(SHAPE_CHANNELS)

    def optimisers(self) -> dict[nn.Module, Adam]:
        return super().optimisers() | self.gan_optimisers(self.codecs, self.discriminators)

    def _codec(self, domain: Domain) -> Codec:
        return cast(Codec, self.codecs[domain])

    def _shapes(self, x: Tensor, y: Tensor) -> Images:
        return Images(self._codec(Domain.X).shape(x), self._codec(Domain.Y).shape(y))

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(*self._shapes(x, y))

    def stages(self) -> list[Stage]:
        disentangle = (
            Phase((self.codecs,), self.codec_terms, self.slices()),
            Phase((self.discriminators,), self.discriminator_terms),
        )
        register = Phase((self.registrar,), self.registrar_terms, self.misaligned())
        return [Stage("synthesis", 0.6, disentangle), Stage("register", 0.4, (register,))]

    def codec_terms(self, batch: Batch) -> Terms:
        shapes, losses, fakes = self._shapes(*batch.images), [], []
        for domain in Domain:
            codec, real = self._codec(domain), batch.images[domain]
            appearance = real.new_empty(len(real), APPEARANCE_CHANNELS, 1, 1).normal_()
            fake = codec.decode(shapes[domain.other], appearance)
            fakes.append(fake.detach())
            again = codec.decode(shapes[domain], codec.appearance(real))
            losses.append(
                {
                    "reconstruction": l1(again, real),
                    "shape_code": l1(codec.shape(fake), shapes[domain.other]),
                    "appearance_code": l1(codec.appearance(fake), appearance),
                    "adversarial": generator_loss(self.discriminators[domain](fake)),
                }
            )
        batch.shared["fakes"] = Images(*fakes)
        weights = dict(self.options) | {"adversarial": self.plan.loss.adversarial}
        of_x, of_y = losses
        return {name: (weights[name], of_x[name] + of_y[name]) for name in of_x}

    def discriminator_terms(self, batch: Batch) -> Terms:
        terms: Terms = {}
        for domain, judge in zip(Domain, self.discriminators, strict=True):
            real, fake = judge(batch.images[domain]), judge(batch.shared["fakes"][domain])
            terms[f"discriminator_{domain.name.lower()}"] = (1, discriminator_loss(real, fake))
        return terms

    def registrar_terms(self, batch: Batch) -> Terms:
        moving, fixed = self._shapes(batch.partners.x, batch.images.y)
        field = self.registrar(moving, fixed)
        return {
            "shape": (1, l1(warp(moving, field), fixed, batch.valid)),
            "smooth": (self.plan.loss.smooth, smooth(field)),
        } | self.supervision(field, batch)
