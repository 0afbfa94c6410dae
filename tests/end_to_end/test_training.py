import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from helpers import (
    CPU,
    ROOT,
    TINY,
    TORCHRUN,
    array_of,
    as_flags,
    checkpoint,
    cli,
    metrics,
    overlap,
    same_weights,
    wandb_records,
)

import mdjrs
from mdjrs.data.domains import Domain
from mdjrs.data.manifest import read_manifest
from mdjrs.data.source import sources
from mdjrs.data.synthetic.phantom import phantom
from mdjrs.io.images import read_scan
from mdjrs.methods.mdjrs_net import MdjrsNet
from mdjrs.training.folder import RunFolder
from mdjrs.training.ranks import launch_command
from mdjrs.training.validation import Validator


def wait_for_stage(folder, stage, process):
    while not (
        (folder / "metrics.jsonl").exists() and stage in (folder / "metrics.jsonl").read_text()
    ):
        assert process.poll() is None
        time.sleep(0.01)


def test_a_run_leaves_its_scores_curves_and_pictures(run):
    summary, rows = json.loads((run / "summary.json").read_text()), metrics(run)
    assert summary["dice"] > summary["dice_before"] + 10
    assert summary["folds"] == 0
    assert {"dice_network", "synthesis_ssim", "synthesis_drift_mm", "hd95_mm"} <= summary.keys()
    assert list(dict.fromkeys(row["stage"] for row in rows)) == ["pretrain", "warmup", "joint"]
    assert [row["step"] for row in rows] == sorted(row["step"] for row in rows)
    assert any({"loss/dadv", "loss/dc"} <= row.keys() for row in rows)
    assert (run / "report.html").read_text().count("data:image/png") == 3


def test_validation_in_a_half_precision_run_scores_the_model_as_it_is_used(slices, tmp_path):
    settings = {"method": "registrar", "train.precision": "bfloat16", "train.registrar_rate": 1e-2}
    summary = mdjrs.train(pairs=slices, run_dir=tmp_path, overrides=TINY | settings)
    cases = read_manifest(slices).pairs("val", False, None)
    scores, _ = Validator(mdjrs.load_model(tmp_path), cases, CPU).run()
    assert summary["validation"] == pytest.approx(scores, rel=1e-5)


def test_wandb_gets_losses_validation_and_images_offline(run):
    logged = wandb_records(run)
    assert all(key in logged for key in ("loss/dadv", "val/dice", "val/images", "synthesis_ssim"))


def test_two_ranks_end_with_equal_weights_after_the_gate_opened_and_closed(slices, tmp_path):
    settings = TINY | {"gate.mode": "adaptive", "gate.every_steps": 2}
    subprocess.run(
        [
            *TORCHRUN,
            ROOT / "tests/rank_worker.py",
            "--pairs",
            slices,
            "--run-dir",
            tmp_path,
            *as_flags(settings),
        ],
        check=True,
    )
    assert {row["gate/open"] for row in metrics(tmp_path) if "gate/fid" in row} == {0, 1}
    assert same_weights(*(torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1)))


def test_the_job_ends_when_one_rank_dies(slices, tmp_path):
    flags = ["--pairs", slices, "--run-dir", tmp_path, *as_flags(TINY | {"train.steps": 10**6})]
    with subprocess.Popen([*TORCHRUN, ROOT / "experiments/joint_train.py", *flags]) as job:
        try:
            wait_for_stage(tmp_path, "pretrain", job)
            ranks = subprocess.check_output(["pgrep", "-P", str(job.pid)], text=True).split()
            os.kill(int(ranks[-1]), signal.SIGKILL)
            assert job.wait(timeout=120) != 0
        finally:
            job.terminate()


def test_a_run_stopped_and_then_killed_resumes_exactly(slices, tmp_path):
    settings = TINY | {"train.steps": 60, "train.checkpoint_seconds": 0.3}
    command = [
        sys.executable,
        ROOT / "experiments/joint_train.py",
        "--pairs",
        slices,
        *as_flags(settings),
        "--resume",
        "--run-dir",
    ]
    subprocess.run([*command, tmp_path / "whole"], check=True)
    for stage, stop, codes in (
        ("pretrain", signal.SIGTERM, (143, -15)),
        ("joint", signal.SIGKILL, (-9,)),
    ):
        with subprocess.Popen([*command, tmp_path / "broken"]) as process:
            wait_for_stage(tmp_path / "broken", stage, process)
            process.send_signal(stop)
            assert process.wait() in codes
    subprocess.run([*command, tmp_path / "broken"], check=True)
    assert same_weights(*(checkpoint(tmp_path / name)["weights"] for name in ("whole", "broken")))
    assert metrics(tmp_path / "whole") == metrics(tmp_path / "broken")


def test_a_run_folder_is_never_overwritten_shared_or_resumed_as_another(
    run, slices, tmp_path, capsys
):
    def refused(*flags):
        assert cli("train", "--pairs", slices, "--run-dir", tmp_path, *flags) == 2
        return capsys.readouterr().err

    shutil.copytree(run, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("wandb"))
    assert "finished run" in refused()
    with ExitStack() as held:
        RunFolder(tmp_path).claim(held)
        assert "another run" in refused("--resume")
    (tmp_path / "summary.json").unlink()
    assert "--resume" in refused()
    assert "seed=0" in refused("--resume", "--set", "seed=1")
    (tmp_path / "checkpoint.pt").write_bytes((run / "checkpoint.pt").read_bytes()[:-500])
    assert "damaged" in refused("--resume")
    assert all(
        (tmp_path / name).read_bytes() == (run / name).read_bytes()
        for name in ("model.safetensors", "metrics.jsonl", "config.yaml")
    )


def test_a_run_that_cannot_start_leaves_no_folder(tmp_path):
    assert cli("train", "--pairs", tmp_path / "absent.csv", "--run-dir", tmp_path / "run") == 2
    assert not (tmp_path / "run").exists()


def test_files_of_format_1_still_open_and_resume(tmp_path):
    shutil.copytree(ROOT / "tests/format_1", tmp_path, dirs_exist_ok=True)
    stored = checkpoint(tmp_path)
    assert same_weights(mdjrs.load_model(tmp_path, "cpu").method.state_dict(), stored["weights"])
    summary = mdjrs.train(run_dir=tmp_path, resume=True)
    assert summary["steps"] == stored["progress"]["step"]
    assert summary["dice"] > summary["dice_before"]


def test_a_non_finite_loss_is_named_and_the_last_good_checkpoint_kept(
    slices, tmp_path, monkeypatch, capsys
):
    honest = MdjrsNet.feedback_terms

    def poisoned(*arguments):
        terms = honest(*arguments)
        return terms | {"dc": (1, terms["dc"][1] * float("nan"))}

    monkeypatch.setattr(MdjrsNet, "feedback_terms", poisoned)
    assert cli("train", "--pairs", slices, "--run-dir", tmp_path, *as_flags(TINY)) == 1
    assert "loss/dc is nan" in capsys.readouterr().err
    assert all(weight.isfinite().all() for weight in checkpoint(tmp_path)["weights"].values())


def test_a_gate_that_never_opened_is_said_loudly(slices, tmp_path, caplog):
    mdjrs.train(
        pairs=slices, run_dir=tmp_path, overrides=TINY | {"gate.mode": "fixed", "gate.threshold": 0}
    )
    assert "NEVER OPENED" in caplog.text
    assert "NEVER OPENED" in (tmp_path / "report.html").read_text()


def test_labels_train_nothing(run, slices, tmp_path):
    rows = [line.split(",") for line in slices.read_text().splitlines()[1:]]
    lines = [f"{r[0]},{slices.parent / r[1]},{slices.parent / r[2]},{r[5]}" for r in rows]
    (tmp_path / "pairs.csv").write_text("\n".join(["subject,moving,fixed,split", *lines]))
    mdjrs.train(pairs=tmp_path / "pairs.csv", run_dir=tmp_path / "run", overrides=TINY)
    assert same_weights(checkpoint(run)["weights"], checkpoint(tmp_path / "run")["weights"])


def test_training_teaches_the_network_to_align_unseen_phantoms(slices, tmp_path):
    settings = {
        "train.steps": 300,
        "generator.width": 8,
        "registrar.width": 8,
        "train.shares.joint": 0.1,
        "data.resolution_px": 48,
        "train.log_steps": 50,
    }
    summary = mdjrs.train(
        pairs=slices,
        run_dir=tmp_path,
        overrides=TINY | settings | {"evaluation.stop_after": "network"},
    )
    assert summary["dice"] > summary["dice_translation"] + 4


@pytest.mark.parametrize("dims", [2, 3])
def test_a_model_of_volumes_registers_both_ways_and_synthesises(volumes, tmp_path, dims):
    mdjrs.train(
        pairs=volumes,
        run_dir=tmp_path / "run",
        overrides=TINY | {"registrar.dims": dims, "train.steps": 4},
    )
    assert (
        cli(
            "register",
            "--pairs",
            volumes,
            "--reverse",
            "--model",
            tmp_path / "run",
            "--out",
            tmp_path,
        )
        == 0
    )
    assert "network" in json.loads((tmp_path / "test000/registration.json").read_text())["scores"]
    mr = volumes.parent / "test000_fixed.nii.gz"
    assert (
        cli(
            "synthesize",
            "--model",
            tmp_path / "run",
            "--image",
            mr,
            "--reverse",
            "--out",
            tmp_path / "ct.nii.gz",
        )
        == 0
    )
    assert read_scan(tmp_path / "ct.nii.gz").grid.matches(read_scan(mr).grid)
    assert np.median(array_of(tmp_path / "ct.nii.gz")) < -500  # Mostly air, in HU.


def test_a_model_tells_its_domains_apart(run):
    pair, model = phantom(9, (64, 64)), mdjrs.load_model(run)
    ct, mr = sources(pair.moving, pair.fixed)
    assert model.moving_domain(ct, mr, otherwise=Domain.Y) is Domain.X
    assert model.moving_domain(mr, ct, otherwise=Domain.X) is Domain.Y


def test_a_ruined_model_cannot_wreck_a_pair(run):
    pair, model = phantom(9, (64, 64)), mdjrs.load_model(run)
    torch.manual_seed(0)
    for weight in model.method.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    guarded, alone = (mdjrs.register(pair.moving, pair.fixed, m) for m in (model, None))
    scores = [
        overlap(array_of(r.move_labels(pair.moving_labels)), pair.fixed_labels.array)
        for r in (guarded, alone)
    ]
    assert scores[0] > scores[1] - 2
    assert "does not suit" in guarded.warnings[0]


def test_a_damaged_or_pickled_model_is_refused(run, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes((run / "model.safetensors").read_bytes()[:-100])
    for path in (tmp_path / "cut.safetensors", run / "checkpoint.pt"):
        with pytest.raises(mdjrs.InputError, match="damaged or is not"):
            mdjrs.load_model(path)


def test_the_command_for_all_gpus_keeps_its_arguments_whole():
    command = launch_command(4, ["experiments/joint_train.py", "--pairs", "my data; x.csv"])
    assert (
        command == "torchrun --nproc-per-node 4 experiments/joint_train.py --pairs 'my data; x.csv'"
    )
