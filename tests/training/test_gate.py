import pytest
import torch
from helpers import TINY, PooledPixels, metrics

import mdjrs
from mdjrs.errors import InputError


def test_the_gate_opens_for_a_trained_generator_and_closes_when_it_is_corrupted(build):
    settings = {"gate.images": 16, "generator.width": 8, "train.generator_rate": 3e-3}
    try:
        trainer = build(settings | {"gate.mode": "adaptive"})
    except InputError as error:
        if "cannot load the InceptionV3 weights" not in str(error):
            raise
        pytest.skip("needs InceptionV3's weights, which need a network the first time")
    warmup, gate = trainer.new_step(trainer.stages[1].phases), trainer.hooks["gate"]
    for number in range(200):
        warmup(number)
    assert gate.decide()
    with torch.no_grad():
        for weight in trainer.method.generators[0].parameters():
            weight += 0.3 * torch.randn_like(weight)
    assert not gate.decide()


def test_a_timed_stage_has_five_decisions_however_dear_the_first_was(build, monkeypatch):
    monkeypatch.setattr("mdjrs.training.hooks.gate.InceptionFeatures", PooledPixels)
    trainer = build({"gate.mode": "adaptive", "train.minutes": 4})
    trainer.progress.seconds |= {"gate": 100, "total": 200}
    for percent in range(100):
        trainer.hooks["gate"].before_step((), percent / 100)
    assert 5 <= len(trainer.progress.gate_decisions) <= 6


def test_each_direction_is_logged_under_its_own_name(slices, tmp_path, monkeypatch):
    monkeypatch.setattr("mdjrs.training.hooks.gate.InceptionFeatures", PooledPixels)
    mdjrs.train(pairs=slices, run_dir=tmp_path, overrides=TINY | {"gate.mode": "adaptive"})
    (decision,) = (row for row in metrics(tmp_path) if "gate/open" in row)
    assert decision["gate/fid_x_to_y"] != decision["gate/fid_y_to_x"]
    assert decision["gate/slices"] == TINY["gate.images"]
