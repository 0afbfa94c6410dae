"""The ResNet generator."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mdjrs.networks.layers import ConvNet, Residual, block, conv, slicewise


class Generator(ConvNet):
    """Repaints each slice. The output is linear: a tanh would clip the data's range."""

    def __init__(
        self,
        width: int = 16,
        blocks: int = 3,
        halvings: int = 3,
        norm: bool = False,
        skips: bool = True,
        waves: int = 4,
        inputs: int = 1,
        outputs: int = 1,
    ) -> None:
        super().__init__()
        self.skips, self.waves, self.channels_last = skips, waves, not norm
        widths = [width * min(2**level, 4) for level in range(halvings + 1)]
        steps = list(itertools.pairwise(widths))
        self.stem = block(2, inputs * (1 + waves), width, 3 if waves else 7, norm=norm)
        self.down = nn.ModuleList(block(2, a, b, stride=2, norm=norm) for a, b in steps)
        self.core = nn.Sequential(*(Residual(2, widths[-1], norm) for _ in range(blocks)))
        self.up = nn.ModuleList(block(2, b, a, norm=norm) for a, b in reversed(steps))
        self.head = conv(2, width, outputs)
        with torch.no_grad():
            self.head.weight *= 0.1

    def compute(self, inputs: Tensor) -> Tensor:
        if not self.waves:
            return slicewise(self._repaint, inputs)
        # Cosines of the intensity let one layer learn that fat turns dark while water turns bright.
        waves = [torch.cos(k * torch.pi * inputs) for k in range(1, self.waves + 1)]
        return slicewise(self._repaint, torch.cat([3 * inputs - 1, *waves], 1)).float() / 3 + 0.15

    def _repaint(self, slices: Tensor) -> Tensor:
        levels = [self.stem(slices)]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = self.core(levels.pop())
        for up, level in zip(self.up, reversed(levels), strict=True):
            # Interpolating, unlike a transposed convolution, leaves no checkerboard.
            features = F.interpolate(up(features), level.shape[2:], mode="bilinear")
            features = features + level if self.skips else features
        return self.head(F.leaky_relu(features, 0.2))
