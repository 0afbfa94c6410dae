"""U-Nets that turn a pair of images into a vector at each voxel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mdjrs.networks.layers import ConvNet, block, conv


def _head(dims: int, width: int, kernel: int) -> nn.Module:
    """Starts near zero, so that training starts from the identity."""
    layer = conv(dims, width, dims, kernel)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=1e-4)
    return layer


def _join(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([F.interpolate(coarse, fine.shape[2:]), fine], 1)


class VoxelMorphUNet(ConvNet):
    """Strided convolutions down and one convolution a level up (Balakrishnan et al. 2019)."""

    channels_last = True

    def __init__(self, dims: int, inputs: int, width: int) -> None:
        super().__init__()
        wide = 2 * width
        self.stem = block(dims, inputs, width)
        self.down = nn.ModuleList(block(dims, n, wide, stride=2) for n in (width, wide, wide, wide))
        ups = [(2 * wide, wide)] * 3 + [(wide + width, width)]
        self.up = nn.ModuleList(block(dims, *channels) for channels in ups)
        self.head = nn.Sequential(block(dims, width, width), _head(dims, width, 3))

    def compute(self, inputs: Tensor) -> Tensor:
        levels = [self.stem(inputs)]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for up in self.up:
            features = up(_join(features, levels.pop()))
        return self.head(features)


class PoolingUNet(ConvNet):
    """The σp thesis's: four levels that double in width, ReLU, max-pooling and a 1 by 1 head."""

    channels_last = True

    def __init__(self, dims: int, inputs: int, width: int) -> None:
        super().__init__()

        def level(a: int, b: int) -> nn.Module:
            first, second = conv(dims, a, b), conv(dims, b, b)
            for layer in (first, second):  # PyTorch's default lets the signal fade with depth.
                nn.init.kaiming_uniform_(layer.weight)
            return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

        widths = [width * 2**k for k in range(4)]
        self.pool = (nn.MaxPool2d if dims == 2 else nn.MaxPool3d)(2, ceil_mode=True)
        self.down = nn.ModuleList(map(level, [inputs, *widths], widths))
        self.up = nn.ModuleList(level(3 * n, n) for n in widths[-2::-1])
        self.head = _head(dims, width, 1)

    def compute(self, inputs: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for down in self.down:
            levels.append(down(self.pool(levels[-1]) if levels else inputs))
        features = levels.pop()
        for up in self.up:
            features = up(_join(features, levels.pop()))
        return self.head(features)
