"""Dice and surface distances of one organ, by MONAI."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from monai.metrics import compute_dice
from monai.metrics.utils import get_mask_edges, get_surface_distance


def crop(moved: np.ndarray, fixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both, in the least box that holds whatever either marks."""
    for axis in range(moved.ndim):
        others = tuple(set(range(moved.ndim)) - {axis})
        marked = np.flatnonzero(moved.any(others) | fixed.any(others))
        box = (*[slice(None)] * axis, slice(marked[0], marked[-1] + 1))
        moved, fixed = moved[box], fixed[box]
    return moved, fixed


def _tensors(moved: np.ndarray, fixed: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    moved, fixed = crop(moved, fixed)
    return torch.from_numpy(moved.copy()), torch.from_numpy(fixed.copy())


def dice(moved: np.ndarray, fixed: np.ndarray) -> float:
    """In percent. At least one of the two masks must hold the organ."""
    a, b = _tensors(moved, fixed)
    return 100 * float(compute_dice(a[None, None], b[None, None], ignore_empty=False))


def slice_dice(moved: np.ndarray, fixed: np.ndarray) -> float:
    """The mean over the slices in which either volume has the organ."""
    a, b = _tensors(moved, fixed)
    shown = (a | b).flatten(1).any(1)
    return 100 * float(compute_dice(a[shown, None], b[shown, None], ignore_empty=False).mean())


def surface_distances_mm(
    moved: np.ndarray, fixed: np.ndarray, spacing_mm: Sequence[float]
) -> tuple[float, float]:
    """The average symmetric distance and the 95% Hausdorff distance. Infinite for a lost organ."""
    if not moved.any() or not fixed.any():
        return math.inf, math.inf
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        a, b = get_mask_edges(*_tensors(moved, fixed), crop=False)
    spacing = [float(mm) for mm in spacing_mm]
    both_ways = [get_surface_distance(*edges, spacing=spacing) for edges in ((a, b), (b, a))]
    return float(torch.cat(both_ways).mean()), max(float(d.quantile(0.95)) for d in both_ways)
