"""What an output came from, and the one rule for replacing it.

A command may replace only its own output for the same scans, and only if nobody has edited it.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from isal import igzip, isal_zlib

from mdjrs.errors import InputError
from mdjrs.io.files import protect_inputs, write_json
from mdjrs.io.fingerprint import fingerprint, fingerprint_text

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Provenance:
    """Everything in it is a fingerprint or a setting, so it names no file, person or machine."""

    command: str
    scans: list[str]
    # Where a manifest said that they were. A scan that is exported again is still its row's.
    places: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, record: Path) -> Provenance | None:
        """From a JSON file that holds one. Any other file, or none, vouches for nothing."""
        try:
            stored = json.loads(record.read_bytes())
            if stored["format_version"] <= FORMAT_VERSION:
                return cls(**stored["provenance"])
        except (FileNotFoundError, NotADirectoryError, LookupError, TypeError, ValueError):
            return None
        raise InputError(
            f"{record} has format version {stored['format_version']}; upgrade mdjrs to open it"
        )

    def write(self, record: Path, outputs: Iterable[Path], **facts: Any) -> None:
        written = {path.name: fingerprint(path) for path in outputs if path.exists()}
        provenance = asdict(replace(self, outputs=written))
        write_json(record, facts | {"format_version": FORMAT_VERSION, "provenance": provenance})

    def covers(self, earlier: Provenance) -> bool:
        """Whether this is the same command, on all the scans of an earlier one."""
        same_places = bool(earlier.places) and set(earlier.places) <= set(self.places)
        same_scans = set(earlier.scans) <= set(self.scans)
        return self.command == earlier.command and (same_scans or same_places)

    def vouches_for(self, output: Path) -> bool:
        return output.is_file() and self.outputs.get(output.name) == fingerprint(output)

    def has_lost(self, output: Path) -> bool:
        """Whether an output is missing or damaged. One that was edited is not."""
        return not output.is_file() or (not self.vouches_for(output) and _is_damaged(output))


def place_of(path: Path) -> str:
    return fingerprint_text(path.resolve())


def claim(outputs: Sequence[Path], record: Path, provenance: Provenance, overwrite: bool) -> None:
    """Refuse to go on unless the outputs, and the record of them, may be replaced."""
    if folders := [path for path in outputs if path.is_dir()]:
        raise InputError(f"{folders[0]} is a folder, and a file name is needed there")
    if overwrite or not (existing := [path for path in outputs if path.exists()]):
        return
    earlier = Provenance.read(record)
    for path in existing:
        if not earlier or not (path == record or path.name in earlier.outputs):
            reason = "exists, with no record that this command wrote it"
        elif earlier.command != provenance.command:
            reason = f"was written by mdjrs {earlier.command}"
        elif not provenance.covers(earlier):
            reason = "was made from other scans"
        elif path != record and not earlier.vouches_for(path) and not _is_damaged(path):
            reason = "was changed after mdjrs wrote it"
        else:
            continue
        raise InputError(f"{path} {reason}; choose another --out, or pass --overwrite")


@contextmanager
def own_outputs(
    outputs: Sequence[Path], provenance: Provenance, inputs: Iterable[object], overwrite: bool
) -> Iterator[None]:
    """Claim files that have no room for a record, and keep it in a hidden file beside them."""
    # A detached header is written with its voxels.
    outputs = [*outputs, *(p.with_suffix(".raw") for p in outputs if p.suffix in (".mhd", ".nhdr"))]
    record = outputs[0].with_name(f".{outputs[0].name}.mdjrs")
    protect_inputs(outputs, inputs)
    claim(outputs, record, provenance, overwrite)
    before = _modified(outputs)
    yield
    if _modified(outputs) != before:
        provenance.write(record, outputs)


def _modified(paths: Sequence[Path]) -> list[tuple[int, int]]:
    return [(path.stat().st_ino, path.stat().st_mtime_ns) for path in paths if path.exists()]


def _is_damaged(path: Path) -> bool:
    """Only a compressed file can be told from one that somebody edited."""
    if path.suffix != ".gz":
        return not path.stat().st_size
    try:
        with igzip.open(path) as stream:
            return not stream.seek(0, os.SEEK_END)
    except (EOFError, igzip.BadGzipFile, isal_zlib.error):  # type: ignore[misc]
        return True
