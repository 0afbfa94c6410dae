"""A pair on its way through the recipe, and the grids that it is matched on."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from mdjrs.data.domains import Domain
from mdjrs.data.source import Source
from mdjrs.geometry.grid import Grid, apply_affine, homogeneous
from mdjrs.geometry.transform import Flow, Transform

# The body's box is cut into about this many voxels, whatever it is: 4 mm for an abdomen.
WORKING_VOXELS = {2: 128**2, 3: 400_000}
SKETCH, WORKING = 0.25, 1.0  # Sizes of grids, as multiples of that.
# A grid's sides are rungs of one ladder, so that like pairs get one shape and can share a batch.
SIDES = np.array([8, 12, 20, 28, 44, 64, 96, 144, 216, 320, 480, 720, 1080, 1600, 2400])
MARGIN = 0.06  # Room to move in on each side, as a share of the box's mean side.
REACH = 1.4  # The box is at most this many times as long as the moving body.
USUAL_HELD_OUT = 0.65  # Where the stiffness is 1.
# Less evidence stiffens a field up to seventyfold. More hardly loosens it, which gained nothing.
HELD_OUT_RANGE, STEEPNESS = (0.08, 0.68), 1.4


class Start(Enum):
    PLACED, SHIFTED, TURNED = auto(), auto(), auto()


@dataclass(frozen=True, eq=False)
class Pair:
    moving: Source
    fixed: Source
    transform: Transform
    moving_domain: Domain = Domain.X
    initial: np.ndarray | None = None  # The user's matrix, which is then the only start.
    finest_mm: float = 0.0  # No grid is finer than this.
    stiffness: float = 1.0  # The user's factor.
    # What a deformation gains where it was not fitted, as a share of what it gains where it was.
    held_out: float = USUAL_HELD_OUT
    began: Start = Start.PLACED
    score: float = 0.0  # Of the last step's result, in that step's own terms.
    overlap_mm: float = 0.0  # The volume, or in 2D the area, that the score rests on.
    lead: float = math.inf  # The chosen start's score over that of the best that ended elsewhere.
    is_settled: bool = False  # The evidence is too weak to move it.
    guided_by: tuple[int, ...] = ()  # The ids of the labels that the sources carry.
    warnings: tuple[str, ...] = ()
    # The latest description, which lasts until the matrix, a scan or the grid changes.
    memo: dict = field(default_factory=dict)

    @property
    def dims(self) -> int:
        return self.fixed.grid.dims

    @property
    def start(self) -> np.ndarray:
        return np.eye(self.dims + 1) if self.initial is None else self.initial

    @property
    def chosen_stiffness(self) -> float:
        """The odds that a gain is noise, against the usual odds, times the user's factor."""
        held_out = float(np.clip(self.held_out, *HELD_OUT_RANGE))
        return self.stiffness * ((1 / held_out - 1) / (1 / USUAL_HELD_OUT - 1)) ** STEEPNESS

    def placed(self, matrix: np.ndarray) -> Pair:
        return replace(self, transform=Transform(matrix), memo={})

    def deformed(self, flow: Flow) -> Pair:
        return replace(self, transform=replace(self.transform, flow=flow))

    def box(self) -> Grid:
        """The fixed scan's body as far as the moving one's reaches, and a margin, as one voxel."""
        axes, matrix = self.fixed.grid.upright_axes(), self.transform.matrix
        own = self.fixed.body_corners_mm @ axes
        other = apply_affine(np.linalg.inv(matrix), self.moving.body_corners_mm) @ axes
        own_mm = np.ptp(own, axis=0) + self.fixed.grid.spacing_along(axes)
        other_mm = np.ptp(other, axis=0) + self.moving.grid.spacing_along(matrix[:-1, :-1] @ axes)
        extent_mm = np.minimum(own_mm, REACH * other_mm)
        slack_mm = (own_mm - extent_mm) / 2
        centre = own.mean(0) + (other.mean(0) - own.mean(0)).clip(-slack_mm, slack_mm)
        extent_mm += 2 * MARGIN * extent_mm.prod() ** (1 / self.dims)
        return Grid((1,) * self.dims, homogeneous(axes * extent_mm, axes @ centre))

    def grid(self, size: float) -> Grid:
        """The box in about `size` times the working number of voxels, nearly cubes."""
        box = self.box()
        spacing_mm = (box.extent_mm.prod() / (size * WORKING_VOXELS[self.dims])) ** (1 / self.dims)
        # Nothing is gained on a grid that is finer than the coarser of the two scans.
        native_mm = max(source.grid.spacing_mm.min() for source in (self.moving, self.fixed))
        sides = box.extent_mm / max(spacing_mm, native_mm, self.finest_mm)
        rungs = np.abs(np.log(SIDES[:, None] / sides)).argmin(0)
        return box.resized(tuple(SIDES[rungs].tolist()))
