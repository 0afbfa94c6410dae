"""L_reg: the registrar's loss, at each of its scales."""

import torch
from torch import Tensor

from mdjrs.geometry import fields
from mdjrs.geometry.filters import resize
from mdjrs.losses.regularity import REGULARISERS
from mdjrs.losses.similarity import SIMILARITIES, l1
from mdjrs.methods.base import Method, Terms
from mdjrs.networks.registrar import Registrar

AUTO_RAISE, AUTO_RANGE = 1.02, (1e-3, 1e3)
FIELDS_A_FOLD = 500


def registration_terms(
    method: Method,
    registrar: Registrar,
    moving: Tensor,
    fixed: Tensor,
    valid: Tensor,
    known: Tensor | None = None,
    body: Tensor | None = None,
) -> Terms:
    """`known` is the true field, where there is one, and counts inside `body`."""
    weights = method.config.loss
    scales = registrar.scales(moving, fixed)
    totals: dict[str, Tensor] = {}
    for field in scales if method.config.registrar.cascade else scales[-1:]:
        shape = field.shape[2:]
        moved, target, mask = (
            fields.warp(resize(moving, shape), field),
            resize(fixed, shape),
            resize(valid, shape),
        )
        losses = {
            name: loss(moved, target, mask)
            for name, loss in SIMILARITIES.items()
            if getattr(weights, name)
        }
        losses |= {
            name: loss(field) for name, loss in REGULARISERS.items() if getattr(weights, name)
        }
        if known is not None and body is not None and weights.known_field:
            losses["known_field"] = l1(
                field, fields.resize_field(known, shape), mask * resize(body, shape)
            )
        totals = {name: totals.get(name, 0) + loss for name, loss in losses.items()}
    terms: Terms = {name: (getattr(weights, name), total) for name, total in totals.items()}
    if weights.auto_sigma_p:
        beta = weights.sigma_p * _steer(method.memory, scales[-1])
        terms |= {"sigma_p": (beta, totals["sigma_p"]), "sigma_p_weight": (0, beta)}  # For the log.
    return terms


@torch.no_grad()
def _steer(memory: dict[str, Tensor], field: Tensor) -> Tensor:
    """The automatic β, as a factor. It settles where one field in FIELDS_A_FOLD folds."""
    folded = (fields.jacobian_determinant(field) <= 0).flatten(1).any(1).sum()
    excess = (folded - len(field) / FIELDS_A_FOLD).clamp(max=1)
    factor = memory.get("sigma_p_factor", field.new_ones(())) * AUTO_RAISE**excess
    memory["sigma_p_factor"] = factor.clamp(*AUTO_RANGE)
    return memory["sigma_p_factor"]
