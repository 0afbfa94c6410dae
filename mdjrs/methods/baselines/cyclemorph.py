"""CycleMorph-style (Kim et al. 2021): no synthesis; two registrars that undo each other."""

import torch
from torch import Tensor, nn

from mdjrs.config.plan import Plan
from mdjrs.data.batch import Batch
from mdjrs.data.domains import Domain, Images
from mdjrs.geometry.fields import warp
from mdjrs.losses.regularity import smooth
from mdjrs.losses.similarity import l1, squared_local_ncc
from mdjrs.methods.base import Phase, Stage, Terms
from mdjrs.methods.baselines.compared import ComparedMethod


class CycleMorph(ComparedMethod):
    """`registrar` holds a network for each domain that moves."""

    weights = {"local_ncc": 1, "smooth": 1, "cycle": 0.1, "identity": 0.5, "known_field": 0}

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.registrar = nn.ModuleList(self.new_compared_registrar() for _ in Domain)

    def field(self, x: Tensor, y: Tensor) -> Tensor:
        return self.registrar[Domain.X](x, y)

    def reverse_field(self, y: Tensor, x: Tensor) -> Tensor:
        return self.registrar[Domain.Y](y, x)

    def stages(self) -> list[Stage]:
        return [Stage("register", 1, (Phase((self.registrar,), self.terms, self.misaligned()),))]

    def _move(self, images: Images, targets: Images) -> tuple[Images, Tensor]:
        field = torch.cat([self.registrar[d](images[d], targets[d]) for d in Domain])
        return Images.split(warp(images.joined(), field)), field

    def terms(self, batch: Batch) -> Terms:
        weights, pair = self.plan.loss, Images(batch.partners.x, batch.images.y)
        targets, valid = pair.swapped(), torch.cat([batch.valid, batch.valid])
        moved, field = self._move(pair, targets)
        returned, _ = self._move(moved.swapped(), moved)
        still, _ = self._move(targets, targets)
        wanted = targets.joined()
        return {
            "local_ncc": (weights.local_ncc, squared_local_ncc(moved.joined(), wanted, valid)),
            "smooth": (weights.smooth, smooth(field)),
            "cycle": (weights.cycle, l1(returned.joined(), wanted)),
            "identity": (weights.identity, squared_local_ncc(still.joined(), wanted)),
        } | self.supervision(Images.split(field).x, batch)
