"""SLIR-style (Wei et al. 2020): a CycleGAN held by mutual information, frozen, then VoxelMorph."""

from torch import Tensor

from mdjrs.config import Config
from mdjrs.geometry.fields import warp
from mdjrs.losses.regularity import smooth
from mdjrs.losses.similarity import mutual_information, squared_local_ncc
from mdjrs.methods.base import Phase, Stage, Step, Terms, X, Y
from mdjrs.methods.cyclegan import CycleGanMethod


class Slir(CycleGanMethod):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.registrar = self.new_voxelmorph()

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(self.translate(x, X), y)

    def stages(self) -> list[Stage]:
        return [
            Stage(
                "synthesis",
                0.6,
                (Phase((self.generators,), self.generator_terms), self.discriminator_phase()),
            ),
            Stage("register", 0.4, (Phase((self.registrar,), self.registrar_terms),)),
        ]

    def generator_terms(self, step: Step) -> Terms:
        batch = step.slices()
        terms, fakes, _ = self.cyclegan_terms(step, batch)
        shared = mutual_information(fakes.flatten(0, 1), batch.images.flip(0).flatten(0, 1))
        return terms | {"mutual_information": (5, shared)}

    def registrar_terms(self, step: Step) -> Terms:
        batch = step.misaligned_batch()
        synthetic, y = self.translate(batch.partners[X], X), batch.images[Y]
        field = self.registrar(synthetic, y)
        return {
            "local_ncc": (1, squared_local_ncc(warp(synthetic, field), y, batch.valid)),
            "smooth": (1, smooth(field)),
        }
