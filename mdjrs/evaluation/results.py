"""The tables that any evaluation writes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mdjrs.evaluation.cases import CaseResult, mean_scores
from mdjrs.io.tables import write_table
from mdjrs.stages import STAGES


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
        earlier = _at_stages(summary, "dice_{}", decimals=1)
        parts += [f"Dice {summary['dice']:.1f}% ({earlier})", f"ASD {summary['asd_mm']:.2f} mm"]
    if "landmark_mm" in summary:
        earlier = _at_stages(summary, "landmark_{}_mm", decimals=2)
        parts.append(f"landmark error {summary['landmark_mm']:.2f} mm ({earlier})")
    if lost := summary.get("lost_organs"):
        parts.append(f"{lost} ORGANS LOST")
    return "; ".join([*parts, f"{summary['folds']:g} folds a case"])


def _at_stages(summary: dict[str, Any], key: str, decimals: int) -> str:
    scored = [stage for stage in ("before", *STAGES) if key.format(stage) in summary]
    return ", ".join(f"{stage} {summary[key.format(stage)]:.{decimals}f}" for stage in scored)
