"""Trains under torchrun with a gate that opens and closes, and saves what each rank saw."""

import itertools
import sys
from dataclasses import replace

import torch
from helpers import PooledPixels
from torch.nn.parallel import DistributedDataParallel

from mdjrs.cli import main
from mdjrs.training.hooks import gate
from mdjrs.training.run import Run
from mdjrs.training.step import Step

judge, report, call = gate.Gate._judge, Run.report, Step.__call__
thresholds, batches, wrapped = itertools.cycle([1e9, 0]), [], []


def call_and_note(step, *arguments):
    values = call(step, *arguments)
    batches.append(step.evaluated[step.phases[0]].batch.images.x.clone())
    wrapped.extend(isinstance(loss, DistributedDataParallel) for loss in step.losses.values())
    return values


def gradients_own_and_averaged(trainer):
    step = trainer.new_step(trainer.stages[-1].phases[:1])
    step.load(0)
    ((phase, loss),) = step.losses.items()
    loss().backward()
    averaged = [weight.grad for weight in phase.networks[0].parameters()]
    return [
        torch.cat([g.flatten() for g in gs]) for gs in (step.evaluated[phase].gradients, averaged)
    ]


def save_and_report(run):
    trainer = run.trainer
    seen = {"weights": trainer.method.state_dict(), "batches": batches, "wrapped": wrapped}
    seen["own"], seen["averaged"] = gradients_own_and_averaged(trainer)
    torch.save(seen, trainer.folder.path / f"rank{trainer.ranks.rank}.pt")
    return report(run)


gate.InceptionFeatures = PooledPixels
gate.Gate._judge = lambda self, source: replace(judge(self, source), threshold=next(thresholds))
Step.__call__, Run.report = call_and_note, save_and_report
main(["train", *sys.argv[1:]])
