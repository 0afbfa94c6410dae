"""Where a run's numbers and pictures go: `metrics.jsonl` always, and W&B."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mdjrs.config.schema import Config, Wandb
from mdjrs.errors import InputError
from mdjrs.training.folder import RunFolder


class Tracker:
    """Starts from `kept_bytes` of an earlier log: rows after the checkpoint will be made again."""

    def __init__(self, folder: RunFolder, config: Config, run_id: str, kept_bytes: int) -> None:
        self.run: Any = None
        if config.wandb.mode != "disabled":
            self.run = start_wandb(
                config.wandb,
                folder.path,
                folder.path.resolve().name,
                config.model_dump(mode="json"),
                run_id,
            )
        self.file = folder.metrics.open("ab")
        self.file.truncate(min(kept_bytes, self.file.tell()))
        self.file.seek(0, os.SEEK_END)

    @property
    def written_bytes(self) -> int:
        return self.file.tell()

    def log(self, step: int, stage: str, values: Mapping[str, float]) -> None:
        finite = {key: value if math.isfinite(value) else None for key, value in values.items()}
        row = {"step": step, "stage": stage, **finite}
        self.file.write(json.dumps(row).encode() + b"\n")
        self.file.flush()
        if self.run:
            self.run.log(row)

    def show(self, step: int, name: str, picture: np.ndarray | None) -> None:
        if self.run and picture is not None:
            import wandb

            self.run.log({"step": step, name: wandb.Image(picture)})

    def close(self, summary: Mapping[str, Any] | None) -> None:
        self.file.close()
        if self.run:
            self.run.summary.update(summary or {})
            self.run.finish(exit_code=0 if summary else 1)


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
            job_type=settings.variant,
            name=name,
            id=run_id,
            dir=folder,
            mode=settings.mode,
            resume="allow" if settings.mode == "online" else None,
            config=config,
            settings=wandb.Settings(silent=True, console="off"),
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B did not start: {error}. Run `wandb login`, or --set wandb.mode=offline"
        ) from None
    # W&B drops rows for an earlier step of its own, which a resumed run would send.
    run.define_metric("*", step_metric="step")
    return run
