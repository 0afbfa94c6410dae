"""The loop that carries out any method's stages."""

import math
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from mdjrs.errors import DivergedError, StoppedError
from mdjrs.evaluation.fid import InceptionFeatures
from mdjrs.methods.base import Stage, Step
from mdjrs.methods.model import Model
from mdjrs.networks.layers import set_precision
from mdjrs.training.corpus import Corpus
from mdjrs.training.folder import RunFolder
from mdjrs.training.gate import Gate
from mdjrs.training.progress import Progress, progress_bar
from mdjrs.training.ranks import Ranks
from mdjrs.training.stopping import stop_requests
from mdjrs.training.tracking import Tracker
from mdjrs.training.updates import Updater, fastest_precision
from mdjrs.training.validation import Validator

# The most of a timed run that the gate, and aligning the pairs again, may take.
GATE_SHARE, REALIGN_SHARE = 0.03, 0.05


class Trainer:
    """Every branch here depends only on values that all ranks agree on."""

    def __init__(
        self,
        model: Model,
        corpus: Corpus,
        folder: RunFolder,
        ranks: Ranks,
        inception: InceptionFeatures | None,
    ) -> None:
        self.model, self.corpus, self.folder, self.ranks, self.inception = (
            model,
            corpus,
            folder,
            ranks,
            inception,
        )
        self.method, self.config = model.method, model.config
        self.precision = fastest_precision(self.config.train.precision, ranks.device)
        set_precision(self.method, self.precision)
        self.updater = Updater(self.method, ranks, self.precision)
        self.validator = Validator(model, corpus.val, ranks)
        self.stages = [stage for stage in self.method.stages() if stage.share]
        self.progress = Progress(run_id=uuid.uuid4().hex[:12])
        self.unlogged: list[dict[str, Tensor]] = []
        self.saved_at_seconds, self.logged_bytes = 0.0, 0
        if state := folder.load_checkpoint():
            self._restore(state)
        self.tracker: Tracker | None = None

    def start_tracking(self) -> None:
        def start() -> None:
            self.tracker = Tracker(
                self.folder, self.config, self.progress.run_id, self.logged_bytes
            )

        self.ranks.lead(start)

    def run(self) -> None:
        progress = self.progress
        while progress.stage < len(self.stages):
            stage = self.stages[progress.stage]
            self._load_pairs(stage)
            with stop_requests() as told_to_stop:
                self._run_stage(stage, told_to_stop)
            progress.stage += 1
            progress.stage_step, progress.stage_seconds, progress.validations = 0, 0, 0
            self._checkpoint()

    def _load_pairs(self, stage: Stage) -> None:
        progress, data, minutes = self.progress, self.config.data, self.config.train.minutes
        self.sampler = self.corpus.sampler(self.config, self.folder.prepared, self.ranks)
        if stage.realigns and data.realign and data.align == "refinement" and progress.stage:
            seconds = 0 if progress.realigned else REALIGN_SHARE * 60 * (minutes or math.inf)
            started = time.monotonic()
            self.sampler = self.corpus.realigned(
                self.sampler, self.model, self.folder.prepared, self.ranks, seconds
            )
            self._spend(*self.ranks.largest(time.monotonic() - started))
            progress.realigned = True

    def _spend(self, seconds: float) -> None:
        self.progress.stage_seconds += seconds
        self.progress.seconds["total"] += seconds

    def _run_stage(self, stage: Stage, told_to_stop: Callable[[], bool]) -> None:
        progress, train = self.progress, self.config.train
        share = stage.share / sum(other.share for other in self.stages)
        validations = train.validations if stage is self.stages[-1] else 1
        gate = None
        if stage.gated and self.inception:
            gate = Gate(self.method, self.inception, self.sampler, self.ranks, self.precision)
        clock, done = time.monotonic(), min(progress.fraction(train, share), 1)
        with progress_bar(stage.name, 1, self.ranks.leads, done) as bar:
            while progress.validations < validations:
                gate_seconds = self._consult(gate, stage)
                started = time.monotonic()
                self._step(
                    stage,
                    min(1, 2 * (1 - done), (progress.stage_step + 1) / 10) if train.decay else 1,
                )
                before, clock = clock, time.monotonic()
                seconds, step_seconds, gate_seconds, stop = self.ranks.largest(
                    clock - before, clock - started, gate_seconds, told_to_stop()
                )
                self._spend(seconds)
                progress.seconds["steps"] += step_seconds
                progress.seconds["gate"] += gate_seconds
                done = min(progress.fraction(train, share), 1)
                bar.set_postfix_str(f"step {progress.step}", refresh=False)
                bar.update(done - bar.n)
                validate = int(done * validations) > progress.validations
                save = (
                    stop
                    or progress.seconds["total"] - self.saved_at_seconds >= train.checkpoint_seconds
                )
                if validate or save or progress.step % train.log_steps == 0:
                    self._log_losses(stage)
                if validate:
                    self._validate(stage)
                    progress.validations = int(done * validations)
                if validate or save:
                    self._checkpoint()
                if stop:
                    raise StoppedError(
                        f"stopped at step {progress.step}; pass --resume to continue"
                    )

    def _step(self, stage: Stage, rate_factor: float) -> None:
        progress = self.progress
        # A batch depends on nothing but these three, so a resumed run draws the same ones.
        rng = np.random.default_rng([self.config.seed, self.ranks.rank, progress.step])
        step = Step(self.config, self.sampler, rng, progress.gate_open)
        self.unlogged.append(self.updater.step(stage, step, rate_factor))
        progress.step += 1
        progress.stage_step += 1

    def _consult(self, gate: Gate | None, stage: Stage) -> float:
        """Let the gate decide if it is due, and give the seconds that took."""
        progress, seconds = self.progress, self.progress.seconds
        if gate is None or progress.step < progress.gate_due_step:
            return 0
        made, timed = len(progress.gate_decisions), bool(self.config.train.minutes)
        if timed and made and seconds["gate"] * (made + 1) / made > GATE_SHARE * seconds["total"]:
            return 0
        started = time.monotonic()
        decision = gate.decide()
        progress.gate_open, progress.gate_due_step = (
            decision.open,
            progress.step + self.config.gate.every_steps,
        )
        progress.gate_decisions.append(decision.open)
        self._log(
            stage,
            {f"gate/{key}": value for key, value in asdict(decision).items()}
            | {"gate/open": int(decision.open)},
        )
        return time.monotonic() - started

    def _log(self, stage: Stage, values: dict[str, float]) -> None:
        if self.tracker:
            self.tracker.log(self.progress.step, stage.name, values)

    def _log_losses(self, stage: Stage) -> None:
        """The only place that waits for the device. Nothing is saved before it has passed."""
        series = defaultdict(list)
        for step, losses in enumerate(self.unlogged, self.progress.step - len(self.unlogged) + 1):
            for name, value in zip(
                losses, torch.stack(list(losses.values())).tolist(), strict=True
            ):
                if not np.isfinite(value):
                    raise self._diverged(f"loss/{name} is {value} at step {step}")
                series[f"loss/{name}"].append(value)
        for name, network in self.method.named_children():
            if not torch.nn.utils.get_total_norm(network.parameters(), torch.inf).isfinite():
                raise self._diverged(
                    f"the weights of '{name}' are not finite at step {self.progress.step}"
                )
        self.unlogged.clear()
        self._log(stage, {name: float(np.mean(values)) for name, values in series.items()})

    def _diverged(self, cause: str) -> DivergedError:
        kept = (
            f"; the last good checkpoint is {self.folder.checkpoint}"
            if self.folder.checkpoint.exists()
            else ""
        )
        return DivergedError(f"training diverged: {cause}{kept}")

    def _validate(self, stage: Stage) -> None:
        progress = self.progress
        # As the model will be used: rounding a field to half precision can fold it.
        set_precision(self.method, torch.float32)
        scores, picture = self.validator.run()
        set_precision(self.method, self.precision)
        self._log(stage, {f"val/{name}": value for name, value in scores.items()})
        if self.tracker:
            self.tracker.show(progress.step, "val/images", picture)
        score = scores.get("dice", scores["similarity"])
        if stage is self.stages[-1] and (
            progress.best_score is None or score > progress.best_score
        ):
            progress.best_score, progress.best_scores, progress.best_step = (
                score,
                scores,
                progress.step,
            )
            self.ranks.lead(lambda: self.model.save(self.folder.model))

    def _checkpoint(self) -> None:
        memories = self.ranks.gather(
            {key: value.cpu() for key, value in self.method.memory.items()}
        )
        state = {
            "progress": asdict(self.progress),
            "weights": self.method.state_dict(),
            "updater": self.updater.state_dict(),
            "memories": memories,
            "logged_bytes": self.tracker.written_bytes if self.tracker else 0,
        }
        self.ranks.lead(lambda: self.folder.save_checkpoint(state))
        self.saved_at_seconds = self.progress.seconds["total"]

    def _restore(self, state: dict) -> None:
        self.progress, self.logged_bytes = Progress(**state["progress"]), state["logged_bytes"]
        self.method.load_state_dict(state["weights"])
        self.updater.load_state_dict(state["updater"])
        memory = state["memories"][self.ranks.rank % len(state["memories"])]
        self.method.memory = {key: value.to(self.ranks.device) for key, value in memory.items()}
        self.saved_at_seconds = self.progress.seconds["total"]
