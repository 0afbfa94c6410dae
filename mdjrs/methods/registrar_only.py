"""The registrar alone, on pairs as they are: single-domain registration, as in the σp thesis."""

from torch import Tensor

from mdjrs.config.plan import Plan
from mdjrs.data.batch import Batch
from mdjrs.methods.base import Phase, Stage, Terms
from mdjrs.methods.registration import REGISTRAR_KEYS, RegistrarMethod


class RegistrarOnly(RegistrarMethod):
    reads = REGISTRAR_KEYS

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.registrar = self.new_registrar()

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(x, y)

    def stages(self) -> list[Stage]:
        return [Stage("register", 1, (Phase((self.registrar,), self.terms, self.misaligned()),))]

    def terms(self, batch: Batch) -> Terms:
        organs = batch.partner_organs.x, batch.organs.y
        return self.registration_terms(batch.partners.x, batch.images.y, batch, organs)
