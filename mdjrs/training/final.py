"""The end of a run: the best model scored on held-out patients, as a user would apply it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mdjrs.config.loading import dump_config
from mdjrs.data.cases import Case
from mdjrs.evaluation.cases import CaseResult, Truth, score_case
from mdjrs.evaluation.fid import InceptionFeatures
from mdjrs.evaluation.results import summarise
from mdjrs.evaluation.synthesis import SynthesisJudge
from mdjrs.io.files import read_text
from mdjrs.methods.model import Model
from mdjrs.registration.pipeline import align, sources_of
from mdjrs.registration.result import on_grid
from mdjrs.reports.evaluation import PICTURED_CASES, draw_case, write_report
from mdjrs.reports.pictures.paint import write_picture
from mdjrs.training.folder import RunFolder
from mdjrs.training.progress import Progress, map_with_progress
from mdjrs.training.ranks import Ranks

GATE_NEVER_OPENED = (
    "THE FID GATE NEVER OPENED, so the registrar never trained on a synthetic image. "
    "Train for longer, or raise gate.tolerance (gate.threshold for a fixed gate)."
)


def score_model(
    model: Model, cases: Sequence[Case], inception: InceptionFeatures | None, ranks: Ranks
) -> tuple[list[CaseResult], dict[str, Any]]:
    judge = SynthesisJudge(model, inception) if model.method.synthesises else None
    results = map_with_progress(
        "score",
        lambda index: _score(model, cases[index], judge, draw=index < PICTURED_CASES),
        range(len(cases)),
        ranks,
    )
    summary = summarise(results)
    if judge:
        judge.features = [part for share in ranks.gather(judge.features) for part in share]
        summary |= judge.fid()
    return results, summary


def _score(model: Model, case: Case, judge: SynthesisJudge | None, draw: bool) -> CaseResult:
    settings = model.config.evaluation
    truth, (moving, fixed) = Truth.read(case, settings.labels), sources_of(case, model.device)
    alignment = align(moving, fixed, model, stop_after="network")
    stages = dict(alignment.transforms)
    if settings.stop_after != "network":
        alignment = align(moving, fixed, model, stop_after=settings.stop_after)
        stages |= {"search": alignment.transforms["search"]}
    _, vectors_mm, _ = on_grid(
        alignment.transform, truth.fixed.grid, may_fold=settings.stop_after == "network"
    )
    synthetic = (
        model.synthesize_scan(truth.moving, model.config.data.reverse) if judge and draw else None
    )
    result = score_case(truth, vectors_mm, stages)
    result.picture = draw_case(truth, vectors_mm, synthetic) if draw else None
    result.scores |= {
        "similarity_before": alignment.scores["before"],
        "similarity": alignment.score,
    }
    if judge:
        result.scores |= judge.judge(moving, fixed, alignment.transform)
    return result


def describe_training(progress: Progress) -> dict[str, Any]:
    decisions = progress.gate_decisions
    return {
        "steps": progress.step,
        "best_step": progress.best_step,
        "validation": progress.best_scores,
        "seconds": progress.seconds,
        "gate_open_share": float(np.mean(decisions)) if decisions else None,
        "warnings": [GATE_NEVER_OPENED] if decisions and not any(decisions) else [],
    }


def write_run_report(
    folder: RunFolder,
    manifest: Path,
    model: Model,
    results: Sequence[CaseResult],
    summary: dict[str, Any],
) -> None:
    if (picture := results[0].picture) is not None:
        write_picture(folder.picture, picture)
    metrics = [json.loads(line) for line in read_text(folder.metrics).splitlines()]
    write_report(
        folder.path,
        f"Run {folder.path.resolve().name}",
        manifest,
        results,
        summary,
        metrics,
        dump_config(model.config),
    )
