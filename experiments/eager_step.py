"""MDJRS-Net's joint step as a careful researcher would write it: eager, and in float32.

Like CycleGAN's own code, it paints each synthetic image once and reuses it, and it freezes the
networks that a loss does not train. It draws its batches with our code, on the device.
It is the benchmark's baseline, and the tests' oracle for the trainer's gradients.
"""

import torch
from torch import Tensor, nn

from mdjrs.data.batch import Batch
from mdjrs.data.domains import Domain
from mdjrs.losses import adversarial
from mdjrs.losses.similarity import l1
from mdjrs.methods import MdjrsNet, Terms


class EagerStep:
    """For the default feedback: twins are G(F(y)), and the synthetic image moves."""

    def __init__(self, method: MdjrsNet) -> None:
        self.method, self.weights = method, method.plan.loss
        self.adams = {n: torch.optim.Adam(n.parameters(), 1e-4) for n in method.children()}

    def __call__(self, thin: Batch, misaligned: Batch, update: bool = True) -> list[list[Tensor]]:
        """Gives each phase's gradients."""
        method = self.method
        judges = method.discriminators, method.field_discriminator
        phases = (
            ((method.generators,), lambda: self.generator_loss(thin)),
            (judges, lambda: _total(method.judge_terms(thin))),
            ((method.registrar,), lambda: _total(method.synthetic_pair_terms(misaligned))),
        )
        gradients = []
        for networks, loss in phases:
            method.requires_grad_(False).zero_grad()
            weights = list(nn.ModuleList(networks).requires_grad_().parameters())
            loss().backward()
            gradients.append([weight.grad for weight in weights if weight.grad is not None])
            if update:
                nn.utils.clip_grad_norm_(weights, 1.0)
                for network in networks:
                    self.adams[network].step()
        return gradients

    def generator_loss(self, batch: Batch) -> Tensor:
        method, weights = self.method, self.weights
        fakes = method.repaint(batch.augmented)
        cycled = method.repaint(fakes)
        terms, real_fields, fake_fields = [_total(method.anatomy_terms(batch, fakes))], [], []
        for domain in Domain:
            real, partner = batch.images[domain], batch.partners[domain]
            real_field = method.registrar(real, partner)
            fake_field = method.registrar(cycled[domain], partner)
            fooled = adversarial.generator_loss(method.discriminators[domain](fakes[domain]))
            dadv = adversarial.field_generator_loss(method.field_discriminator(fake_field))
            dc = adversarial.deformation_consistency(real, real_field, fake_field)
            terms += [weights.adversarial * fooled, weights.cycle * l1(cycled[domain], real)]
            terms += [weights.dadv * dadv / len(Domain), weights.dc * dc / len(Domain)]
            if weights.identity:
                terms.append(weights.identity * l1(method.translate(real, domain.other), real))
            real_fields.append(real_field)
            fake_fields.append(fake_field.detach())
        batch.shared.update(fakes=fakes.detached(), fields=torch.cat(real_fields + fake_fields))
        return torch.stack(terms).sum()


def _total(terms: Terms) -> Tensor:
    return torch.stack([weight * loss for weight, loss in terms.values()]).sum()
