"""Adam on one tensor. `torch.optim` imports the compiler, which takes as long as a registration."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def descend(cost: Callable[[Tensor], Tensor], start: Tensor, steps: int, rate: float) -> Tensor:
    """Minimise `cost`, easing the rate off towards the end."""
    value, mean, power = start.clone(), torch.zeros_like(start), torch.zeros_like(start)
    for step in range(1, steps + 1):
        with torch.enable_grad():
            trial = value.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(cost(trial), trial)
        mean.lerp_(gradient, 0.2)
        power.lerp_(gradient.square(), 0.05)
        size = rate * min(1, 2 * (1 - step / (steps + 1)))
        size *= math.sqrt(1 - 0.95**step) / (1 - 0.8**step)
        value -= size * mean / (power.sqrt() + 1e-12)
    return value
