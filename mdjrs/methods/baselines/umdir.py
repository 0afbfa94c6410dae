"""UMDIR-style (Qin et al. 2019): split shape from appearance, and register the shapes."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from mdjrs.config import Config
from mdjrs.geometry.fields import warp
from mdjrs.losses.adversarial import discriminator_loss, generator_loss
from mdjrs.losses.regularity import smooth
from mdjrs.losses.similarity import l1
from mdjrs.methods.base import Method, Phase, Stage, Step, Terms, X, Y
from mdjrs.networks.generator import Generator
from mdjrs.networks.layers import block, conv

SHAPE_CHANNELS, APPEARANCE_CHANNELS = 4, 4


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

    def decode(self, shape: Tensor, appearance: Tensor) -> Tensor:
        return self.decoder(torch.cat([shape, appearance.expand(-1, -1, *shape.shape[2:])], 1))


class Umdir(Method):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        size = config.generator
        self.codecs = nn.ModuleList(Codec(size.width, self.new_generator) for _ in (X, Y))
        # Equal starting weights give the two domains one shape space from the first step.
        self.codecs[Y].load_state_dict(self.codecs[X].state_dict())
        self.discriminators = nn.ModuleList(self.new_discriminator() for _ in (X, Y))
        self.registrar = self.new_voxelmorph(SHAPE_CHANNELS)

    def _shapes(self, x: Tensor, y: Tensor) -> list[Tensor]:
        codes = [
            cast(Codec, codec).shape_of(image)
            for codec, image in zip(self.codecs, (x, y), strict=True)
        ]
        return [nn.functional.instance_norm(code) for code in codes]

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(*self._shapes(x, y))

    def stages(self) -> list[Stage]:
        disentangle = (
            Phase((self.codecs,), self.codec_terms),
            Phase((self.discriminators,), self.critic_terms),
        )
        return [
            Stage("synthesis", 0.6, disentangle),
            Stage("register", 0.4, (Phase((self.registrar,), self.registrar_terms),)),
        ]

    def codec_terms(self, step: Step) -> Terms:
        images = step.slices().images
        shapes, losses, fakes = self._shapes(*images), [], []
        for own, other in ((X, Y), (Y, X)):
            codec = cast(Codec, self.codecs[own])
            drawn = step.rng.standard_normal((len(images[own]), APPEARANCE_CHANNELS, 1, 1))
            appearance = torch.from_numpy(drawn).to(images)
            fakes.append(codec.decode(shapes[other], appearance))
            losses.append(
                [
                    l1(codec.decode(shapes[own], codec.appearance(images[own])), images[own]),
                    l1(nn.functional.instance_norm(codec.shape_of(fakes[own])), shapes[other]),
                    l1(codec.appearance(fakes[own]), appearance),
                    generator_loss(self.discriminators[own](fakes[own])),
                ]
            )
        step.shared |= {"reals": images, "fakes": torch.stack(fakes).detach()}
        weights = {"reconstruction": 10, "shape_code": 1, "appearance_code": 0.1, "adversarial": 1}
        return {
            name: (weight, a + b)
            for (name, weight), a, b in zip(weights.items(), *losses, strict=True)
        }

    def critic_terms(self, step: Step) -> Terms:
        judged = zip(
            "xy", self.discriminators, step.shared["reals"], step.shared["fakes"], strict=True
        )
        return {
            f"discriminator_{name}": (1, discriminator_loss(judge(real), judge(fake)))
            for name, judge, real, fake in judged
        }

    def registrar_terms(self, step: Step) -> Terms:
        batch = step.misaligned_batch()
        moving, fixed = self._shapes(batch.partners[X], batch.images[Y])
        field = self.registrar(moving, fixed)
        return {
            "shape": (1, l1(warp(moving, field), fixed, batch.valid)),
            "smooth": (0.5, smooth(field)),
        }
