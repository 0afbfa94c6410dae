"""Separable filters for (batch, channel, *space) tensors.

Each is one small matrix an axis. On a CPU that is many times faster than pooling or
convolution in 3D, and it blurs and resizes in the same pass.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mdjrs.geometry.constants import constant


def _along_axes(image: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    for axis in sorted(range(len(matrices)), key=lambda a: len(matrices[a]) / image.shape[a + 2]):
        matrix, shape = matrices[axis], list(image.shape)
        if axis == len(matrices) - 1:
            image = image @ matrix.T
        else:
            rows = image.reshape(-1, shape[axis + 2], image.shape[axis + 3 :].numel())
            shape[axis + 2] = len(matrix)
            image = torch.bmm(matrix.expand(len(rows), -1, -1), rows).reshape(shape)
    return image


@constant
def _weights(kernel: str, width: float, old: int, new: int, device: torch.device) -> Tensor:
    centres = (torch.arange(new) + 0.5) * old / new - 0.5
    distance = (torch.arange(old) - centres[:, None]).abs()
    if kernel == "gaussian":
        weights = torch.exp(-0.5 * (distance / width) ** 2) * (distance < 4 * width + 1)
    elif kernel == "tent":
        weights = (1 - distance / width).clamp(min=0)
    elif kernel == "cubic":  # Catmull and Rom's.
        near, far = (
            1 + distance**2 * (1.5 * distance - 2.5),
            (1 - distance) * (2 - distance) ** 2 / 2,
        )
        weights = torch.where(distance < 1, near, far) * (distance < 2)
    else:
        weights = (width / 2 + 0.5 - distance).clamp(0, 1)
    return (weights / weights.sum(1, keepdim=True)).to(device)


def crop(image: Tensor, starts: Sequence[int], shape: Sequence[int]) -> Tensor:
    """A view of `shape` voxels."""
    for axis, (start, side) in enumerate(zip(starts, shape, strict=True), 2):
        image = image.narrow(axis, start, side)
    return image


def shifted(padded: Tensor, shape: Sequence[int]) -> list[Tensor]:
    """Every view of `shape` voxels, in the order of their flattened offsets."""
    slack = (range(big - side + 1) for big, side in zip(padded.shape[2:], shape, strict=True))
    return [crop(padded, starts, shape) for starts in itertools.product(*slack)]


def blur(image: Tensor, sigma: float, shape: Sequence[int] | None = None) -> Tensor:
    """Gaussian blur, `sigma` in input voxels, read out on `shape` voxels over the same box."""
    sides = zip(image.shape[2:], shape or image.shape[2:], strict=True)
    matrices = [_weights("gaussian", sigma, old, new, image.device) for old, new in sides]
    return _along_axes(image, [matrix.to(image.dtype) for matrix in matrices])


def blur_across_slices(volume: Tensor, sigma: float) -> Tensor:
    depth = volume.shape[2]
    matrix = _weights("gaussian", sigma, depth, depth, volume.device)
    return (matrix @ volume.flatten(3)).view_as(volume)


def box_mean(image: Tensor, width: int) -> Tensor:
    """The mean over a window that shrinks at the border."""
    matrices = [_weights("box", width, side, side, image.device) for side in image.shape[2:]]
    return _along_axes(image, [matrix.to(image.dtype) for matrix in matrices])


def resize(image: Tensor, shape: Sequence[int]) -> Tensor:
    """Linear interpolation upwards and an area mean downwards, over the same box."""
    if tuple(shape) == image.shape[2:]:
        return image
    matrices = [
        _weights("tent" if new > old else "box", max(old / new, 1), old, new, image.device)
        for old, new in zip(image.shape[2:], shape, strict=True)
    ]
    return _along_axes(image, [matrix.to(image.dtype) for matrix in matrices])


def doubled(image: Tensor) -> Tensor:
    """Twice the voxels a side over the same box, by cubic interpolation."""
    sides = image.shape[2:]
    return _along_axes(image, [_weights("cubic", 1, n, 2 * n, image.device) for n in sides])


def interpolate(image: Tensor, places: Sequence[np.ndarray]) -> Tensor:
    """Linear interpolation at the given coordinates along each axis, repeating the border."""
    matrices = [
        (1 - np.abs(np.arange(side) - along.clip(0, side - 1)[:, None])).clip(min=0)
        for side, along in zip(image.shape[2:], places, strict=True)
    ]
    return _along_axes(image, [torch.from_numpy(matrix).to(image) for matrix in matrices])


def shrink(image: Tensor, factor: int) -> Tensor:
    return resize(image, [-(-side // factor) for side in image.shape[2:]])
