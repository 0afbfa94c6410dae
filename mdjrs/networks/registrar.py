"""The two-scale diffeomorphic registrar R."""

import math

import torch
from torch import Tensor, nn

from mdjrs.geometry import fields
from mdjrs.geometry.filters import shrink
from mdjrs.networks.correlation import Correlation
from mdjrs.networks.unets import PoolingUNet, VoxelMorphUNet

BACKBONES = {"voxelmorph": VoxelMorphUNet, "unet": PoolingUNet}


class Level(nn.Module):
    """One network, from a pair of images to the field between them."""

    def __init__(
        self,
        backbone: str,
        dims: int,
        channels: int,
        width: int,
        stride: int,
        squarings: int,
        radius: int,
    ) -> None:
        super().__init__()
        self.stride, self.squarings = stride, squarings
        self.correlation = Correlation(dims, radius) if radius else None
        hints = self.correlation.channels if self.correlation else 0
        self.unet = BACKBONES[backbone](dims, 2 * channels + hints, width)

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        inputs = shrink(torch.cat([moving, fixed], 1), self.stride)
        if self.correlation:
            inputs = torch.cat([inputs, self.correlation(moving, fixed, inputs.shape[2:])], 1)
        field = self.unet(inputs)
        if self.squarings:
            field = fields.integrate(field, self.squarings)
        return fields.resize_field(field, fixed.shape[2:])


class Registrar(nn.Module):
    """g0 aligns the pair at half resolution, and g1 aligns what is left at full resolution."""

    def __init__(
        self,
        dims: int = 2,
        width: int = 16,
        multiscale: bool = True,
        diffeomorphic: bool = True,
        squarings: int = 7,
        stride: int = 2,
        correlation: bool = True,
        backbone: str = "voxelmorph",
        channels: int = 1,
    ) -> None:
        super().__init__()

        def level(width: int, radius: int) -> Level:
            steps = squarings if diffeomorphic else 0
            return Level(
                backbone, dims, channels, width, stride, steps, radius if correlation else 0
            )

        # Parameters go with the square of the width, so this gives g0 half as many.
        self.coarse = level(round(width / math.sqrt(2)), radius=2) if multiscale else None
        self.fine = level(width, radius=1)

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        return self.scales(moving, fixed)[-1]

    def scales(self, moving: Tensor, fixed: Tensor) -> list[Tensor]:
        """The field at each scale, coarsest first. The last is the whole field."""
        if self.coarse is None:
            return [self.fine(moving, fixed)]
        coarse = self.coarse(shrink(moving, 2), shrink(fixed, 2))
        first = fields.resize_field(coarse, fixed.shape[2:])
        return [coarse, fields.compose(first, self.fine(fields.warp(moving, first), fixed))]
