"""The σp thesis's test images: three simple shapes, and the same under a fold-free warp."""

import numpy as np
import torch
import torch.nn.functional as F

from mdjrs.data.synthetic.phantom import GeneratedPair
from mdjrs.geometry import fields
from mdjrs.geometry.grid import Grid, Scan


def shapes(seed: int | tuple[int, ...], side_px: int = 64) -> GeneratedPair:
    rng, shape = np.random.default_rng(seed), (side_px, side_px)
    places = (fields.identity(shape)[0].movedim(0, -1).numpy() + 0.5) / side_px
    labels = np.zeros(shape, np.uint8)
    for label in (1, 2, 3):
        kind, angle = rng.choice(["rectangle", "circle", "ellipse"]), rng.uniform(0, np.pi)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        shear = np.array([[1, rng.uniform(-0.3, 0.3)], [0, 1]])
        radii = rng.uniform(0.08, 0.2, 1 if kind == "circle" else 2)
        offsets = (places - rng.uniform(0.28, 0.72, 2)) @ turn @ shear / radii
        labels[np.linalg.norm(offsets, np.inf if kind == "rectangle" else 2, axis=-1) < 1] = label
    greys = np.append(0, rng.permutation([rng.uniform(0.25, 0.45), rng.uniform(0.55, 0.8), 1]))
    template = torch.from_numpy(greys[labels] / greys[labels].max()).float()[None, None]
    while True:
        moves = rng.uniform(-1, 1, (1, 2, 5, 5)) * rng.uniform(0.08, 0.2) * side_px
        field = F.interpolate(
            torch.from_numpy(moves).float(), shape, mode="bicubic", align_corners=True
        )
        if fields.jacobian_determinant(field).min() > 0:
            break
    moved_labels = fields.warp(
        torch.from_numpy(labels).float()[None, None], field, "nearest"
    ).byte()
    arrays = (
        template[0, 0].numpy(),
        fields.warp(template, field)[0, 0].numpy(),
        labels,
        moved_labels[0, 0].numpy(),
    )
    moving, fixed, moving_labels, fixed_labels = (
        Scan(array, Grid.regular(shape)) for array in arrays
    )
    return GeneratedPair(moving, fixed, moving_labels, fixed_labels, field)
