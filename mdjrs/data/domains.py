"""A model's two domains, such as CT and MR."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor


class Domain(IntEnum):
    """X moved in training, and Y was fixed."""

    X = 0
    Y = 1

    @property
    def other(self) -> Domain:
        return Domain.Y if self is Domain.X else Domain.X


class Images(NamedTuple):
    """A tensor for each domain, shaped (batch, channel, *space). A `Domain` indexes it too."""

    x: Tensor
    y: Tensor

    @classmethod
    def split(cls, joined: Tensor) -> Images:
        return cls(*joined.chunk(2))

    def joined(self) -> Tensor:
        """Both domains as one batch, X first."""
        return torch.cat(self)

    def swapped(self) -> Images:
        return Images(x=self.y, y=self.x)

    def detached(self) -> Images:
        return Images(self.x.detach(), self.y.detach())
