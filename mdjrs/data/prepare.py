"""Training pairs, aligned without labels and put on the networks' grid."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from mdjrs.config.schema import Data
from mdjrs.data.source import Source
from mdjrs.geometry.grid import Grid
from mdjrs.geometry.transform import Flow, Transform, points_mm
from mdjrs.io.files import atomic

# The channels of a prepared pair. MOTION is the deformation that the alignment found.
IMAGES, VALID, BODY, MOTION = slice(0, 2), 2, 3, slice(4, None)


def _corners_mm(source: Source, data: Data) -> np.ndarray:
    """Of the body; or of the whole scan, where nothing has brought the two bodies together."""
    return source.grid.corners_mm if data.align == "none" else source.body_corners_mm


def derive_layout(data: Data, sources: Sequence[Source]) -> Data:
    """Fill in the spacing and size from typical bodies."""
    axes = [source.grid.upright_axes() for source in sources]
    extents_mm = [
        np.ptp(_corners_mm(s, data) @ a, axis=0)[-2:] for s, a in zip(sources, axes, strict=True)
    ]
    native_mm = np.median(
        [s.grid.spacing_along(a) for s, a in zip(sources, axes, strict=True)], axis=0
    )
    # Extents run between pixel centres, so a whole scan needs one pixel more; a body, some air.
    margin = data.resolution_px / (data.resolution_px - 1) if data.align == "none" else 1.05
    extent_mm = margin * np.median(extents_mm, axis=0)
    fitting_mm = math.ceil(1000 * extent_mm.max() / data.resolution_px) / 1000
    in_plane = max(fitting_mm, round(float(native_mm[-2:].min()), 3))
    spacing_mm = data.spacing_mm or [2 * in_plane, in_plane, in_plane][-len(native_mm) :]
    rows, columns = (max(32, 8 * int(np.ceil(n / 8 - 0.01))) for n in extent_mm / spacing_mm[-2:])
    return data.model_copy(
        update={"spacing_mm": spacing_mm, "size_px": data.size_px or (rows, columns)}
    )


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


def network_grid(source: Source, data: Data) -> Grid:
    """Upright, around the body, and never smaller in plane than a training slice."""
    assert data.spacing_mm
    assert data.size_px
    body = Grid.covering(_corners_mm(source, data), source.grid.upright_axes(), data.spacing_mm)
    plane = [
        max(least, 8 * -(-side // 8))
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
    data: Data,
) -> None:
    """Store a (slices, channels, rows, columns) array."""
    grid = network_grid(fixed, data)
    x, y = network_source(moving, data).view(grid, aligned), network_source(fixed, data).view(grid)
    points = points_mm(grid, x.image.device)
    motion = Flow.from_mm(aligned(points) - start(points), grid).field
    valid = x.valid * y.valid
    layers = torch.cat([x.image, y.image, valid, y.body, motion], 1)[0].cpu()
    slices = layers.transpose(0, 1) if grid.dims == 3 else layers[None]
    shown = (slices[:, VALID] * slices[:, BODY]).sum((1, 2))
    kept = (shown >= 0.5 * shown.max()).nonzero()
    with atomic(path) as scratch:
        np.save(scratch, slices[kept.min() : kept.max() + 1].contiguous().numpy())
