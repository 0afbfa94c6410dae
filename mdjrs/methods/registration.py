"""L_reg: the registrar's loss, at each of its scales."""

import math

import torch
from torch import Tensor

from mdjrs.data.batch import Batch
from mdjrs.geometry import fields
from mdjrs.geometry.filters import resize
from mdjrs.losses.regularity import REGULARISERS
from mdjrs.losses.similarity import SIMILARITIES, dice_loss, l1
from mdjrs.methods.base import Method, Terms
from mdjrs.networks.registrar import Registrar

REGISTRAR_KEYS = (
    "registrar.",
    *(
        f"loss.{name}"
        for name in (*SIMILARITIES, *REGULARISERS, "auto_sigma_p", "known_field", "dice")
    ),
)
# The automatic β rises by this factor in a step that folds, within this range of its start.
AUTO_RAISE, AUTO_RANGE = 1.02, (1e-3, 1e3)
FIELDS_A_FOLD = 500


class RegistrarMethod(Method):
    """A method whose `registrar` learns from the config's similarities and regularisers."""

    registrar: Registrar

    def registration_terms(
        self,
        moving: Tensor,
        fixed: Tensor,
        batch: Batch,
        organs: tuple[Tensor, Tensor] | None = None,
    ) -> Terms:
        """`moving` and `fixed` hold the batch's samples once, or once for each domain, and
        `organs` holds the labels of each."""
        weights = self.plan.loss

        def tiled(layer: Tensor) -> Tensor:
            return torch.cat([layer] * (len(fixed) // len(layer)))

        scales = self.registrar.scales(moving, fixed)
        terms: Terms = {}
        for field in scales if self.plan.registrar.cascade else scales[-1:]:
            shape = field.shape[2:]
            moved, valid = fields.warp(resize(moving, shape), field), resize(batch.valid, shape)
            at_scale = self.scale_terms(moved, resize(fixed, shape), tiled(valid), field)
            if batch.field is not None and weights.known_field:
                known = tiled(fields.resize_field(batch.field, shape))
                error = l1(field, known, tiled(valid * resize(batch.body, shape)))
                at_scale["known_field"] = (weights.known_field, error)
            for name, (weight, loss) in at_scale.items():
                terms[name] = (weight, loss + terms[name][1] if name in terms else loss)
        if organs and weights.dice:
            moving_organs, fixed_organs = organs
            missed = dice_loss(
                fields.warp(moving_organs, scales[-1]), fixed_organs, tiled(batch.valid)
            )
            terms["dice"] = (weights.dice, missed)
        if weights.auto_sigma_p:
            beta = weights.sigma_p * self._steered(scales[-1])
            terms["sigma_p"] = (beta, terms["sigma_p"][1])
            terms["sigma_p_weight"] = (0, beta)  # For the log.
        return terms

    def scale_terms(self, moved: Tensor, fixed: Tensor, valid: Tensor, field: Tensor) -> Terms:
        """The losses of one scale. Extend this to add a loss of your own."""
        weights = dict(self.plan.loss)
        terms: Terms = {}
        for name, similarity in SIMILARITIES.items():
            if weights[name]:
                terms[name] = (weights[name], similarity(moved, fixed, valid))
        for name, regulariser in REGULARISERS.items():
            if weights[name]:
                terms[name] = (weights[name], regulariser(field))
        return terms

    @torch.no_grad()
    def _steered(self, field: Tensor) -> Tensor:
        """The automatic β, as a factor. It settles where one field in FIELDS_A_FOLD folds."""
        folded = (fields.jacobian_determinant(field) <= 0).flatten(1).any(1).sum()
        excess = (folded - len(field) / FIELDS_A_FOLD).clamp(max=1)
        factor = self.memory.setdefault("sigma_p_factor", field.new_ones(()))
        return factor.mul_((math.log(AUTO_RAISE) * excess).exp()).clamp_(*AUTO_RANGE)
