"""Scoring a folder of fields, and the tables that any evaluation writes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mdjrs.data.cases import Case
from mdjrs.errors import InputError
from mdjrs.evaluation.cases import CaseResult, Truth, mean_scores, score_case
from mdjrs.inference.registration import FIELD_FILE
from mdjrs.io.images import read_field
from mdjrs.io.tables import write_table

PICTURED_CASES = 8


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
            results.append(score_case(truth, field.array, draw=len(results) < PICTURED_CASES))
        except InputError as error:
            raise InputError(f"{case.place}: {error}") from None
    if absent := set(ids or []) - {organ for result in results for organ in result.organs}:
        raise InputError(f"no case's fixed labels hold the id {min(absent)}")
    return results


def summarise(results: Sequence[CaseResult]) -> dict[str, Any]:
    """Means over cases. The headline scores are null where no case has labels."""
    means = mean_scores([result.scores for result in results])
    if "lost_organs" in means:
        means["lost_organs"] = sum(result.scores.get("lost_organs", 0) for result in results)
    ids = sorted({organ for result in results for organ in result.organs})
    return {
        **dict.fromkeys(("dice_before", "dice", "asd_mm")),
        **means,
        "cases": len(results),
        "labelled_cases": sum(bool(result.organs) for result in results),
        "organs": {
            str(i): mean_scores([r.organs[i] for r in results if i in r.organs]) for i in ids
        },
    }


def write_cases(folder: Path, results: Sequence[CaseResult], manifest: Path) -> None:
    """`cases.csv` has a row a case, with each organ's scores in columns such as `dice_label_1`."""
    rows = [
        {
            "subject": result.case.subject,
            "fixed": os.path.relpath(result.case.fixed.image, manifest.parent),
            **result.scores,
        }
        | {
            f"{name}_label_{organ}": value
            for organ, scores in result.organs.items()
            for name, value in scores.items()
        }
        for result in results
    ]
    write_table(folder / "cases.csv", rows)


def headline(summary: dict[str, Any]) -> str:
    parts = [f"{summary['cases']} cases"]
    if summary["dice"] is not None:
        stages = [
            (key.removeprefix("dice_"), value)
            for key, value in summary.items()
            if key.startswith("dice_")
        ]
        earlier = ", ".join(f"{stage} {value:.1f}" for stage, value in stages)
        parts += [f"Dice {summary['dice']:.1f}% ({earlier})", f"ASD {summary['asd_mm']:.2f} mm"]
    if "landmark_mm" in summary:
        parts.append(f"landmark error {summary['landmark_mm']:.2f} mm")
    if lost := summary.get("lost_organs"):
        parts.append(f"{lost} ORGANS LOST")
    return "; ".join([*parts, f"{summary['folds']:g} folds a case"])
