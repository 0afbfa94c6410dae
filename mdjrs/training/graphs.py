"""CUDA graphs. This is the only part of a step that a CPU does not share.

A step is thousands of small kernels, and a GPU runs them ten times as fast as Python
launches them. A graph records the launches once, and then replays them all in one call.
"""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from mdjrs.geometry.constants import live_constants

log = logging.getLogger(__name__)
Output = TypeVar("Output")
# Eager runs first let cuDNN choose its kernels, and make the constants and the method's memory.
RUNS_BEFORE_CAPTURE = 3


class Eager:
    """Runs each body afresh."""

    def run(self, key: Hashable, body: Callable[[], Output]) -> Output:
        return body()

    def forget(self) -> None:
        pass

    @contextmanager
    def stream(self) -> Iterator[None]:
        yield


class Graphs(Eager):
    """Replays each body. Bodies share their memory, so they must keep to one order."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.side, self.usable = device, torch.cuda.Stream(device), True
        self.forget()

    def run(self, key: Hashable, body: Callable[[], Output]) -> Output:
        """A replay gives the same tensors again, with new values."""
        self.runs[key] += 1
        if self.usable and key not in self.captured and self.runs[key] > RUNS_BEFORE_CAPTURE:
            self._capture(key, body)
        if key not in self.captured:
            return body()
        graph, output, _ = self.captured[key]
        graph.replay()
        return output

    def forget(self) -> None:
        self.runs: Counter[Hashable] = Counter()
        self.captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any, list[torch.Tensor]]] = {}
        self.pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Capture needs a stream other than the default, and DDP must be made on the same one."""
        main, tuning = torch.cuda.current_stream(self.device), torch.backends.cudnn.benchmark
        self.side.wait_stream(main)
        torch.backends.cudnn.benchmark = True
        try:
            with torch.cuda.stream(self.side):
                yield
        finally:
            torch.backends.cudnn.benchmark = tuning
            main.wait_stream(self.side)

    def _capture(self, key: Hashable, body: Callable[[], object]) -> None:
        graph, chance = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.device.index]
        chance_before, constants = chance.clone_state(), live_constants()
        try:
            # Other threads, such as NCCL's watchdog, may go on using the GPU meanwhile.
            with torch.cuda.graph(graph, self.pool, self.side, capture_error_mode="thread_local"):
                output = body()
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            log.warning("Training goes on without CUDA graphs, as capture failed: %s", cause)
            chance.graphsafe_set_state(chance_before)  # A failure can leave it in capture mode.
            self.usable = False
            self.forget()  # One phase's graph cannot read another's eager tensors.
        else:
            self.captured[key] = graph, output, constants


def runner_for(device: torch.device, graphs: bool) -> Eager:
    return Graphs(device) if graphs and device.type == "cuda" else Eager()
