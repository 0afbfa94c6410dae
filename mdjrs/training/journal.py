"""The steps since the last row of the log: their means, their speed, and any divergence."""

import math
import resource
import sys
import time
from collections import defaultdict
from itertools import chain
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from mdjrs.errors import DivergedError
from mdjrs.methods.base import Method
from mdjrs.training.ranks import Ranks


class Journal:
    def __init__(self, method: Method, ranks: Ranks) -> None:
        self.method, self.ranks = method, ranks
        self.steps: dict[int, dict[str, Tensor]] = {}
        self.samples, self.since = 0, time.monotonic()

    def add(self, number: int, values: dict[str, Tensor], samples: int) -> None:
        self.steps[number] = values
        self.samples += samples * self.ranks.count

    def restart_clock(self) -> None:
        self.samples, self.since = 0, time.monotonic()

    def means(self) -> dict[str, float]:
        """Over the steps and the ranks. This is the only place that waits for the device."""
        own = [
            (number, name, value)
            for number, values in self.steps.items()
            for name, value in zip(values, torch.stack(list(values.values())).tolist(), strict=True)
        ]
        series = defaultdict(list)
        for number, name, value in sorted(chain(*self.ranks.gather(own)), key=itemgetter(0)):
            if math.isfinite(value):
                series[name].append(value)
            elif name.startswith("loss/"):  # In float16 a gradient may overflow, and is skipped.
                raise DivergedError(f"{name} is {value} at step {number}")
        for name, network in self.method.named_children():
            if not torch.nn.utils.get_total_norm(network.parameters(), torch.inf).isfinite():
                raise DivergedError(f"the weights of '{name}' are not finite at step {number}")
        speed = {
            "machine/samples_per_second": self.samples / (time.monotonic() - self.since),
            "machine/peak_memory_gb": peak_memory_gb(self.ranks.device),
        }
        self.steps.clear()
        self.restart_clock()
        return {name: float(np.mean(values)) for name, values in series.items()} | speed


def peak_memory_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 1e9
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes / 1e9
