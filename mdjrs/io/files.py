"""Writing that never leaves half a result and never replaces an input."""

import json
import math
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from mdjrs.errors import InputError
from mdjrs.io.paths import files_of

STAGING_PREFIX = ".partial-"


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only once all are written."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a folder is needed there")
    folder.mkdir(parents=True, exist_ok=True)
    clear_leftovers(folder)
    scratch = folder / f"{STAGING_PREFIX}{uuid.uuid4().hex[:12]}"
    with _held(scratch):
        scratch.mkdir()
        yield scratch
        for file in sorted(scratch.iterdir()):
            file.replace(folder / file.name)


def clear_leftovers(folder: Path) -> None:
    """Remove the scratch folders of processes that were killed. A live one's is locked."""
    for scratch in filter(Path.is_dir, folder.glob(f"{STAGING_PREFIX}*")):
        with suppress(OSError), _held(scratch):
            pass


@contextmanager
def _held(scratch: Path) -> Iterator[None]:
    """Lock a scratch folder, or raise TimeoutError at once; and remove it afterwards."""
    lock = scratch.with_suffix(".lock")
    with FileLock(lock, blocking=False):
        try:
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):  # Windows removes the file itself, when it is released.
                lock.unlink()


@contextmanager
def atomic(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success. `durable` survives a power cut."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a file name is needed there")
    with staged(path.parent) as scratch:
        yield scratch / path.name
        if durable:
            with (scratch / path.name).open("r+b") as written:
                os.fsync(written.fileno())


def protect_inputs(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    """Refuse outputs that are among the inputs. Inputs that are not paths are passed over."""
    if not (existing := [output for output in outputs if output.exists()]):
        return
    paths = {Path(source) for source in inputs if isinstance(source, str | Path)}
    sources = {file.resolve() for path in paths for file in [path, *files_of(path)]}
    for output in existing:
        if output.resolve() in sources:
            raise InputError(f"{output} is an input and would be overwritten; choose another --out")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 ('CSV UTF-8')") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Strict JSON has no infinity or NaN, so they are written as null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(entry) for key, entry in item.items()}
        if isinstance(item, list):
            return [finite(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    write_text(path, json.dumps(finite(value), indent=2, ensure_ascii=False) + "\n")
