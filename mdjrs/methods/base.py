"""What a method declares to the trainer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import ValidationError
from torch import Tensor, nn

from mdjrs.config.loading import Settings, all_settings, explain, flatten, given_settings
from mdjrs.config.plan import Plan
from mdjrs.config.schema import Config, Loss, Section
from mdjrs.data.batch import Batch, Draw, Partner
from mdjrs.data.domains import Domain
from mdjrs.errors import InputError
from mdjrs.geometry.fields import invert
from mdjrs.networks.discriminators import PatchDiscriminator
from mdjrs.networks.generator import Generator
from mdjrs.networks.registrar import Registrar

Terms = dict[str, tuple[float | Tensor, Tensor]]  # name: (weight, loss)
# Config keys that mean something only to the methods that read them.
METHOD_KEYS = (
    *("generator.", "discriminator.", "registrar.", "loss.", "feedback.", "gate."),
    *("train.shares.", "train.generator_", "train.joint_rate", "data.realign"),
)
VOXELMORPH_KEYS = ("registrar.dims", "registrar.width", "registrar.stride")
GAN_KEYS = ("generator.", "discriminator.", "train.generator_")
DISCRIMINATOR_BETA1 = 0.5  # DCGAN's: a discriminator must follow an opponent that moves.


@dataclass(frozen=True)
class Adam:
    rate: float
    beta1: float = 0.9


@dataclass(frozen=True, eq=False)
class Phase:
    """One update. Only `networks` change; gradients pass through the others.

    With no `draw`, `losses` gets the batch of the phase before, and what that one shared.
    """

    networks: tuple[nn.Module, ...]
    losses: Callable[[Batch], Terms]
    draw: Draw | None = None
    while_gate_closed: Phase | None = None


@dataclass(frozen=True)
class Stage:
    name: str
    share: float  # Of the budget.
    phases: tuple[Phase, ...]
    rate: float = 1.0  # A factor on every learning rate.
    hooks: tuple[Literal["realign", "gate"], ...] = ()
    usable: bool = False  # Whether its end may be the run's model, as the last stage's may.

    def __post_init__(self) -> None:
        if not self.phases[0].draw:
            raise InputError(f"the first phase of the stage '{self.name}' needs a `draw`")
        if len(set(self.phases)) < len(self.phases):
            raise InputError(f"the stage '{self.name}' lists one phase twice; make a second Phase")


class Method(nn.Module):
    """Each child module is a network with an optimiser of its own."""

    synthesises: ClassVar[bool] = False  # Whether `translate` works, both ways.
    Options: ClassVar[type[Section]] = Section  # The schema of the config's `options`.
    weights: ClassVar[dict[str, float]] = {}  # The `loss` keys that it reads, with its defaults.
    reads: ClassVar[tuple[str, ...]] = VOXELMORPH_KEYS  # How its other METHOD_KEYS start.

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self.options: Any = self.Options.model_validate(plan.options)
        # State between steps, which checkpoints keep for each rank. Change it in place.
        self.memory: dict[str, Tensor] = {}

    def stages(self) -> list[Stage]:
        raise NotImplementedError

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        """The field that aligns a scan of domain X to one of domain Y."""
        raise NotImplementedError

    def reverse_field(self, y: Tensor, x: Tensor) -> Tensor:
        return invert(self.field(x, y))

    def translate(self, image: Tensor, domain: Domain) -> Tensor:
        """Repaint an image of `domain` in the other's style."""
        raise NotImplementedError

    def optimisers(self) -> dict[nn.Module, Adam]:
        """By default each network learns as a registrar does."""
        return dict.fromkeys(self.children(), Adam(self.plan.train.registrar_rate))

    def gan_optimisers(self, generator: nn.Module, *judges: nn.Module) -> dict[nn.Module, Adam]:
        train = self.plan.train
        adversaries = dict.fromkeys(judges, Adam(train.generator_rate, DISCRIMINATOR_BETA1))
        return {generator: Adam(train.generator_rate, train.generator_momentum), **adversaries}

    @classmethod
    def ignores(cls, key: str) -> bool:
        weighed = key.startswith("loss.") and key.removeprefix("loss.") in cls.weights
        return key.startswith(METHOD_KEYS) and not weighed and not key.startswith(cls.reads)

    @classmethod
    def defaults(cls, config: Config) -> Settings:
        """What this method takes where the config is silent. A loss that it lacks weighs 0."""
        unread = {name: 0 for name in Loss.model_fields if cls.ignores(f"loss.{name}")}
        try:
            options = cls.Options.model_validate(config.options).model_dump(mode="json")
        except ValidationError as error:
            raise InputError(f"in the options of '{config.method}', {explain(error)}") from None
        return flatten({"loss": unread | cls.weights, "options": options})

    @classmethod
    def check(cls, config: Config) -> None:
        """Refuse a loss that was asked for and would not be computed."""
        cls.defaults(config)
        usual = all_settings(Config())
        for key, value in given_settings(config).items():
            asked = key.startswith(("loss.", "feedback.")) and value not in (0, usual[key])
            if asked and cls.ignores(key):
                own = ", ".join(f"loss.{name}" for name in cls.weights)
                hint = f"; its losses are {own}" if own else ""
                raise InputError(f"the method '{config.method}' does not use {key}{hint}")

    def slices(self) -> Draw:
        return Draw(self.plan.train.batch)

    def registrar_draw(self, partner: Partner | None = None) -> Draw:
        """Slices, or one slab for a 3D registrar."""
        train = self.plan.train
        if self.plan.registrar.dims == 3:
            return Draw(1, train.slab, partner)
        return Draw(train.batch, None, partner)

    def misaligned(self) -> Draw:
        """A batch in which each domain's `partners` need aligning to the other's `images`."""
        return self.registrar_draw("warp" if self.plan.data.align == "refinement" else None)

    def new_generator(self, **changes: Any) -> Generator:
        size = self.plan.generator
        return Generator(**size.model_dump() | {"norm": size.norm == "instance"} | changes)

    def new_discriminator(self, inputs: int = 1) -> PatchDiscriminator:
        size, norm = self.plan.discriminator, self.plan.generator.norm == "instance"
        return PatchDiscriminator(size.width, size.layers, inputs, norm)

    def new_registrar(self, channels: int = 1) -> Registrar:
        return Registrar(**self.plan.registrar.model_dump(exclude={"cascade"}), channels=channels)

    def new_voxelmorph(self, channels: int = 1) -> Registrar:
        """The plain registrar that the compared methods use."""
        sizes = self.plan.registrar.model_dump(include={"dims", "width", "stride"})
        return Registrar(
            **sizes, multiscale=False, diffeomorphic=False, correlation=False, channels=channels
        )
