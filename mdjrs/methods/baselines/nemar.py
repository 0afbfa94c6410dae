"""NeMAR-style (Arar et al. 2020): translating then warping must equal warping then translating."""

import torch
from torch import Tensor

from mdjrs.config import Config
from mdjrs.geometry.fields import warp
from mdjrs.losses.adversarial import discriminator_loss, generator_loss
from mdjrs.losses.similarity import l1
from mdjrs.methods.base import Method, Phase, Stage, Step, Terms, X, Y


class Nemar(Method):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.registrar = self.new_voxelmorph()
        self.generator = self.new_generator()
        self.discriminator = self.new_discriminator(inputs=2)

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(x, y)

    def stages(self) -> list[Stage]:
        phases = (
            Phase((self.registrar, self.generator), self.terms),
            Phase((self.discriminator,), self.critic_terms),
        )
        return [Stage("joint", 1, phases)]

    def terms(self, step: Step) -> Terms:
        batch = step.misaligned_batch()
        x, y = batch.partners[X], batch.images[Y]
        field = self.registrar(x, y)
        moved = warp(x, field)
        outputs = self.generator(moved), warp(self.generator(x), field)
        fakes = torch.cat([torch.cat([x, output], 1) for output in outputs])
        step.shared |= {"real": torch.cat([x, y], 1), "fakes": fakes.detach()}
        return {
            "l1": (100, l1(outputs[0], y, batch.valid) + l1(outputs[1], y, batch.valid)),
            "adversarial": (1, generator_loss(self.discriminator(fakes))),
            "smooth": (10, _edge_weighted_smoothness(field, moved.detach())),
        }

    def critic_terms(self, step: Step) -> Terms:
        real, fakes = (self.discriminator(step.shared[key]) for key in ("real", "fakes"))
        return {"discriminator": (1, discriminator_loss(real, fakes))}


def _edge_weighted_smoothness(field: Tensor, image: Tensor) -> Tensor:
    """The field may change more freely across the image's edges."""
    costs = [
        (field.diff(dim=a).square() * (-image.diff(dim=a).abs()).exp()).mean()
        for a in range(2, field.ndim)
    ]
    return torch.stack(costs).mean()
