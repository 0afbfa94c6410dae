"""Adam on one tensor. `torch.optim` imports the compiler, which takes as long as a registration."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mdjrs.registration.replay import Replayed

MEAN_DECAY, POWER_DECAY = 0.8, 0.95  # Short memories, since there are few steps.
# This share of a pair's mean power is added to each entry's. Without it, an entry with no
# evidence takes full steps on the sign of its rounding error.
FLOOR = 1.0

# A term of a cost: a tensor that depends on the value, and the cost's derivative with respect to
# it. Writing that last derivative by hand saves most of the operations that autograd would run.
Term = tuple[Tensor, Tensor]


def descend(
    terms: Callable[..., Sequence[Term]],
    start: Tensor,
    samples: Sequence[Sequence[Tensor]],
    steps: int,
    rate: float,
) -> Tensor:
    """Minimise the sum of `terms(value, *sample)`, taking the samples in turn. A row is a pair."""
    value, mean, power = start.clone(), torch.zeros_like(start), torch.zeros_like(start)
    sample, size = [part.clone() for part in samples[0]], start.new_zeros(())
    each_pair = tuple(range(1, start.ndim))

    def update() -> None:
        with torch.enable_grad():
            trial = value.detach().requires_grad_()
            outputs, derivatives = zip(*terms(trial, *sample), strict=True)
            (gradient,) = torch.autograd.grad(_Cost.apply(derivatives, *outputs), trial)
        mean.lerp_(gradient, 1 - MEAN_DECAY)
        power.lerp_(gradient * gradient, 1 - POWER_DECAY)
        spread = power.add(power.mean(each_pair, keepdim=True), alpha=FLOOR).sqrt_()
        value.addcmul_(mean / spread.add_(1e-9), size, value=-1)

    replayed = Replayed(update, start.device)
    for step, drawn in zip(range(1, steps + 1), itertools.cycle(samples)):
        for held, part in zip(sample, drawn, strict=True):
            held.copy_(part)
        easing = min(1, 2 * (1 - step / (steps + 1)))  # Over the second half.
        size.fill_(rate * easing * math.sqrt(1 - POWER_DECAY**step) / (1 - MEAN_DECAY**step))
        replayed()
    return value


class _Cost(torch.autograd.Function):
    """A scalar with the given derivatives. Handed them directly, autograd would import SymPy."""

    @staticmethod
    def forward(ctx: Any, derivatives: Sequence[Tensor], *outputs: Tensor) -> Tensor:
        ctx.derivatives = derivatives
        return outputs[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.derivatives
