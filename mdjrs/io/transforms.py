"""ITK's transform files and displacement fields, alone or in a chain."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from mdjrs.errors import InputError
from mdjrs.geometry import points
from mdjrs.geometry.grid import Grid, Scan, apply_affine, homogeneous
from mdjrs.io.images import read_field
from mdjrs.io.itk import from_itk, to_itk
from mdjrs.io.kinds import explained, last_line, named

ENDINGS = (".tfm", ".txt", ".mat", ".h5", ".hdf5", ".hdf")
TransformLike: TypeAlias = str | Path | sitk.Transform | sitk.Image
# A homogeneous matrix, a dense field, or anything else that ITK has, such as a B-spline.
Step: TypeAlias = np.ndarray | Scan | sitk.Transform


@dataclass(frozen=True, eq=False)
class Chain:
    """A fixed point goes through the steps in order, as with antsApplyTransforms' `-t` flags."""

    steps: list[Step]

    @classmethod
    def read(cls, sources: Sequence[TransformLike]) -> Chain:
        steps = [step for source in sources for step in _read_steps(source)]
        if len(set(map(_dims, steps))) > 1:
            raise InputError("some of the transforms are 2D and some are 3D")
        return cls(steps)

    @property
    def dims(self) -> int:
        return _dims(self.steps[0])

    @property
    def grid(self) -> Grid | None:
        """The first dense field's."""
        return next((step.grid for step in self.steps if isinstance(step, Scan)), None)

    @property
    def matrix(self) -> np.ndarray | None:
        """The whole chain, if it is linear."""
        matrices = [step for step in self.steps if isinstance(step, np.ndarray)]
        return reduce(np.matmul, matrices[::-1]) if len(matrices) == len(self.steps) else None

    def pull(self, scan: Scan, grid: Grid, labels: bool = False) -> Scan:
        return points.pull(scan, grid, lambda rows, slab: self._reached(grid, rows, slab), labels)

    def field(self, grid: Grid) -> Scan:
        planar = np.empty((grid.dims, *grid.shape), np.float32)

        def fill(rows: slice, slab: Grid) -> None:
            planar[:, rows] = self._reached(grid, rows, slab) - points.voxel_points(slab)

        points.by_slab(grid, fill)
        return Scan(np.moveaxis(planar, 0, -1), grid)

    def move_points(self, points_mm: np.ndarray, name: str) -> np.ndarray:
        for step in self.steps:
            if isinstance(step, np.ndarray):
                points_mm = apply_affine(step, points_mm)
            elif isinstance(step, Scan):
                points_mm = points.move_points(step, points_mm, name)
            else:
                points_mm = np.array([step.TransformPoint(point) for point in points_mm.tolist()])
        return points_mm

    def reaches(self, box: Grid, start: Grid) -> bool:
        """Whether any voxel of the grid `start` is taken into the box."""
        return any(
            points.inside(box, self._reached(start, rows, slab)).any()
            for rows, slab in start.slabs()
        )

    def reaches_every_field(self, start: Grid) -> bool:
        """Outside a field nothing moves, so one that is never reached is a mistake."""
        return all(
            Chain(self.steps[:n]).reaches(step.grid, start)
            for n, step in enumerate(self.steps)
            if isinstance(step, Scan)
        )

    def _reached(self, grid: Grid, rows: slice, slab: Grid) -> np.ndarray:
        start = reached = points.voxel_points(slab)
        for step in self.steps:
            if isinstance(step, np.ndarray):
                reached = points.transformed(step, reached)
            elif not isinstance(step, Scan):
                reached = start + _followed_by(reached - start, slab, step)
            elif reached is start and step.grid.matches(grid):
                reached = start + np.moveaxis(step.array[rows], -1, 0)
            else:
                reached = points.displaced(step, reached)
        return reached


def split_inverse(source: str | Path) -> tuple[Path, bool]:
    """`[FILE,1]` asks for a linear transform's inverse, as it does of ANTs."""
    asked = re.fullmatch(r"\[\s*(.*?)\s*,\s*([01])\s*\]", str(source))
    return (Path(asked[1]), asked[2] == "1") if asked else (Path(source), False)


def to_itk_affine(matrix: np.ndarray) -> sitk.AffineTransform:
    return sitk.AffineTransform(matrix[:-1, :-1].ravel().tolist(), matrix[:-1, -1].tolist())


def write_transform(path: Path, transform: sitk.Transform) -> None:
    try:
        sitk.WriteTransform(transform, path)
    except RuntimeError as error:
        raise OSError(f"cannot write {path}: {last_line(error)}") from None


def _read_steps(source: TransformLike) -> list[Step]:
    if isinstance(source, sitk.Transform):
        with named("the transform"):
            return _steps_of(source)
    if isinstance(source, sitk.Image):
        if source.GetNumberOfComponentsPerPixel() != source.GetDimension():
            raise InputError("the image is not a displacement field, with a vector at each voxel")
        return _read_steps(
            sitk.DisplacementFieldTransform(sitk.Cast(source, sitk.sitkVectorFloat64))
        )
    path, inverted = split_inverse(source)
    steps: list[Step] = _read_file(path) if path.suffix.lower() in ENDINGS else [read_field(path)]
    if not inverted:
        return steps
    if (matrix := Chain(steps).matrix) is None:
        raise InputError(f"{path} is not linear, so name the file of its inverse instead")
    return [np.linalg.inv(matrix)]


def _read_file(path: Path) -> list[Step]:
    with explained(str(path), "an ITK transform"):
        if not path.is_file():
            raise InputError("there is no such file")
        transform = sitk.ReadTransform(path)
        listed = path.read_bytes().count(b"\n#Transform ") if path.suffix in ENDINGS[:2] else 1
        if listed > 1 and not isinstance(transform, sitk.CompositeTransform):
            raise InputError(f"it lists {listed} transforms and not their order; save each alone")
        return _steps_of(transform)


def _steps_of(transform: sitk.Transform) -> list[Step]:
    transform, dims = transform.Downcast(), transform.GetDimension()
    if isinstance(transform, sitk.CompositeTransform) and transform.GetNumberOfTransforms():
        last_first = reversed(range(transform.GetNumberOfTransforms()))
        return [step for n in last_first for step in _steps_of(transform.GetNthTransform(n))]
    if isinstance(transform, sitk.DisplacementFieldTransform):
        (field,) = from_itk(transform.GetDisplacementField())
        _require_finite(field.array)
        return [Scan(field.array.astype(np.float32), field.grid)]
    _require_finite(np.array(transform.GetParameters()))
    if not transform.IsLinear():
        return [transform]
    origin, *ends = (
        transform.TransformPoint(point) for point in np.eye(dims + 1, dims, -1).tolist()
    )
    matrix = homogeneous(np.subtract(ends, origin).T, origin)
    if abs(np.linalg.det(matrix)) < 1e-12:
        raise InputError("its matrix is singular")
    return [matrix]


def _require_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError("some of its numbers are NaN or infinite")


def _dims(step: Step) -> int:
    if isinstance(step, np.ndarray):
        return len(step) - 1
    return step.grid.dims if isinstance(step, Scan) else step.GetDimension()


def _followed_by(vectors_mm: np.ndarray, grid: Grid, transform: sitk.Transform) -> np.ndarray:
    """ITK moves many points at once only as a field's. Vectors are shaped (dims, *space)."""
    so_far = to_itk(np.moveaxis(vectors_mm, 0, -1).astype(np.float64), grid)
    sampler = sitk.TransformToDisplacementFieldFilter()
    sampler.SetReferenceImage(so_far)
    sampler.SetOutputPixelType(sitk.sitkVectorFloat32)
    both = sitk.CompositeTransform([transform, sitk.DisplacementFieldTransform(so_far)])
    return np.moveaxis(sitk.GetArrayFromImage(sampler.Execute(both)), -1, 0)
