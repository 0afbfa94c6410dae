"""The rigid or affine fit, by gradient descent from where a pair is placed."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.linalg import expm
from torch import Tensor

from mdjrs.geometry.grid import homogeneous
from mdjrs.registration import box
from mdjrs.registration.descent import Term, descend
from mdjrs.registration.distance import Distance
from mdjrs.registration.match import Match
from mdjrs.registration.pair import Pair


@dataclass(frozen=True)
class LinearFit:
    """A turn and a shift are free. A stretch costs `strain` times its square, or is ruled out.

    Each pair comes back with its evidence: how well it matches, over how much of the body.
    """

    pooling: int
    steps: int
    strain: float | None
    rate: float = 0.15  # In pooled voxels.
    points: int = 3000

    def __call__(self, match: Match) -> list[Pair]:
        distance = Distance(match, self.pooling, self.points, self.steps)
        dims = len(match.shape)
        # The unit is the body's radius, so a turn and a shift of one size move it equally far.
        centre = distance.points[0].mean(1, keepdim=True)
        half_mm = match.per_pair([grid.extent_mm[::-1] / 2 for grid in match.grids])[:, None]
        radius_mm = (
            ((distance.points[0] - centre) * half_mm).square().mean((1, 2), keepdim=True).sqrt()
        )
        to_radii = half_mm / radius_mm
        voxel_mm = match.per_pair([grid.spacing_mm.mean() for grid in match.grids])
        unit = self.pooling * voxel_mm.view(-1, 1, 1) / radius_mm
        before = match.per_pair(
            [_stretch(p, g.axes[:, ::-1]) for p, g in zip(match.pairs, match.grids, strict=True)]
        )

        def parts(motion: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            linear, shift = (motion * unit).split([dims, 1], 1)
            turn = (linear - linear.mT) * 0.5
            return turn, linear - turn if self.strain is not None else 0 * linear, shift

        def moved(points: Tensor, turn: Tensor, stretch: Tensor, shift: Tensor) -> Tensor:
            linear = torch.baddbmm(turn + stretch, turn, turn, alpha=0.5)
            return points.addcdiv(
                torch.baddbmm(shift, (points - centre) * to_radii, linear), to_radii
            )

        def terms(motion: Tensor) -> list[Term]:
            (turn, stretch, shift), (points, wanted) = parts(motion), distance.draw()
            stress = 2 * (self.strain or 0) * (stretch.detach() + before)
            return [distance.pull(moved(points, turn, stretch, shift), wanted), (stretch, stress)]

        start = centre.new_zeros(len(centre), dims + 1, dims)
        found = parts(descend(terms, start, self.steps, self.rate))
        agreement, overlap = match.agreement(lambda points: moved(points, *found))
        volumes_mm = match.per_pair([grid.extent_mm.prod() for grid in match.grids])
        scores = (agreement.clamp(max=0.99).atanh() * (overlap * volumes_mm).sqrt()).tolist()
        on_host = (tensor.cpu().double().numpy() for tensor in (*found, centre, to_radii))
        fitted = []
        for pair, grid, score, turn, stretch, shift, middle, scale in zip(
            match.pairs, match.grids, scores, *on_host, strict=True
        ):
            radii = homogeneous(np.diag(scale[0]), -(middle * scale)[0]) @ np.linalg.inv(
                box.to_mm(grid)
            )
            step = np.linalg.inv(radii) @ homogeneous((expm(turn) + stretch).T, shift[0]) @ radii
            fitted.append(replace(pair.placed(pair.transform.matrix @ step), score=score))
        return fitted


def _stretch(pair: Pair, axes: np.ndarray) -> np.ndarray:
    """What the pair's matrix stretches by already, along `axes`."""
    linear = pair.transform.matrix[:-1, :-1] @ axes
    squares, directions = np.linalg.eigh(linear.T @ linear)
    return directions * np.log(squares) / 2 @ directions.T
