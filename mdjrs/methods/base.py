"""What a method tells the training loop, and what the loop hands it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from mdjrs.config import Config
from mdjrs.data.sampler import Batch, Sampler
from mdjrs.geometry.fields import invert
from mdjrs.networks.discriminators import PatchDiscriminator
from mdjrs.networks.generator import Generator
from mdjrs.networks.registrar import Registrar

Terms = dict[str, tuple[float | Tensor, Tensor]]  # name: (weight, loss)
X, Y = 0, 1  # The moving and the fixed domain.


@dataclass
class Step:
    """One training step on one rank. A phase leaves in `shared` what a later one can reuse."""

    config: Config
    sampler: Sampler
    rng: np.random.Generator
    gate_open: bool = True
    shared: dict[str, Tensor] = field(default_factory=dict)

    def slices(self) -> Batch:
        return self.sampler.draw(self.rng, self.config.train.batch)

    def registrar_batch(self, partner: str | None = None) -> Batch:
        """Slices, or one slab for a 3D registrar."""
        train = self.config.train
        if self.config.registrar.dims == 3:
            return self.sampler.draw(self.rng, 1, train.slab, partner)
        return self.sampler.draw(self.rng, train.batch, None, partner)

    def misaligned_batch(self) -> Batch:
        """A batch in which each domain's `partners` need aligning to the other's `images`."""
        return self.registrar_batch("warp" if self.config.data.align == "refinement" else None)


@dataclass(frozen=True)
class Phase:
    """One update. Only `networks` change; gradients pass through the others."""

    networks: tuple[nn.Module, ...]
    losses: Callable[[Step], Terms]


@dataclass(frozen=True)
class Stage:
    name: str
    share: float
    phases: tuple[Phase, ...]
    rate: float = 1.0  # A factor on every learning rate.
    gated: bool = False  # The FID gate sets `Step.gate_open`.
    realigns: bool = False  # The pairs may be aligned again before it starts.


class Method(nn.Module):
    """Each child module is a network with an optimiser of its own."""

    synthesises = False  # Whether `translate` works, both ways.

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.memory: dict[str, Tensor] = {}  # Training state that checkpoints keep for each rank.

    def stages(self) -> list[Stage]:
        raise NotImplementedError

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        """The field that aligns a scan of domain X to one of domain Y."""
        raise NotImplementedError

    def reverse_field(self, y: Tensor, x: Tensor) -> Tensor:
        return invert(self.field(x, y))

    def translate(self, image: Tensor, domain: int) -> Tensor:
        """Repaint an image of `domain` in the other's style."""
        raise NotImplementedError

    def new_generator(self, **changes: Any) -> Generator:
        settings: dict = self.config.generator.model_dump() | {
            "norm": self.config.generator.norm == "instance"
        }
        return Generator(**(settings | changes))

    def new_discriminator(self, inputs: int = 1) -> PatchDiscriminator:
        size = self.config.discriminator
        return PatchDiscriminator(
            size.width, size.layers, inputs, self.config.generator.norm == "instance"
        )

    def new_registrar(self) -> Registrar:
        return Registrar(**self.config.registrar.model_dump(exclude={"cascade"}))

    def new_voxelmorph(self, channels: int = 1) -> Registrar:
        """The plain registrar that the compared methods use."""
        sizes = self.config.registrar.model_dump(include={"dims", "width", "stride"})
        return Registrar(
            **sizes, multiscale=False, diffeomorphic=False, correlation=False, channels=channels
        )
