"""Label-free scores: how well MIND features correlate once a transform has been applied."""

from dataclasses import dataclass

import numpy as np
import torch

from mdjrs.geometry.transform import Transform
from mdjrs.registration.features import MIND, Layers, stacked_views
from mdjrs.registration.match import correlation, grouped
from mdjrs.registration.pair import SKETCH, Pair


@dataclass(frozen=True)
class Scores:
    by_stage: dict[str, float]
    overlap: float  # The share of the smaller body that both scans show in the end.


def score_stages(pairs: list[Pair], stages: list[dict[str, Transform]]) -> list[Scores]:
    """All of a pair's stages are scored on one grid, and by MIND alone, so that they compare."""
    items = list(zip(pairs, stages, strict=True))
    return grouped(items, lambda item: item[0].grid(SKETCH).shape, _score)


def _score(items: list[tuple[Pair, dict[str, Transform]]]) -> list[Scores]:
    views = []
    for pair, stages in items:
        grid = pair.grid(SKETCH)
        moving, fixed = (s.coarsened(grid.spacing_mm.min()) for s in (pair.moving, pair.fixed))
        device = moving.image.device
        voxels = [transform.voxels(grid, moving.grid, device) for transform in stages.values()]
        views += [fixed.view(grid), moving.at(torch.cat(voxels))]
    layers = Layers.of(stacked_views(views), (MIND,))
    both = layers.map(lambda layer: layer.flatten(2).unflatten(0, (len(items), -1)))
    fixed_layers, moved = both.map(lambda layer: layer[:, :1]), both.map(lambda layer: layer[:, 1:])
    weight = fixed_layers.body * fixed_layers.valid * moved.valid
    scores = correlation(moved.features[MIND], fixed_layers.features[MIND], weight).tolist()
    shared_voxels = weight[:, -1].sum((1, 2)).tolist()
    found = []
    for (pair, stages), row, voxels in zip(items, scores, shared_voxels, strict=True):
        smaller_mm = min(pair.moving.body_volume_mm, pair.fixed.body_volume_mm)
        overlap = voxels * np.prod(pair.grid(SKETCH).spacing_mm) / smaller_mm
        found.append(Scores(dict(zip(stages, row, strict=True)), float(overlap)))
    return found
