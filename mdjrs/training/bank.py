"""Prepared pairs, and the cuts of them that batches are made from."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mdjrs.config.plan import PlannedData
from mdjrs.config.schema import Augment
from mdjrs.data.augment import make_batch
from mdjrs.data.batch import Batch, Draw
from mdjrs.data.prepare import Layers

Fetched = TypeVar("Fetched")
Cuts = dict[str, Tensor]  # By role, each shaped (count, layers, depth, rows, columns).
GPU_SHARE, CPU_BYTES = 0.25, 256 << 20  # The most that the pairs may take to stay in memory.
NEIGHBOURS = (-2, -1, 1, 2)


class PairBank:
    """The pairs live on the device if they fit. Otherwise their files are mapped."""

    def __init__(self, files: Sequence[Path], device: torch.device, mix_subjects: bool) -> None:
        self.files, self.device = files, device
        self.mix_subjects = mix_subjects  # Take X and Y from different files, for an image list.
        shapes = [np.load(file, mmap_mode="r").shape for file in files]
        self.depths = [shape[0] for shape in shapes]
        self.plane = np.max([shape[-2:] for shape in shapes], axis=0).tolist()
        room = (
            GPU_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else CPU_BYTES
        )
        fits = torch.float32.itemsize * sum(map(math.prod, shapes)) <= room
        self.resident = [torch.from_numpy(np.load(f)).to(device) for f in files] if fits else None

    def cuts(self, draw: Draw, rng: np.random.Generator) -> Cuts:
        """On the device if the pairs are, and else on the host."""
        own, stranger, other = rng.integers(len(self.files), size=(3, draw.count)).tolist()
        heights, still = rng.random(draw.count), np.zeros(draw.count, int)
        picks = {"own": (own, still)}
        if self.mix_subjects:
            picks["stranger"] = stranger, still
        if draw.partner == "subjects":
            picks["partner"] = other, still
        elif draw.partner == "neighbour":
            picks["partner"] = own, rng.choice(NEIGHBOURS, draw.count)
        depths = [draw.depth or 1] * draw.count
        return {
            role: torch.stack(list(map(self._cut, pairs, heights, offsets, depths)))
            for role, (pairs, offsets) in picks.items()
        }

    def batch(
        self, draw: Draw, rng: np.random.Generator, data: PlannedData, augment: Augment
    ) -> Batch:
        """One batch on the device, for use outside a step."""
        cuts = {role: cut.to(self.device) for role, cut in self.cuts(draw, rng).items()}
        return make_batch(cuts, draw, data, augment)

    def _cut(self, pair: int, height: float, offset: int, depth: int) -> Tensor:
        """`depth` slices, padded to the bank's plane. Those past the pair's end are not valid."""
        last_start = max(self.depths[pair] - depth, 0)
        start = min(max(int(height * (last_start + 1) + offset), 0), last_start)
        wanted = slice(start, start + depth)
        if self.resident:
            slices = self.resident[pair][wanted]
        else:
            slices = torch.from_numpy(np.array(np.load(self.files[pair], mmap_mode="r")[wanted]))
        gaps = np.subtract([depth, *self.plane], [len(slices), *slices.shape[2:]]).tolist()
        padding = [side for gap in reversed(gaps) for side in (gap // 2, gap - gap // 2)]
        cut = F.pad(slices.transpose(0, 1), padding, mode="replicate")
        if missing := gaps[0]:
            valid = Layers.split(cut[None]).valid[0, 0]
            valid[: missing // 2].zero_()
            valid[missing // 2 + len(slices) :].zero_()
        return cut


class ReadAhead(Generic[Fetched]):
    """Gives `fetch(step)`, and starts on the next step's meanwhile."""

    def __init__(self, fetch: Callable[[int], Fetched]) -> None:
        self.fetch, self.reader = fetch, ThreadPoolExecutor(1)
        self.coming: dict[int, Future[Fetched]] = {}

    def __call__(self, step: int) -> Fetched:
        fetched = self.coming[step].result() if step in self.coming else self.fetch(step)
        self.coming = {step + 1: self.reader.submit(self.fetch, step + 1)}
        return fetched
