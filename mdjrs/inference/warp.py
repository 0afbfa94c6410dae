"""Applying a stored field to images, label maps and landmarks."""

from pathlib import Path

import numpy as np
import torch

from mdjrs.errors import InputError
from mdjrs.geometry import fields
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Transform, resample
from mdjrs.io.files import protect_inputs
from mdjrs.io.images import read_field, read_scan, write_scan
from mdjrs.io.landmarks import read_landmarks


def warp_scan(field: Path, scan: Path, out: Path, labels: bool) -> None:
    """Pull a scan onto the field's grid."""
    protect_inputs([out], [field, scan])
    vectors, source = read_field(field), read_scan(scan, labels)
    if source.grid.dims != vectors.grid.dims:
        raise InputError(f"{field} is {vectors.grid.dims}D and {scan} is {source.grid.dims}D")
    write_scan(out, resample(source, vectors.grid, Transform.from_vectors(vectors), labels))


def warp_points(field: Path, points: Path, out: Path) -> None:
    """Move points as ITK does: from the field's grid to the scan that it pulls from."""
    protect_inputs([out], [field, points])
    vectors = read_field(field)
    landmarks = read_landmarks(points, vectors.grid.dims)
    landmarks.write(out, move_points(vectors, landmarks.points_mm, str(points)))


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
