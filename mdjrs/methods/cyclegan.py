"""The CycleGAN that MDJRS-Net and two of the compared methods build on."""

import torch
from torch import Tensor, nn

from mdjrs.config import Config
from mdjrs.data.sampler import Batch
from mdjrs.losses.adversarial import discriminator_loss, generator_loss
from mdjrs.losses.similarity import l1
from mdjrs.methods.base import Method, Phase, Step, Terms, X, Y
from mdjrs.networks.layers import as_slices


class CycleGanMethod(Method):
    """`generators` are G (X to Y) and F (Y to X); `discriminators` judge X and Y."""

    synthesises = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.generators = nn.ModuleList(self.new_generator() for _ in (X, Y))
        self.discriminators = nn.ModuleList(self.new_discriminator() for _ in (X, Y))

    def translate(self, image: Tensor, domain: int) -> Tensor:
        return self.generators[domain](image)

    def repaint(self, images: Tensor) -> Tensor:
        """From (x, y) to (F(y), G(x)): like a batch's images, ordered by the domain they are in."""
        return torch.stack([self.translate(images[Y], Y), self.translate(images[X], X)])

    def cyclegan_terms(self, step: Step, batch: Batch) -> tuple[Terms, Tensor, Tensor]:
        """L_cyclegan, with the translated and the cycled images for other terms to share."""
        adversarial, cycle, identity = self.config.cyclegan_weights()
        fakes = self.repaint(batch.tinted)
        cycled = self.repaint(fakes)
        step.shared |= {"reals": batch.images, "fakes": fakes.detach()}
        fooling = [generator_loss(self.discriminators[d](fakes[d])) for d in (X, Y)]
        terms: Terms = {
            "adversarial": (adversarial, fooling[X] + fooling[Y]),
            "cycle": (cycle, 2 * l1(cycled, batch.images)),
        }
        if identity:
            terms["identity"] = (identity, 2 * l1(self.repaint(batch.images.flip(0)), batch.images))
        return terms, fakes, cycled

    def discriminator_phase(self) -> Phase:
        return Phase((self.discriminators,), self.discriminator_terms)

    def discriminator_terms(self, step: Step) -> Terms:
        terms: Terms = {}
        for domain, name in enumerate("xy"):
            real, fake = (as_slices(step.shared[key][domain]) for key in ("reals", "fakes"))
            scores = self.discriminators[domain](
                torch.cat([real, self._from_pool(step, name, fake)])
            )
            terms[f"discriminator_{name}"] = (1, discriminator_loss(*scores.chunk(2)))
        return terms

    def _from_pool(self, step: Step, name: str, fakes: Tensor) -> Tensor:
        """Swap about half of the new images for earlier ones (Shrivastava et al. 2017)."""
        size, pool = self.config.discriminator.pool, self.memory.get(f"pool_{name}", fakes[:0])
        if len(pool) < size or not size:
            self.memory[f"pool_{name}"] = torch.cat([pool, fakes])[:size]
            return fakes
        shown = fakes.clone()
        for index, slot in enumerate(step.rng.integers(2 * size, size=len(fakes)).tolist()):
            if slot < size:
                shown[index], pool[slot] = pool[slot], fakes[index]
        return shown
