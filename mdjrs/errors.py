"""The errors that the command line prints without a traceback, and how faults are contained."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


class InputError(ValueError):
    """A file, flag or setting is wrong. The message names the cause."""


class DivergedError(RuntimeError):
    """A loss or its gradient stopped being finite."""


class StoppedError(RuntimeError):
    """A run was told to stop, and has saved its place."""


class PartlyFailedError(RuntimeError):
    """Some runs or pairs failed, and not through bad input. The others' results are written."""


@contextmanager
def expendable(picture: str) -> Iterator[None]:
    """A picture that cannot be drawn must not cost a field or a trained model."""
    try:
        yield
    except OSError:
        raise
    except Exception:
        log.warning("%s was left out, through a fault in mdjrs:", picture, exc_info=True)
