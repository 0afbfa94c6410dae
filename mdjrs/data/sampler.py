"""Augmented batches from prepared pairs. Files are mapped, so memory does not grow with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mdjrs.config.schema import Augment
from mdjrs.data.prepare import BODY, IMAGES, MOTION, VALID
from mdjrs.data.synthetic.phantom import smooth_noise
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur, shrink
from mdjrs.geometry.grid import homogeneous


@dataclass(frozen=True, eq=False)
class Batch:
    """Images are shaped (2, batch, 1, *space): the moving domain X, then the fixed domain Y."""

    images: Tensor
    tinted: Tensor  # `images` with other gamma, gain and shading
    valid: Tensor  # where both scans were taken
    body: Tensor
    partners: Tensor  # a second real image of each domain; `tinted` if none was asked for
    field: Tensor | None  # what aligns `partners` to `images`, where that is known


@dataclass(frozen=True)
class Sampler:
    files: Sequence[Path]
    size_px: tuple[int, int]
    augment: Augment
    device: torch.device
    mix_subjects: bool = False  # Take X and Y from different files, for an image list.

    def draw(
        self,
        rng: np.random.Generator,
        count: int,
        depth: int | None = None,
        partner: str | None = None,
    ) -> Batch:
        """`count` slices, or slabs of `depth` slices. `partner` is a `feedback.real_pair`."""
        samples, others = [], []
        for _ in range(count):
            volume, height, placement = self._volume(rng), rng.random(), self._placement(rng)
            samples.append(self._cut(volume, height, depth, placement))
            if self.mix_subjects:
                samples[-1][0] = self._cut(self._volume(rng), height, depth, placement)[0]
            if partner == "neighbour":
                others.append(
                    self._cut(volume, height, depth, placement, int(rng.choice([-2, -1, 1, 2])))
                )
            elif partner == "subjects":
                others.append(self._cut(self._volume(rng), height, depth, placement))
        layers = torch.stack(samples)
        images, valid, field = layers[:, IMAGES], layers[:, VALID, None], None
        tinted = partners = self._tint(rng, images)
        if others:
            partners = torch.stack(others)[:, IMAGES]
        elif partner == "warp":
            field, backward = self._warps(rng, layers[:, MOTION])
            partners = fields.warp(tinted, backward)
            shape = field.shape[2:]
            valid = valid * fields.inside(fields.identity(shape, self.device) + field, shape)
        images, tinted, partners = (
            t.transpose(0, 1)[:, :, None].contiguous() for t in (images, tinted, partners)
        )
        return Batch(images, tinted, valid, layers[:, BODY, None], partners, field)

    def _volume(self, rng: np.random.Generator) -> np.ndarray:
        return np.load(self.files[int(rng.integers(len(self.files)))], mmap_mode="r")

    def _placement(self, rng: np.random.Generator) -> Tensor:
        """Where a training slice's pixels lie, measured from a prepared slice's centre."""
        angle, zoom = (
            math.radians(self.augment.rotation_deg) * rng.uniform(-1, 1),
            self.augment.zoom,
        )
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        linear, half = turn * (1 + zoom * rng.uniform(-1, 1, 2)), (np.array(self.size_px) - 1) / 2
        matrix = homogeneous(linear, zoom * half * rng.uniform(-1, 1, 2) - linear @ half)
        return fields.map_points(matrix, fields.identity(self.size_px, self.device))

    def _cut(
        self, volume: np.ndarray, height: float, depth: int | None, placement: Tensor, step: int = 0
    ) -> Tensor:
        count = depth or 1
        wanted = math.floor(height * (len(volume) - count + 1)) + step + np.arange(count)
        taken = wanted.clip(0, len(volume) - 1)
        slices = torch.from_numpy(volume[taken]).to(self.device, non_blocking=True)
        centre = fields.per_axis([(side - 1) / 2 for side in slices.shape[2:]], placement)
        slices = fields.sample(slices, (placement + centre).expand(count, -1, -1, -1))
        if depth is None:
            return slices[0]
        slices[np.flatnonzero(wanted != taken), VALID] = 0
        return slices.transpose(0, 1)

    def _tint(self, rng: np.random.Generator, images: Tensor) -> Tensor:
        if not self.augment.gamma:
            return images
        count, spread = len(images) * 2, self.augment.gamma
        draws = torch.from_numpy(rng.uniform(-spread, spread, (2, count)).astype(np.float32))
        gamma, gain = draws.to(self.device).exp().view(2, -1, 2, *[1] * (images.ndim - 2))
        shading = (
            smooth_noise(rng, count, 3, tuple(images.shape[2:])).to(self.device).view_as(images)
        )
        return images.sign() * images.abs() ** gamma * gain * (0.4 * spread * shading).exp()

    def _warps(self, rng: np.random.Generator, motion: Tensor) -> tuple[Tensor, Tensor]:
        """A warp and its inverse: some of the motion that this patient really made, and noise."""
        shape, count = motion.shape[2:], len(motion)
        motion = shrink(motion[:, -len(shape) :], 4)
        coarse, channels = tuple(motion.shape[2:]), count * len(shape)
        noise = smooth_noise(rng, channels, 3, coarse) + 0.6 * smooth_noise(
            rng, channels, 8, coarse
        )
        amounts = torch.from_numpy(
            rng.uniform((-1.3, 0.1), (1.3, 1.1), (count, 2)).astype(np.float32)
        )
        real, random = amounts.to(self.device).T.view(2, count, *[1] * (motion.ndim - 1))
        velocity = real * blur(motion, 0.5) + random * self.augment.warp_px * noise.to(
            self.device
        ).view_as(motion)
        velocity = velocity * fields.per_axis(
            [a / b for a, b in zip(coarse, shape, strict=True)], velocity
        )
        forward, backward = fields.resize_field(
            fields.integrate(torch.cat([velocity, -velocity]), 5), shape
        ).chunk(2)
        return forward, backward
