"""Descriptions of local structure that do not depend on a scan's contrast."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from mdjrs.geometry.filters import blur, crop


def mind(image: Tensor, reach: int = 1, sigma: float = 0.8, floor: float = 0.01) -> Tensor:
    """MIND with self-similarity context (Heinrich et al. 2013): 12 channels in 3D, 8 in 2D.

    Each channel compares the patches at two neighbours, `reach` voxels from the centre.
    `floor`, a share of the mean patch distance, keeps noise in flat regions from counting.
    """
    dims = image.ndim - 2
    padded = F.pad(image, [reach] * 2 * dims, mode="replicate")

    def neighbour(axis: int, sign: int) -> Tensor:
        starts = [reach + sign * reach * (a == axis) for a in range(dims)]
        return crop(padded, starts, image.shape[2:])

    around = list(itertools.product(range(dims), (-1, 1)))
    pairs = [(a, b) for a, b in itertools.combinations(around, 2) if a[0] != b[0]]
    if dims == 2:  # Four edges say too little, so the centre is compared as well.
        pairs += [(a, (0, 0)) for a in around]
    # Channel by channel, the blur stays in the cache.
    distance = torch.cat(
        [blur((neighbour(*a) - neighbour(*b)).square(), sigma) for a, b in pairs], 1
    )
    variance = distance.mean(1, keepdim=True)
    variance = variance + floor * variance.mean(tuple(range(1, image.ndim)), keepdim=True) + 1e-8
    return (distance.amin(1, keepdim=True) - distance).div_(variance).exp_()


def local_contrast(image: Tensor, sigma: float, floor: float = 0.03) -> Tensor:
    """Intensities less their local mean, over their local deviation plus `floor`."""
    centred = image - blur(image, sigma)
    return centred / (blur(centred.square(), sigma) + floor**2).sqrt()
