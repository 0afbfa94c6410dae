"""Short names for contents, by which a result knows what it came from."""

import hashlib
from pathlib import Path

from xxhash import xxh3_128

from mdjrs.errors import InputError
from mdjrs.io.paths import files_of, split_choice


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
