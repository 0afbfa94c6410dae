"""Descriptions of local structure that do not depend on a scan's contrast."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mdjrs.geometry.filters import blur


def mind(image: Tensor, reach: int = 1, sigma: float = 0.8, floor: float = 0.01) -> Tensor:
    """MIND with self-similarity context (Heinrich et al. 2013): 12 channels in 3D, 8 in 2D.

    Each channel compares the patches at two neighbours, `reach` voxels from the centre.
    `floor`, a share of the mean patch distance, keeps noise in flat regions from counting.
    """
    dims = image.ndim - 2
    windows = F.pad(image, [reach] * 2 * dims, mode="replicate")
    for axis, side in enumerate(image.shape[2:], 2):
        windows = windows.unfold(axis, side, reach)
    pairs = _neighbour_pairs(dims)
    windows = windows.movedim((0, 1), (dims, dims + 1))  # The neighbour's place comes first.
    neighbours = {n: windows[tuple(1 + step for step in n)] for n in {*itertools.chain(*pairs)}}
    first, second = (
        torch.cat([neighbours[n] for n in side], 1) for side in zip(*pairs, strict=True)
    )
    distance = blur(first.sub_(second).square(), sigma)
    variance = distance.mean(1, keepdim=True)
    variance = variance + floor * variance.mean(tuple(range(1, image.ndim)), keepdim=True) + 1e-8
    return (distance.amin(1, keepdim=True) - distance).div_(variance).exp_()


def _neighbour_pairs(dims: int) -> list[tuple[tuple[int, ...], ...]]:
    around = [
        tuple(sign * (a == axis) for a in range(dims)) for axis in range(dims) for sign in (-1, 1)
    ]
    pairs: list[tuple[tuple[int, ...], ...]] = [
        (a, b) for a, b in itertools.combinations(around, 2) if np.dot(a, b) == 0
    ]
    # In 2D four edges say too little, so the centre is compared as well.
    return pairs + [(a, (0, 0)) for a in around if dims == 2]


def mind_directions(dims: int) -> np.ndarray:
    """The step between the two neighbours that each channel compares: (channels, dims)."""
    return np.array([np.subtract(a, b) for a, b in _neighbour_pairs(dims)], float)


def local_contrast(image: Tensor, sigma: float, floor: float = 0.03) -> Tensor:
    """Intensities less their local mean, over their local deviation plus `floor`."""
    centred = image - blur(image, sigma)
    return centred / (blur(centred.square(), sigma) + floor**2).sqrt()
