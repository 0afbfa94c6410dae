"""Parts that the networks share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class ConvNet(nn.Module):
    """Takes and gives float32, and computes in `precision` between.

    Autocast ends here, because half precision cannot address a voxel grid.
    """

    precision = torch.float32
    channels_last = False  # Up to twice as fast, but slower with instance norm.

    def forward(self, inputs: Tensor) -> Tensor:
        if self.precision == torch.float32:
            return self.compute(inputs).contiguous()
        with torch.autocast(inputs.device.type, self.precision, cache_enabled=False):
            return self.compute(inputs).float().contiguous()

    def compute(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError


def set_precision(module: nn.Module, precision: torch.dtype) -> None:
    for part in module.modules():
        if isinstance(part, ConvNet):
            part.precision = precision


def set_memory_layout(module: nn.Module) -> None:
    """Put channels last in each network that gains by it."""
    for part in module.modules():
        if isinstance(part, ConvNet) and part.channels_last:
            for weight in (weight for weight in part.parameters() if weight.ndim > 1):
                weight.data = weight.data.movedim(1, -1).contiguous().movedim(-1, 1)


class InstanceNorm(nn.Module):
    """It sums in float32 by itself, so a GPU's autocast need not copy its input to float32."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast("cuda", enabled=False):
            return nn.functional.group_norm(features, features.shape[1])


class _ThinInFloat32(nn.Module):
    """In bfloat16, oneDNN's weight gradient is garbage when the input has a side under 3."""

    weight: Tensor

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and self.weight.requires_grad and min(input.shape[2:]) < 3:
            with torch.autocast("cpu", enabled=False):
                return super().forward(input.float()).to(input.dtype)
        return super().forward(input)


class _Conv2d(_ThinInFloat32, nn.Conv2d):
    pass


class _Conv3d(_ThinInFloat32, nn.Conv3d):
    pass


def conv(
    dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1
) -> nn.Conv2d | nn.Conv3d:
    kind = _Conv2d if dims == 2 else _Conv3d
    return kind(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)


def block(
    dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, norm: bool = False
) -> nn.Sequential:
    """Convolution, instance norm if wanted, and a leaky ReLU."""
    layer = conv(dims, inputs, outputs, kernel, stride)
    nn.init.kaiming_uniform_(layer.weight, 0.2)
    normalise = [InstanceNorm()] if norm else []
    return nn.Sequential(layer, *normalise, nn.LeakyReLU(0.2, inplace=True))


class Residual(nn.Module):
    def __init__(self, dims: int, width: int, norm: bool = False) -> None:
        super().__init__()
        normalise = [InstanceNorm()] if norm else []
        last = conv(dims, width, width)
        self.body = nn.Sequential(block(dims, width, width, norm=norm), last, *normalise)
        if not norm:  # Starting as the identity keeps a deep stack's output in range.
            nn.init.zeros_(last.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.body(features)


def as_slices(images: Tensor) -> Tensor:
    """Volumes as one batch of their slices. Slices pass unchanged."""
    return images.transpose(1, 2).flatten(0, 1) if images.ndim == 5 else images


def slicewise(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Apply a function of slices to slices or volumes."""
    result = function(as_slices(images))
    return result.unflatten(0, (len(images), -1)).transpose(1, 2) if images.ndim == 5 else result
