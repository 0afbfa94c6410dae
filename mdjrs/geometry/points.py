"""Landmarks carried through a stored field."""

import numpy as np
import torch

from mdjrs.errors import InputError
from mdjrs.geometry import fields
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Transform


def move_points(vectors: Scan, points_mm: np.ndarray, name: str) -> np.ndarray:
    points = torch.from_numpy(points_mm.T[None]).float()
    _require_inside(points, vectors.grid, name)
    return Transform.from_vectors(vectors)(points)[0].T.double().numpy()


def _require_inside(points: torch.Tensor, grid: Grid, name: str) -> None:
    within = fields.inside(fields.map_points(grid.inverse, points), grid.shape).flatten()
    if not within.all():
        raise InputError(
            f"point {int(within.int().argmin()) + 1} of {name} lies outside the field. "
            "Points are in LPS millimetres; field.nii.gz takes the fixed scan's, and "
            "inverse_field.nii.gz the moving scan's"
        )
