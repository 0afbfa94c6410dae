"""Carrying out a method's phases: gradients, one all-reduce a phase, and Adam."""

import torch
from torch import Tensor, nn

from mdjrs.methods.base import Method, Phase, Stage, Step
from mdjrs.training.ranks import Ranks

GRADIENT_LIMIT = 1.0


def fastest_precision(setting: str, device: torch.device) -> torch.dtype:
    """Half precision only where the hardware has it: emulated, it is slower than float32."""
    if setting != "auto":
        return getattr(torch, setting)
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


def phase_gradients(
    method: Method, phase: Phase, step: Step, scale: float | Tensor = 1.0
) -> tuple[list[nn.Parameter], list[Tensor], dict[str, Tensor]]:
    """The phase's parameters, their gradients times `scale`, and each loss by name."""
    # Frozen networks pass gradients through and compute none for their own weights.
    for network in method.children():
        wanted = network in phase.networks
        if next(network.parameters()).requires_grad != wanted:
            network.requires_grad_(wanted)
    parameters = [parameter for network in phase.networks for parameter in network.parameters()]
    terms = phase.losses(step)
    total = torch.stack([weight * loss for weight, loss in terms.values()]).sum()
    gradients = torch.autograd.grad(total * scale, parameters, materialize_grads=True)
    return parameters, list(gradients), {name: loss.detach() for name, (_, loss) in terms.items()}


class Updater:
    """Gradients are averaged here, not by DistributedDataParallel, which lets ranks drift apart
    silently when networks are frozen and thawed between phases."""

    def __init__(self, method: Method, ranks: Ranks, precision: torch.dtype) -> None:
        self.method, self.ranks = method, ranks
        train = method.config.train

        def adam(name: str, network: nn.Module) -> torch.optim.Adam:
            rate, momentum = train.generator_rate, train.generator_momentum
            if name == "registrar":
                rate, momentum = train.registrar_rate, 0.9
            elif "discriminator" in name:
                momentum = 0.5
            return torch.optim.Adam(network.parameters(), rate, (momentum, 0.999), fused=True)

        self.optimisers = {
            network: adam(name, network) for name, network in method.named_children()
        }
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=precision == torch.float16)

    def step(self, stage: Stage, step: Step, rate_factor: float = 1.0) -> dict[str, Tensor]:
        """Run every phase, and give each loss averaged over the ranks."""
        losses: dict[str, Tensor] = {}
        scale = self.scaler.scale(torch.ones((), device=self.ranks.device))
        for phase in stage.phases:
            parameters, gradients, terms = phase_gradients(self.method, phase, step, scale)
            parts = [*gradients, *terms.values()]
            flat = self.ranks.average(torch.cat([part.reshape(-1) for part in parts]))
            *means, values = flat.split([gradient.numel() for gradient in gradients] + [len(terms)])
            # Without norm layers, one outsized gradient can throw a generator off for good.
            length = flat[: -len(terms)].norm() / scale
            flat[: -len(terms)] *= (GRADIENT_LIMIT / length).clamp(max=1)
            for parameter, mean in zip(parameters, means, strict=True):
                parameter.grad = torch.empty_like(parameter).copy_(mean.view_as(parameter))
            for network in phase.networks:
                optimiser = self.optimisers[network]
                optimiser.param_groups[0]["lr"] = (
                    optimiser.defaults["lr"] * stage.rate * rate_factor
                )
                self.scaler.step(optimiser)
            losses |= zip(terms, values.clone(), strict=True)
        self.scaler.update()
        return losses

    def state_dict(self) -> dict:
        return {
            "optimisers": [o.state_dict() for o in self.optimisers.values()],
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict) -> None:
        for optimiser, saved in zip(self.optimisers.values(), state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
