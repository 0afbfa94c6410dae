"""Scans as the networks take them, and training pairs stored in that form."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdjrs.config.plan import PlannedData
from mdjrs.config.schema import Data
from mdjrs.data.source import Source, View
from mdjrs.data.trust import alignment_trust
from mdjrs.errors import InputError
from mdjrs.geometry.filters import blur
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Flow, Transform, points_mm, resample
from mdjrs.io.files import atomic

SIDE_MULTIPLE = 8  # The networks halve a slice three times.
LEAST_SHOWN = 0.5  # End slices that show less than this share of the fullest one are left out.
# Under this blur, in voxels, a thin thing falls below the first share. Skin stays above the second.
CLUTTER_SIGMA, CORE_SHARE, SKIN_SHARE = 2.0, 0.75, 0.15


class Layers(NamedTuple):
    """An aligned pair. Each layer is shaped (batch, channels, *space)."""

    x: Tensor
    y: Tensor
    valid: Tensor  # where both scans were taken
    body: Tensor
    trust: Tensor  # from 0 to 1: how surely the two images show the same thing
    x_organs: Tensor  # a channel for each label that trains, so usually none
    y_organs: Tensor
    motion: Tensor  # the deformation that the alignment found, in voxels, a channel an axis

    @classmethod
    def split(cls, stacked: Tensor, organs: int = 0) -> Layers:
        widths = [organs if name.endswith("_organs") else 1 for name in cls._fields[:-1]]
        return cls(*stacked.split([*widths, stacked.shape[1] - sum(widths)], 1))


def framed_corners_mm(source: Source, data: Data) -> np.ndarray:
    """Of the body; or of the whole scan, where nothing has brought the two bodies together."""
    return source.grid.corners_mm if data.align == "none" else source.body_corners_mm


def without_clutter(body: Tensor) -> Tensor:
    """A soft mask of the body and its skin, without thin things that touch it, such as a table."""
    core = blur(body, CLUTTER_SIGMA) > CORE_SHARE
    if core.sum() < body.sum() / 2:  # The body itself is thin.
        core = body > 0
    return (blur(core.float(), CLUTTER_SIGMA) / SKIN_SHARE).clamp(max=1).square()


def network_source(source: Source, data: Data) -> Source:
    """The scan in the intensities that the networks take."""
    if data.blank_background:
        source = replace(source, image=source.image * without_clutter(source.body))
    if data.intensity == "range":
        return source
    mean, deviation = float(source.image.mean()), float(source.image.std())
    return replace(
        source,
        image=(source.image - mean) / deviation,
        offset=source.offset + mean * source.scale,
        scale=source.scale * deviation,
    )


def network_grid(source: Source, data: PlannedData) -> Grid:
    """Upright, around the body, and never smaller in plane than a training slice."""
    if (dims := source.grid.dims) != len(data.spacing_mm):
        raise InputError(
            f"the model was trained on {len(data.spacing_mm)}D scans, and this one is {dims}D"
        )
    corners_mm = framed_corners_mm(source, data)
    body = Grid.covering(corners_mm, source.grid.upright_axes(), data.spacing_mm)
    plane = [
        max(least, SIDE_MULTIPLE * -(-side // SIDE_MULTIPLE))
        for least, side in zip(data.size_px, body.shape[-2:], strict=True)
    ]
    shape = (*body.shape[:-2], *plane)
    return body.window(np.subtract(body.shape, shape) / 2, shape)


def network_views(
    moving: Source, fixed: Source, transform: Transform, data: PlannedData
) -> tuple[View, View]:
    """Both scans on the fixed one's network grid."""
    grid = network_grid(fixed, data)
    x, y = (
        network_source(moving, data).view(grid, transform),
        network_source(fixed, data).view(grid),
    )
    if data.blank_background:  # A body that touches its scan's edge is smeared outwards from it.
        x = replace(x, image=x.image.min().lerp(x.image, torch.maximum(x.valid, y.body)))
        y = replace(y, image=y.image.min().lerp(y.image, y.valid))
    return x, y


def write_prepared(
    path: Path,
    moving: Source,
    fixed: Source,
    start: Transform,
    aligned: Transform,
    data: PlannedData,
    labels: tuple[Scan, Scan] | None = None,
) -> None:
    """Store `Layers` as one array, shaped (slices, layers, rows, columns)."""
    grid = network_grid(fixed, data)
    x, y = network_views(moving, fixed, aligned, data)
    points = points_mm(grid, x.image.device)
    motion = Flow.from_mm(aligned(points) - start(points), grid).field
    x_organs = y_organs = x.image.new_zeros(1, len(data.label_ids), *grid.shape)
    if labels:
        x_organs, y_organs = (
            _one_hot(resample(scan, grid, transform, labels=True), data.label_ids).to(x.image)
            for scan, transform in zip(labels, (aligned, None), strict=True)
        )
    valid, trust = x.valid * y.valid, alignment_trust(x, y)
    whole = Layers(x.image, y.image, valid, y.body, trust, x_organs, y_organs, motion)
    stacked = torch.cat(whole, 1)[0].cpu()
    slices = stacked.transpose(0, 1) if grid.dims == 3 else stacked[None]
    layers = Layers.split(slices)
    shown = (layers.valid * layers.body).sum((1, 2, 3))
    kept = (shown >= LEAST_SHOWN * shown.max()).nonzero()
    with atomic(path) as scratch:
        np.save(scratch, slices[kept.min() : kept.max() + 1].contiguous().numpy())


def _one_hot(labels: Scan, ids: list[int]) -> Tensor:
    return torch.from_numpy(np.stack([labels.array == label for label in ids]))[None]
