"""Two scans on one working grid, described by features that can be compared."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdjrs.data.source import Source, View
from mdjrs.geometry.descriptors import local_contrast, mind
from mdjrs.geometry.filters import blur, shrink
from mdjrs.geometry.grid import Grid
from mdjrs.geometry.transform import Transform

# The body's box is cut into this many voxels, whatever it is: about 4 mm for an abdomen.
WORKING_VOXELS = {2: 100**2, 3: 400_000}
MIND_SIGMA, SHARPENING = 0.8, 0.5
LIKENESS_WEIGHT, LIKENESS_SIGMA = 0.35, 4.0


@dataclass(frozen=True, eq=False)
class Features:
    """MIND of the scan itself and, given a model, its contrast in each of the two domains."""

    values: Tensor
    body: Tensor
    valid: Tensor

    @classmethod
    def of(cls, view: View) -> Features:
        image = view.image.clamp(min=0)
        # Resampling softens edges, and an unsharp mask gives them back.
        values = mind(image + SHARPENING * (image - blur(image, 1.0)), sigma=MIND_SIGMA)
        if view.likeness is not None:
            contrast = local_contrast(view.likeness, LIKENESS_SIGMA)
            values = torch.cat([values, LIKENESS_WEIGHT * contrast], 1)
        return cls(values, view.body, view.valid)

    def shrunk(self, factor: int) -> Features:
        return Features(*(shrink(t, factor) for t in (self.values, self.body, self.valid)))


def working_spacing_mm(*sources: Source) -> float:
    """Set by the smaller body, since only what both scans show can be matched."""
    dims = sources[0].grid.dims
    boxes = [Grid.covering(s.body_corners_mm, s.grid.axes, s.grid.spacing_mm) for s in sources]
    volume = min(box.extent_mm.prod() for box in boxes)
    finest = max(source.grid.spacing_mm.min() for source in sources)
    return float(max((volume / WORKING_VOXELS[dims]) ** (1 / dims), finest))


class Pair:
    """The fixed scan's body, as far as the moving scan reaches, with a margin to move in."""

    def __init__(self, moving: Source, fixed: Source, start: Transform) -> None:
        self.moving, self.fixed = moving, fixed
        axes, spacing_mm = fixed.grid.upright_axes(), working_spacing_mm(moving, fixed)
        own = fixed.body_corners_mm @ axes
        other = (moving.grid.corners_mm - start.matrix[:-1, -1]) @ axes
        low = np.maximum(own.min(0), other.min(0) - 12 * spacing_mm) - 4 * spacing_mm
        high = np.minimum(own.max(0), other.max(0) + 12 * spacing_mm) + 4 * spacing_mm
        self.grid = Grid.covering(np.stack([low, high]) @ axes.T, axes, spacing_mm, multiple=6)
        self.target = Features.of(fixed.view(self.grid))

    def moved(self, transform: Transform) -> Features:
        return Features.of(self.moving.view(self.grid, transform))

    def overlap(self, moved: Features) -> float:
        """How many of the fixed body's voxels the moving scan covers."""
        return float((self.target.body * self.target.valid * moved.valid).sum())

    def score(self, moved: Features, channels: slice = slice(None)) -> float:
        """The correlation of the two scans' features where they overlap. Higher is better."""
        weight = self.target.body * self.target.valid * moved.valid
        weight = weight.flatten() / weight.sum().clamp(min=1e-6)
        a, b = (f.values[0, channels].flatten(1) for f in (moved, self.target))
        a, b = a - (a @ weight)[:, None], b - (b @ weight)[:, None]
        spread = ((a.square() @ weight).sum() * (b.square() @ weight).sum()).sqrt()
        return float(((a * b) @ weight).sum() / spread.clamp(min=1e-12))
