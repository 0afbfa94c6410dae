"""Run with `pytest -m gpu`. They need one GPU and no network."""

from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from helpers import TINY, PooledPixels, checkpoint, metrics
from torch.nn.parallel import DistributedDataParallel

import mdjrs
from mdjrs.errors import StoppedError
from mdjrs.methods.catalogue import METHODS
from mdjrs.training.graphs import RUNS_BEFORE_CAPTURE
from mdjrs.training.ranks import Ranks
from mdjrs.training.trainer import Trainer

pytestmark = pytest.mark.gpu
GPU = Ranks(0, 1, torch.device("cuda:0"))
STEPS = RUNS_BEFORE_CAPTURE + 4


def losses_of(trainer, phases):
    step = trainer.new_step(phases)
    rows = [step(number, rate_factor=0.1) for number in range(STEPS)]
    return torch.tensor([[v for name, v in row.items() if "loss/" in name] for row in rows]), step


def assert_graphs_agree_with_eager(build, settings, **more):
    graphed, eager = (
        build(settings | {"train.graphs": graphs}, ranks=GPU, **more) for graphs in (True, False)
    )
    for replayed, plain in zip(graphed.stages, eager.stages, strict=True):
        found, step = losses_of(graphed, replayed.phases)
        assert len(graphed.runner.captured) == len(replayed.phases)
        torch.testing.assert_close(found, losses_of(eager, plain.phases)[0], rtol=0.02, atol=2e-3)
    return step


@pytest.mark.parametrize("name", METHODS)
def test_graphed_steps_have_the_eager_losses(build, volumes, name):
    assert_graphs_agree_with_eager(build, {"method": name}, pairs=volumes)


def test_pairs_that_do_not_fit_are_read_ahead_into_the_graphs(build, monkeypatch):
    monkeypatch.setattr("mdjrs.training.bank.GPU_SHARE", 0)
    assert assert_graphs_agree_with_eager(build, {}).bank.resident is None


def test_ddp_on_nccl_wraps_the_graphs(build):
    dist.init_process_group("cpu:gloo,cuda:nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        step = assert_graphs_agree_with_eager(build, {})
        assert all(isinstance(loss, DistributedDataParallel) for loss in step.losses.values())
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("precision", ["float16", "auto"])
def test_half_precision_learns(build, precision):
    trainer = build({"train.precision": precision, "generator.norm": "instance"}, ranks=GPU)
    step = trainer.new_step(trainer.stages[-1].phases)
    cycle = torch.stack([step(number)["loss/cycle"] for number in range(150)])
    assert trainer.runner.captured
    assert cycle[-20:].mean() < 0.8 * cycle[:20].mean()


def test_a_stopped_run_resumes_to_its_report(slices, tmp_path, monkeypatch):
    monkeypatch.setattr("mdjrs.training.hooks.gate.InceptionFeatures", PooledPixels)
    settings = TINY | {"train.steps": 60, "gate.mode": "adaptive", "gate.every_steps": 8}
    step = Trainer._step
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_step", lambda t, *more: step(t, *more) or t.progress.step == 55)
        with pytest.raises(StoppedError):
            mdjrs.train(pairs=slices, run_dir=tmp_path, overrides=settings)
    assert checkpoint(tmp_path)["progress"]["step"] == 55
    summary = mdjrs.train(run_dir=tmp_path, resume=True)
    assert summary["dice"] > summary["dice_before"]
    assert [row["step"] for row in metrics(tmp_path) if "rate/registrar" in row][-6:] == [
        *range(55, 61)
    ]


def test_a_step_that_cannot_be_captured_goes_on_without_graphs(build, caplog):
    trainer = build({"method": "registrar"}, ranks=GPU)
    (phase,) = trainer.stages[0].phases

    def copies_from_the_host(batch):
        return phase.losses(batch) | {"extra": (1, torch.ones(2).to(GPU.device).sum())}

    losses, _ = losses_of(trainer, (replace(phase, losses=copies_from_the_host),))
    assert losses.isfinite().all()
    assert caplog.text.count("without CUDA graphs") == 1
