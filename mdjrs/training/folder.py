"""A run's folder: where things go, and who may write there."""

import itertools
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from mdjrs.errors import InputError
from mdjrs.methods.model_file import MODEL_FILE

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
    def synthesis_picture(self) -> Path:
        return self.path / "synthesis.png"

    @property
    def prepared(self) -> Path:
        return self.path / ".prepared"

    @property
    def generated(self) -> Path:
        return self.path / "generated"

    @property
    def log(self) -> Path:
        """What a study's run printed."""
        return self.path / "log.txt"

    @property
    def split(self) -> Path:
        return self.path / "split.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def results(self) -> list[Path]:
        """Every file that a run writes, the one that marks it finished first."""
        tables = self.metrics, self.split, self.path / "cases.csv"
        pictures = self.report, self.picture, self.synthesis_picture
        return [self.summary, self.checkpoint, self.config, self.model, *tables, *pictures]

    def clear(self) -> None:
        for file in self.results:
            file.unlink(missing_ok=True)
        shutil.rmtree(self.prepared, ignore_errors=True)

    def clear_generated(self) -> None:
        """A replaced run's data may be of another kind or size."""
        if self.config.exists():
            shutil.rmtree(self.generated, ignore_errors=True)

    def require_unused(self) -> None:
        if self.summary.exists():
            raise InputError(
                f"{self.path} holds a finished run; choose another --run-dir, "
                "extend it with --resume and a larger budget, or replace it with --overwrite"
            )
        if found := [path.name for path in self.results if path.exists()]:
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
