"""Label-free registration of medical scans across domains."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mdjrs.errors import InputError

if TYPE_CHECKING:
    from mdjrs.api.register import register, register_series
    from mdjrs.methods.model import load_model
    from mdjrs.training.run import train

__all__ = ["InputError", "load_model", "register", "register_series", "train"]
__version__ = "0.2.0"

_HOMES = {
    "load_model": "methods.model",
    "register": "api.register",
    "register_series": "api.register",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed, so that the command line starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'mdjrs' has no attribute '{name}'")
    return getattr(import_module(f"mdjrs.{_HOMES[name]}"), name)
