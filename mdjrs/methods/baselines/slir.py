"""SLIR-style (Wei et al. 2020): a CycleGAN held by mutual information, frozen, then VoxelMorph."""

from torch import Tensor

from mdjrs.config.plan import Plan
from mdjrs.data.batch import Batch
from mdjrs.data.domains import Domain
from mdjrs.geometry.fields import warp
from mdjrs.losses.regularity import smooth
from mdjrs.losses.similarity import mutual_information, squared_local_ncc
from mdjrs.methods.base import Phase, Stage, Terms
from mdjrs.methods.baselines.compared import ComparedMethod
from mdjrs.methods.cyclegan import CYCLEGAN_WEIGHTS, CycleGanMethod


class Slir(CycleGanMethod, ComparedMethod):
    weights = CYCLEGAN_WEIGHTS | {
        "mutual_information": 5,
        "local_ncc": 1,
        "smooth": 1,
        "known_field": 0,
    }

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.registrar = self.new_compared_registrar()

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(self.translate(x, Domain.X), y)

    def stages(self) -> list[Stage]:
        paint = Phase((self.generators,), self.generator_terms, self.slices())
        register = Phase((self.registrar,), self.registrar_terms, self.misaligned())
        return [
            Stage("synthesis", 0.6, (paint, self.discriminator_phase())),
            Stage("register", 0.4, (register,)),
        ]

    def generator_terms(self, batch: Batch) -> Terms:
        terms, fakes, _ = self.cyclegan_terms(batch)
        shared = mutual_information(fakes.joined(), batch.images.swapped().joined())
        return terms | {"mutual_information": (self.plan.loss.mutual_information, shared)}

    def registrar_terms(self, batch: Batch) -> Terms:
        synthetic, y = self.translate(batch.partners.x, Domain.X), batch.images.y
        weights, field = self.plan.loss, self.registrar(synthetic, y)
        distance = squared_local_ncc(warp(synthetic, field), y, batch.valid)
        return {
            "local_ncc": (weights.local_ncc, distance),
            "smooth": (weights.smooth, smooth(field)),
        } | self.supervision(field, batch)
