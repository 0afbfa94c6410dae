"""What a caller asks of the engine: a pair of scans, and how to register it."""

import math
from dataclasses import dataclass

from mdjrs.data.domains import Domain
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.transform import Transform
from mdjrs.stages import STAGES, TRANSFORMS


@dataclass(frozen=True, eq=False)
class Request:
    """A pair. Label maps that are given here guide the match."""

    moving: Scan
    fixed: Scan
    moving_mask: Scan | None = None
    fixed_mask: Scan | None = None
    moving_labels: Scan | None = None
    fixed_labels: Scan | None = None
    moving_domain: Domain = Domain.X  # Assumed where the intensities leave a model in doubt.
    initial: Transform | None = None


@dataclass(frozen=True)
class Options:
    stop_after: str = "refinement"
    transform: str = "deformable"
    stiffness: float = 1.0  # A factor on the stiffness that the evidence chooses.
    detail_mm: float | None = None  # The finest spacing to match at.

    def __post_init__(self) -> None:
        if self.stop_after not in STAGES:
            raise InputError(
                f"there is no stage '{self.stop_after}'; the stages are {', '.join(STAGES)}"
            )
        if self.transform not in TRANSFORMS:
            raise InputError(
                f"there is no transform '{self.transform}'; choose from {', '.join(TRANSFORMS)}"
            )
        for name, value in (("stiffness", self.stiffness), ("detail in mm", self.detail_mm)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"the {name} must be a positive number, not {value}")
        if self.transform != "deformable" and self.stop_after in ("network", "search"):
            raise InputError(f"a {self.transform} transform has no '{self.stop_after}' stage")

    def check(self, has_model: bool) -> None:
        if self.stop_after == "network" and not has_model:
            raise InputError("the network stage needs a trained model; pass --model")
