"""What a loss asks for, and what it is handed."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from mdjrs.data.domains import Images

Partner = Literal["warp", "neighbour", "subjects"]


@dataclass(frozen=True)
class Draw:
    """`count` slices, or slabs of `depth` slices. `partner` is a kind of `feedback.real_pair`."""

    count: int
    depth: int | None = None
    partner: Partner | None = None


@dataclass(frozen=True, eq=False)
class Batch:
    """Each tensor is shaped (count, 1, *space), and `field` (count, dims, *space)."""

    images: Images
    augmented: Images  # `images` with other gamma, gain and shading
    partners: Images  # a second real image of each domain; `augmented` if none was asked for
    valid: Tensor  # where both scans were taken
    body: Tensor
    trust: Tensor  # from 0 to 1: how surely `images` show the same thing in both domains
    organs: Images  # of `images`, a channel a label; none unless `loss.dice` is on
    partner_organs: Images
    field: Tensor | None  # what aligns `partners` to `images`, where that is known
    shared: dict[str, Any] = dataclasses.field(default_factory=dict)  # for the next phase
