"""Aligning the training pairs again, with the help of the generators trained so far."""

import math

from mdjrs.training.hooks.base import Hook
from mdjrs.training.preparation import realigned_files

BUDGET_SHARE = 0.05  # The most of a timed run that it may take.


class Realign(Hook):
    def before_stage(self) -> None:
        trainer = self.trainer
        plan, progress = trainer.plan, trainer.progress
        if not (plan.data.realign and plan.data.align == "refinement" and progress.stage):
            return
        seconds = 0 if progress.realigned else BUDGET_SHARE * 60 * (plan.train.minutes or math.inf)
        cases, folder = trainer.corpus.train, trainer.folder.prepared
        with trainer.as_in_use() as model:
            files = realigned_files(cases, trainer.files, model, folder, trainer.ranks, seconds)
        trainer.train_on(files)
        progress.realigned = True
