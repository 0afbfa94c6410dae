"""Smooth random fields, made from white noise on a few nodes."""

from collections.abc import Sequence

from torch import Tensor

from mdjrs.geometry.filters import blur, resize

ROUNDING_SIGMA = 0.8  # In half nodes. It takes the corners off linear interpolation.


def node_shape(nodes: int, shape: Sequence[int]) -> list[int]:
    """The nodes of a noise that varies `nodes` times across the longest side."""
    return [max(2, round(nodes * side / max(shape))) for side in shape]


def smoothed(white: Tensor, shape: Sequence[int]) -> Tensor:
    """From (batch, channel, *nodes) to (batch, channel, *shape), with a deviation of about 1."""
    noise = blur(resize(white, [2 * side for side in white.shape[2:]]), ROUNDING_SIGMA)
    return resize(noise / noise.square().mean().sqrt(), shape)
