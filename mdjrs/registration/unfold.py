"""Removing the folds that interpolation can leave in a composition of diffeomorphisms."""

from dataclasses import replace

import torch.nn.functional as F

from mdjrs.geometry.fields import least_corner_determinant
from mdjrs.geometry.filters import blur
from mdjrs.geometry.transform import Transform

LEAST_DETERMINANT = 0.05


def unfold(transform: Transform) -> Transform:
    """Smooth the field around each cell that has nearly collapsed, more widely each round."""
    if transform.flow is None:
        return transform
    field, sigma = transform.flow.field, 1.0
    while (collapsed := least_corner_determinant(field) < LEAST_DETERMINANT).any():
        near = blur(F.pad(collapsed[:, None].float(), [0, 1] * field.shape[1]), 1.5 * sigma)
        field = field.lerp(blur(field, sigma), (near * 50 * sigma**3).clamp(max=1))
        sigma *= 1.2
    return replace(transform, flow=replace(transform.flow, field=field))
