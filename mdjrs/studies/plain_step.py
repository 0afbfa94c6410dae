"""MDJRS-Net's joint step as the equations read, with nothing shared between losses.

It is the benchmark's baseline, and the tests' oracle for the tuned step's gradients.
"""

import torch
from torch import Tensor, nn

from mdjrs.data.sampler import Batch
from mdjrs.losses import adversarial
from mdjrs.losses.similarity import l1, mind, paired_distance
from mdjrs.methods.base import Step, X, Y
from mdjrs.methods.mdjrs_net import MdjrsNet
from mdjrs.methods.registration import registration_terms
from mdjrs.networks.layers import as_slices


class PlainStep:
    """For the default feedback: twins are G(F(y)), and the synthetic image moves."""

    def __init__(self, method: MdjrsNet) -> None:
        self.method, self.weights = method, method.config.loss
        self.optimisers = {
            network: torch.optim.Adam(network.parameters(), 1e-4) for network in method.children()
        }

    def __call__(self, step: Step, update: bool = True) -> list[list[Tensor]]:
        """Gives each phase's gradients."""
        method = self.method
        batch = method.feedback_batch(step)
        phases = (
            ((method.generators,), lambda: self.generator_loss(batch)),
            ((method.discriminators, method.field_discriminator), lambda: self.critic_loss(batch)),
            ((method.registrar,), lambda: self.registrar_loss(step.misaligned_batch())),
        )
        gradients = []
        for networks, loss in phases:
            method.zero_grad()
            loss().backward()
            gradients.append(
                [p.grad for p in nn.ModuleList(networks).parameters() if p.grad is not None]
            )
            for network in networks if update else ():
                self.optimisers[network].step()
        return gradients

    def _fake(self, batch: Batch, domain: int) -> Tensor:
        return self.method.translate(batch.tinted[1 - domain], 1 - domain)

    def _cycled(self, batch: Batch, domain: int) -> Tensor:
        return self.method.translate(self._fake(batch, 1 - domain), 1 - domain)

    def _field(self, batch: Batch, domain: int, synthetic: bool) -> Tensor:
        moving = self._cycled(batch, domain) if synthetic else batch.images[domain]
        return self.method.registrar(moving, batch.partners[domain])

    def generator_loss(self, batch: Batch) -> Tensor:
        method, weights, terms = self.method, self.weights, []
        fooling, cycle, identity = method.config.cyclegan_weights()
        for d in (X, Y):
            real, source = batch.images[d], batch.images[1 - d]
            terms += [
                fooling
                * adversarial.generator_loss(method.discriminators[d](self._fake(batch, d))),
                cycle * l1(self._cycled(batch, d), real),
                weights.dadv
                / 2
                * adversarial.field_generator_loss(
                    method.field_discriminator(self._field(batch, d, True))
                ),
                weights.dc
                / 2
                * adversarial.deformation_consistency(
                    real, self._field(batch, d, False), self._field(batch, d, True)
                ),
            ]
            if identity:
                terms.append(identity * l1(method.translate(real, 1 - d), real))
            if weights.paired:
                terms.append(
                    weights.paired
                    * paired_distance(
                        self._fake(batch, d), real, batch.valid, batch.valid * batch.body
                    )
                )
            if weights.structure:
                terms.append(
                    weights.structure * mind(as_slices(self._fake(batch, d)), as_slices(source))
                )
        return torch.stack(terms).sum()

    def critic_loss(self, batch: Batch) -> Tensor:
        terms, judge = [], self.method.field_discriminator
        for d, critic in enumerate(self.method.discriminators):
            with torch.no_grad():
                fake, real_field, fake_field = (
                    self._fake(batch, d),
                    self._field(batch, d, False),
                    self._field(batch, d, True),
                )
            terms.append(adversarial.discriminator_loss(critic(batch.images[d]), critic(fake)))
            terms.append(
                adversarial.field_discriminator_loss(judge(real_field), judge(fake_field)) / 2
            )
        return torch.stack(terms).sum()

    def registrar_loss(self, batch: Batch) -> Tensor:
        method, terms = self.method, []
        for d in (X, Y):
            with torch.no_grad():
                moving = method.translate(batch.partners[1 - d], 1 - d)
            named = registration_terms(
                method,
                method.registrar,
                moving,
                batch.images[d],
                batch.valid,
                batch.field,
                batch.body,
            )
            terms += [weight * loss / 2 for weight, loss in named.values()]
        return torch.stack(terms).sum()
