"""Runs that start from earlier ones, of this release and of format 1."""

import json
import shutil

import pytest
import torch
from helpers import ROOT, TINY, as_flags, checkpoint, cli, metrics, same_weights
from safetensors.torch import load_file

import mdjrs
from mdjrs.training.run import open_run

FORMAT_1 = ROOT / "tests/format_1"


def test_a_trained_run_of_format_1_opens_and_is_reported(tmp_path):
    shutil.copytree(FORMAT_1 / "trained", tmp_path, dirs_exist_ok=True)
    stored = checkpoint(tmp_path)
    assert same_weights(mdjrs.load_model(tmp_path, "cpu").method.state_dict(), stored["weights"])
    summary = mdjrs.train(run_dir=tmp_path, resume=True)
    assert summary["steps"] == stored["progress"]["step"]
    assert summary["dice"] > summary["dice_before"]


def test_a_run_of_format_1_resumes_in_the_middle_of_a_stage_with_all_its_state(tmp_path):
    shutil.copytree(FORMAT_1 / "stopped", tmp_path, dirs_exist_ok=True)
    stored, earlier = checkpoint(tmp_path), metrics(tmp_path)
    with open_run(run_dir=tmp_path, resume=True) as run:
        method, optimisers = run.trainer.method, run.trainer.optimisers.state_dict().values()
        assert same_weights(method.state_dict(), stored["weights"])
        assert same_weights(method.memory, stored["memories"][0])
        for now, then in zip(optimisers, stored["updater"]["optimisers"], strict=True):
            assert same_weights(now["adam"][0], then["state"][0])
        for stage in run.stages_left():
            run.fit(stage)
        assert run.report()["steps"] == 12
    assert metrics(tmp_path)[: len(earlier)] == earlier


def test_a_compared_method_of_format_1_keeps_the_weights_that_it_really_used():
    model = mdjrs.load_model(FORMAT_1 / "slir.safetensors")
    assert same_weights(model.method.state_dict(), load_file(FORMAT_1 / "slir.safetensors"))
    assert (model.plan.loss.smooth, model.plan.loss.mutual_information) == (1, 5)


@pytest.fixture
def copied(run, tmp_path):
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    return tmp_path / "run"


def test_a_larger_budget_extends_a_finished_run(copied):
    def resume(steps):
        settings = {"train.steps": steps, "wandb.mode": "disabled"}
        return mdjrs.train(run_dir=copied, resume=True, overrides=settings)["steps"]

    before = checkpoint(copied)["weights"]
    assert resume(8) == resume(10) == 10
    assert same_weights(checkpoint(copied)["weights"], before)
    assert resume(14) == json.loads((copied / "summary.json").read_text())["steps"] == 14
    assert {row["stage"] for row in metrics(copied) if row["step"] > 10} == {"joint"}


def test_a_run_starts_from_another_models_weights_and_sizes(run, slices, tmp_path, capsys):
    start, settings = mdjrs.load_model(run).method, {"gate.mode": "off", "wandb.mode": "disabled"}
    with open_run(pairs=slices, run_dir=tmp_path / "a", init=run, overrides=settings) as tuned:
        assert same_weights(tuned.trainer.method.state_dict(), start.state_dict())
    flags = ["--pairs", slices, "--init", run, *as_flags(settings | {"generator.width": 6})]
    assert cli("train", *flags, "--run-dir", tmp_path / "b") == 2
    assert "generator.width" in capsys.readouterr().err


def test_a_changed_split_cannot_be_resumed(slices, tmp_path, capsys):
    pairs = shutil.copytree(slices.parent, tmp_path / "data") / "pairs.csv"
    flags = ["train", "--pairs", pairs, "--run-dir", tmp_path / "run", *as_flags(TINY)]
    assert cli(*flags, "--set", "method=registrar") == 0
    lines = pairs.read_text().splitlines()
    lines[1] = lines[1].removesuffix("train") + "test"
    pairs.write_text("\n".join(lines))
    assert cli(*flags, "--resume", "--set", "train.steps=20") == 2
    assert "have changed since" in capsys.readouterr().err
    assert (tmp_path / "run/summary.json").exists()


def test_overwrite_replaces_a_run_only_once_the_new_one_can_start(copied, slices):
    (copied / "notes.txt").write_text("mine")
    flags = ["train", "--run-dir", copied, "--overwrite", *as_flags(TINY | {"train.steps": 3})]
    assert cli(*flags, "--pairs", slices.with_name("absent.csv")) == 2
    assert torch.load(copied / "checkpoint.pt")["progress"]["step"] == 10
    assert cli(*flags, "--pairs", slices) == 0
    assert max(row["step"] for row in metrics(copied)) == 3
    assert (copied / "notes.txt").exists()
