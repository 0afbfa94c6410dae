"""Dice and surface distances of one organ, by MONAI."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from monai.metrics import compute_dice
from monai.metrics.utils import get_edge_surface_distance
from scipy import ndimage


def _crop(moved: np.ndarray, fixed: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    (box,) = ndimage.find_objects((moved | fixed).view(np.uint8))
    return torch.from_numpy(moved[box]), torch.from_numpy(fixed[box])


def dice(moved: np.ndarray, fixed: np.ndarray) -> float:
    """In percent. At least one of the two masks must hold the organ."""
    a, b = _crop(moved, fixed)
    return 100 * float(compute_dice(a[None, None], b[None, None], ignore_empty=False))


def slice_dice(moved: np.ndarray, fixed: np.ndarray) -> float:
    """The mean over the slices in which either volume has the organ."""
    a, b = _crop(moved, fixed)
    shown = (a | b).flatten(1).any(1)
    return 100 * float(compute_dice(a[shown, None], b[shown, None], ignore_empty=False).mean())


def surface_distances_mm(
    moved: np.ndarray, fixed: np.ndarray, spacing_mm: Sequence[float]
) -> tuple[float, float]:
    """The average symmetric distance and the 95% Hausdorff distance. Infinite for a lost organ."""
    if not moved.any() or not fixed.any():
        return math.inf, math.inf
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        _, both_ways, _ = get_edge_surface_distance(
            *_crop(moved, fixed), spacing=[float(mm) for mm in spacing_mm], symmetric=True
        )
    return float(torch.cat(both_ways).mean()), max(float(d.quantile(0.95)) for d in both_ways)
