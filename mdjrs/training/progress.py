"""How far a run has come, in steps or in time."""

import math
import sys
from dataclasses import dataclass, field

from tqdm import tqdm

from mdjrs.config.schema import Train

CLOCKS = ("total", "steps", "gate", "validation")


@dataclass
class Progress:
    """All that a checkpoint needs beside tensors. It is the same on every rank."""

    run_id: str
    stage: int = 0
    step: int = 0
    stage_step: int = 0
    stage_seconds: float = 0
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(CLOCKS, 0.0))
    realigned: bool = False
    gate_open: bool = True
    gate_decisions: list[bool] = field(default_factory=list)
    gate_due_step: int = 0
    best_fids: dict[str, float] = field(default_factory=dict)  # By direction.
    validations: int = 0
    best_score: float | None = None
    best_scores: dict[str, float] = field(default_factory=dict)
    best_step: int = 0

    def fraction(self, train: Train, stage_end: float) -> float:
        """Of the present stage, which ends when `stage_end` of the whole budget is spent."""
        by_steps = by_time = 0.0
        if train.steps:
            steps = round(train.steps * stage_end) - (self.step - self.stage_step)
            by_steps = self.stage_step / max(steps, 1)
        if train.minutes:
            seconds = 60 * train.minutes * stage_end - (self.seconds["total"] - self.stage_seconds)
            by_time = self.stage_seconds / max(seconds, 1e-6)
        return min(max(by_steps, by_time), 1)

    def spend(self, seconds: float) -> None:
        self.stage_seconds += seconds
        self.seconds["total"] += seconds

    def begin_stage(self, stage: int) -> None:
        self.stage, self.stage_step, self.stage_seconds, self.validations = stage, 0, 0, 0


def budget_left(train: Train, steps: int, seconds: float) -> bool:
    return steps < (train.steps or math.inf) and seconds < 60 * (train.minutes or math.inf)


def progress_bar(name: str, total: float, shown: bool, done: float = 0) -> tqdm:
    """In a log file it is drawn seldom."""
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        disable=not shown,
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 20,
        maxinterval=60,
        miniters=0,
        bar_format="{desc:>9} {percentage:3.0f}%|{bar:24}| {elapsed}, {remaining} left{postfix}",
    )
