"""A transform as it is written: a dense field on the fixed scan's grid."""

from dataclasses import replace

import numpy as np

from mdjrs.geometry.filters import blur
from mdjrs.geometry.grid import Grid
from mdjrs.geometry.transform import Transform, jacobian_map


def on_grid(
    transform: Transform, grid: Grid, may_fold: bool
) -> tuple[Transform, np.ndarray, np.ndarray]:
    """Slices far apart can see a fold in a field that has none, so it is checked as written."""
    while True:
        vectors_mm = transform.vectors_mm(grid)
        determinant = jacobian_map(vectors_mm, grid)
        if may_fold or transform.flow is None or not determinant.min() <= 0:
            return transform, vectors_mm, determinant
        smoother = replace(transform.flow, field=blur(transform.flow.field, 1.0))
        transform = replace(transform, flow=smoother)
