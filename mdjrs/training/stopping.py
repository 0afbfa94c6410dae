"""Requests to stop, held back until a step has ended and its checkpoint can be written."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LAUNCHER = os.getppid()


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """SIGTERM and Ctrl-C count, and so does the death of torchrun, which its ranks outlive."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    previous = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    launched = "TORCHELASTIC_RUN_ID" in os.environ
    try:
        yield lambda: bool(received) or (launched and os.getppid() != LAUNCHER)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:  # It came after the last step had asked.
        signal.raise_signal(received[0])
