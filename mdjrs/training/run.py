"""One training run, from its settings to its report."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mdjrs.config.loading import Settings, all_settings, build_config, dump_config, read_settings
from mdjrs.config.schema import Config
from mdjrs.errors import InputError
from mdjrs.io.files import protect_inputs, read_text, write_text
from mdjrs.methods.base import Method, Stage
from mdjrs.methods.catalogue import named_method
from mdjrs.methods.model import Model, load_model
from mdjrs.training import settings
from mdjrs.training.corpus import Corpus
from mdjrs.training.final import score_and_report
from mdjrs.training.folder import RunFolder
from mdjrs.training.progress import budget_left
from mdjrs.training.ranks import Ranks, join_ranks
from mdjrs.training.trainer import Trainer

log = logging.getLogger(__name__)


def train(
    config: str | Path | None = None,
    *,
    pairs: str | Path | None = None,
    run_dir: str | Path | None = None,
    overrides: settings.Overrides = (),
    resume: bool = False,
    init: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a model, and return what `summary.json` holds. Under torchrun, call it on every rank.

    `config` is a file or a name such as `paper`. `overrides` maps dotted keys to values, or
    lists KEY=VALUE strings. `init` is a model whose weights the run starts from.
    """
    with open_run(config, pairs, run_dir, overrides, resume, init, overwrite) as run:
        for stage in run.stages_left():
            run.fit(stage)
        return run.report()


@dataclass(frozen=True)
class Run:
    trainer: Trainer
    started: float

    def stages_left(self) -> list[Stage]:
        return self.trainer.stages[self.trainer.progress.stage :]

    def fit(self, stage: Stage) -> None:
        self.trainer.fit(stage)

    def report(self) -> dict[str, Any]:
        return score_and_report(self.trainer, self.started)


@dataclass(frozen=True)
class FinishedRun:
    summary: dict[str, Any]

    def stages_left(self) -> list[Stage]:
        return []

    def fit(self, stage: Stage) -> None:
        raise InputError("this run has finished; resume it with a larger budget to extend it")

    def report(self) -> dict[str, Any]:
        return self.summary


@contextmanager
def open_run(
    config: str | Path | None = None,
    pairs: str | Path | None = None,
    run_dir: str | Path | None = None,
    overrides: settings.Overrides = (),
    resume: bool = False,
    init: str | Path | None = None,
    overwrite: bool = False,
) -> Iterator[Run | FinishedRun]:
    """Join the ranks, claim the folder, check the scans, plan, and take up any checkpoint."""
    started = time.monotonic()
    if resume and overwrite:
        raise InputError("--resume continues a run and --overwrite replaces it; give only one")
    given = settings.given_by_user(config, overrides, {"data.pairs": pairs, "train.init": init})
    name = _name_after(build_config(given))
    with join_ranks() as ranks, ExitStack() as held:
        folder = ranks.lead(
            lambda: RunFolder(Path(run_dir)) if run_dir else RunFolder.default(name, resume)
        )
        ranks.lead(lambda: folder.claim(held))
        stored = ranks.lead(lambda: _stored_settings(folder, resume, overwrite))
        merged = settings.resumed(stored, given)
        wanted = build_config(merged)
        rebudgeted = any(stored.get(key) != all_settings(wanted)[key] for key in settings.BUDGET)
        if stored and (summary := ranks.lead(lambda: _if_finished(folder, wanted, rebudgeted))):
            yield FinishedRun(summary)
            return
        trainer = new_trainer(merged, folder, ranks, new=not stored)
        settings.require_same_run(stored, trainer.plan, folder.path)
        resumes = bool(stored) and ranks.lead(folder.checkpoint.exists)
        logged_bytes = trainer.restore() if resumes else 0
        failed = True
        try:
            ranks.lead(lambda: _begin(trainer, logged_bytes, overwrite))
            if resumes and rebudgeted:
                trainer.extend()
            ranks.lead(lambda: _announce(trainer))
            yield Run(trainer, started)
            failed = False
        finally:
            trainer.tracker.close(failed)


def _name_after(config: Config) -> str:
    if not config.data.pairs:
        return config.data.builtin
    pairs = Path(config.data.pairs)
    return pairs.name if pairs.is_dir() else pairs.parent.name


def _stored_settings(folder: RunFolder, resume: bool, overwrite: bool) -> Settings:
    """Those of the run to resume, and none for a new one."""
    if resume and folder.config.exists():
        return read_settings(folder.config)
    if not overwrite:
        folder.require_unused()
    return {}


def _if_finished(folder: RunFolder, config: Config, rebudgeted: bool) -> dict[str, Any] | None:
    if not folder.summary.exists():
        return None
    summary = json.loads(read_text(folder.summary))
    steps, seconds = summary["steps"], summary["seconds"]["total"]
    if rebudgeted and budget_left(config.train, steps, seconds):
        if not folder.checkpoint.exists():
            raise InputError(f"{folder.checkpoint} is gone; start from this model with --init")
        return None
    done = "%s has finished, after %d steps and %.1f minutes. A larger budget would extend it."
    log.info(done, folder.path, steps, seconds / 60)
    return summary


def new_trainer(given: Settings, folder: RunFolder, ranks: Ranks, new: bool = True) -> Trainer:
    start, config = None, build_config(given)
    if config.train.init and (new or not ranks.lead(folder.checkpoint.exists)):
        own_class = named_method(config.method) if "method" in given else None
        start = load_model(config.train.init, "cpu", own_class).method
        config = build_config(settings.inherited(start.plan) | given)
    kind = named_method(config.method)
    kind.check(config)
    if new and not config.data.pairs:
        ranks.lead(folder.clear_generated)
    corpus = ranks.lead(lambda: Corpus.read(config, folder))
    protect_inputs(folder.results, [corpus.manifest.path])
    gpu_gb = min(ranks.gather(ranks.gpu_gb))
    plan, looks = ranks.lead(lambda: corpus.survey(config, gpu_gb))
    torch.manual_seed(plan.seed)
    method = kind(plan)
    if start:
        _take_weights(method, start)
    return Trainer(Model(method.to(ranks.device), looks), corpus, folder, ranks)


def _take_weights(method: Method, start: Method) -> None:
    try:
        method.load_state_dict(start.state_dict())
    except RuntimeError:
        was, now = all_settings(start.plan), all_settings(method.plan)
        changed = [key for key in settings.inherited(start.plan) if was[key] != now.get(key)]
        raise InputError(
            f"the weights of {method.plan.train.init} do not fit, as these settings differ "
            f"from its own: {', '.join(changed)}"
        ) from None


def _begin(trainer: Trainer, logged_bytes: int, overwrite: bool) -> None:
    """The first change to the folder, made once all else has been checked."""
    folder = trainer.folder
    if overwrite:
        folder.clear()
    trainer.corpus.hold_split(folder.split)
    if not folder.config.exists():
        write_text(folder.config, dump_config(trainer.plan))
    trainer.tracker.start(folder, trainer.plan, trainer.progress.run_id, logged_bytes)


def _announce(trainer: Trainer) -> None:
    folder, corpus, plan = trainer.folder, trainer.corpus, trainer.plan
    folder.summary.unlink(missing_ok=True)
    write_text(folder.config, dump_config(plan))
    counts = len(corpus.train), len(corpus.val), len(corpus.test)
    log.info(
        "Training in %s on %d cases, with %d to validate and %d to test.", folder.path, *counts
    )
    log.info(
        "Plan (%s): slices of %d x %d at %.2f mm, generators %d wide with %d blocks, "
        "and a batch of %d on each of %d ranks (%s, %s).",
        plan.size,
        *plan.data.size_px,
        plan.data.spacing_mm[-1],
        plan.generator.width,
        plan.generator.blocks,
        plan.train.batch,
        trainer.ranks.count,
        trainer.ranks.device.type,
        str(trainer.precision).removeprefix("torch."),
    )
