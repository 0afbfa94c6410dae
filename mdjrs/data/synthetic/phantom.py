"""A generated abdomen, drawn as CT and as MR, with labels and a known warp between the two."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdjrs.data.noise import node_shape, smoothed
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur
from mdjrs.geometry.grid import Grid, Scan

FIELD_OF_VIEW_MM = 400.0


@dataclass(frozen=True)
class Tissue:
    """An ellipsoid in (z, y, x), where the field of view spans -1 to 1."""

    centre: tuple[float, float, float]
    radii: tuple[float, float, float]
    hu: float
    mr: float
    label: int = 0
    wander: float = 0.03


# Later tissues cover earlier ones. Liver and spleen are alike in CT and far apart in MR, and
# bone and fat are the other way round, so no map of intensities turns one scan into the other.
TISSUES = {
    "fat": Tissue((0, 0, 0), (3, 0.62, 0.82), -100, 130, wander=0),
    "muscle": Tissue((0, 0, 0), (2.8, 0.55, 0.75), 50, 260, wander=0),
    "inner fat": Tissue((0, -0.02, 0), (2.5, 0.46, 0.68), -90, 110, wander=0),
    "liver": Tissue((0.1, -0.1, -0.36), (0.7, 0.27, 0.25), 110, 330, 1),
    "vein": Tissue((0.1, -0.12, -0.36), (0.4, 0.04, 0.06), 190, 900),
    "stomach": Tissue((0.2, -0.26, 0.2), (0.4, 0.12, 0.19), 15, 980),
    "gas": Tissue((0.2, -0.31, 0.2), (0.25, 0.04, 0.08), -900, 20),
    "spleen": Tissue((0.15, 0.04, 0.5), (0.5, 0.19, 0.11), 115, 760, 2),
    "right kidney": Tissue((-0.2, 0.27, -0.28), (0.55, 0.11, 0.1), 180, 620, 3),
    "left kidney": Tissue((-0.15, 0.25, 0.27), (0.55, 0.11, 0.1), 180, 620, 4),
    "spine": Tissue((0, 0.3, 0), (3, 0.12, 0.11), 420, 140, wander=0),
    "aorta": Tissue((0, 0.08, 0.05), (3, 0.05, 0.05), 210, 40, wander=0.01),
}


@dataclass(frozen=True, eq=False)
class GeneratedPair:
    moving: Scan
    fixed: Scan
    moving_labels: Scan
    fixed_labels: Scan
    field: Tensor  # The true warp, in voxels.


def smooth_noise(
    rng: np.random.Generator, channels: int, nodes: int, shape: tuple[int, ...]
) -> Tensor:
    """Noise of deviation about 1 that varies `nodes` times across the longest side."""
    white = rng.standard_normal((1, channels, *node_shape(nodes, shape)), np.float32)
    return smoothed(torch.from_numpy(white), shape)


def phantom(seed: int | tuple[int, ...], shape: tuple[int, ...] = (128, 128)) -> GeneratedPair:
    """One patient. The moving scan is CT in HU and the fixed scan is MR."""
    rng, dims = np.random.default_rng(seed), len(shape)
    velocity = 0.035 * smooth_noise(rng, dims, 3, shape) + 0.025 * smooth_noise(rng, dims, 6, shape)
    velocity = velocity + fields.per_axis(rng.uniform(-0.03, 0.03, dims).tolist(), velocity)
    half = fields.per_axis([side / 2 for side in shape], velocity)
    field = fields.integrate(velocity * 1.6 * half)
    # Bending space turns the ellipsoids into this patient's own organs.
    build = (fields.identity(shape) + 0.5) / half - 1 + 0.02 * smooth_noise(rng, dims, 7, shape)
    build = build * rng.uniform(0.97, 1.1)
    places = torch.cat([build, fields.warp(build, field)])
    images = torch.tensor([-1000.0, 0.0]).view(2, *[1] * dims).repeat(1, *shape)
    labels = torch.zeros(2, *shape, dtype=torch.uint8)
    for name, tissue in TISSUES.items():
        centre = np.array(tissue.centre[-dims:]) + rng.uniform(-1, 1, dims) * tissue.wander
        radii = np.array(tissue.radii[-dims:]) * (1 + rng.uniform(-4, 4, dims) * tissue.wander)
        offsets = (places - fields.per_axis(centre.tolist(), places)) / fields.per_axis(
            radii.tolist(), places
        )
        within = offsets.square().sum(1) < 1
        images[0][within[0]] = tissue.hu + rng.normal(0, 6)
        images[1][within[1]] = tissue.mr * rng.uniform(0.9, 1.1)
        if name != "vein":
            labels[within] = tissue.label
    ct, mr = blur(images[:, None], 0.6)[:, 0].numpy()
    shading = (0.1 * smooth_noise(rng, 1, 2, shape)).exp()[0, 0].numpy()
    ct = ct + rng.normal(0, 10, shape)
    mr = np.hypot(mr * shading + rng.normal(0, 12, shape), rng.normal(0, 12, shape))
    grid = Grid.regular(shape, FIELD_OF_VIEW_MM / np.array(shape))
    arrays = ct.round().astype(np.int16), mr.round().astype(np.int16), *labels.numpy()
    moving, fixed, moving_labels, fixed_labels = (Scan(array, grid) for array in arrays)
    return GeneratedPair(moving, fixed, moving_labels, fixed_labels, field)
