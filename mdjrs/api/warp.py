"""Applying stored transforms to images, label maps and landmarks, or making one field of them."""

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from mdjrs.api.folder import field_provenance
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.io import nifti
from mdjrs.io.files import atomic
from mdjrs.io.fingerprint import fingerprint, fingerprint_text
from mdjrs.io.images import ITK_VOLUMES, check_writable, read_grid, read_series, write_scan
from mdjrs.io.landmarks import read_landmarks
from mdjrs.io.provenance import Provenance, own_outputs
from mdjrs.io.slices import is_tilted, lift_grid
from mdjrs.io.transforms import Chain, split_inverse


def warp_scan(
    fields: Sequence[str | Path],
    scan: Path,
    out: Path,
    labels: bool = False,
    like: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Pull a scan, or each volume of a series, onto the grid of `like`. Without that it is the
    first dense field's grid, or else the scan's own."""
    check_writable(out)
    with _own_output("warp", out, fields, [scan, like], overwrite):
        chain, volumes = Chain.read(fields), read_series(scan, labels)
        own = _in_space_of(chain, volumes[0].grid, scan)
        grid = _output_grid(chain, like) or own
        moved = (chain.pull(Scan(v.array.reshape(own.shape), own), grid, labels) for v in volumes)
        first = next(moved)
        if first.array.min() == first.array.max() and not chain.reaches(own, grid):
            raise InputError(
                f"{scan} lies wholly outside the field, so nothing of it would show. field.nii.gz "
                "takes images of the moving scan, and inverse_field.nii.gz those of the fixed scan"
            )
        if len(volumes) == 1:
            write_scan(out, first)
        elif out.name.lower().endswith((".nii", ".nii.gz")):
            with atomic(out) as scratch:
                arrays = (volume.array for volume in itertools.chain([first], moved))
                nifti.write_series(scratch, arrays, len(volumes), grid, volumes[0].grid)
        else:
            raise InputError(f"{scan} is 4D, so {out} must end in .nii.gz or .nii")


def warp_points(
    fields: Sequence[str | Path], points: Path, out: Path, overwrite: bool = False
) -> None:
    """Move points as ITK does: from the field's grid to the scan that it pulls from."""
    with _own_output("warp", out, fields, [points], overwrite):
        chain = Chain.read(fields)
        landmarks = read_landmarks(points, chain.dims)
        landmarks.write(out, chain.move_points(landmarks.points_mm, str(points)))


def compose(
    fields: Sequence[str | Path], out: Path, like: Path | None = None, overwrite: bool = False
) -> None:
    """Write a chain as one displacement field."""
    if not out.name.lower().endswith((".nii.gz", ".nii", *ITK_VOLUMES)):
        raise InputError(f"cannot write a field as {out}; end its name in .nii.gz, .nrrd or .mha")
    with _own_output("compose", out, fields, [like], overwrite):
        chain = Chain.read(fields)
        if (grid := _output_grid(chain, like)) is None:
            raise InputError("none of the transforms has a grid; give --like the fixed scan")
        write_scan(out, chain.field(grid))


def _output_grid(chain: Chain, like: Path | None) -> Grid | None:
    grid = _in_space_of(chain, read_grid(like), like) if like else chain.grid
    if grid and not chain.reaches_every_field(grid):
        raise InputError(
            "the output grid lies wholly outside one of the fields. The first --field is the one "
            "on the fixed scan, as with antsApplyTransforms"
        )
    return grid


def _in_space_of(chain: Chain, grid: Grid, path: Path) -> Grid:
    """A slice of a volume goes through 3D transforms where it lies in the patient."""
    if chain.dims == 3 and grid.plane and not np.array_equal(grid.plane.frame, np.eye(4)):
        return lift_grid(grid)
    if chain.dims != grid.dims or is_tilted(grid):
        kind = "a slice that is not axial" if is_tilted(grid) else f"{grid.dims}D"
        raise InputError(f"the transform is {chain.dims}D, and {path} is {kind}")
    return grid


def _own_output(
    command: str,
    out: Path,
    fields: Sequence[str | Path],
    scans: Sequence[Path | None],
    overwrite: bool,
) -> AbstractContextManager:
    """A field stands for the scans that it was registered from, if its folder says which."""
    files, given = [split_inverse(field)[0] for field in fields], list(filter(None, scans))
    sources = [fingerprint(path) for path in given]
    for file in files:
        made = field_provenance(file)
        sources += made.scans if made else [fingerprint(file)]
    provenance = Provenance(command, [fingerprint_text(*sorted(set(sources)))])
    return own_outputs([out], provenance, [*files, *given], overwrite)
