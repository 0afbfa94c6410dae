"""The loop that carries out any method's stages."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch

from mdjrs.errors import DivergedError, StoppedError
from mdjrs.evaluation.fid import InceptionFeatures
from mdjrs.methods.base import Phase, Stage
from mdjrs.methods.model import Model
from mdjrs.networks.layers import set_memory_layout, set_precision
from mdjrs.reports.pictures.paint import write_picture
from mdjrs.reports.training import Pictures
from mdjrs.training.bank import PairBank
from mdjrs.training.checkpoint import load_checkpoint, save_checkpoint
from mdjrs.training.corpus import Corpus
from mdjrs.training.folder import RunFolder
from mdjrs.training.graphs import runner_for
from mdjrs.training.hooks import HOOKS
from mdjrs.training.journal import Journal
from mdjrs.training.optimisers import Optimisers, fastest_precision
from mdjrs.training.preparation import prepared_files
from mdjrs.training.progress import Progress, budget_left, progress_bar
from mdjrs.training.ranks import Ranks
from mdjrs.training.step import Step
from mdjrs.training.stopping import stop_requests
from mdjrs.training.tracking import Tracker
from mdjrs.training.validation import Validator, merit

RAMP_STEPS = 10  # Over which a stage's learning rates rise from nothing.
VALIDATION_SHARE = 0.03  # Past this share of a timed run, only a stage's end is scored in full.


class Trainer:
    """Every branch here depends only on values that all ranks agree on."""

    def __init__(self, model: Model, corpus: Corpus, folder: RunFolder, ranks: Ranks) -> None:
        self.model, self.corpus, self.folder, self.ranks = model, corpus, folder, ranks
        self.method, self.plan = model.method, model.plan
        self.stages = [stage for stage in self.method.stages() if stage.share]
        self.precision = fastest_precision(self.plan.train.precision, ranks.device)
        set_precision(self.method, self.precision)
        set_memory_layout(self.method)
        self.optimisers = Optimisers(self.method, ranks.device, self.precision)
        self.runner = runner_for(ranks.device, self.plan.train.graphs)
        self.validator = Validator(model, corpus.val, ranks)
        self.journal, self.tracker = Journal(self.method, ranks), Tracker()
        self.progress = Progress(run_id=uuid.uuid4().hex[:12])
        self.inception: InceptionFeatures | None = None  # The gate's, for the final scores too.
        self.hooks = {name: HOOKS[name](self) for stage in self.stages for name in stage.hooks}
        self.files: Sequence[Path] = ()
        self.saved_at_seconds, self.ticked = 0.0, time.monotonic()

    def fit(self, stage: Stage) -> None:
        """Run what is left of the present stage."""
        if not self.files:
            cases, folder = self.corpus.train, self.folder.prepared
            self.train_on(prepared_files(cases, self.plan.data, folder, self.ranks))
        self.ticked = time.monotonic()
        for name in stage.hooks:
            self.hooks[name].before_stage()
        try:
            with stop_requests() as told_to_stop:
                self._run(stage, told_to_stop)
        except DivergedError as error:
            saved = self.folder.checkpoint
            kept = f"; the last good checkpoint is {saved}" if saved.exists() else ""
            raise DivergedError(f"training diverged: {error}{kept}") from None
        self.runner.forget()  # Its graphs hold memory that aligning and scoring can use.
        self._tick()
        self.progress.begin_stage(self.progress.stage + 1)
        self.checkpoint()

    def train_on(self, files: Sequence[Path]) -> None:
        self.files = files
        self.bank = PairBank(files, self.ranks.device, self.corpus.manifest.kind == "images")

    def new_step(self, phases: tuple[Phase, ...]) -> Step:
        return Step(self.method, phases, self.bank, self.optimisers, self.ranks, self.runner)

    def log(self, values: Mapping[str, float]) -> None:
        self.tracker.log(self.progress.step, self.stages[self.progress.stage].name, values)

    @contextmanager
    def as_in_use(self) -> Iterator[Model]:
        """The model in float32, as users run it: rounding a field to half precision can fold it."""
        set_precision(self.method, torch.float32)
        try:
            yield self.model
        finally:
            set_precision(self.method, self.precision)

    def _run(self, stage: Stage, told_to_stop: Callable[[], bool]) -> None:
        progress, train = self.progress, self.plan.train
        shares = [other.share for other in self.stages]
        stage_end = sum(shares[: progress.stage + 1]) / sum(shares)
        validations = train.validations if stage is self.stages[-1] else 1
        step, done = None, progress.fraction(train, stage_end)
        shown: dict[str, str] = {}
        self.journal.restart_clock()
        with progress_bar(stage.name, 1, self.ranks.leads, done) as bar:
            while progress.validations < validations:
                phases = stage.phases
                for name in stage.hooks:
                    phases = self.hooks[name].before_step(phases, done)
                if step is None or step.phases != phases:
                    step = self.new_step(phases)
                stop = self._step(step, stage.rate * self._schedule(done), told_to_stop)
                done = progress.fraction(train, stage_end)
                validate = int(done * validations) > progress.validations
                unsaved_seconds = progress.seconds["total"] - self.saved_at_seconds
                save = stop or validate or unsaved_seconds >= train.checkpoint_seconds
                if save or progress.step % train.log_steps == 0:
                    shown |= self._log_losses(phases)  # Nothing is saved before it has passed.
                if validate:
                    self._validate(stage, ending=done == 1)
                    progress.validations = int(done * validations)
                if save:
                    self.checkpoint()
                if stop:
                    raise StoppedError(
                        f"stopped at step {progress.step}; pass --resume to continue"
                    )
                status = {"step": progress.step, **shown, **self.validator.headline}
                bar.set_postfix(status, refresh=False)
                bar.update(done - bar.n)

    def _schedule(self, done: float) -> float:
        if not self.plan.train.decay:
            return 1
        return min(1, 2 * (1 - done), (self.progress.stage_step + 1) / RAMP_STEPS)

    def _step(self, step: Step, rate_factor: float, told_to_stop: Callable[[], bool]) -> bool:
        """Gives whether any rank was told to stop."""
        progress, started = self.progress, time.monotonic()
        values = step(progress.step, rate_factor)
        progress.step += 1
        progress.stage_step += 1
        self.journal.add(progress.step, values, step.samples)
        seconds, stop = self._tick(time.monotonic() - started, told_to_stop())
        progress.seconds["steps"] += seconds
        return bool(stop)

    def _tick(self, *others: float) -> list[float]:
        """Charge the time since the last tick to the budget, and agree on `others` meanwhile."""
        before, self.ticked = self.ticked, time.monotonic()
        seconds, *agreed = self.ranks.largest(self.ticked - before, *others)
        self.progress.spend(seconds)
        return agreed

    def _log_losses(self, phases: Sequence[Phase]) -> dict[str, str]:
        """Gives the first loss, which is the main one, for the progress bar."""
        means = self.journal.means()
        rates = self.optimisers.rates([network for phase in phases for network in phase.networks])
        self.log(means | {f"rate/{name}": rate for name, rate in rates.items()})
        name, value = next(iter(means.items()))
        return {name.removeprefix("loss/"): f"{value:.3f}"}

    def _validate(self, stage: Stage, ending: bool) -> None:
        progress, seconds, started = self.progress, self.progress.seconds, time.monotonic()
        usable = stage.usable or stage is self.stages[-1]
        timed = bool(self.plan.train.minutes)
        affordable = timed and seconds["validation"] < VALIDATION_SHARE * seconds["total"]
        with self.as_in_use():
            scores, glimpses = self.validator.run(in_full=usable and (ending or affordable))
        self.log({f"val/{name}": value for name, value in scores.items()})
        pictures = self.tracker.show_validation(progress.step, glimpses, self.plan.data.intensity)
        score = merit(scores, self.plan.evaluation.stop_after) if usable else None
        if score is not None and (progress.best_score is None or score > progress.best_score):
            progress.best_score, progress.best_scores = score, scores
            progress.best_step = progress.step
            self.ranks.lead(lambda: self._keep_model(pictures))
        seconds["validation"] += self.ranks.largest(time.monotonic() - started)[0]
        self.journal.restart_clock()

    def _keep_model(self, pictures: Pictures) -> None:
        self.model.save(self.folder.model)
        if "synthesis" in pictures:
            write_picture(self.folder.synthesis_picture, pictures["synthesis"])

    def checkpoint(self) -> None:
        state = {
            "progress": asdict(self.progress),
            "weights": self.method.state_dict(),
            "optimisers": self.optimisers.state_dict(),
            "memories": self.ranks.gather(self.method.memory),
            "logged_bytes": self.tracker.written_bytes,
        }
        self.ranks.lead(lambda: save_checkpoint(self.folder.checkpoint, state))
        self.saved_at_seconds = self.progress.seconds["total"]

    def restore(self) -> int:
        """Take up the folder's checkpoint, and give how much of the log it covers."""
        state = load_checkpoint(self.folder.checkpoint, list(self.optimisers.names.values()))
        self.progress = Progress(**state["progress"])
        self.method.load_state_dict(state["weights"])
        self.optimisers.load_state_dict(state["optimisers"])
        memory = state["memories"][self.ranks.rank % len(state["memories"])]
        self.method.memory = {key: value.to(self.ranks.device) for key, value in memory.items()}
        self.saved_at_seconds = self.progress.seconds["total"]
        return state["logged_bytes"]

    def extend(self) -> None:
        """Spend what a larger budget adds on the last stage, if that had ended."""
        progress = self.progress
        more = budget_left(self.plan.train, progress.step, progress.seconds["total"])
        if more and progress.stage == len(self.stages):
            progress.begin_stage(progress.stage - 1)
            if self.plan.train.minutes:  # A longer run validates on more cases.
                progress.best_score = None
            self.checkpoint()
