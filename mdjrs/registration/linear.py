"""The rigid or affine fit, by gradient descent from where a pair is placed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import expm
from torch import Tensor

from mdjrs.geometry.grid import Grid, homogeneous
from mdjrs.registration import box
from mdjrs.registration.descent import Term, descend
from mdjrs.registration.distance import Distance
from mdjrs.registration.match import Match
from mdjrs.registration.pair import Pair


@dataclass(frozen=True)
class LinearFit:
    """A turn and a shift are free. A stretch costs `strain` times its square, or is ruled out."""

    pooling: int
    steps: int
    strain: float | None
    rate: float = 0.2  # In pooled voxels.
    points: int = 3000

    def __call__(self, match: Match) -> list[Pair]:
        distance = Distance(match, self.pooling, self.points, self.steps)
        frame, dims = _BodyFrame.of(match, distance.points[0]), len(match.shape)
        unit = self.pooling * frame.voxel
        stretched = match.per_pair(list(map(_stretch, match.pairs, match.grids)))

        def motion_of(values: Tensor) -> _Motion:
            linear, shift = (values * unit).split([dims, 1], 1)
            turn = (linear - linear.mT) * 0.5
            return _Motion(turn, 0 * linear if self.strain is None else linear - turn, shift)

        def terms(values: Tensor, points: Tensor, wanted: Tensor) -> list[Term]:
            motion = motion_of(values)
            stress = 2 * (self.strain or 0) * (motion.stretch.detach() + stretched)
            return [distance.pull(frame.moved(points, motion), wanted), (motion.stretch, stress)]

        start = unit.new_zeros(len(unit), dims + 1, dims)
        motion = motion_of(descend(terms, start, distance.samples, self.steps, self.rate))
        steps = zip(match.pairs, frame.matrices_mm(motion, match.grids), strict=True)
        fitted = [pair.placed(pair.transform.matrix @ step) for pair, step in steps]
        return match.scored(fitted, lambda points: frame.moved(points, motion))


class _Motion(NamedTuple):
    """Takes a row vector p to p (exp(turn) + stretch) + shift."""

    turn: Tensor  # Antisymmetric, (batch, dims, dims).
    stretch: Tensor  # Symmetric.
    shift: Tensor  # (batch, 1, dims).


@dataclass(frozen=True)
class _BodyFrame:
    """Lengths in radii of the body, from its centre: a turn then moves it as far as a shift."""

    centre: Tensor  # In box coordinates, (batch, 1, dims).
    scale: Tensor  # From box coordinates to radii.
    voxel: Tensor  # In radii, (batch, 1, 1).

    @classmethod
    def of(cls, match: Match, points: Tensor) -> _BodyFrame:
        centre = points.mean(1, keepdim=True)
        half_mm = match.per_pair([[grid.extent_mm[::-1] / 2] for grid in match.grids])
        radius_mm = ((points - centre) * half_mm).square().mean((1, 2), keepdim=True).sqrt()
        voxel_mm = match.per_pair([[[grid.spacing_mm.mean()]] for grid in match.grids])
        return cls(centre, half_mm / radius_mm, voxel_mm / radius_mm)

    def moved(self, points: Tensor, motion: _Motion) -> Tensor:
        """Two terms of the exponential are enough for the turns that a fit makes."""
        linear = torch.baddbmm(motion.turn + motion.stretch, motion.turn, motion.turn, alpha=0.5)
        steps = torch.baddbmm(motion.shift, (points - self.centre) * self.scale, linear)
        return points.addcdiv(steps, self.scale)

    def matrices_mm(self, motion: _Motion, grids: list[Grid]) -> Iterator[np.ndarray]:
        on_host = (tensor.cpu().double().numpy() for tensor in (*motion, self.centre, self.scale))
        for grid, turn, stretch, (shift,), (centre,), (scale,) in zip(grids, *on_host, strict=True):
            to_radii = homogeneous(np.diag(scale), -centre * scale) @ np.linalg.inv(box.to_mm(grid))
            yield np.linalg.inv(to_radii) @ homogeneous((expm(turn) + stretch).T, shift) @ to_radii


def _stretch(pair: Pair, grid: Grid) -> np.ndarray:
    """The logarithm of what earlier fits have stretched by, along the box's axes."""
    linear = np.linalg.solve(pair.start, pair.transform.matrix)[:-1, :-1] @ grid.axes[:, ::-1]
    squares, directions = np.linalg.eigh(linear.T @ linear)
    return directions * np.log(squares) / 2 @ directions.T
