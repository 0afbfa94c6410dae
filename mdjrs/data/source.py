"""A scan made ready for matching: reduced, scaled, and with its body found."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from mdjrs.errors import InputError
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, resize
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Transform, points_mm, resample

SOURCE_VOXELS = {2: 384**2, 3: 2_000_000}
AIR_HU, BONE_HU = -1024.0, 400.0
BODY_THRESHOLD = 0.04


@dataclass(frozen=True, eq=False)
class View:
    """A source on some grid. Each tensor is shaped (1, channels, *space)."""

    image: Tensor
    body: Tensor
    valid: Tensor  # 1 inside the field of view and the user's mask
    likeness: Tensor | None


@dataclass(frozen=True, eq=False)
class Source:
    """`image` is (original - offset) / scale, unclipped, so tissue lies near 0 to 1.

    A model adds `likeness`: the scan in domain X and in domain Y, one of them synthetic.
    """

    image: Tensor
    body: Tensor
    mask: Tensor | None
    grid: Grid
    offset: float
    scale: float
    likeness: Tensor | None = None

    @classmethod
    def of(
        cls,
        scan: Scan,
        spacing_mm: float | None = None,
        mask: Scan | None = None,
        device: torch.device | None = None,
    ) -> Source:
        grid = scan.grid.coarsened(spacing_mm or detail_mm(scan.grid))
        image = torch.from_numpy(np.ascontiguousarray(scan.array, np.float32))[None, None]
        hounsfield = is_hounsfield(scan.array)
        # Scanners pad CT with values far below air.
        image = resize(image.clamp(min=AIR_HU) if hounsfield else image, grid.shape)
        low, high = (AIR_HU, BONE_HU) if hounsfield else tissue_range(image.numpy())
        image = (image - low) / (high - low)
        body = _find_body(image, 0.3 if hounsfield else BODY_THRESHOLD)
        allowed = None
        if mask is not None:
            allowed = torch.from_numpy(resample(mask, grid, labels=True).array != 0)[None, None]
            if not allowed.any():
                raise InputError("the mask is empty where its scan lies")
            allowed = allowed.float().to(device)
        return cls(image.to(device), body.to(device), allowed, grid, low, high - low)

    def view(self, grid: Grid, transform: Transform | None = None) -> View:
        points = points_mm(grid, self.image.device)
        voxels = fields.map_points(self.grid.inverse, transform(points) if transform else points)
        extras = [layer for layer in (self.likeness, self.mask) if layer is not None]
        values = fields.sample(torch.cat([self.image, self.body, *extras], 1), voxels)
        valid = fields.inside(voxels, self.grid.shape).float()
        return View(
            image=values[:, :1],
            body=values[:, 1:2],
            valid=valid if self.mask is None else valid * values[:, -1:],
            likeness=None if self.likeness is None else values[:, 2:4],
        )

    @cached_property
    def body_corners_mm(self) -> np.ndarray:
        """The corners of the box that holds the body."""
        (box,) = ndimage.find_objects(self.body[0, 0].cpu().numpy().astype(np.uint8))
        start, shape = [side.start for side in box], tuple(side.stop - side.start for side in box)
        return self.grid.window(start, shape).corners_mm

    def profile(self) -> np.ndarray:
        """Deciles of the body's intensities, which tell one domain from another."""
        return np.percentile(_some(self.image[self.body > 0].cpu().numpy()), range(10, 100, 10))


def sources(
    moving: Scan,
    fixed: Scan,
    moving_mask: Scan | None = None,
    fixed_mask: Scan | None = None,
    device: torch.device | None = None,
) -> tuple[Source, Source]:
    if moving.grid.dims != fixed.grid.dims:
        raise InputError(
            f"the moving scan is {moving.grid.dims}D and the fixed scan is {fixed.grid.dims}D"
        )
    spacing_mm = min(detail_mm(moving.grid), detail_mm(fixed.grid))
    return Source.of(moving, spacing_mm, moving_mask, device), Source.of(
        fixed, spacing_mm, fixed_mask, device
    )


def detail_mm(grid: Grid) -> float:
    """The finest spacing that matching uses of a scan with this extent."""
    return float((grid.extent_mm.prod() / SOURCE_VOXELS[grid.dims]) ** (1 / grid.dims))


def _some(array: np.ndarray) -> np.ndarray:
    return array.ravel()[:: max(1, array.size // 200_000) | 1]


def is_hounsfield(array: np.ndarray) -> bool:
    some = _some(array)
    return bool(np.mean((some > -1100) & (some < -700)) > 0.02 and some.max() > -100)


def tissue_range(array: np.ndarray) -> tuple[float, float]:
    some = _some(array)
    low = float(np.percentile(some, 0.5))
    bright = some[some > some.mean()]
    high = float(np.percentile(bright, 99) if bright.size else array.max())
    if high <= low:
        raise InputError("the image is constant, so there is nothing to align")
    return low, high


def _find_body(image: Tensor, threshold: float) -> Tensor:
    """The large connected regions above the threshold, with lungs and other holes filled."""
    tissue = blur(image, 1.0)[0, 0].numpy() > threshold
    regions, _ = ndimage.label(tissue)
    sizes = np.bincount(regions.ravel())
    sizes[0] = 0
    body = (sizes >= 0.2 * sizes.max())[regions]
    # Holes are filled plane by plane, because the field of view cuts lungs open.
    for axis in range(body.ndim) if body.ndim == 3 else [None]:
        in_plane = ndimage.generate_binary_structure(body.ndim, 1)
        if axis is not None:
            np.moveaxis(in_plane, axis, 0)[::2] = False
        gaps, count = ndimage.label(~body, in_plane)
        enclosed = np.ones(count + 1, bool)
        for side in set(range(body.ndim)) - {axis}:
            enclosed[gaps.take([0, -1], side)] = False
        body |= enclosed[gaps]
    return torch.from_numpy(body)[None, None].float()
