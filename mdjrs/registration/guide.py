"""Label maps as features, for a user who asks to be guided by them."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from mdjrs.data.source import Source
from mdjrs.errors import InputError
from mdjrs.geometry.filters import resize
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.transform import resample

MOST_CHANNELS = 8
OVERSAMPLING = 2  # Labels are read this much finer than the source, so that edges stay in place.


def shared_ids(moving: Scan, fixed: Scan) -> tuple[int, ...]:
    """A label that only one side has is left out."""
    ids = np.setdiff1d(np.intersect1d(moving.array, fixed.array), [0])
    if not ids.size:
        raise InputError("the two label maps have no label in common, so they cannot guide")
    return tuple(int(label) for label in ids)


def with_labels(source: Source, labels: Scan, ids: tuple[int, ...]) -> Source:
    """Each label gets a unit vector: a channel of its own, or if they are many a random one."""
    codes = torch.eye(len(ids))
    if len(ids) > MOST_CHANNELS:
        chance = torch.Generator().manual_seed(0)
        codes = F.normalize(torch.randn(len(ids), MOST_CHANNELS, generator=chance))
    native = source.grid.extent_mm / labels.grid.spacing_along(source.grid.axes)
    sides = np.clip(native.round(), source.grid.shape, np.multiply(source.grid.shape, OVERSAMPLING))
    found = resample(labels, source.grid.resized(tuple(map(int, sides))), labels=True).array
    rows = torch.from_numpy(np.where(np.isin(found, ids), np.searchsorted(ids, found) + 1, 0))
    channels = [
        resize(code[rows][None, None], source.grid.shape) for code in F.pad(codes.T, (1, 0))
    ]
    return replace(source, labels=torch.cat(channels, 1).to(source.image.device))
