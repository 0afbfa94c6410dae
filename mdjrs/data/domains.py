"""A model's two domains, such as CT and MR."""

from __future__ import annotations

from enum import IntEnum


class Domain(IntEnum):
    """X moved in training, and Y was fixed."""

    X = 0
    Y = 1

    @property
    def other(self) -> Domain:
        return Domain.Y if self is Domain.X else Domain.X
