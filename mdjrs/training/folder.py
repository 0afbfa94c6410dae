"""A run's folder: where things go, who may write there, and its checkpoint."""

import itertools
import re
import shutil
import zipfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from mdjrs.errors import InputError
from mdjrs.io.files import atomic
from mdjrs.methods.model import MODEL_FILE

FORMAT_VERSION = 1
LOCK_FILE = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def default(cls, name: str, resume: bool) -> "RunFolder":
        """runs/NAME, then runs/NAME-2 and so on; the latest of them to resume."""
        paths = (Path("runs", name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
        taken = list(itertools.takewhile(Path.exists, paths))
        begun = [path for path in taken if cls(path).config.exists()]
        if resume and begun:
            return cls(begun[-1])
        return cls(Path("runs", f"{name}-{len(taken) + 1}" if taken else name))

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def summary(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "summary.json"

    @property
    def model(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def picture(self) -> Path:
        return self.path / "example.png"

    @property
    def prepared(self) -> Path:
        return self.path / ".prepared"

    @property
    def generated(self) -> Path:
        return self.path / "generated"

    def require_unused(self) -> None:
        names = (
            self.config,
            self.metrics,
            self.summary,
            self.model,
            self.checkpoint,
            self.path / "report.html",
            self.path / "cases.csv",
        )
        if self.summary.exists():
            raise InputError(
                f"{self.path} holds a finished run; choose another --run-dir, or delete it"
            )
        if found := [path.name for path in names if path.exists()]:
            raise InputError(
                f"{self.path} already holds {found[0]}; pass --resume to continue it, "
                "or choose another --run-dir"
            )

    def claim(self, held: ExitStack) -> None:
        """Lock the folder until `held` closes or until the process ends, however it ends."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, and --run-dir needs a folder")
        new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK_FILE)
        try:
            lock.acquire(timeout=5)  # The ranks of a killed launcher need a moment to leave.
        except Timeout:
            raise InputError(f"another run is using {self.path}") from None
        held.callback(lock.release)
        if new:
            held.callback(self._remove_if_empty)

    def _remove_if_empty(self) -> None:
        if all(entry.name == LOCK_FILE for entry in self.path.iterdir()):
            shutil.rmtree(self.path, ignore_errors=True)

    def save_checkpoint(self, state: dict) -> None:
        with atomic(self.checkpoint, durable=True) as scratch, scratch.open("wb") as file:
            try:
                torch.save(state | {"format_version": FORMAT_VERSION}, file)
            except RuntimeError as error:
                raise OSError(f"cannot write {self.checkpoint}; is the disk full?") from error

    def load_checkpoint(self) -> dict | None:
        if not self.checkpoint.exists():
            return None
        try:
            with zipfile.ZipFile(self.checkpoint) as archive:
                if archive.testzip():  # torch.load checks no checksum.
                    raise ValueError("a checksum does not match")
            state = torch.load(self.checkpoint, "cpu", weights_only=True)
            version = state["format_version"]
        except Exception as error:  # A damaged archive fails in many ways.
            cause = re.split(r"[.\n]", str(error))[0]
            raise InputError(
                f"{self.checkpoint} is damaged ({cause}); nothing was changed"
            ) from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.checkpoint} has format version {version}; upgrade mdjrs to open it"
            )
        return state
