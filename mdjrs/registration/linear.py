"""Linear alignment: an exhaustive search for the translation, then an affine fit."""

import numpy as np
import torch
from torch import Tensor

from mdjrs.data.source import Source
from mdjrs.geometry import fields
from mdjrs.geometry.grid import Grid, apply_affine, homogeneous
from mdjrs.geometry.transform import Transform
from mdjrs.registration.descent import descend
from mdjrs.registration.pair import Features, Pair, working_spacing_mm

AFFINE_STRIDES, AFFINE_STEPS, AFFINE_RATE = (4, 2), 30, 0.15
STRAIN_COST = 0.03  # Stretching is charged for, and rotation is free.


def find_translation(moving: Source, fixed: Source) -> Transform:
    """Try every shift at once, by FFT. The scans' origins play no part."""
    axes, spacing_mm = fixed.grid.upright_axes(), working_spacing_mm(moving, fixed)
    grids, layers = [], []
    for source in (moving, fixed):
        grid = Grid.covering(source.body_corners_mm, axes, spacing_mm, multiple=2)
        features = Features.of(source.view(grid)).shrunk(2)
        weight = (features.body * features.valid)[0]
        mean = (features.values[0] * weight).flatten(1).sum(1) / weight.sum()
        centred = features.values[0] - mean.view(-1, *[1] * grid.dims)
        grids.append(grid.resized(weight.shape[1:]))
        layers.append(torch.cat([weight, centred * weight]))
    shape = [a + b for a, b in zip(grids[0].shape, grids[1].shape, strict=True)]
    space = list(range(-len(shape), 0))
    spectra = [torch.fft.rfftn(layer, shape, space) for layer in layers]
    product = spectra[0] * spectra[1].conj()
    overlap, agreement = torch.fft.irfftn(
        torch.stack([product[0], product[1:].sum(0)]), shape, space
    )
    # Dividing by the root of the overlap weighs a match by its evidence.
    score = agreement / overlap.clamp(min=0.3 * float(overlap.max())).sqrt()
    peak = _peak(score.cpu().numpy())
    shift = np.where(peak < grids[0].shape, peak, peak - shape)
    offset_mm = apply_affine(grids[0].affine, shift) - grids[1].affine[:-1, -1]
    return Transform(homogeneous(np.eye(len(shape)), offset_mm))


def _peak(score: np.ndarray) -> np.ndarray:
    """The maximum of a periodic array, between voxels, by a parabola along each axis."""
    best = np.array(np.unravel_index(score.argmax(), score.shape))
    steps = np.eye(score.ndim, dtype=int)
    before, after = (score[*((best + sign * steps) % score.shape).T] for sign in (-1, 1))
    return best + 0.5 * (after - before) / np.maximum(2 * score.max() - before - after, 1e-12)


def fit_affine(pair: Pair, start: Transform, moved: Features) -> Transform:
    """Descend on the feature distance, coarse to fine."""
    transform = start
    for level, factor in enumerate(AFFINE_STRIDES):
        moved = pair.moved(transform) if level else moved
        source, target = moved.shrunk(factor), pair.target.shrunk(factor)
        grid = pair.grid.resized(target.body.shape[2:])
        step = _fit_in_voxels(source, target)
        transform = Transform(transform.matrix @ grid.affine @ step @ grid.inverse)
    return transform


def _fit_in_voxels(moved: Features, target: Features) -> np.ndarray:
    weight = (target.body * target.valid)[0, 0]
    points = (weight > 0.5).nonzero().T[None].float()
    points = points[..., :: max(1, points.shape[2] // 6000) | 1]
    wanted = fields.sample(target.values, points)
    centre = points.mean(2, keepdim=True)
    radius = (points - centre).square().mean().sqrt()
    lever = torch.cat([(points - centre) / radius, torch.ones_like(points[:, :1])], 1)
    layers = torch.cat([moved.valid, moved.values], 1)

    def cost(motion: Tensor) -> Tensor:
        found = fields.sample(layers, points + motion @ lever)
        seen = found[:, :1].detach()
        strain = motion[:, :-1] + motion[:, :-1].T
        distance = (seen * (found[:, 1:] - wanted).square()).mean()
        return distance + STRAIN_COST * (strain / radius).square().sum()

    dims = points.shape[1]
    motion = (
        descend(cost, points.new_zeros(dims, dims + 1), AFFINE_STEPS, AFFINE_RATE)
        .cpu()
        .double()
        .numpy()
    )
    linear = motion[:, :-1] / float(radius)
    offset = motion[:, -1] - linear @ centre.flatten().cpu().numpy()
    return homogeneous(np.eye(dims) + linear, offset)
