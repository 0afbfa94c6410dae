"""MDJRS-Net (Lu et al. 2022): the registrar's field tells the generators what they bent."""

from functools import partial

import torch
from torch import Tensor

from mdjrs.config import Config
from mdjrs.data.sampler import Batch
from mdjrs.losses.adversarial import (
    deformation_consistency,
    field_discriminator_loss,
    field_generator_loss,
)
from mdjrs.losses.similarity import mind, paired_distance
from mdjrs.methods.base import Phase, Stage, Step, Terms, X, Y
from mdjrs.methods.cyclegan import CycleGanMethod
from mdjrs.methods.registration import registration_terms
from mdjrs.networks.discriminators import FieldDiscriminator
from mdjrs.networks.layers import as_slices

# With a 3D registrar the generators train on thin slabs, which cost them no more than slices.
FEEDBACK_DEPTH = 4


class MdjrsNet(CycleGanMethod):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        assert config.registrar.dims
        self.registrar = self.new_registrar()
        self.field_discriminator = FieldDiscriminator(
            config.registrar.dims, config.discriminator.width
        )

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(self.translate(x, X), y)

    def reverse_field(self, y: Tensor, x: Tensor) -> Tensor:
        return self.registrar(self.translate(y, Y), x)

    def stages(self) -> list[Stage]:
        shares, weights = self.config.train.shares, self.config.loss
        critics = (self.discriminators, self.field_discriminator)[: 2 if weights.dadv else 1]
        pretrain = (Phase((self.registrar,), self.real_pair_terms),)
        warmup: tuple[Phase, ...] = (Phase((self.generators,), self.supervised_terms),)
        if not weights.paired:
            unpaired = Phase((self.generators,), partial(self.generator_terms, feedback=False))
            warmup = (unpaired, self.discriminator_phase())
        joint = (
            Phase(
                (self.generators,),
                partial(self.generator_terms, feedback=bool(weights.dadv or weights.dc)),
            ),
            Phase(critics, self.critic_terms),
            Phase((self.registrar,), self.gated_terms),
        )
        return [
            Stage("pretrain", shares.pretrain, pretrain),
            Stage("warmup", shares.warmup, warmup),
            Stage(
                "joint",
                shares.joint,
                joint,
                self.config.train.joint_rate,
                gated=True,
                realigns=True,
            ),
        ]

    def real_pair_terms(self, step: Step) -> Terms:
        batch = step.registrar_batch(self.config.feedback.real_pair)
        return self._registration_terms(batch.partners, batch)

    def gated_terms(self, step: Step) -> Terms:
        """The registrar sees synthetic images only while the gate is open."""
        if not step.gate_open:
            return self.real_pair_terms(step)
        batch = step.misaligned_batch()
        return self._registration_terms(self.repaint(batch.partners), batch)

    def _registration_terms(self, moving: Tensor, batch: Batch) -> Terms:
        """Both domains as one batch, so that one registrar serves both directions."""
        valid, body = torch.cat([batch.valid] * 2), torch.cat([batch.body] * 2)
        known = None if batch.field is None else torch.cat([batch.field] * 2)
        return registration_terms(
            self,
            self.registrar,
            moving.flatten(0, 1),
            batch.images.flatten(0, 1),
            valid,
            known,
            body,
        )

    def generator_terms(self, step: Step, feedback: bool) -> Terms:
        """L_syn (Eq. 6), and the two terms that hold the generators to the anatomy."""
        batch = self.feedback_batch(step) if feedback else step.slices()
        terms, fakes, cycled = self.cyclegan_terms(step, batch)
        terms |= self._anatomy_terms(batch, fakes)
        if feedback:
            twins = cycled if self.config.feedback.synthetic == "cycle" else fakes
            terms |= self.feedback_terms(
                step, *(t.flatten(0, 1) for t in (batch.partners, batch.images, twins))
            )
        return terms

    def supervised_terms(self, step: Step) -> Terms:
        """Aligned pairs teach faster than a cycle does, at a third of the cost a step."""
        batch = step.slices()
        return self._anatomy_terms(batch, self.repaint(batch.tinted))

    def _anatomy_terms(self, batch: Batch, fakes: Tensor) -> Terms:
        weights = self.config.loss
        terms: Terms = {}
        if weights.paired:
            painted, real = fakes.flatten(0, 1), batch.images.flatten(0, 1)
            valid, body = torch.cat([batch.valid] * 2), torch.cat([batch.valid * batch.body] * 2)
            terms["paired"] = (weights.paired, 2 * paired_distance(painted, real, valid, body))
        if weights.structure:
            sources, painted = (as_slices(t.flatten(0, 1)) for t in (batch.images.flip(0), fakes))
            terms["structure"] = (weights.structure, 2 * mind(painted, sources))
        return terms

    def feedback_batch(self, step: Step) -> Batch:
        count, partner = self.config.train.batch, self.config.feedback.real_pair
        if self.config.registrar.dims == 2:
            return step.registrar_batch(partner)
        return step.sampler.draw(step.rng, max(1, count // FEEDBACK_DEPTH), FEEDBACK_DEPTH, partner)

    def feedback_terms(self, step: Step, y_i: Tensor, y_j: Tensor, y_j_synthetic: Tensor) -> Terms:
        """L_dadv and L_dc (Eq. 3 to 5). Their gradients pass through R, which is frozen."""
        if self.config.feedback.moves == "synthetic":
            moving, real, fake = y_j, self.registrar(y_j, y_i), self.registrar(y_j_synthetic, y_i)
        else:
            moving, real, fake = y_i, self.registrar(y_i, y_j), self.registrar(y_i, y_j_synthetic)
        weights, terms = self.config.loss, {}
        if weights.dadv:
            step.shared["fields"] = torch.cat([real, fake.detach()])
            terms["dadv"] = (weights.dadv, field_generator_loss(self.field_discriminator(fake)))
        if weights.dc:
            terms["dc"] = (weights.dc, deformation_consistency(moving, real, fake))
        return dict(terms)

    def critic_terms(self, step: Step) -> Terms:
        terms = self.discriminator_terms(step)
        if self.config.loss.dadv:
            scores = self.field_discriminator(step.shared["fields"])
            terms["discriminator_field"] = (1, field_discriminator_loss(*scores.chunk(2)))
        return terms
