"""What lets a compared method be judged like for like with ours."""

from typing import ClassVar

from torch import Tensor

from mdjrs.config.schema import Section
from mdjrs.data.batch import Batch
from mdjrs.losses.similarity import l1
from mdjrs.methods.base import Method, Terms
from mdjrs.networks.registrar import Registrar


class ComparedOptions(Section):
    our_registrar: bool = False
    """Take MDJRS-Net's registrar, with its correlation layer, in place of VoxelMorph."""


class ComparedMethod(Method):
    """With `options.our_registrar` and `loss.known_field`, only its own ideas set it apart."""

    Options: ClassVar[type[Section]] = ComparedOptions

    def new_compared_registrar(self, channels: int = 1) -> Registrar:
        if self.options.our_registrar:
            return self.new_registrar(channels)
        return self.new_voxelmorph(channels)

    def supervision(self, field: Tensor, batch: Batch) -> Terms:
        """For a field that aligns the batch's partners to its images."""
        if batch.field is None or not (weight := self.plan.loss.known_field):
            return {}
        return {"known_field": (weight, l1(field, batch.field, batch.valid * batch.body))}
