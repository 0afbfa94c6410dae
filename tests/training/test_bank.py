import numpy as np
import pytest
import torch
from helpers import CPU, same_weights

from mdjrs.config.loading import build_config
from mdjrs.data.batch import Draw
from mdjrs.data.planning import Survey, plan
from mdjrs.data.prepare import Layers, network_grid
from mdjrs.data.source import Source
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.methods import MdjrsNet
from mdjrs.training.bank import PairBank
from mdjrs.training.preparation import prepared_files


def test_pairs_that_are_read_ahead_train_as_those_in_memory_do(build, volumes, monkeypatch):
    weights = []
    for room, resident in ((1 << 30, True), (0, False)):
        monkeypatch.setattr("mdjrs.training.bank.CPU_BYTES", room)
        trainer = build({"feedback.real_pair": "neighbour"}, volumes)
        assert bool(trainer.bank.resident) == resident
        step = trainer.new_step(trainer.stages[0].phases)
        for number in (0, 1, 2, 7):
            step(number)
        weights.append(trainer.method.state_dict())
    assert same_weights(*weights)


def test_a_slab_deeper_than_its_pair_is_not_valid_past_the_ends(tmp_path):
    np.save(tmp_path / "thin.npy", np.ones((3, 8, 8, 8), np.float32))
    np.save(tmp_path / "wide.npy", np.ones((3, 8, 8, 16), np.float32))
    bank = PairBank(sorted(tmp_path.iterdir()), CPU.device, mix_subjects=False)
    layers = Layers.split(bank.cuts(Draw(6, depth=6), np.random.default_rng(0))["own"])
    assert layers.x.shape == (6, 1, 6, 8, 16)
    assert layers.valid.mean((0, 1, 3, 4)).tolist() == [0, 1, 1, 1, 0, 0]
    assert all(torch.all(pair == 1) for pair in bank.resident)


def test_a_damaged_cache_entry_is_made_again(build, tmp_path):
    trainer = build()
    prepare = lambda: prepared_files(trainer.corpus.train[:1], trainer.plan.data, tmp_path, CPU)  # noqa: E731
    (file,) = prepare()
    whole = file.read_bytes()
    file.write_bytes(whole[:-100])
    assert prepare()[0].read_bytes() == whole


@pytest.mark.parametrize(("side", "spacing_mm"), [(64, 1), (65, 1), (256, 1), (512, 0.7)])
def test_a_whole_scan_has_the_same_grid_in_training_and_in_use(side, spacing_mm):
    pixels = np.random.default_rng(0).random((side, side), np.float32)
    source = Source.of(Scan(pixels, Grid.regular((side, side), spacing_mm)))
    config = build_config({"data.align": "none", "data.resolution_px": 128})
    data = plan(config, Survey("pairs", [source]), MdjrsNet.defaults).data
    assert network_grid(source, data).shape == data.size_px
    assert max(data.size_px) <= 128
