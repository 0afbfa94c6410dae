"""MDJRS-Net (Lu et al. 2022): the registrar's field tells the generators what they bent."""

import torch
from torch import Tensor, nn

from mdjrs.config.loading import Settings, flatten
from mdjrs.config.plan import Plan
from mdjrs.config.schema import Config
from mdjrs.data.batch import Batch, Draw
from mdjrs.data.domains import Domain, Images
from mdjrs.losses.adversarial import (
    deformation_consistency,
    field_discriminator_loss,
    field_generator_loss,
)
from mdjrs.losses.similarity import mind, paired_distance
from mdjrs.methods.base import METHOD_KEYS, Adam, Phase, Stage, Terms
from mdjrs.methods.cyclegan import CYCLEGAN_WEIGHTS, CycleGanMethod
from mdjrs.methods.registration import RegistrarMethod
from mdjrs.networks.discriminators import FieldDiscriminator
from mdjrs.networks.layers import as_slices

# With a 3D registrar the generators train on thin slabs, which cost them no more than slices.
FEEDBACK_DEPTH = 4


class MdjrsNet(CycleGanMethod, RegistrarMethod):
    reads = METHOD_KEYS

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.registrar = self.new_registrar()
        self.field_discriminator = FieldDiscriminator(plan.registrar.dims, plan.discriminator.width)

    @classmethod
    def defaults(cls, config: Config) -> Settings:
        """Aligned pairs do the identity term's work, which saves a third of the painting."""
        weights = CYCLEGAN_WEIGHTS | ({"identity": 0} if config.loss.paired else {})
        return flatten({"loss": weights}) | super().defaults(config)

    def optimisers(self) -> dict[nn.Module, Adam]:
        return super().optimisers() | self.gan_optimisers(self.generators, self.field_discriminator)

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(self.translate(x, Domain.X), y)

    def reverse_field(self, y: Tensor, x: Tensor) -> Tensor:
        return self.registrar(self.translate(y, Domain.Y), x)

    def stages(self) -> list[Stage]:
        train, weights = self.plan.train, self.plan.loss
        generators, registrar = (self.generators,), (self.registrar,)
        real_pairs = self.registrar_draw(self.plan.feedback.real_pair)
        on_real_pairs = Phase(registrar, self.real_pair_terms, real_pairs)
        on_synthetic = Phase(registrar, self.synthetic_pair_terms, self.misaligned(), on_real_pairs)
        cyclegan = Phase(generators, self.generator_terms, self.slices())
        synthesis = warmup = (cyclegan, self.discriminator_phase())
        if weights.dadv or weights.dc:
            feedback = Phase(generators, self.joint_generator_terms, self.feedback_draw())
            judges = Phase((self.discriminators, self.field_discriminator), self.judge_terms)
            synthesis = (feedback, judges if weights.dadv else self.discriminator_phase())
        joint = (*synthesis, on_synthetic)
        return [
            Stage("pretrain", train.shares.pretrain, (on_real_pairs,)),
            Stage("warmup", train.shares.warmup, warmup, usable=bool(train.shares.pretrain)),
            Stage("joint", train.shares.joint, joint, train.joint_rate, ("realign", "gate")),
        ]

    def feedback_draw(self) -> Draw:
        partner = self.plan.feedback.real_pair
        if self.plan.registrar.dims == 2:
            return self.registrar_draw(partner)
        return Draw(max(1, self.plan.train.batch // FEEDBACK_DEPTH), FEEDBACK_DEPTH, partner)

    def real_pair_terms(self, batch: Batch) -> Terms:
        """Both domains as one batch, so that one registrar serves both directions."""
        organs = batch.partner_organs.joined(), batch.organs.joined()
        return self.registration_terms(
            batch.partners.joined(), batch.images.joined(), batch, organs
        )

    def synthetic_pair_terms(self, batch: Batch) -> Terms:
        synthetic = self.repaint(batch.partners)
        organs = batch.partner_organs.swapped().joined(), batch.organs.joined()
        return self.registration_terms(synthetic.joined(), batch.images.joined(), batch, organs)

    def generator_terms(self, batch: Batch) -> Terms:
        terms, fakes, _ = self.cyclegan_terms(batch)
        return terms | self.anatomy_terms(batch, fakes)

    def joint_generator_terms(self, batch: Batch) -> Terms:
        """L_syn (Eq. 6), and the terms that hold the generators to the anatomy."""
        terms, fakes, cycled = self.cyclegan_terms(batch)
        twins = cycled if self.plan.feedback.synthetic == "cycle" else fakes
        return terms | self.anatomy_terms(batch, fakes) | self.feedback_terms(batch, twins)

    def anatomy_terms(self, batch: Batch, fakes: Images) -> Terms:
        """Each is a sum over the two domains."""
        weights, painted = self.plan.loss, fakes.joined()
        terms: Terms = {}
        if weights.paired:
            trust, body = (torch.cat([layer, layer]) for layer in (batch.trust, batch.body))
            distance = paired_distance(painted, batch.images.joined(), trust, body)
            terms["paired"] = (weights.paired, len(Domain) * distance)
        if weights.structure:
            distance = mind(as_slices(painted), as_slices(batch.images.swapped().joined()))
            terms["structure"] = (weights.structure, len(Domain) * distance)
        return terms

    def feedback_terms(self, batch: Batch, twins: Images) -> Terms:
        """L_dadv and L_dc (Eq. 3 to 5). Their gradients pass through R, which is frozen."""
        y_i, y_j, y_j_synthetic = batch.partners.joined(), batch.images.joined(), twins.joined()
        if self.plan.feedback.moves == "synthetic":
            moving, real, fake = y_j, self.registrar(y_j, y_i), self.registrar(y_j_synthetic, y_i)
        else:
            moving, real, fake = y_i, self.registrar(y_i, y_j), self.registrar(y_i, y_j_synthetic)
        weights = self.plan.loss
        terms: Terms = {}
        if weights.dadv:
            batch.shared["fields"] = torch.cat([real, fake.detach()])
            terms["dadv"] = (weights.dadv, field_generator_loss(self.field_discriminator(fake)))
        if weights.dc:
            terms["dc"] = (weights.dc, deformation_consistency(moving, real, fake))
        return terms

    def judge_terms(self, batch: Batch) -> Terms:
        """The two image discriminators' losses, and Dφ's."""
        real, fake = self.field_discriminator(batch.shared["fields"]).chunk(2)
        judged = field_discriminator_loss(real, fake)
        return self.discriminator_terms(batch) | {"discriminator_field": (1, judged)}
