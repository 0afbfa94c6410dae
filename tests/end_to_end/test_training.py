import json
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import known_warps
import numpy as np
import pytest
import torch
from helpers import (
    CPU,
    ROOT,
    TINY,
    PooledPixels,
    array_of,
    as_flags,
    checkpoint,
    cli,
    metrics,
    overlap,
    repeatable,
    same_weights,
    wait_for_stage,
    wandb_records,
)

import mdjrs
from mdjrs.data.domains import Domain
from mdjrs.data.manifest import read_manifest
from mdjrs.data.source import sources
from mdjrs.data.synthetic.phantom import phantom
from mdjrs.io.images import read_scan
from mdjrs.methods.mdjrs_net import MdjrsNet
from mdjrs.methods.registrar_only import RegistrarOnly
from mdjrs.training.folder import RunFolder
from mdjrs.training.run import open_run
from mdjrs.training.validation import Validator


def test_a_run_leaves_its_scores_curves_and_pictures(run):
    summary, rows = json.loads((run / "summary.json").read_text()), metrics(run)
    assert summary["dice"] > summary["dice_before"] + 10
    assert summary["folds"] == 0
    assert {"dice_network", "synthesis_ssim", "synthesis_drift_mm", "hd95_mm"} <= summary.keys()
    assert list(dict.fromkeys(row["stage"] for row in rows)) == ["pretrain", "warmup", "joint"]
    assert [row["step"] for row in rows] == sorted(row["step"] for row in rows)
    assert any({"loss/dadv", "loss/dc"} <= row.keys() for row in rows)
    assert (run / "report.html").read_text().count("data:image/png") == 4


def test_validation_in_a_half_precision_run_scores_the_model_as_it_is_used(slices, tmp_path):
    settings = {"method": "registrar", "train.precision": "bfloat16", "train.registrar_rate": 1e-2}
    summary = mdjrs.train(pairs=slices, run_dir=tmp_path, overrides=TINY | settings)
    cases = read_manifest(slices).pairs("val", False, None)
    scores, _ = Validator(mdjrs.load_model(tmp_path), cases, CPU).run(in_full=True)
    assert summary["validation"] == pytest.approx(scores, rel=1e-5)


def test_wandb_gets_losses_validation_and_images_offline(run):
    logged = wandb_records(run)
    curves = "loss/dadv", "val/dice", "rate/generators", "gradient/registrar", "samples_per_second"
    final = (
        "val/images",
        "val/synthesis",
        "val/labels",
        "mask",
        "synthesis_ssim",
        "final/cases",
        "model.safetensors",
    )
    assert [key for key in curves + final if key not in logged] == []


def test_a_model_and_wandb_are_told_no_host_or_path(run, slices):
    told = wandb_records(run), json.dumps(mdjrs.load_model(run).describe())
    for text in told:
        assert str(slices.parent) not in text
        assert sys.executable not in text
        assert f'"{socket.gethostname()}"' not in text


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
    assert repeatable(metrics(tmp_path / "whole")) == repeatable(metrics(tmp_path / "broken"))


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


def test_a_gate_that_never_opened_is_said_loudly(slices, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("mdjrs.training.hooks.gate.InceptionFeatures", PooledPixels)
    mdjrs.train(
        pairs=slices, run_dir=tmp_path, overrides=TINY | {"gate.mode": "fixed", "gate.threshold": 0}
    )
    assert "NEVER OPENED" in caplog.text
    assert "NEVER OPENED" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("labelled", [True, False])
def test_a_network_that_ends_below_its_start_is_said_loudly(
    slices, tmp_path, monkeypatch, labelled
):
    monkeypatch.setattr(
        RegistrarOnly, "field", lambda _, x, y: torch.full_like(x, 3).repeat(1, 2, 1, 1)
    )
    pairs = slices if labelled else without_labels(slices, tmp_path)
    settings = TINY | {"method": "registrar", "train.steps": 1, "evaluation.stop_after": "network"}
    summary = mdjrs.train(pairs=pairs, run_dir=tmp_path / "run", overrides=settings)
    assert "MAKES THESE PAIRS WORSE" in summary["warnings"][0]


def test_slices_under_known_warps_judge_a_network_by_their_landmarks(
    volumes, tmp_path, monkeypatch
):
    scan = read_manifest(volumes).cases[0].fixed.image
    known_warps.write_pairs(scan, scan, tmp_path)
    monkeypatch.setattr(
        RegistrarOnly, "field", lambda _, x, y: torch.full_like(x, 3).repeat(1, 2, 1, 1)
    )
    settings = TINY | {"method": "registrar", "train.steps": 1, "data.align": "translation"}
    summary = mdjrs.train(
        pairs=tmp_path / "pairs.csv", run_dir=tmp_path / "run", overrides=settings
    )
    assert summary["landmark_mm"] < 0.8 * summary["landmark_translation_mm"]
    assert "WORSE: its landmark error" in summary["warnings"][0]

    points = read_manifest(tmp_path / "pairs.csv").pairs("test")[0].fixed.landmarks
    header, _, *rest = points.read_text().splitlines()
    points.write_text("\n".join([header, "9000,0", *rest]))
    with pytest.raises(mdjrs.InputError, match=r"point 1 of .* lies outside its scan"):
        mdjrs.train(pairs=tmp_path / "pairs.csv", run_dir=tmp_path / "late", overrides=settings)
    assert not (tmp_path / "late" / "checkpoint.pt").exists()


def without_labels(manifest, folder):
    rows = [line.split(",") for line in manifest.read_text().splitlines()[1:]]
    lines = [f"{r[0]},{manifest.parent / r[1]},{manifest.parent / r[2]},{r[5]}" for r in rows]
    (folder / "pairs.csv").write_text("\n".join(["subject,moving,fixed,split", *lines]))
    return folder / "pairs.csv"


def test_the_page_shows_a_run_while_it_goes_on(slices, tmp_path, monkeypatch):
    monkeypatch.setattr("mdjrs.training.tracking.PAGE_SECONDS", 0)
    with open_run(pairs=slices, run_dir=tmp_path, overrides=TINY) as run:
        run.fit(run.stages_left()[0])
    page = (tmp_path / "report.html").read_text()
    assert "has not finished" in page
    assert page.count("data:image/png") == 3


def test_labels_train_nothing(run, slices, tmp_path):
    mdjrs.train(pairs=without_labels(slices, tmp_path), run_dir=tmp_path / "run", overrides=TINY)
    assert same_weights(checkpoint(run)["weights"], checkpoint(tmp_path / "run")["weights"])


def test_labels_train_only_when_asked_and_the_run_says_so(run, slices, tmp_path):
    summary = mdjrs.train(pairs=slices, run_dir=tmp_path, overrides=TINY | {"loss.dice": 2})
    assert summary["trained_on_labels"] == [1, 2, 3, 4]
    assert "not label-free" in (tmp_path / "report.html").read_text()
    assert 0 < metrics(tmp_path)[0]["loss/dice"] < 1
    assert not same_weights(checkpoint(run)["weights"], checkpoint(tmp_path)["weights"])


def test_the_network_itself_improves_dice_on_unseen_phantoms(slices, tmp_path):
    settings = {
        "train.steps": 300,
        "generator.width": 8,
        "registrar.width": 8,
        "train.shares": {"pretrain": 0.5, "warmup": 0.4, "joint": 0.1},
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


def test_training_from_two_unpaired_folders(tmp_path, slices):
    for name, side, count in (("trainA", "moving", 3), ("trainB", "fixed", 2)):
        (tmp_path / name).mkdir()
        for n in range(count):
            shutil.copy(slices.parent / f"train00{n}_{side}.nii.gz", tmp_path / name)
    summary = mdjrs.train(pairs=tmp_path, run_dir=tmp_path / "run", overrides=TINY)
    assert summary["dice"] is None
    loss = mdjrs.load_model(tmp_path / "run").plan.loss
    assert (loss.paired, loss.adversarial, loss.cycle, loss.identity) == (0, 1, 10, 5)


def test_pairs_that_are_not_aligned_are_trained_on_whole(tmp_path):
    small = {"data.builtin_cases": [4, 1, 1], "train.steps": 1, "registrar.width": 4}
    mdjrs.train("thesis", run_dir=tmp_path / "run", overrides=small | {"wandb.mode": "disabled"})
    assert mdjrs.load_model(tmp_path / "run").plan.data.size_px == (64, 64)
