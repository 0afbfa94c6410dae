"""What a deformation costs: its strain, and σp on its change of volume."""

import torch
from torch import Tensor

from mdjrs.geometry import fields
from mdjrs.geometry.constants import constant
from mdjrs.registration.descent import Term

# Beyond this strain the cost grows in proportion and not as the square, so organs can slide.
YIELD_STRAIN = 0.4


class Regularity:
    """Summed over the cells between nodes: `strain` · |∇u|² / dims + `volume` · σp(det(I + ∇u)).

    σp(J) is (J - 1)² / max(J, 1)². The weights are shaped (batch,), and `extent_mm`, the sides
    of the boxes in array order, (batch, dims).
    """

    def __init__(
        self, nodes: tuple[int, ...], extent_mm: Tensor, strain: Tensor, volume: Tensor
    ) -> None:
        dims, device = len(nodes), extent_mm.device
        space = [1] * dims
        index = fields.identity(nodes, device)
        is_cell = (index < fields.per_axis(nodes, index) - 1).all(1, keepdim=True)
        # From differences in box coordinates to slopes in mm: (batch, axis, component, *nodes).
        half_mm = (extent_mm / 2).flip(1).view(-1, 1, dims, *space)
        step_mm = (extent_mm / fields.per_axis(nodes, extent_mm)).flip(1).view(-1, dims, 1, *space)
        self._scale = half_mm / step_mm * is_cell
        self._identity = torch.eye(dims, device=device).view(dims, dims, *space)
        self._strain = (2 / dims * strain).view(-1, 1, 1, *space)
        self._volume = (2 * volume).view(-1, 1, 1, *space)

    def term(self, field: Tensor) -> Term:
        """The field's slopes, and the cost's derivative with respect to them."""
        ahead = torch.stack([field.roll(-1, axis) for axis in range(field.ndim - 1, 1, -1)], 1)
        slopes = (ahead - field[:, None]) * self._scale
        strain = slopes.detach()
        jacobian = strain + self._identity
        cofactors = _cofactors(jacobian)
        determinant = (jacobian[:, :1] * cofactors[:, :1]).sum(2, keepdim=True)
        change = (determinant - 1) / determinant.clamp(min=1) ** 3
        softening = ((strain * strain).sum((1, 2), keepdim=True) / YIELD_STRAIN**2 + 1).rsqrt()
        return slopes, (strain * (self._strain * softening)).addcmul_(
            cofactors, self._volume * change
        )


def _cofactors(matrices: Tensor) -> Tensor:
    """The determinant's derivative, for matrices shaped (batch, dims, dims, *nodes)."""
    if matrices.shape[1] == 3:
        # On a CPU, `torch.linalg.cross` is up to thirty times as slow.
        cyclic = matrices.flatten(1, 2).index_select(1, _cycle(matrices.device))
        cyclic = cyclic.unflatten(1, (4, 4))
        diagonal = cyclic[:, :3, :3] * cyclic[:, 1:, 1:]
        return diagonal.addcmul_(cyclic[:, :3, 1:], cyclic[:, 1:, :3], value=-1)
    signs = fields.per_axis([1, -1, -1, 1], matrices[:, 0]).view(1, 2, 2, 1, 1)
    return matrices.flip(1, 2) * signs


@constant
def _cycle(device: torch.device) -> Tensor:
    """A flat matrix's entries, in an order in which each 2 by 2 block is a minor."""
    order = torch.tensor([1, 2, 0, 1], device=device)
    return (3 * order[:, None] + order).flatten()
