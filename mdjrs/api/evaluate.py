"""Scoring a folder of fields against a manifest's labels and landmarks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mdjrs.api.register import FIELD_FILE
from mdjrs.data.cases import Case
from mdjrs.data.manifest import read_manifest
from mdjrs.errors import InputError
from mdjrs.evaluation.cases import CaseResult, Truth, score_case
from mdjrs.evaluation.results import summarise
from mdjrs.io.files import protect_inputs
from mdjrs.io.images import read_field
from mdjrs.reports.evaluation import PICTURED_CASES, REPORT_FILES, draw_case, write_report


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


def score_fields(
    cases: Sequence[Case], fields: Path, ids: Sequence[int] | None
) -> list[CaseResult]:
    paths = [fields / case.folder_name / FIELD_FILE for case in cases]
    if missing := [str(path) for path in paths if not path.is_file()]:
        raise InputError(
            "\n  ".join(["these fields are missing; was the same --split registered?", *missing])
        )
    results: list[CaseResult] = []
    for case, path in zip(cases, paths, strict=True):
        try:
            truth, field = Truth.read(case, ids), read_field(path)
            if not field.grid.matches(truth.fixed.grid):
                raise InputError(
                    f"{path} is not on the fixed scan's grid; was it made with the same --reverse?"
                )
            results.append(score_case(truth, field.array))
            if len(results) <= PICTURED_CASES:
                results[-1].picture = draw_case(truth, field.array)
        except InputError as error:
            raise InputError(f"{case.place}: {error}") from None
    if absent := set(ids or []) - {organ for result in results for organ in result.organs}:
        raise InputError(f"no case's fixed labels hold the id {min(absent)}")
    return results
