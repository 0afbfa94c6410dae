"""A scan made ready for matching: reduced, scaled, and with its body found."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from mdjrs.errors import InputError
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, resize
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Transform, resample, slabs

SOURCE_VOXELS = {2: 384**2, 3: 2_000_000}
# A scan that is kept fine for a small partner's sake has its body found at most this much finer.
FINEST_OUTLINE = 1.5
ANTIALIAS = 0.8  # A source is averaged over about this share of the spacing that it is read at.
AIR_HU, BONE_HU = -1024.0, 400.0
# Shares of the tissue range above which a voxel is tissue. In CT that is about -600 HU.
BODY_THRESHOLD, CT_BODY_THRESHOLD = 0.04, 0.3
# No tissue is this many times as bright as this percentile of its scan: that is a hot spot.
HOT_SPOT_TIMES, HOT_SPOT_PERCENTILE = 4, 96
# A scan has a ground if this share of its rim lies this close to one value.
GROUND_SHARE, GROUND_TOLERANCE = 2 / 3, 0.06
# A ground up to the first is noise, and one from the second is a white slide.
MOST_NOISE, LEAST_WHITE = 0.4, 0.8
GROUND_DEVIATIONS = 3.0  # Median deviations, by which tissue stands out from noise.


@dataclass(frozen=True, eq=False)
class View:
    """A source on some grid. Each tensor is shaped (batch, channels, *space)."""

    image: Tensor
    body: Tensor
    valid: Tensor  # 1 inside the field of view and the user's mask
    likeness: Tensor | None = None
    labels: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """`image` is (original - offset) / scale, unclipped, so tissue lies near 0 to 1.

    A model adds `likeness`: the scan in domain X and in domain Y, one of them synthetic.
    A guide adds `labels`: channels that tell the organs apart.
    """

    image: Tensor
    body: Tensor
    mask: Tensor | None
    grid: Grid
    offset: float
    scale: float
    likeness: Tensor | None = None
    labels: Tensor | None = None

    @classmethod
    def of(
        cls,
        scan: Scan,
        spacing_mm: float | None = None,
        mask: Scan | None = None,
        device: torch.device | None = None,
    ) -> Source:
        own_mm = detail_mm(scan.grid)
        grid = scan.grid.coarsened(spacing_mm or own_mm)
        hounsfield = is_hounsfield(scan.array)
        # Scanners pad CT with values far below air.
        image = _reduced(scan, grid, floor=AIR_HU if hounsfield else None)
        seen = None if mask is None else resample(mask, grid, labels=True).array != 0
        if seen is not None and not seen.any():
            raise InputError("the mask is empty where its scan lies")
        low, high = (AIR_HU, BONE_HU) if hounsfield else tissue_range(image[0, 0].numpy(), seen)
        image = (image - low).div_(high - low)
        outline = grid.coarsened(own_mm / FINEST_OUTLINE)
        body = _filled(_tissue(resize(image, outline.shape), hounsfield))
        layer = F.interpolate(_as_layer(body, device), grid.shape, mode="nearest-exact")
        source = cls(image.to(device), layer, None, grid, low, high - low)
        return source if seen is None else source.masked(_as_layer(seen, device))

    def masked(self, mask: Tensor) -> Source:
        """What lies outside the mask is not seen, as if it had been cut off."""
        mask = mask if self.mask is None else mask * self.mask
        body = self.body * mask
        return replace(self, mask=mask, body=body if body.any() else mask)

    def coarsened(self, spacing_mm: float) -> Source:
        """Averaged over whole voxels, so that a view of it at this spacing does not alias."""
        factors = np.maximum(np.round(ANTIALIAS * spacing_mm / self.grid.spacing_mm), 1)
        shape = tuple(np.ceil(self.grid.shape / factors).astype(int).tolist())
        if shape not in self._coarser:
            layers = {name: resize(layer, shape) for name, layer in self._layers.items()}
            self._coarser[shape] = replace(self, grid=self.grid.resized(shape), **layers)  # type: ignore[arg-type]
        return self._coarser[shape]

    def view(self, grid: Grid, transform: Transform | None = None) -> View:
        transform = transform or Transform.identity(grid.dims)
        return self.at(transform.voxels(grid, self.grid, self.image.device))

    def at(self, voxels: Tensor) -> View:
        """Read at coordinates on the source's own grid, shaped (batch, dims, *space)."""
        stack = self._stack.expand(len(voxels), *self._stack.shape[1:])
        widths = [layer.shape[1] for layer in self._layers.values()]
        found = dict(zip(self._layers, fields.sample(stack, voxels).split(widths, 1), strict=True))
        valid = fields.inside(voxels, self.grid.shape).float()
        return View(valid=valid * found.pop("mask") if "mask" in found else valid, **found)

    @property
    def _layers(self) -> dict[str, Tensor]:
        names = "image", "body", "mask", "likeness", "labels"
        return {name: layer for name in names if (layer := getattr(self, name)) is not None}

    @cached_property
    def _coarser(self) -> dict[tuple[int, ...], Source]:
        return {}

    @cached_property
    def _stack(self) -> Tensor:
        return torch.cat(list(self._layers.values()), 1)

    @cached_property
    def body_corners_mm(self) -> np.ndarray:
        """The corners of the box that holds the body."""
        (box,) = ndimage.find_objects((self.body[0, 0] > 0).cpu().numpy().view(np.uint8))
        start, shape = [side.start for side in box], tuple(side.stop - side.start for side in box)
        return self.grid.window(start, shape).corners_mm

    @cached_property
    def body_volume_mm(self) -> float:
        """In cubic millimetres, or square ones in 2D."""
        return float(self.body.sum()) * float(self.grid.spacing_mm.prod())

    def profile(self) -> np.ndarray:
        """Deciles of the body's intensities, which tell one domain from another."""
        return np.percentile(_some(self.image[self.body > 0].cpu().numpy()), range(10, 100, 10))


def sources(
    moving: Scan,
    fixed: Scan,
    moving_mask: Scan | None = None,
    fixed_mask: Scan | None = None,
    device: torch.device | None = None,
    finest_mm: float = math.inf,
) -> tuple[Source, Source]:
    if moving.grid.dims != fixed.grid.dims:
        raise InputError(
            f"the moving scan is {moving.grid.dims}D and the fixed scan is {fixed.grid.dims}D"
        )
    spacing_mm = min(detail_mm(moving.grid), detail_mm(fixed.grid), finest_mm)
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


def tissue_range(array: np.ndarray, seen: np.ndarray | None = None) -> tuple[float, float]:
    """From the background to the brightest tissue. `seen` marks where no hot spot need be."""
    some = _some(array)
    low = float(np.percentile(some, 0.5))
    high = _brightest(some) if some.max() > some.min() else float(array.max())
    usual = some if seen is None else some[_some(seen)]
    if (usual := usual[usual > low]).size:
        limit = low + HOT_SPOT_TIMES * (np.percentile(usual, HOT_SPOT_PERCENTILE) - low)
        high = _brightest(some[some <= limit]) if high > limit else high
    if high <= low:
        raise InputError("the image is constant, so there is nothing to align")
    return low, high


def _brightest(values: np.ndarray) -> float:
    return float(np.percentile(values[values > values.mean()], 99))


def _reduced(scan: Scan, grid: Grid, floor: float | None) -> Tensor:
    """Slices are averaged down a few at a time, so that a large scan is never copied whole."""
    parts = []
    for rows, _ in slabs(scan.grid):
        part = torch.from_numpy(np.ascontiguousarray(scan.array[rows], np.float32))[None]
        parts.append(resize(part if floor is None else part.clamp(min=floor), grid.shape[1:]))
    return resize(torch.cat(parts, 1)[None], grid.shape)


def _as_layer(region: np.ndarray, device: torch.device | None) -> Tensor:
    return torch.from_numpy(region)[None, None].to(device, torch.float32)


def _tissue(image: Tensor, hounsfield: bool) -> np.ndarray:
    """Where the image differs from its ground: air, or the white of a slide."""
    smooth = blur(image, 1.0)[0, 0].numpy()
    if hounsfield:
        return smooth > CT_BODY_THRESHOLD
    # The edges of a volume, like the border of a picture, are mostly ground if there is any.
    ends = np.ix_(*[[0, -1]] * (smooth.ndim - 1))
    rim = np.concatenate([np.moveaxis(smooth, a, -1)[ends].ravel() for a in range(smooth.ndim)])
    ground = np.median(rim)
    deviations = np.abs(rim - ground)
    if np.mean(deviations < GROUND_TOLERANCE) > GROUND_SHARE:
        tissue = smooth < ground - GROUND_TOLERANCE
        if ground < LEAST_WHITE:
            noise = GROUND_DEVIATIONS * np.median(deviations)
            tissue = smooth > max(ground + noise if ground < MOST_NOISE else 0, BODY_THRESHOLD)
        if tissue.any():
            return tissue
    return smooth > BODY_THRESHOLD


def _filled(tissue: np.ndarray) -> np.ndarray:
    """The large connected regions, with lungs and other holes filled."""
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
    return body
