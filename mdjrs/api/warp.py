"""Applying a stored field to images, label maps and landmarks."""

from pathlib import Path

from mdjrs.errors import InputError
from mdjrs.geometry.points import move_points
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
