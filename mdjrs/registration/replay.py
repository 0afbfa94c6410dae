"""A loop's body as a CUDA graph: one launch a step, in place of a hundred."""

import logging
import threading
from collections.abc import Callable

import torch

from mdjrs.geometry.constants import live_constants

log = logging.getLogger(__name__)


class _Latest(threading.local):
    """Each thread's last graph on each GPU. The next one takes over its stream and its memory."""

    def __init__(self) -> None:
        self.on: dict[torch.device, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}
        self.has_failed = False


_latest = _Latest()


class Replayed:
    """`work` must change only tensors that outlive it, and neither read nor write the host."""

    def __init__(self, work: Callable[[], None], device: torch.device) -> None:
        self._work, self._device = work, device
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self._device.type != "cuda":
            self._work()
            return
        with torch.cuda.device(self._device):
            if self._graph:
                self._graph.replay()
            elif _latest.has_failed:
                self._work()
            else:
                self._run_and_record()

    def _run_and_record(self) -> None:
        """The run fills the caches, so that the recording, which runs nothing, need not."""
        stream, last = _latest.on.get(self._device) or (torch.cuda.Stream(), None)
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._work()
            try:
                self._record(graph, last)
            except RuntimeError as error:
                log.warning("Registration goes on without CUDA graphs, as one failed: %s", error)
                _latest.has_failed = True
            else:
                self._graph, self._constants = graph, live_constants()
                _latest.on[self._device] = stream, graph
        torch.cuda.current_stream().wait_stream(stream)

    def _record(self, graph: torch.cuda.CUDAGraph, last: torch.cuda.CUDAGraph | None) -> None:
        # Other threads go on resampling earlier results meanwhile.
        graph.capture_begin(last.pool() if last else None, capture_error_mode="thread_local")
        try:
            self._work()
        finally:
            graph.capture_end()
