"""What every command does around its work: logging, memory, output and exit codes."""

import atexit
import ctypes
import gc
import json
import logging
import os
import platform
import sys
from collections.abc import Callable
from typing import Any

from mdjrs.errors import DivergedError, InputError, PartlyFailedError, StoppedError

EXIT_CODES = {
    InputError: 2,
    OSError: 2,
    DivergedError: 1,
    PartlyFailedError: 1,
    StoppedError: 143,
    KeyboardInterrupt: 130,
}
OBJECTS_A_COLLECTION = 30_000
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def run_command(work: Callable[[], object]) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mdjrs").setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _keep_freed_memory()
    _collect_less_garbage()
    try:
        work()
    except tuple(EXIT_CODES) as error:
        # Ranks fail together, and one message is enough.
        if os.environ.get("LOCAL_RANK", "0") == "0" or isinstance(error, OSError):
            print(f"mdjrs: {str(error) or 'interrupted'}", file=sys.stderr)
        sys.exit(next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind)))


def show(facts: dict[str, Any], as_json: bool) -> None:
    import yaml

    print(json.dumps(facts) if as_json else yaml.safe_dump(facts, sort_keys=False).rstrip())


def _keep_freed_memory() -> None:
    """glibc hands each freed tensor back to the kernel, and faulting the next one in is slow."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 128 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 192 << 20)
        libc.mallopt(M_ARENA_MAX, 1)  # Or else each thread keeps a hoard of its own.


def _collect_less_garbage() -> None:
    """Searching torch's modules for cycles, as they load and at exit, takes most of a second."""
    gc.set_threshold(OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)
