"""The CycleGAN that MDJRS-Net and two of the compared methods build on."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from mdjrs.config.plan import Plan
from mdjrs.data.batch import Batch
from mdjrs.data.domains import Domain, Images
from mdjrs.losses.adversarial import discriminator_loss, generator_loss
from mdjrs.losses.similarity import l1
from mdjrs.methods.base import GAN_KEYS, VOXELMORPH_KEYS, Adam, Method, Phase, Terms
from mdjrs.networks.layers import as_slices

CYCLEGAN_WEIGHTS = {"adversarial": 1.0, "cycle": 10.0, "identity": 5.0}


class CycleGanMethod(Method):
    """`generators` are G (X to Y) and F (Y to X); `discriminators` judge X and Y."""

    synthesises = True
    reads: ClassVar[tuple[str, ...]] = (*VOXELMORPH_KEYS, *GAN_KEYS)

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.generators = nn.ModuleList(self.new_generator() for _ in Domain)
        self.discriminators = nn.ModuleList(self.new_discriminator() for _ in Domain)

    def optimisers(self) -> dict[nn.Module, Adam]:
        return super().optimisers() | self.gan_optimisers(self.generators, self.discriminators)

    def translate(self, image: Tensor, domain: Domain) -> Tensor:
        return self.generators[domain](image)

    def repaint(self, images: Images) -> Images:
        """F(y) and G(x), each under the domain that it now looks like."""
        return Images(x=self.translate(images.y, Domain.Y), y=self.translate(images.x, Domain.X))

    def cyclegan_terms(self, batch: Batch) -> tuple[Terms, Images, Images]:
        """L_cyclegan, with the translated and the cycled images for other terms to share."""
        weights, real = self.plan.loss, batch.images
        fakes = self.repaint(batch.augmented)
        cycled = self.repaint(fakes)
        batch.shared["fakes"] = fakes.detached()
        as_x, as_y = (generator_loss(self.discriminators[d](fakes[d])) for d in Domain)
        terms: Terms = {
            "adversarial": (weights.adversarial, as_x + as_y),
            "cycle": (weights.cycle, l1(cycled.x, real.x) + l1(cycled.y, real.y)),
        }
        if weights.identity:
            same = self.repaint(real.swapped())
            terms["identity"] = (weights.identity, l1(same.x, real.x) + l1(same.y, real.y))
        return terms, fakes, cycled

    def discriminator_phase(self) -> Phase:
        return Phase((self.discriminators,), self.discriminator_terms)

    def discriminator_terms(self, batch: Batch) -> Terms:
        terms: Terms = {}
        for domain in Domain:
            name = domain.name.lower()
            real, fake = as_slices(batch.images[domain]), as_slices(batch.shared["fakes"][domain])
            scores = self.discriminators[domain](torch.cat([real, self._from_pool(name, fake)]))
            terms[f"discriminator_{name}"] = (1, discriminator_loss(*scores.chunk(2)))
        return terms

    def _from_pool(self, name: str, fakes: Tensor) -> Tensor:
        """Swap about half of the new slices for earlier ones (Shrivastava et al. 2017)."""
        if not self.plan.discriminator.pool:
            return fakes
        key, size = f"pool_{name}", max(self.plan.discriminator.pool, len(fakes))
        pool = self.memory.get(key, fakes)
        if key not in self.memory or len(pool) < size:
            pool = self.memory[key] = pool[torch.arange(size, device=pool.device) % len(pool)]
        first = torch.randint(size, (1,), device=pool.device)
        slots = (first + torch.arange(len(fakes), device=pool.device)) % size
        swapped, earlier = torch.rand_like(fakes[:, :1, :1, :1]) < 0.5, pool.index_select(0, slots)
        pool.index_copy_(0, slots, torch.where(swapped, fakes, earlier))
        return torch.where(swapped, earlier, fakes)
