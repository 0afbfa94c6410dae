"""Discriminators of images and of fields. Both give a raw score a patch."""

from torch import Tensor, nn

from mdjrs.networks.layers import ConvNet, Residual, as_slices, block, conv


class PatchDiscriminator(ConvNet):
    """A PatchGAN on slices. With three layers it sees 70 by 70 pixels."""

    def __init__(
        self, width: int = 16, layers: int = 3, inputs: int = 1, norm: bool = False
    ) -> None:
        super().__init__()
        widths = [inputs] + [width * 2**level for level in range(layers + 1)]
        blocks = [
            block(
                2, widths[i], widths[i + 1], 4, stride=2 if i < layers else 1, norm=norm and i > 0
            )
            for i in range(layers + 1)
        ]
        self.body = nn.Sequential(*blocks, conv(2, widths[-1], 1, 4))

    def compute(self, inputs: Tensor) -> Tensor:
        return self.body(as_slices(inputs))


class FieldDiscriminator(ConvNet):
    """Dφ: tells fields between real images from fields that involve a synthetic one."""

    channels_last = True

    def __init__(self, dims: int, width: int = 16) -> None:
        super().__init__()
        self.body = nn.Sequential(
            block(dims, dims, width, stride=2),
            block(dims, width, width * 2, stride=2),
            Residual(dims, width * 2),
            Residual(dims, width * 2),
            conv(dims, width * 2, 1),
        )

    def compute(self, inputs: Tensor) -> Tensor:
        return self.body(inputs)
