"""Small tensors that are made once for each device, so that a hot loop copies nothing to it."""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from weakref import WeakValueDictionary

from torch import Tensor

_live: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def constant(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Cache a function's tensor by its arguments. Callers must not write to it."""

    @lru_cache(maxsize=512)
    @wraps(make)
    def cached(*arguments: Hashable) -> Tensor:
        tensor = make(*arguments)
        _live[id(tensor)] = tensor
        return tensor

    return cached


def live_constants() -> list[Tensor]:
    """A CUDA graph reads these by address, so it must hold them when the cache lets go."""
    return list(_live.values())
