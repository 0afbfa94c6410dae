"""What a stage can ask for beside its steps."""

from mdjrs.training.hooks.base import Hook
from mdjrs.training.hooks.gate import Gate
from mdjrs.training.hooks.realign import Realign

HOOKS: dict[str, type[Hook]] = {"gate": Gate, "realign": Realign}
