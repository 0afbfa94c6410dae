"""What a domain's scans look like, by which a model tells its two domains apart."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike

from mdjrs.config.plan import PlannedData
from mdjrs.data.prepare import network_grid, network_source
from mdjrs.data.source import AIR_HU, Source
from mdjrs.geometry.filters import blur
from mdjrs.networks.layers import as_slices

# A few training scans may happen to be more alike than their domain's are.
LEAST_SPREAD, LEAST_TEXTURE_SPREAD = 0.06, 0.31
BINS = (8, 6)  # Of brightness, and of roughness.
# Roughness is local deviation over brightness plus DARK, and the last bin ends at ROUGHEST.
DARK, ROUGHEST = 0.1, 0.3
CLIPPED_VOXELS = 10
CLIPPING = 2.2  # The strangeness that it adds: too little by itself to make a scan foreign.


@dataclass(frozen=True, eq=False)
class Traits:
    """One scan's, each measured once however many looks it is compared with."""

    source: Source
    data: PlannedData

    @property
    def is_ct(self) -> bool:
        return self.source.offset == AIR_HU

    @cached_property
    def profile(self) -> np.ndarray:
        return self.source.profile()

    @cached_property
    def is_clipped(self) -> bool:
        """Whether many voxels share the highest value, as bones do in a windowed CT."""
        image = self.source.image
        return not self.is_ct and int((image > image.max() - 1e-4).sum()) >= CLIPPED_VOXELS

    @cached_property
    def texture(self) -> np.ndarray:
        """The root of the body's joint histogram of brightness and roughness.

        A windowed CT can have an MR's deciles, but its bright organs are smooth.
        """
        grid = network_grid(self.source, self.data)
        view = self.source.coarsened(self.data.spacing_mm[-1]).view(grid)
        image, body = as_slices(view.image), as_slices(view.body * view.valid) > 0.5
        brightness = blur(image, 1.0).clamp(0, 1)
        roughness = blur((image - brightness).square(), 1.0).sqrt() / (brightness + DARK)
        values = torch.stack([brightness[body], (roughness[body] / ROUGHEST).clamp(max=1)], 1)
        counts, _ = np.histogramdd(values.cpu().numpy(), BINS, [(0, 1), (0, 1)])
        return np.sqrt(counts / max(counts.sum(), 1)).ravel()


@dataclass(frozen=True)
class Look:
    """What is typical of one domain's training scans."""

    offset: float  # With `scale`, from network values to real units.
    scale: float
    tissue_range: list[float]  # In real units.
    profile: list[float]  # The body's deciles.
    spread: float = LEAST_SPREAD  # How far from `profile` a training scan's deciles may lie.
    texture: list[float] = field(default_factory=list)  # A model of format 1 has none.
    texture_spread: float = LEAST_TEXTURE_SPREAD
    clipped: bool = True  # Whether a training scan may have been.

    @classmethod
    def of(cls, sources: Sequence[Source], data: PlannedData) -> Look:
        scaled = [network_source(source, data) for source in sources]
        offset, scale = np.median([(source.offset, source.scale) for source in scaled], axis=0)
        tissue = np.median([(s.offset, s.offset + s.scale) for s in sources], axis=0)
        scans = [Traits(source, data) for source in sources]
        profiles = np.array([scan.profile for scan in scans])
        textures = np.array([scan.texture for scan in scans])
        profile, texture = np.median(profiles, axis=0), np.median(textures, axis=0)
        return cls(
            float(offset),
            float(scale),
            tissue.tolist(),
            profile.tolist(),
            max(float(np.abs(profiles - profile).mean(1).max()), LEAST_SPREAD),
            texture.tolist(),
            max(float(np.linalg.norm(textures - texture, axis=1).max()), LEAST_TEXTURE_SPREAD),
            any(scan.is_clipped for scan in scans),
        )

    @property
    def is_ct(self) -> bool:
        return self.tissue_range[0] == AIR_HU

    def strangeness(self, scan: Traits) -> float:
        """About 1 or less for a scan of this domain. Only CT is like CT."""
        if scan.is_ct != self.is_ct:
            return math.inf
        gap = self._gap(scan.profile, scan.texture if self.texture else [])
        return gap + CLIPPING * (scan.is_clipped and not self.clipped)

    def resembles(self, other: Look) -> bool:
        """Whether the other domain's typical scan could be one of this domain's."""
        return self.is_ct == other.is_ct and self._gap(other.profile, other.texture) <= 1

    def _gap(self, profile: ArrayLike, texture: Iterable[float]) -> float:
        by_profile = np.abs(np.subtract(profile, self.profile)).mean() / self.spread
        return max(float(by_profile), (math.dist(texture, self.texture) / self.texture_spread) ** 2)
