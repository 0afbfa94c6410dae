"""A model's generators, applied to whole scans."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mdjrs.data.domains import Domain
from mdjrs.data.look import Look
from mdjrs.data.prepare import network_grid, network_source, without_clutter
from mdjrs.data.source import Source, detail_mm
from mdjrs.errors import InputError
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, blur_across_slices
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import points_mm, resample
from mdjrs.methods.base import Method
from mdjrs.networks.layers import as_slices

SLICES_AT_ONCE = 32
MOST_OFFSETS = 2  # Along each side of a pixel. Training saw nothing finer.
WEAVE_SIGMA = 0.85  # In woven pixels: the least blur that erases a checkerboard of them.


@dataclass(frozen=True, eq=False)
class Painter:
    method: Method
    looks: Sequence[Look]

    def __post_init__(self) -> None:
        if not self.method.synthesises:
            name = self.method.plan.method
            raise InputError(f"a '{name}' model has no generators to synthesise with")

    def likeness(self, source: Source, domain: Domain) -> Tensor:
        """The scan as it looks in X and in Y, shaped (1, 2, *space) on its own grid.

        Both come from the networks' grid, so that one is no sharper than the other.
        """
        grid, real = self._slices(source, offsets=1)
        looks = {domain: real, domain.other: self._paint(real, domain)}
        both = torch.cat([looks[Domain.X], looks[Domain.Y]], 1)
        if grid.dims == 3:  # Slices are painted one by one, which leaves stripes between them.
            both = blur_across_slices(both, float(grid.spacing_mm[-1] / grid.spacing_mm[0]))
        return fields.sample(
            both, fields.map_points(grid.inverse, points_mm(source.grid, both.device))
        )

    def scan(self, scan: Scan, domain: Domain) -> Scan:
        """The synthetic twin in the other domain's real units, on the scan's own grid.

        The generator paints each slice at several offsets within its pixel, and the results are
        woven together, which keeps detail that interpolation would blur.
        """
        data, other = self.method.plan.data, self.looks[domain.other]
        offsets = min(
            MOST_OFFSETS, math.ceil(data.spacing_mm[-1] / scan.grid.spacing_mm.min() - 0.01)
        )
        source = Source.of(scan, min(detail_mm(scan.grid), data.spacing_mm[-1] / offsets))
        grid, image = self._slices(source, offsets)
        for row, column in itertools.product(range(offsets), repeat=2):
            lattice = image[..., row::offsets, column::offsets]
            lattice.copy_(self._paint(lattice.contiguous(), domain))
        image = _without_weave(image) if offsets > 1 else image
        ground, _ = other.tissue_range
        tissue = (image * other.scale + other.offset - ground).clamp(min=0)
        if data.blank_background:
            tissue *= replace(source, image=without_clutter(source.body)).view(grid).image
        return resample(Scan((ground + tissue)[0, 0].numpy(), grid), scan.grid)

    def _slices(self, source: Source, offsets: int) -> tuple[Grid, Tensor]:
        """The source's own slices, upright, with `offsets` pixels to each of the networks'."""
        data = self.method.plan.data
        axes, pixel_mm = network_grid(source, data).axes, np.divide(data.spacing_mm[-2:], offsets)
        spacing_mm = [*source.grid.spacing_along(axes)[:-2], *pixel_mm]
        box = Grid.covering(source.grid.corners_mm, axes, spacing_mm)
        grid = box.window(np.full(box.dims, -1.0), tuple(side + 2 for side in box.shape))
        return grid, network_source(source, data).view(grid).image

    @torch.no_grad()
    def _paint(self, image: Tensor, domain: Domain) -> Tensor:
        device = next(self.method.parameters()).device
        batches = as_slices(image).split(SLICES_AT_ONCE)
        painted = [self.method.translate(some.to(device), domain) for some in batches]
        return torch.cat(painted).view_as(image).to(image.device)


def _without_weave(image: Tensor) -> Tensor:
    """Offsets disagree a little, which shows as a checkerboard. Coarser detail is given back."""
    smooth = blur(as_slices(image), WEAVE_SIGMA)
    return (2 * smooth - blur(smooth, WEAVE_SIGMA)).view_as(image)
