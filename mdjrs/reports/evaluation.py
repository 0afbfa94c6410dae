"""The three files that an evaluation leaves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mdjrs.data.manifest import read_manifest
from mdjrs.errors import InputError, expendable
from mdjrs.evaluation.cases import CaseResult
from mdjrs.evaluation.results import score_fields, summarise, write_cases
from mdjrs.io.files import protect_inputs, staged, write_json
from mdjrs.reports.charts import curves
from mdjrs.reports.pages import write_page

REPORT_FILES = ("cases.csv", "report.html", "summary.json")


def write_report(
    folder: Path,
    title: str,
    manifest: Path,
    results: Sequence[CaseResult],
    summary: dict[str, Any],
    metrics: Sequence[Mapping[str, Any]] = (),
    config: str = "",
) -> None:
    chart = None
    with expendable("The training curves"):
        chart = curves(metrics) if metrics else None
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
        )
        write_json(scratch / "summary.json", summary)


def evaluate(
    pairs: Path,
    fields: Path,
    out: Path,
    split: str | None,
    reverse: bool,
    ids: Sequence[int] | None,
) -> dict[str, Any]:
    protect_inputs([out / name for name in REPORT_FILES], [pairs])
    if (out / "checkpoint.pt").exists():
        raise InputError(
            f"{out} is a run folder, whose report would be overwritten; choose another --out"
        )
    manifest = read_manifest(pairs)
    split = split or manifest.default_split
    results = score_fields(manifest.pairs(split, reverse), fields, ids)
    summary = summarise(results) | {"split": split}
    write_report(out, f"Evaluation of {fields.resolve().name}", pairs, results, summary)
    return summary
