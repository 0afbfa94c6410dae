"""CycleMorph-style (Kim et al. 2021): no synthesis; two registrars that undo each other."""

import torch
from torch import Tensor, nn

from mdjrs.config import Config
from mdjrs.geometry.fields import warp
from mdjrs.losses.regularity import smooth
from mdjrs.losses.similarity import l1, squared_local_ncc
from mdjrs.methods.base import Method, Phase, Stage, Step, Terms, X, Y


class CycleMorph(Method):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.registrar = nn.ModuleList(self.new_voxelmorph() for _ in (X, Y))

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar[X](x, y)

    def reverse_field(self, y: Tensor, x: Tensor) -> Tensor:
        return self.registrar[Y](y, x)

    def stages(self) -> list[Stage]:
        return [Stage("register", 1, (Phase((self.registrar,), self.terms),))]

    def _move(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Both directions at once, each half of the batch by its own registrar."""
        halves = zip(self.registrar, images.chunk(2), targets.chunk(2), strict=True)
        field = torch.cat([registrar(image, target) for registrar, image, target in halves])
        return warp(images, field), field

    def terms(self, step: Step) -> Terms:
        batch = step.misaligned_batch()
        x, y = batch.partners[X], batch.images[Y]
        both, swapped = torch.cat([x, y]), torch.cat([y, x])
        moved, field = self._move(both, swapped)
        returned, _ = self._move(moved.roll(len(x), 0), moved)
        still, _ = self._move(swapped, swapped)
        return {
            "local_ncc": (1, squared_local_ncc(moved, swapped, torch.cat([batch.valid] * 2))),
            "smooth": (1, smooth(field)),
            "cycle": (0.1, l1(returned, swapped)),
            "identity": (0.5, squared_local_ncc(still, swapped)),
        }
