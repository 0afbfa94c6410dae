"""A plan: a config in which all that follows from the data, the method and the device is set."""

from typing import Literal

from mdjrs.config.schema import Config, Data, Loss, Positive, Registrar, Weight


class PlannedData(Data):
    spacing_mm: list[Positive]
    size_px: tuple[int, int]


class PlannedRegistrar(Registrar):
    dims: Literal[2, 3]


class PlannedLoss(Loss):
    adversarial: Weight
    cycle: Weight
    identity: Weight


class Plan(Config):
    """A run stores it as its `config.yaml`, and a model in its file."""

    data: PlannedData
    registrar: PlannedRegistrar
    loss: PlannedLoss
