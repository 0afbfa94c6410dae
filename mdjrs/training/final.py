"""The end of a run: the best model scored on held-out patients, as a user would apply it."""

import logging
import shutil
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from mdjrs.config.loading import build_plan, dump_config, flatten, shareable
from mdjrs.data.cases import Case
from mdjrs.data.domains import Domain
from mdjrs.evaluation.cases import CaseResult, Truth, score_case
from mdjrs.evaluation.fid import InceptionFeatures
from mdjrs.evaluation.results import headline, summarise
from mdjrs.evaluation.synthesis import SynthesisJudge
from mdjrs.methods.model import Model, load_model
from mdjrs.registration.pair import Pair
from mdjrs.registration.pipeline import Alignment, align_pairs
from mdjrs.registration.request import Options
from mdjrs.registration.result import on_grid
from mdjrs.reports.evaluation import PICTURED_CASES, draw_case, write_report
from mdjrs.reports.pictures.paint import write_picture
from mdjrs.training.batches import in_batches, pairs_of
from mdjrs.training.progress import Progress
from mdjrs.training.ranks import Ranks
from mdjrs.training.tracking import read_metrics
from mdjrs.training.trainer import Trainer

log = logging.getLogger(__name__)
FORMAT_VERSION = 2  # Of the run folder.
GATE_NEVER_OPENED = (
    "THE FID GATE NEVER OPENED, so the registrar never trained on a synthetic image. "
    "Train for longer, or raise gate.tolerance (gate.threshold for a fixed gate)."
)
# What a network is judged by, the most trusted first: its name, its key, and which way is better.
EVIDENCE = (
    ("dice", "dice_{}", 1),
    ("landmark error in mm", "landmark_{}_mm", -1),
    ("similarity", "similarity_{}", 1),
)


def score_and_report(trainer: Trainer, started: float) -> dict[str, Any]:
    folder, ranks, corpus = trainer.folder, trainer.ranks, trainer.corpus
    model = load_model(folder.model, ranks.device, type(trainer.method))
    evaluation = trainer.plan.evaluation
    split, cases = corpus.scored(evaluation)
    results, summary = score_model(model, cases, trainer.inception, ranks)
    summary |= {"split": split, "stop_after": evaluation.stop_after}
    summary |= _describe(trainer.progress) | {"format_version": FORMAT_VERSION}
    summary["trained_on_labels"] = trainer.plan.data.label_ids
    summary["warnings"] = _warnings(summary)
    summary["seconds"] = summary["seconds"] | {"since_launch": time.monotonic() - started}
    ranks.lead(lambda: _publish(trainer, results, summary))
    return summary


def score_model(
    model: Model, cases: Sequence[Case], inception: InceptionFeatures | None, ranks: Ranks
) -> tuple[list[CaseResult], dict[str, Any]]:
    judge = SynthesisJudge(model, inception) if model.synthesises else None
    settings = model.plan.evaluation

    def score(batch: Sequence[Case]) -> list[CaseResult]:
        pairs = pairs_of(batch, model.device)
        by_network = whole = align_pairs(pairs, model, Options("network"))
        if settings.stop_after != "network":
            whole = align_pairs(pairs, model, Options(settings.stop_after))
        return [
            _score(model, case, pair, network, final, judge, case in cases[:PICTURED_CASES])
            for case, pair, network, final in zip(batch, pairs, by_network, whole, strict=True)
        ]

    results = in_batches(score, cases, ranks, "score")
    summary = summarise(results)
    if judge:
        judge.features = [part for share in ranks.gather(judge.features) for part in share]
        summary |= judge.fid()
    return results, summary


def _score(
    model: Model,
    case: Case,
    pair: Pair,
    by_network: Alignment,
    alignment: Alignment,
    judge: SynthesisJudge | None,
    draw: bool,
) -> CaseResult:
    truth = Truth.read(case, model.plan.evaluation.labels)
    stages, network_alone = dict(by_network.transforms), alignment is by_network
    if not network_alone:
        stages["search"] = alignment.transforms["search"]
    _, vectors_mm, _ = on_grid(alignment.transform, truth.fixed.grid, may_fold=network_alone)
    result = score_case(truth, vectors_mm, stages)
    result.scores["similarity_before"] = alignment.scores["before"]
    result.scores["similarity_translation"] = by_network.scores["translation"]
    result.scores["similarity_network"] = by_network.score
    result.scores["similarity"] = alignment.score
    twin = None
    if judge:
        twin = model.painter.scan(truth.moving, Domain.X)
        result.scores |= judge.judge(pair.moving, pair.fixed, alignment.transform, twin)
    result.picture = draw_case(truth, vectors_mm, twin) if draw else None
    return result


def _describe(progress: Progress) -> dict[str, Any]:
    decisions = progress.gate_decisions
    return {
        "steps": progress.step,
        "best_step": progress.best_step,
        "validation": progress.best_scores,
        "seconds": progress.seconds,
        "gate_open_share": float(np.mean(decisions)) if decisions else None,
    }


def _warnings(summary: dict[str, Any]) -> list[str]:
    found = [GATE_NEVER_OPENED] if summary["gate_open_share"] == 0 else []
    if ids := summary["trained_on_labels"]:
        found.append(f"This model is not label-free: loss.dice trained it on the labels {ids}.")
    score, key, sign = next(row for row in EVIDENCE if row[1].format("network") in summary)
    network, start = (summary[key.format(stage)] for stage in ("network", "translation"))
    if sign * network < sign * start:
        found.append(
            f"THE NETWORK MAKES THESE PAIRS WORSE: its {score} is {network:.3g}, where the "
            f"translation that it starts from has {start:.3g}. Do not use --stop-after network."
        )
    return found


def _publish(trainer: Trainer, results: Sequence[CaseResult], summary: dict[str, Any]) -> None:
    folder, tracker = trainer.folder, trainer.tracker
    if (picture := results[0].picture) is not None:
        write_picture(folder.picture, picture)
        tracker.show(trainer.progress.step, "final", {"images": picture})
    title, manifest = f"Run {folder.path.resolve().name}", trainer.corpus.manifest.path
    config = dump_config(build_plan(flatten(shareable(trainer.plan))))
    painted = folder.synthesis_picture
    synthesis = np.asarray(Image.open(painted)) if painted.exists() else None
    metrics = read_metrics(folder)
    write_report(folder.path, title, manifest, results, summary, metrics, config, synthesis)
    tracker.publish(results, summary)
    shutil.rmtree(folder.prepared, ignore_errors=True)
    for warning in summary["warnings"]:
        log.warning(warning)
    print(f"{summary['split']}: {headline(summary)}\nReport: {folder.report}")
