"""One training run, from its settings to its report."""

import json
import logging
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from mdjrs.config.loading import (
    build_config,
    dump_config,
    flatten,
    load_config,
    parse_overrides,
    read_settings,
)
from mdjrs.config.schema import Config
from mdjrs.errors import InputError
from mdjrs.evaluation.fid import InceptionFeatures
from mdjrs.evaluation.results import headline
from mdjrs.io.files import read_text, write_text
from mdjrs.methods import METHODS
from mdjrs.methods.model import Model, load_model
from mdjrs.training import final
from mdjrs.training.corpus import Corpus
from mdjrs.training.folder import RunFolder
from mdjrs.training.loop import Trainer
from mdjrs.training.ranks import Ranks, join_ranks

log = logging.getLogger(__name__)
# These may differ when a run is resumed: none changes what the run is.
FREE_ON_RESUME = (
    "train.minutes",
    "train.steps",
    "train.log_steps",
    "train.checkpoint_seconds",
    "train.precision",
    "data.cache",
    "wandb.",
)


def train(
    config: str | Path | None = None,
    *,
    pairs: str | Path | None = None,
    run_dir: str | Path | None = None,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    resume: bool = False,
) -> dict[str, Any]:
    """Train a model, and return what `summary.json` holds. Under torchrun, call it on every rank.

    `config` is a file or a name such as `paper`. `overrides` maps dotted keys to values, or
    lists KEY=VALUE strings.
    """
    started = time.monotonic()
    given = read_settings(config) if config else {}
    given |= flatten(overrides) if isinstance(overrides, Mapping) else parse_overrides(overrides)
    if pairs := pairs or given.get("data.pairs"):
        given["data.pairs"] = str(Path(str(pairs)).expanduser().resolve())
    settings = build_config(given)
    name = _name_after(Path(given["data.pairs"])) if pairs else settings.data.builtin
    with join_ranks() as ranks, ExitStack() as held:
        folder = ranks.lead(
            lambda: RunFolder(Path(run_dir)) if run_dir else RunFolder.default(name, resume)
        )
        ranks.lead(lambda: folder.claim(held))
        if resume and folder.config.exists():
            # A null asks for a derived value, which the stored config holds.
            stored = read_settings(folder.config)
            settings = build_config(
                stored
                | {k: v for k, v in given.items() if v is not None or k.startswith(FREE_ON_RESUME)}
            )
            if folder.summary.exists():
                log.info("%s has finished already.", folder.path)
                return json.loads(read_text(folder.summary))
        else:
            ranks.lead(folder.require_unused)
        return _run(settings, folder, ranks, started)


def _name_after(pairs: Path) -> str:
    return pairs.name if pairs.is_dir() else pairs.parent.name


def _require_same_run(folder: RunFolder, config: Config) -> None:
    was, now = (flatten(c.model_dump(mode="json")) for c in (load_config(folder.config), config))
    for key in was:
        if was[key] != now[key] and not key.startswith(FREE_ON_RESUME):
            raise InputError(
                f"{folder.path} was started with {key}={was[key]}, "
                f"so it cannot resume with {now[key]}"
            )


def _run(config: Config, folder: RunFolder, ranks: Ranks, started: float) -> dict[str, Any]:
    corpus = ranks.lead(lambda: Corpus.read(config, folder))
    config, domains = ranks.lead(lambda: corpus.survey(config))
    if ranks.lead(folder.config.exists):
        ranks.lead(lambda: _require_same_run(folder, config))
    torch.manual_seed(config.seed)
    model = Model(METHODS[config.method](config).to(ranks.device), domains)
    inception = None
    if config.gate.mode != "off" and any(stage.gated for stage in model.method.stages()):
        inception = InceptionFeatures(config.gate.weights, config.gate.image_px).to(ranks.device)
    trainer = Trainer(model, corpus, folder, ranks, inception)
    summary = None
    try:
        ranks.lead(lambda: write_text(folder.config, dump_config(config)))
        trainer.start_tracking()
        if ranks.leads:
            sizes = len(corpus.train), len(corpus.val), len(corpus.test)
            log.info(
                "Training in %s on %d cases, with %d to validate and %d to test.",
                folder.path,
                *sizes,
            )
        trainer.run()
        summary = _finish(trainer, started)
    finally:
        if trainer.tracker:
            trainer.tracker.close(summary)
    return summary


def _finish(trainer: Trainer, started: float) -> dict[str, Any]:
    folder, ranks, corpus = trainer.folder, trainer.ranks, trainer.corpus
    model = load_model(folder.model, ranks.device)
    split = "test" if corpus.test and model.config.evaluation.split == "test" else "val"
    results, summary = final.score_model(model, getattr(corpus, split), trainer.inception, ranks)
    summary |= {
        "split": split,
        "stop_after": model.config.evaluation.stop_after,
        "format_version": 1,
    }
    summary |= final.describe_training(trainer.progress)
    summary["seconds"]["since_launch"] = time.monotonic() - started

    def publish() -> None:
        assert trainer.tracker
        trainer.tracker.show(trainer.progress.step, "final/images", results[0].picture)
        final.write_run_report(folder, corpus.manifest.path, model, results, summary)
        shutil.rmtree(folder.prepared, ignore_errors=True)
        for warning in summary["warnings"]:
            log.warning(warning)
        print(f"{split}: {headline(summary)}\nReport: {folder.path / 'report.html'}")

    ranks.lead(publish)
    return summary
