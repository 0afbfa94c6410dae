"""One training step: for each phase a batch, its gradients, their mean over the ranks, and Adam.

All that a phase computes is a body of tensors alone, which reads fixed buffers. A GPU replays
that body as a graph. DistributedDataParallel wraps it from outside, so no graph holds NCCL.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mdjrs.data.augment import make_batch
from mdjrs.data.batch import Batch
from mdjrs.methods.base import Method, Phase
from mdjrs.training.bank import Cuts, PairBank, ReadAhead
from mdjrs.training.graphs import Eager
from mdjrs.training.optimisers import Optimisers
from mdjrs.training.ranks import Ranks


@dataclass(frozen=True, eq=False)
class Evaluated:
    """What a phase's body gives."""

    batch: Batch
    total: Tensor
    gradients: Sequence[Tensor]
    losses: dict[str, Tensor]


class Step:
    """Its random numbers depend on the seed, the rank and the step alone, so it resumes exactly."""

    def __init__(
        self,
        method: Method,
        phases: tuple[Phase, ...],
        bank: PairBank,
        optimisers: Optimisers,
        ranks: Ranks,
        runner: Eager,
    ) -> None:
        self.method, self.phases, self.bank = method, phases, bank
        self.optimisers, self.ranks, self.runner = optimisers, ranks, runner
        self.fetch = self._fetch if bank.resident else ReadAhead(self._fetch)
        self.buffers: dict[Phase, Cuts] = {phase: {} for phase in phases if phase.draw}
        self.evaluated: dict[Phase, Evaluated] = {}
        self.samples = max(p.draw.count * (p.draw.depth or 1) for p in phases if p.draw)  # Slices.
        runner.forget()
        with runner.stream():
            self.losses = {
                phase: ranks.averaging(PhaseLoss(phase.networks, partial(self._evaluate, phase)))
                for phase in phases
            }

    def __call__(self, number: int, rate_factor: float = 1.0) -> dict[str, Tensor]:
        """Gives this rank's losses and gradient lengths, without waiting for the device."""
        values: dict[str, Tensor] = {}
        with self.runner.stream():
            self.load(number)
            for phase, loss in self.losses.items():
                loss().backward()
                length = self.optimisers.update(phase.networks, rate_factor)
                values |= {f"loss/{name}": v for name, v in self.evaluated[phase].losses.items()}
                values[f"gradient/{self.optimisers.names[phase.networks[0]]}"] = length
            # A copy, since the next replay overwrites them.
            return dict(zip(values, torch.stack(list(values.values())), strict=True))

    def load(self, number: int) -> None:
        """Fill the buffers, and seed the device, for this step."""
        drawn, seed = self.fetch(number)
        device = self.ranks.device
        for phase, cuts in drawn.items():
            for role, cut in cuts.items():
                if role not in self.buffers[phase]:
                    self.buffers[phase][role] = torch.empty_like(cut, device=device)
                pinned = cut.pin_memory() if cut.is_cpu and device.type == "cuda" else cut
                self.buffers[phase][role].copy_(pinned, non_blocking=True)
        on_gpu = device.type == "cuda"
        chance = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
        chance.manual_seed(seed)

    def body(self, phase: Phase) -> Evaluated:
        plan = self.method.plan
        if phase.draw:
            batch = make_batch(self.buffers[phase], phase.draw, plan.data, plan.augment)
        else:
            batch = self.evaluated[self.phases[self.phases.index(phase) - 1]].batch
        with _training_only(self.method, phase.networks):
            terms = phase.losses(batch)
            total = torch.stack([weight * loss for weight, loss in terms.values()]).sum()
            total = self.optimisers.scaled(phase.networks, total)
            weights = list(nn.ModuleList(phase.networks).parameters())
            gradients = torch.autograd.grad(total, weights, materialize_grads=True)
        losses = {name: loss.detach() for name, (_, loss) in terms.items()}
        return Evaluated(batch, total.detach(), gradients, losses)

    def _evaluate(self, phase: Phase) -> Evaluated:
        self.evaluated[phase] = self.runner.run(phase, partial(self.body, phase))
        return self.evaluated[phase]

    def _fetch(self, number: int) -> tuple[dict[Phase, Cuts], int]:
        rng = np.random.default_rng([self.method.plan.seed, self.ranks.rank, number])
        drawn = {phase: self.bank.cuts(phase.draw, rng) for phase in self.phases if phase.draw}
        return drawn, int(rng.integers(2**63))


class PhaseLoss(nn.Module):
    """One phase's total loss. It registers that phase's networks and no others, because ranks
    drift apart under a wrapper whose networks do not all learn."""

    def __init__(self, networks: Sequence[nn.Module], evaluate: Callable[[], Evaluated]) -> None:
        super().__init__()
        self.networks, self.evaluate = nn.ModuleList(networks), evaluate
        self.weights = list(self.networks.parameters())

    def forward(self) -> Tensor:
        return _WithKnownGradients.apply(self.evaluate(), *self.weights)


class _WithKnownGradients(torch.autograd.Function):
    """Joins a body's loss to its weights, so that `backward` delivers the body's gradients."""

    @staticmethod
    def forward(ctx: Any, evaluated: Evaluated, *weights: Tensor) -> Tensor:
        ctx.gradients = evaluated.gradients
        return evaluated.total.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, *torch._foreach_mul(ctx.gradients, upstream)


@contextmanager
def _training_only(method: Method, networks: Sequence[nn.Module]) -> Iterator[None]:
    """The other networks pass gradients through, and compute none for their own weights."""
    frozen = nn.ModuleList(network for network in method.children() if network not in networks)
    frozen.requires_grad_(False)
    try:
        yield
    finally:
        frozen.requires_grad_(True)
