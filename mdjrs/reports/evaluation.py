"""The three files that an evaluation leaves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mdjrs.errors import expendable
from mdjrs.evaluation.cases import CaseResult, Truth
from mdjrs.evaluation.results import write_cases
from mdjrs.geometry.grid import Scan
from mdjrs.io.files import staged, write_json
from mdjrs.reports.pages import write_page
from mdjrs.reports.pictures.panels import case_panel

REPORT_FILES = ("report.html", "cases.csv", "summary.json")
PICTURED_CASES = 8


def draw_case(
    truth: Truth, vectors_mm: np.ndarray, synthetic: Scan | None = None
) -> np.ndarray | None:
    with expendable(f"The picture of {truth.case.subject}"):
        return case_panel(truth.moving, truth.fixed, vectors_mm, truth.labels, synthetic)
    return None


def write_report(
    folder: Path,
    title: str,
    manifest: Path,
    results: Sequence[CaseResult],
    summary: dict[str, Any],
    metrics: Sequence[Mapping[str, Any]] = (),
    config: str = "",
    synthesis: np.ndarray | None = None,
) -> None:
    chart = None
    with expendable("The training curves"):
        if metrics:
            from mdjrs.reports.charts import curves  # Matplotlib is slow to import.

            chart = curves(metrics)
    with staged(folder) as scratch:  # It moves files by name, so `summary.json` comes last.
        write_cases(scratch, results, manifest.resolve())
        write_page(
            scratch / "report.html",
            "report.html",
            title=title,
            summary=summary,
            results=results,
            cases=[(result.case.subject, result.scores) for result in results],
            curves=chart,
            config=config,
            synthesis=synthesis,
        )
        write_json(scratch / "summary.json", summary)
