"""Each network's Adam, and the precision that the networks compute in."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mdjrs.methods.base import Method

# Without norm layers, one outsized gradient can throw a generator off for good.
GRADIENT_LIMIT = 1.0
ADAM_BETA2 = 0.999


def fastest_precision(setting: str, device: torch.device) -> torch.dtype:
    """Half precision only where the hardware has it: emulated, it is slower than float32."""
    if setting != "auto":
        return getattr(torch, setting)
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


class Optimisers:
    """In float16, a phase scales its loss by the scaler of its first network."""

    def __init__(self, method: Method, device: torch.device, precision: torch.dtype) -> None:
        self.names = {network: name for name, network in method.named_children()}
        self.adams = {
            network: torch.optim.Adam(
                network.parameters(), adam.rate, (adam.beta1, ADAM_BETA2), fused=True
            )
            for network, adam in method.optimisers().items()
        }
        scaled = precision == torch.float16
        self.scalers = {n: torch.amp.GradScaler(device.type, enabled=scaled) for n in self.adams}

    def scaled(self, networks: Sequence[nn.Module], loss: Tensor) -> Tensor:
        return self.scalers[networks[0]].scale(loss)

    def update(self, networks: Sequence[nn.Module], rate_factor: float) -> Tensor:
        """Use up the networks' gradients, and give their length before it was clipped."""
        scaler, adams = self.scalers[networks[0]], [self.adams[network] for network in networks]
        for adam in adams:
            scaler.unscale_(adam)
        weights = [weight for adam in adams for weight in adam.param_groups[0]["params"]]
        length = nn.utils.clip_grad_norm_(weights, GRADIENT_LIMIT, foreach=True)
        for adam in adams:
            adam.param_groups[0]["lr"] = adam.defaults["lr"] * rate_factor
            scaler.step(adam)
            adam.zero_grad()
        scaler.update()
        return length

    def rates(self, networks: Sequence[nn.Module]) -> dict[str, float]:
        return {self.names[n]: self.adams[n].param_groups[0]["lr"] for n in networks}

    def state_dict(self) -> dict:
        return {
            name: {
                "adam": self.adams[network].state_dict()["state"],
                "scaler": self.scalers[network].state_dict(),
            }
            for network, name in self.names.items()
        }

    def load_state_dict(self, state: dict) -> None:
        for network, name in self.names.items():
            adam = self.adams[network]
            adam.load_state_dict(adam.state_dict() | {"state": state[name]["adam"]})
            if state[name]["scaler"]:
                self.scalers[network].load_state_dict(state[name]["scaler"])
