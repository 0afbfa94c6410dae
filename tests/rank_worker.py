"""Trains under torchrun with a gate that opens and closes, and saves each rank's weights."""

import itertools
import os
import sys
from dataclasses import replace
from pathlib import Path

import torch

from mdjrs.cli import main
from mdjrs.training.gate import Gate
from mdjrs.training.loop import Trainer

judge, run, thresholds = Gate._judge, Trainer.run, itertools.cycle([1e9, 0])


def run_and_save(trainer):
    run(trainer)
    torch.save(
        trainer.method.state_dict(), Path(trainer.folder.path, f"rank{os.environ['RANK']}.pt")
    )


Gate._judge = lambda gate, target: replace(judge(gate, target), threshold=next(thresholds))
Trainer.run = run_and_save
main(["train", *sys.argv[1:]])
