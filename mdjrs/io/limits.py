"""What a header may claim, checked before any voxel is read."""

import math
from collections.abc import Sequence

from mdjrs.errors import InputError

MAX_VOXELS = 2**30


def check_size(size: Sequence[int]) -> None:
    """`size` is x first, with time or other axes after the third."""
    if math.prod(map(int, size)) > MAX_VOXELS:
        sides = " x ".join(map(str, size))
        raise InputError(f"its header claims {sides} voxels, above the limit of {MAX_VOXELS:,}")
    if len(size) < 2 or min(size) < 1:
        raise InputError(f"its size is {tuple(size)}, which is not an image")
