"""Distances between two images shaped (batch, channel, *space). Lower is more alike.

Each takes an optional `mask` of weights, for voxels that only one scan shows.
"""

import torch
from torch import Tensor

from mdjrs.geometry.descriptors import mind as describe
from mdjrs.geometry.filters import box_mean

CORRELATION_SHARE = 0.2  # Of the paired distance, beside L1's 1.


def masked_mean(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """One mean a sample, shaped to broadcast against `values`."""
    axes = tuple(range(1, values.ndim))
    if mask is None:
        return values.mean(axes, keepdim=True)
    return (values * mask).mean(axes, keepdim=True) / mask.mean(axes, keepdim=True).clamp(min=1e-6)


def l1(a: Tensor, b: Tensor, mask: Tensor | None = None) -> Tensor:
    return masked_mean((a - b).abs(), mask).mean()


def ssd(a: Tensor, b: Tensor, mask: Tensor | None = None) -> Tensor:
    return masked_mean((a - b).square(), mask).mean()


def ncc(a: Tensor, b: Tensor, mask: Tensor | None = None) -> Tensor:
    """The negative global correlation coefficient."""
    a, b = a - masked_mean(a, mask), b - masked_mean(b, mask)
    spread = masked_mean(a * a, mask) * masked_mean(b * b, mask)
    return -(masked_mean(a * b, mask) / (spread + 1e-10).sqrt()).mean()


def _local_moments(a: Tensor, b: Tensor, window: int) -> tuple[Tensor, ...]:
    mean_a, mean_b, aa, bb, ab = box_mean(torch.cat([a, b, a * a, b * b, a * b], 1), window).chunk(
        5, 1
    )
    return mean_a, mean_b, (aa - mean_a**2).relu(), (bb - mean_b**2).relu(), ab - mean_a * mean_b


def _local_correlation(a: Tensor, b: Tensor, window: int) -> Tensor:
    """It stays within ±1, and is 0 where an image is flat."""
    _, _, var_a, var_b, covariance = _local_moments(a, b, window)
    return covariance / ((var_a + 1e-4) * (var_b + 1e-4)).sqrt()


def local_ncc(a: Tensor, b: Tensor, mask: Tensor | None = None, window: int = 9) -> Tensor:
    return -masked_mean(_local_correlation(a, b, window), mask).mean()


def paired_distance(a: Tensor, b: Tensor, trust: Tensor, body: Tensor) -> Tensor:
    """For a synthetic image and its aligned partner. With little `trust`, it is small.

    Under L1 alone a generator paints a blur, so the body's local correlation counts too.
    """
    decorrelation = masked_mean(trust * (1 - _local_correlation(a, b, window=9)), body).mean()
    return (trust * (a - b).abs()).mean() + CORRELATION_SHARE * decorrelation


def squared_local_ncc(a: Tensor, b: Tensor, mask: Tensor | None = None, window: int = 9) -> Tensor:
    """VoxelMorph's form, which also rewards an edge whose contrast is inverted."""
    return -masked_mean(_local_correlation(a, b, window).square(), mask).mean()


def ssim_loss(a: Tensor, b: Tensor, mask: Tensor | None = None, window: int = 7) -> Tensor:
    """One less SSIM (Wang et al. 2004), for intensities that span about 1."""
    mean_a, mean_b, var_a, var_b, covariance = _local_moments(a, b, window)
    brightness = (2 * mean_a * mean_b + 1e-4) / (mean_a**2 + mean_b**2 + 1e-4)
    return masked_mean(
        1 - brightness * (2 * covariance + 9e-4) / (var_a + var_b + 9e-4), mask
    ).mean()


def dice_loss(a: Tensor, b: Tensor, mask: Tensor) -> Tensor:
    """One less the soft Dice, with a channel a label, over the labels that both maps have."""
    a, b = a * mask, b * mask
    size_a, size_b, shared = (volume.flatten(2).sum(2) for volume in (a, b, torch.minimum(a, b)))
    present = (size_a > 1) & (size_b > 1)
    missed = 1 - 2 * shared / (size_a + size_b).clamp(min=1)
    return (missed * present).sum() / present.sum().clamp(min=1)


def mind(a: Tensor, b: Tensor, mask: Tensor | None = None) -> Tensor:
    return ssd(describe(a), describe(b), mask)


def mutual_information(a: Tensor, b: Tensor, mask: Tensor | None = None, bins: int = 16) -> Tensor:
    """Negative mutual information in nats, by Parzen windows over each image's own range."""

    def membership(image: Tensor) -> Tensor:
        values = image.flatten(1)[:, None]
        low, high = values.detach().aminmax(dim=2, keepdim=True)
        position = (values - low) / (high - low + 1e-8) * (bins - 1)
        return (-2 * (position - torch.arange(bins, device=a.device)[:, None]).square()).softmax(1)

    weight = 1 if mask is None else mask.flatten(1)[:, None]
    joint = (membership(a) * weight) @ membership(b).mT + 1e-8
    joint = joint / joint.sum((1, 2), keepdim=True)
    independent = joint.sum(1, keepdim=True) * joint.sum(2, keepdim=True)
    return -(joint * (joint / independent).log()).sum((1, 2)).mean()


SIMILARITIES = {loss.__name__: loss for loss in (ncc, local_ncc, ssd, mind, mutual_information)}
