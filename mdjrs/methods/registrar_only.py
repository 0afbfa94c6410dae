"""The registrar alone, on pairs as they are: single-domain registration, as in the σp thesis."""

from torch import Tensor

from mdjrs.config import Config
from mdjrs.methods.base import Method, Phase, Stage, Step, Terms, X, Y
from mdjrs.methods.registration import registration_terms


class RegistrarOnly(Method):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.registrar = self.new_registrar()

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar(x, y)

    def stages(self) -> list[Stage]:
        return [Stage("register", 1, (Phase((self.registrar,), self.terms),))]

    def terms(self, step: Step) -> Terms:
        batch = step.misaligned_batch()
        return registration_terms(
            self,
            self.registrar,
            batch.partners[X],
            batch.images[Y],
            batch.valid,
            batch.field,
            batch.body,
        )
