"""Reading a matrix's runs back, and comparing its variants patient by patient."""

import csv
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from mdjrs.io.files import read_text
from mdjrs.studies.matrix import Cell
from mdjrs.training.folder import RunFolder
from mdjrs.training.validation import merit

TEXT_COLUMNS = ("subject", "fixed")
SCORES = ("dice", "asd_mm", "hd95_mm", "folds", "sd_log_j", "rel_ssd")


def read_cases(folder: Path) -> list[dict[str, Any]]:
    rows = csv.DictReader(read_text(folder / "cases.csv").splitlines(keepends=True))
    return [
        {name: cell if name in TEXT_COLUMNS else float(cell) for name, cell in row.items() if cell}
        for row in rows
    ]


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected for their number, by Holm's step-down method."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[order.argsort()].tolist()


@dataclass(frozen=True)
class Run:
    cell: Cell
    folder: RunFolder
    summary: dict[str, Any]  # Empty if the run failed.
    cases: list[dict[str, Any]]

    @classmethod
    def read(cls, cell: Cell, out: Path) -> "Run":
        folder = RunFolder(cell.folder(out))
        if not folder.summary.exists():
            return cls(cell, folder, {}, [])
        return cls(cell, folder, json.loads(read_text(folder.summary)), read_cases(folder.path))

    @property
    def manifest(self) -> Path:
        return Path(self.cell.config.data.pairs or self.folder.generated / "pairs.csv")

    @property
    def labels(self) -> dict[str, Any]:
        cell = self.cell
        return {
            "dataset": cell.dataset,
            "variant": cell.variant,
            "sweep": cell.sweep,
            "direction": cell.direction,
            "fold": cell.fold,
            "seed": cell.config.seed,
        }

    def row(self) -> dict[str, Any]:
        names = ("dice_before", "dice_translation", *SCORES, "lost_organs", "steps")
        scores = {name: self.summary.get(name) for name in names}
        validation = {
            f"val_{name}": value for name, value in self.summary.get("validation", {}).items()
        }
        return (
            self.labels
            | {"status": "finished" if self.summary else "failed"}
            | scores
            | validation
            | {"run": self.folder.path.name}
        )


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float  # With `high`, the 95% t-interval.
    high: float
    p: float  # Wilcoxon's signed-rank test.


@dataclass(frozen=True)
class Variant:
    """A row of a table: one method's cases of one data set, in one direction."""

    name: str
    cases: list[dict[str, Any]]
    runs: list[Run] = field(default_factory=list)
    note: str = ""
    yardstick: bool = False

    def by_patient(self, score: str) -> dict[str, float]:
        """Seeds are averaged first, and so are cases with the same fixed scan: they are not
        independent samples."""
        values = defaultdict(list)
        for case in (case for case in self.cases if score in case):
            values[case["fixed"]].append(case[score])
        return {patient: float(np.mean(some)) for patient, some in values.items()}

    def seed_deviation(self, score: str) -> float | None:
        means: dict[int, list[float]] = defaultdict(list)
        for run in self.runs:
            means[run.cell.config.seed] += [case[score] for case in run.cases if score in case]
        seeds = [np.mean(values) for values in means.values() if values]
        return float(np.std(seeds, ddof=1)) if len(seeds) > 1 else None

    def difference_from(self, other: "Variant", score: str) -> Difference | None:
        own, theirs = self.by_patient(score), other.by_patient(score)
        gaps = np.array([own[patient] - theirs[patient] for patient in own if patient in theirs])
        if len(gaps) < 2:
            return None
        half = float(stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps))
        mean = float(gaps.mean())
        return Difference(
            mean,
            mean - half,
            mean + half,
            float(stats.wilcoxon(gaps).pvalue) if gaps.any() else 1.0,
        )


def group(runs: Sequence[Run]) -> dict[str, list[Variant]]:
    """A list of variants for each data set and direction."""
    nested: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        nested[run.cell.task][run.cell.variant].append(run)
    return {
        title: [_variant(name, some) for name, some in variants.items()]
        for title, variants in nested.items()
    }


def _variant(name: str, runs: list[Run]) -> Variant:
    """The thesis's choice among a sweep: the best with no folds, on validation alone."""
    notes = []
    if failed := sum(not run.summary for run in runs):
        notes.append(f"{failed} of {len(runs)} runs FAILED")

    if any(run.cell.config.loss.dice for run in runs):
        notes.append("trained on labels")

    def rank(sweep: str) -> tuple[float, float]:
        scores = [
            run.summary["validation"] for run in runs if run.cell.sweep == sweep and run.summary
        ]
        if not scores:
            return math.inf, math.inf
        costs = [s["rel_ssd"] if "rel_ssd" in s else -(merit(s, "network") or 0) for s in scores]
        return float(np.mean([s["folds"] for s in scores])), float(np.mean(costs))

    if best := min(dict.fromkeys(run.cell.sweep for run in runs), key=rank):
        notes.append(best + ("; every setting folds on validation" if rank(best)[0] else ""))
    chosen = [run for run in runs if run.cell.sweep == best]
    return Variant(name, [case for run in chosen for case in run.cases], chosen, "; ".join(notes))
