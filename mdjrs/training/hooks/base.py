"""A hook runs on every rank, and must decide alike on all of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mdjrs.methods.base import Phase

if TYPE_CHECKING:
    from mdjrs.training.trainer import Trainer


class Hook:
    """It is made before the first stage, so that a run which lacks something fails at once."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def before_stage(self) -> None:
        pass

    def before_step(self, phases: tuple[Phase, ...], done: float) -> tuple[Phase, ...]:
        """The phases to run, when `done` of the stage is over."""
        return phases
