"""Scans whose axes miss a right angle by a header's rounding, and pictures that fail."""

import json

import nibabel
import numpy as np
from helpers import TINY, as_flags, cli
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mdjrs.data.synthetic.phantom import phantom
from mdjrs.io.images import read_field, read_scan

COLUMNS = ("moving", "fixed", "moving_labels", "fixed_labels")


def write_oblique_pair(folder, degrees, skew):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * (12, 12, 25)
    affine[:3, 2] += skew * affine[:3, 1]
    affine[:3, 3] = -170.3, 211.7, 1033.1
    pair = phantom(0, (16, 32, 32))
    for column in COLUMNS:
        image = nibabel.Nifti1Image(getattr(pair, column).array.T, affine.astype(np.float32))
        nibabel.save(image, folder / f"{column}.nii")
    files = ",".join(f"{column}.nii" for column in COLUMNS)
    (folder / "pairs.csv").write_text(f"subject,{','.join(COLUMNS)}\na,{files}\n")
    return folder / "pairs.csv"


@settings(derandomize=True, deadline=None, max_examples=3, database=None, phases=list(Phase)[:3])
@given(st.tuples(*[st.floats(-180, 180)] * 3), st.floats(0, 1.9e-3))
@example((5.7, 2.9, 4.0), 0)
def test_every_command_takes_oblique_scans(tmp_path_factory, degrees, skew):
    home = tmp_path_factory.mktemp("oblique")
    pairs, fields, run = write_oblique_pair(home, degrees, skew), home / "fields", home / "run"
    field, moving = fields / "a/field.nii.gz", home / "moving.nii"
    for command in (
        ["inspect", moving],
        ["check", "--pairs", pairs, "--out", home / "sheet.png"],
        ["train", "--pairs", pairs, "--run-dir", run, *as_flags(TINY | {"train.steps": 3})],
        ["register", "--pairs", pairs, "--model", run, "--out", fields],
        ["evaluate", "--pairs", pairs, "--fields", fields, "--out", home / "scores"],
        ["warp", "--field", field, "--image", moving, "--out", home / "warped.nii"],
        ["synthesize", "--model", run, "--image", moving, "--out", home / "synthetic.nii"],
    ):
        assert cli(*command) == 0
    assert read_field(field).grid.shape == read_scan(home / "fixed.nii").grid.shape
    for picture in (home / "sheet.png", run / "example.png", fields / "a/overlay.png"):
        assert picture.exists()
    warped, moved = (read_scan(path) for path in (home / "warped.nii", fields / "a/moved.nii.gz"))
    assert np.mean(np.abs(warped.array - moved.array) < 1) > 0.999
    assert json.loads((home / "scores/summary.json").read_text())["folds"] == 0


def broken(*_, **__):
    raise ValueError("cannot reshape")


def test_a_picture_that_fails_costs_no_field_and_no_report(slices, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("mdjrs.reports.pictures.paint.sheet", broken)
    assert cli("register", "--pairs", slices, "--out", tmp_path) == 0
    assert (tmp_path / "test000/field.nii.gz").exists()
    assert cli("train", "--pairs", slices, "--run-dir", tmp_path / "run", *as_flags(TINY)) == 0
    assert (tmp_path / "run/report.html").exists()
    assert "fault in mdjrs" in caplog.text


def test_an_internal_error_is_not_reported_as_bad_input(slices, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("mdjrs.geometry.fields.sample", broken)
    assert cli("register", "--pairs", slices, "--out", tmp_path) == 1
    assert "internal error" in capsys.readouterr().err
