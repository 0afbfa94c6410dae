"""Adam on one tensor. `torch.optim` imports the compiler, which takes as long as a registration."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

MEAN_DECAY, POWER_DECAY = 0.8, 0.95  # Short memories, since there are few steps.

# A term of a cost: a tensor that depends on the value, and the cost's derivative with respect to
# it. Writing that last derivative by hand saves most of the operations that autograd would run.
Term = tuple[Tensor, Tensor]


def descend(
    terms: Callable[[Tensor], Sequence[Term]], start: Tensor, steps: int, rate: float
) -> Tensor:
    """Minimise a sum of terms, easing the rate off towards the end."""
    value, mean = start.clone().requires_grad_(), torch.zeros_like(start)
    power = torch.zeros_like(start)
    for step in range(1, steps + 1):
        with torch.enable_grad():
            outputs, derivatives = zip(*terms(value), strict=True)
            (gradient,) = torch.autograd.grad(outputs, value, derivatives)
        with torch.no_grad():
            mean.lerp_(gradient, 1 - MEAN_DECAY)
            power.lerp_(gradient * gradient, 1 - POWER_DECAY)
            size = rate * min(1, 2 * (1 - step / (steps + 1)))
            size *= math.sqrt(1 - POWER_DECAY**step) / (1 - MEAN_DECAY**step)
            value.addcdiv_(mean, power.sqrt().add_(1e-9), value=-size)
    return value.detach()
