"""Two methods of your own: a whole new one, and MDJRS-Net with another loss."""

from torch import Tensor

from mdjrs.geometry.fields import warp
from mdjrs.losses.regularity import smooth
from mdjrs.losses.similarity import mind
from mdjrs.methods import Batch, MdjrsNet, Method, Phase, Plan, Section, Stage, Terms


class MindMorph(Method):
    weights = {"mind": 10, "smooth": 1}  # The `loss` keys that it reads, with its defaults.

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.registrar = self.new_voxelmorph()

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(x, y)

    def stages(self) -> list[Stage]:
        return [Stage("register", 1, (Phase((self.registrar,), self.terms, self.misaligned()),))]

    def terms(self, batch: Batch) -> Terms:
        weights, x, y = self.plan.loss, batch.partners.x, batch.images.y
        field = self.field(x, y)
        return {
            "mind": (weights.mind, mind(warp(x, field), y, batch.valid)),
            "smooth": (weights.smooth, smooth(field)),
        }


class ShortMoves(MdjrsNet):
    class Options(Section):
        length: float = 0.01

    def scale_terms(self, moved: Tensor, fixed: Tensor, valid: Tensor, field: Tensor) -> Terms:
        terms = super().scale_terms(moved, fixed, valid, field)
        return terms | {"length": (self.options.length, field.square().mean())}
