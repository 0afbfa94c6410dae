"""Short names for contents, by which a result knows what it came from."""

import hashlib
from pathlib import Path

import numpy as np
from xxhash import xxh3_128

from mdjrs.errors import InputError
from mdjrs.io.paths import files_of, split_choice

CHUNK_VOXELS = 1 << 18


def fingerprint(path: str | Path) -> str:
    """A hash of every file that `path` is read from. Names, places and dates do not count."""
    whole, choice = split_choice(Path(path))
    if not whole.exists():
        raise InputError(f"cannot use {path}: there is no such file or folder")
    digest = xxh3_128(str(choice).encode())
    for file in files_of(whole):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, xxh3_128).digest())  # type: ignore[arg-type]
    return digest.hexdigest()


def fingerprint_voxels(array: np.ndarray) -> str:
    """A hash of a scan's values, whatever file or type of number held them."""
    digest = xxh3_128(str(array.shape).encode())
    for rows in np.array_split(array, 1 + array.size // CHUNK_VOXELS):
        digest.update(np.ascontiguousarray(rows, np.float32).tobytes())
    return digest.hexdigest()


def fingerprint_text(*parts: object) -> str:
    return xxh3_128(repr([str(part) for part in parts]).encode()).hexdigest()
