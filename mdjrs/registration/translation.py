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

    def halved(self, mixing: np.ndarray) -> Sketch:
        grid = self.grid.resized(tuple(side // 2 for side in self.grid.shape))
        return Sketch(_mixed(mixing, resize(self.layers, grid.shape)), grid)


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

    def turned(self, count: int) -> list[np.ndarray]:
        """The best few of `turns`, each with its best shift.

        MIND is close to a quadratic form in the direction, so it can be turned without being
        computed again: each turn is a resampling and a mixing of the channels.
        """
        dims, axes = self.fixed.grid.dims, self.fixed.grid.axes
        directions = mind_directions(dims)
        basis = linalg.orth(_squares(directions))
        labels = np.eye(self.fixed.layers.shape[1] - 1 - len(directions))
        moving, fixed = (
            s.halved(linalg.block_diag(1, basis.T, labels)) for s in (self.moving, self.fixed)
        )
        in_array = turns(dims)[:, ::-1, ::-1]
        to_form = np.linalg.pinv(_squares(directions)) @ basis
        mixings = np.stack(
            [
                linalg.block_diag(1, basis.T @ _squares(directions @ t.T) @ to_form, labels)
                for t in in_array
            ]
        )
        about_centre = axes @ in_array @ np.linalg.inv(axes)
        to_mm = np.stack([homogeneous(turn, moving.grid.centre_mm) for turn in about_centre])
        # A body is rounder than its box, so this lattice holds nearly all of it under any turn.
        sides = np.maximum(moving.grid.shape, np.sort(moving.grid.shape)[-2])
        sides[-2:] = sides[-2:].max()
        steps = fixed.grid.affine[:-1, :-1]
        grid = Grid(tuple(sides.tolist()), homogeneous(steps, steps @ (1 - sides) / 2))
        found, step = [], CPU_TURNS_AT_ONCE if moving.layers.is_cpu else len(to_mm)
        for some in (slice(first, first + step) for first in range(0, len(to_mm), step)):
            to_voxels = moving.grid.inverse @ to_mm[some] @ grid.affine
            voxels = fields.lattice(to_voxels, grid.shape, moving.layers.device)
            layers = fields.sample(
                moving.layers.expand(len(voxels), *moving.layers.shape[1:]), voxels
            )
            layers = _mixed(mixings[some], layers * fields.inside(voxels, moving.grid.shape))
            search = ShiftSearch(Sketch(layers, grid), fixed)
            for turn, evidence in zip(to_mm[some], search._evidence(), strict=True):
                found.append((evidence.max(), turn @ search._best(evidence)))
        return [matrix for _, matrix in sorted(found, key=lambda item: -item[0])[:count]]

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


def _mixed(mixing: np.ndarray, layers: Tensor) -> Tensor:
    mixed = torch.from_numpy(mixing).to(layers) @ layers.flatten(2)
    return mixed.unflatten(2, layers.shape[2:])


def _peak(score: np.ndarray) -> np.ndarray:
    """The maximum of a periodic array, between voxels, by a parabola along each axis."""
    best = np.array(np.unravel_index(score.argmax(), score.shape))
    steps = np.eye(score.ndim, dtype=int)
    before, after = (score[*((best + sign * steps) % score.shape).T] for sign in (-1, 1))
    return best + 0.5 * (after - before) / np.maximum(2 * score.max() - before - after, 1e-12)
