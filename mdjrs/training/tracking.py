"""Where a run's numbers and pictures go: `metrics.jsonl` and `report.html` always, and W&B."""

import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mdjrs.config.loading import shareable
from mdjrs.config.plan import Plan
from mdjrs.config.schema import Wandb
from mdjrs.errors import InputError
from mdjrs.evaluation.cases import CaseResult
from mdjrs.io.files import read_text
from mdjrs.reports.training import (
    Glimpse,
    Pictures,
    draw_overlays,
    draw_validation,
    write_progress_page,
)
from mdjrs.training.folder import RunFolder

PAGE_SECONDS = 30  # The least time between two drawings of the page, which take about one each.
JOB_TYPE_LIMIT = 64  # W&B's, which it checks only online.
# People share runs, so W&B is told no path or command line, nor the host that its statistics name.
PRIVATE = {
    "host": "-",
    "x_disable_meta": True,
    "x_disable_stats": True,
    "disable_git": True,
    "save_code": False,
}


class Tracker:
    """Records nothing until it is started, which only the first rank does."""

    def __init__(self) -> None:
        self.folder: RunFolder | None = None
        self.run: Any = None
        self.written_bytes, self.drawn_at = 0, time.monotonic()

    def start(self, folder: RunFolder, plan: Plan, run_id: str, kept_bytes: int) -> None:
        """Keep `kept_bytes` of an earlier log: the rows after its checkpoint will be made again."""
        if plan.wandb.mode != "disabled":
            name = folder.path.resolve().name
            self.run = start_wandb(plan.wandb, folder.path, name, shareable(plan), run_id)
        with folder.metrics.open("ab") as file:
            self.folder, self.written_bytes = folder, file.truncate(min(kept_bytes, file.tell()))

    def log(self, step: int, stage: str, values: Mapping[str, float]) -> None:
        finite = {key: value if math.isfinite(value) else None for key, value in values.items()}
        row = {"step": step, "stage": stage, **finite}
        if self.folder:
            with self.folder.metrics.open("ab") as file:
                self.written_bytes += file.write(json.dumps(row).encode() + b"\n")
        if self.run:
            self.run.log(row)

    def show(self, step: int, group: str, pictures: Pictures) -> None:
        if self.run:
            import wandb

            images = {f"{group}/{name}": wandb.Image(array) for name, array in pictures.items()}
            self.run.log({"step": step, **images})

    def show_validation(self, step: int, glimpses: Sequence[Glimpse], intensity: str) -> Pictures:
        if not self.folder:
            return {}
        pictures = draw_validation(glimpses, intensity)
        self.show(step, "val", pictures)
        if self.run and (labelled := [glimpse for glimpse in glimpses if glimpse.labels]):
            import wandb

            overlays = [
                wandb.Image(picture, masks={name: {"mask_data": ids} for name, ids in maps.items()})
                for picture, maps in draw_overlays(labelled, intensity)
            ]
            self.run.log({"step": step, "val/labels": overlays})
        if time.monotonic() - self.drawn_at >= PAGE_SECONDS:
            write_progress_page(self.folder.report, read_metrics(self.folder), pictures)
            self.drawn_at = time.monotonic()
        return pictures

    def publish(self, results: Sequence[CaseResult], summary: Mapping[str, Any]) -> None:
        """Give W&B the summary, a table of the cases and the model."""
        if not (self.run and self.folder):
            return
        import wandb

        names = list(dict.fromkeys(name for result in results for name in result.scores))
        table = wandb.Table(["subject", "picture", *names])
        for result in results:
            picture = None if result.picture is None else wandb.Image(result.picture)
            table.add_data(result.case.subject, picture, *map(result.scores.get, names))
        log_table(self.run, "final/cases", table, self.folder.path)
        self.run.summary.update(summary)
        model = wandb.Artifact(f"model-{self.run.id}", "model")
        model.add_file(str(self.folder.model), policy="immutable", skip_cache=True)
        self.run.log_artifact(model)

    def close(self, failed: bool) -> None:
        if self.run:
            self.run.finish(exit_code=int(failed))


def log_table(run: Any, name: str, table: Any, folder: Path) -> None:
    """W&B would otherwise keep the table, and its pictures of scans, in the user's home."""
    with patch.dict(os.environ, WANDB_DATA_DIR=str(folder.resolve() / "wandb")):
        run.log({name: table})


def read_metrics(folder: RunFolder) -> list[dict[str, Any]]:
    return [json.loads(line) for line in read_text(folder.metrics).splitlines()]


def start_wandb(
    settings: Wandb, folder: Path, name: str, config: dict, run_id: str | None = None
) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb  # Slow to import, and not needed when it is disabled.

    try:
        run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            group=settings.group,
            job_type=settings.variant and settings.variant[:JOB_TYPE_LIMIT],
            name=name,
            id=run_id,
            dir=folder,
            mode=settings.mode,
            resume="allow",  # Offline too, or a synced second part would replace the first.
            config=config,
            settings=wandb.Settings(silent=True, console="off", **PRIVATE),
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B did not start: {error}. Run `wandb login`, or --set wandb.mode=offline"
        ) from None
    # W&B drops rows for an earlier step of its own, which a resumed run would send.
    run.define_metric("*", step_metric="step")
    return run
