"""What one registration is given: as the user named it, and then as it was read."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from mdjrs.data.cases import Case
from mdjrs.data.check import read_placed, require_contrast
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Transform
from mdjrs.io import nifti
from mdjrs.io.fingerprint import fingerprint, fingerprint_voxels
from mdjrs.io.images import ImageLike, name_of, read_scan
from mdjrs.io.slices import found_field, found_matrix, stored_grid
from mdjrs.io.transforms import Chain, TransformLike, split_inverse

INITIAL_VOXELS = 4_000_000  # A start is smooth, so a finer one is resampled to about this many.


@dataclass(frozen=True, eq=False)
class Inputs:
    moving: ImageLike
    fixed: ImageLike
    moving_mask: ImageLike | None = None
    fixed_mask: ImageLike | None = None
    moving_labels: ImageLike | None = None
    fixed_labels: ImageLike | None = None
    initial: TransformLike | None = None

    @classmethod
    def of(cls, case: Case) -> Inputs:
        moving, fixed = case.moving, case.fixed
        return cls(moving.image, fixed.image, moving.mask, fixed.mask, moving.labels, fixed.labels)

    @property
    def paths(self) -> list[Path]:
        named = [source for source in self._given().values() if isinstance(source, str | Path)]
        return [split_inverse(name)[0].absolute() for name in named]

    def fingerprints(self) -> dict[str, str | None]:
        """Of each input's files. One that is in memory has none."""
        return {role: file_fingerprint(source) for role, source in self._given().items()}

    def _given(self) -> dict[str, ImageLike | TransformLike]:
        sources = {field.name: getattr(self, field.name) for field in fields(self)}
        return {role: source for role, source in sources.items() if source is not None}

    def read(self) -> Pair:
        fingerprints = self.fingerprints()  # First, so that a file that changes now is stale later.
        moving = _read_side("moving", self.moving, self.moving_mask, self.moving_labels)
        fixed = _read_side("fixed", self.fixed, self.fixed_mask, self.fixed_labels)
        grids = fixed.scan.grid, moving.scan.grid
        if grids[0].dims != grids[1].dims:
            raise InputError(
                f"the moving scan is {grids[1].dims}D and the fixed scan is {grids[0].dims}D"
            )
        initial = None if self.initial is None else _read_initial(self.initial, *grids)
        return Pair(moving, fixed, initial, self.paths, fingerprints)


@dataclass(frozen=True, eq=False)
class ReadSide:
    scan: Scan
    mask: Scan | None
    labels: Scan | None
    fingerprint: str  # Of the voxels.


@dataclass(frozen=True, eq=False)
class Pair:
    moving: ReadSide
    fixed: ReadSide
    initial: Transform | None
    paths: list[Path]
    fingerprints: dict[str, str | None]

    def with_moving_labels(self, labels: ImageLike) -> Pair:
        """Other labels to carry along. If some were given before, no one file is the input."""
        known = None if self.moving.labels else file_fingerprint(labels)
        return replace(
            self,
            moving=replace(self.moving, labels=read_placed(labels, self.moving.scan)),
            paths=[*self.paths, Path(labels)] if isinstance(labels, str | Path) else self.paths,
            fingerprints=self.fingerprints | {"moving_labels": known},
        )

    @property
    def voxels(self) -> int:
        return self.moving.scan.array.size + self.fixed.scan.array.size

    @property
    def warnings(self) -> list[str]:
        sides = {"moving": self.moving, "fixed": self.fixed}
        notes = {role: nifti.disagreement(side.scan.grid) for role, side in sides.items()}
        return [f"the {role} scan: {note}" for role, note in notes.items() if note]


def file_fingerprint(source: object) -> str | None:
    if not isinstance(source, str | Path):
        return None
    path, inverted = split_inverse(source)
    return fingerprint(path) + " inverted" * inverted


def _read_side(
    role: str, image: ImageLike, mask: ImageLike | None, labels: ImageLike | None
) -> ReadSide:
    scan = read_scan(image)
    require_contrast(scan, name_of(image, f"the {role} image"))
    placed = [None if marks is None else read_placed(marks, scan) for marks in (mask, labels)]
    return ReadSide(scan, placed[0], placed[1], fingerprint_voxels(scan.array))


def _read_initial(source: TransformLike, fixed: Grid, moving: Grid) -> Transform:
    chain, name = Chain.read([source]), name_of(source, "the initial transform")
    stored = stored_grid(fixed, moving)
    if chain.dims != stored.dims:
        raise InputError(f"{name} is {chain.dims}D, and these scans need a {stored.dims}D one")
    if chain.matrix is not None:
        if np.linalg.det(chain.matrix) < 0:
            raise InputError(f"{name} mirrors the scan, so the result would fold at every voxel")
        return Transform(found_matrix(chain.matrix, fixed, moving))
    if not chain.reaches_every_field(stored):
        raise InputError(f"{name} does not lie on the fixed scan; is it the inverse field?")
    # On the field's own grid, whose border is carried on past its box rather than torn off.
    grid = chain.grid if chain.grid and fixed.dims == chain.dims else stored
    if math.prod(grid.shape) > INITIAL_VOXELS:
        grid = grid.coarsened((grid.extent_mm.prod() / INITIAL_VOXELS) ** (1 / grid.dims))
    return Transform.from_vectors(found_field(chain.field(grid), moving))
