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
from mdjrs.data.source import Source
from mdjrs.geometry.grid import Grid
from mdjrs.geometry.transform import Flow, Transform, points_mm
from mdjrs.io.files import atomic

SIDE_MULTIPLE = 8  # The networks halve a slice three times.
LEAST_SHOWN = 0.5  # End slices that show less than this share of the fullest one are left out.


class Layers(NamedTuple):
    """An aligned pair. Each layer is shaped (batch, 1, *space), and `motion` has one an axis."""

    x: Tensor
    y: Tensor
    valid: Tensor  # where both scans were taken
    body: Tensor
    motion: Tensor  # the deformation that the alignment found, in voxels

    @classmethod
    def split(cls, stacked: Tensor) -> Layers:
        return cls(*stacked.tensor_split(tuple(range(1, len(cls._fields))), dim=1))


def framed_corners_mm(source: Source, data: Data) -> np.ndarray:
    """Of the body; or of the whole scan, where nothing has brought the two bodies together."""
    return source.grid.corners_mm if data.align == "none" else source.body_corners_mm


def network_source(source: Source, data: Data) -> Source:
    """The scan in the intensities that the networks take."""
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
    corners_mm = framed_corners_mm(source, data)
    body = Grid.covering(corners_mm, source.grid.upright_axes(), data.spacing_mm)
    plane = [
        max(least, SIDE_MULTIPLE * -(-side // SIDE_MULTIPLE))
        for least, side in zip(data.size_px, body.shape[-2:], strict=True)
    ]
    shape = (*body.shape[:-2], *plane)
    return body.window(np.subtract(body.shape, shape) / 2, shape)


def write_prepared(
    path: Path,
    moving: Source,
    fixed: Source,
    start: Transform,
    aligned: Transform,
    data: PlannedData,
) -> None:
    """Store `Layers` as one array, shaped (slices, layers, rows, columns)."""
    grid = network_grid(fixed, data)
    x, y = network_source(moving, data).view(grid, aligned), network_source(fixed, data).view(grid)
    points = points_mm(grid, x.image.device)
    motion = Flow.from_mm(aligned(points) - start(points), grid).field
    stacked = torch.cat(Layers(x.image, y.image, x.valid * y.valid, y.body, motion), 1)[0].cpu()
    slices = stacked.transpose(0, 1) if grid.dims == 3 else stacked[None]
    layers = Layers.split(slices)
    shown = (layers.valid * layers.body).sum((1, 2, 3))
    kept = (shown >= LEAST_SHOWN * shown.max()).nonzero()
    with atomic(path) as scratch:
        np.save(scratch, slices[kept.min() : kept.max() + 1].contiguous().numpy())
