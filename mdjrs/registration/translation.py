"""Every shift at once, by FFT, for the scans as they are turned and for other turns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg
from scipy.fft import next_fast_len
from scipy.spatial.transform import Rotation
from torch import Tensor

from mdjrs.data.source import Source
from mdjrs.geometry import fields
from mdjrs.geometry.descriptors import mind_directions
from mdjrs.geometry.filters import resize, shrink
from mdjrs.geometry.grid import Grid, apply_affine, homogeneous
from mdjrs.registration.features import LABELS, MIND, Layers

# Voxels for the smaller body, and at most for the larger.
VOXELS = {2: (128**2, 400**2), 3: (200_000, 1_200_000)}
POOLING = 2  # Features are averaged over this many voxels, and over twice as many for turns.
LEAST_OVERLAP = 0.3  # A shift is not rewarded for overlapping by less than this of the most.
# The doubt in the scanner's placement, as a share of the larger body's mean side.
PLACEMENT_SIGMA = 0.15
CPU_TURNS_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Sketch:
    """A body's weight at each voxel, and then its weighted features about their means."""

    layers: Tensor
    grid: Grid

    @classmethod
    def of(cls, source: Source, axes: np.ndarray, spacing_mm: float) -> Sketch:
        grid = Grid.covering(source.body_corners_mm, axes, spacing_mm, 2 * POOLING)
        layers = Layers.of(source.coarsened(spacing_mm).view(grid), (MIND, LABELS))
        weight, values = (
            shrink(x, POOLING) for x in (layers.body * layers.valid, layers.weighted())
        )
        space = tuple(range(2, weight.ndim))
        mean = (values * weight).sum(space, keepdim=True) / weight.sum().clamp(min=1e-6)
        return cls(torch.cat([weight, (values - mean) * weight], 1), grid.resized(weight.shape[2:]))

    def halved(self) -> Sketch:
        """At half the resolution, and with MIND reduced to the quadratic form nearest to it."""
        grid = self.grid.resized(tuple(side // 2 for side in self.grid.shape))
        basis = linalg.orth(_squares(mind_directions(grid.dims)))
        return Sketch(_mixed(basis.T[None], resize(self.layers, grid.shape)), grid)

    def turned(self, rotations: np.ndarray) -> tuple[Sketch, np.ndarray]:
        """A halved sketch under rotations of its axes, and the matrices from it to millimetres.

        A quadratic form turns by a mixing of its channels, so MIND need not be computed again.
        """
        directions, steps = mind_directions(self.grid.dims), self.grid.affine[:-1, :-1]
        basis = linalg.orth(_squares(directions))
        to_form = np.linalg.pinv(_squares(directions)) @ basis
        mixings = np.stack([basis.T @ _squares(directions @ r.T) @ to_form for r in rotations])
        # A body is rounder than its box, so this lattice holds nearly all of it under any turn.
        sides = np.maximum(self.grid.shape, np.sort(self.grid.shape)[-2])
        sides[-2:] = sides[-2:].max()
        grid = Grid(tuple(sides.tolist()), homogeneous(steps, steps @ (1 - sides) / 2))
        linear = steps @ rotations @ np.linalg.inv(steps)
        to_mm = np.stack([homogeneous(turn, self.grid.centre_mm) for turn in linear])
        voxels = fields.lattice(
            self.grid.inverse @ to_mm @ grid.affine, grid.shape, self.layers.device
        )
        layers = fields.sample(self.layers.expand(len(voxels), *self.layers.shape[1:]), voxels)
        return Sketch(_mixed(mixings, layers * fields.inside(voxels, self.grid.shape)), grid), to_mm


@dataclass(frozen=True, eq=False)
class ShiftSearch:
    """Two bodies on lattices with the same steps. It finds matrices, from fixed to moving mm."""

    moving: Sketch
    fixed: Sketch

    @classmethod
    def of(cls, moving: Source, fixed: Source) -> ShiftSearch:
        axes, dims = fixed.grid.upright_axes(), fixed.grid.dims
        boxes = [
            Grid.covering(s.body_corners_mm, s.grid.axes, s.grid.spacing_mm)
            for s in (moving, fixed)
        ]
        volume = (np.sort([box.extent_mm.prod() for box in boxes]) / VOXELS[dims]).max()
        spacing_mm = max(volume ** (1 / dims), *(box.spacing_mm.min() for box in boxes))
        return cls(Sketch.of(moving, axes, spacing_mm), Sketch.of(fixed, axes, spacing_mm))

    def shifts(self) -> tuple[np.ndarray, np.ndarray]:
        """The best shift, in which origins play no part, and the best near the scans' placement."""
        (evidence,), dims = self._evidence(), self.fixed.grid.dims
        side_mm = max(s.grid.extent_mm.prod() for s in (self.moving, self.fixed)) ** (1 / dims)
        offsets_mm = self._offset_mm(np.indices(evidence.shape).reshape(dims, -1).T, evidence.shape)
        prior = 1 / (1 + np.square(offsets_mm / (PLACEMENT_SIGMA * side_mm)).sum(1))
        return self._best(evidence), self._best(evidence * prior.reshape(evidence.shape))

    def turned(self) -> list[np.ndarray]:
        """The best of `turns` with its best shift, and the best that is far from it and from none.

        The second is seldom right. It shows how well a wrong placement can match.
        """
        rotations = turns(self.fixed.grid.dims)[:, ::-1, ::-1]
        count = CPU_TURNS_AT_ONCE if self.fixed.layers.is_cpu else len(rotations)
        moving, fixed, found = self.moving.halved(), self.fixed.halved(), []
        for some in np.split(rotations, range(count, len(rotations), count)):
            sketch, to_mm = moving.turned(some)
            search = ShiftSearch(sketch, fixed)
            for turn, evidence in zip(to_mm, search._evidence(), strict=True):
                found.append((evidence.max(), turn @ search._best(evidence)))
        best, *others = (matrix for _, matrix in sorted(found, key=lambda item: -item[0]))
        return [best, next(m for m in others if _is_far(m) and _is_far(np.linalg.solve(best, m)))]

    def _evidence(self) -> np.ndarray:
        """For each moving sketch and every shift: the agreement, over the root of the overlap."""
        sides = np.add(self.moving.grid.shape, self.fixed.grid.shape)
        shape, space = (
            [next_fast_len(int(n), real=True) for n in sides],
            list(range(-len(sides), 0)),
        )
        moving, fixed = (torch.fft.rfftn(s.layers, shape, space) for s in (self.moving, self.fixed))
        weights, features = moving.mul_(fixed.conj()).split([1, fixed.shape[1] - 1], 1)
        both = torch.cat([weights, features.sum(1, keepdim=True)], 1)
        overlap, agreement = torch.fft.irfftn(both, shape, space).unbind(1)
        least = LEAST_OVERLAP * overlap.amax(space, keepdim=True) + 1e-6
        return (agreement / overlap.maximum(least).sqrt()).cpu().numpy()

    def _offset_mm(self, index: np.ndarray, period: tuple[int, ...]) -> np.ndarray:
        shift = np.where(index < self.moving.grid.shape, index, index - period)
        return apply_affine(self.moving.grid.affine, shift) - self.fixed.grid.affine[:-1, -1]

    def _best(self, evidence: np.ndarray) -> np.ndarray:
        return homogeneous(np.eye(evidence.ndim), self._offset_mm(_peak(evidence), evidence.shape))


def turns(dims: int) -> np.ndarray:
    """Rotations in (x, y, z), close enough together for a fit to find what lies between."""
    if dims == 2:
        return Rotation.from_euler("z", np.arange(15, 360, 15)[:, None], degrees=True).as_matrix()[
            :, :2, :2
        ]
    # A patient rolls about the long axis, and lies head first or feet first.
    lying = [(roll, feet, 0) for roll in range(0, 360, 30) for feet in (0, 180)][1:]
    tilted = [(0, 30, 0), (0, -30, 0), (0, 0, 30), (0, 0, -30)]
    usual = Rotation.from_euler("zyx", lying + tilted, degrees=True).as_matrix()
    # A header can also name the axes wrongly.
    swapped = [turn for turn in Rotation.create_group("O").as_matrix() if abs(turn[2, 2]) < 0.5]
    return np.concatenate([usual, swapped])


def _squares(directions: np.ndarray) -> np.ndarray:
    """Each direction's outer product with itself, flattened."""
    return np.einsum("ki,kj->kij", directions, directions).reshape(len(directions), -1)


def _mixed(mixings: np.ndarray, layers: Tensor) -> Tensor:
    """Mix MIND's channels, which come after the weight and before any labels."""
    labels = np.eye(layers.shape[1] - 1 - mixings.shape[2])
    whole = np.stack([linalg.block_diag(1, mixing, labels) for mixing in mixings])
    return (torch.from_numpy(whole).to(layers) @ layers.flatten(2)).unflatten(2, layers.shape[2:])


def _is_far(matrix: np.ndarray) -> bool:
    """Whether it turns by more than 60°, where the trace is one short of the identity's."""
    return bool(np.trace(matrix) < len(matrix) - 1.01)


def _peak(score: np.ndarray) -> np.ndarray:
    """The maximum of a periodic array, between voxels, by a parabola along each axis."""
    best = np.array(np.unravel_index(score.argmax(), score.shape))
    steps = np.eye(score.ndim, dtype=int)
    before, after = (score[*((best + sign * steps) % score.shape).T] for sign in (-1, 1))
    return best + 0.5 * (after - before) / np.maximum(2 * score.max() - before - after, 1e-12)
