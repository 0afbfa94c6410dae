import csv
import json
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import array_of, cli, overlap
from scipy.spatial.transform import Rotation

import mdjrs
from mdjrs.data.synthetic.phantom import phantom
from mdjrs.geometry.fields import least_corner_determinant
from mdjrs.geometry.grid import Grid, Scan, homogeneous
from mdjrs.geometry.transform import Transform
from mdjrs.io.images import read_field, write_scan
from mdjrs.io.itk import to_itk


def evaluate(pairs, fields, out):
    return cli("evaluate", "--pairs", pairs, "--fields", fields, "--out", out)


def displaced(scan, degrees, scale):
    """As another scanner would place it: turned, scaled and far away."""
    dims = scan.grid.dims
    turn = Rotation.from_euler("z", degrees, degrees=True).as_matrix()[:dims, :dims]
    return Scan(
        scan.array,
        Grid(scan.grid.shape, homogeneous(scale * turn, [900] * dims) @ scan.grid.affine),
    )


@pytest.mark.parametrize(
    ("shape", "degrees", "scale"),
    [((96, 96), 15, 1.1), ((96, 96), -15, 0.9), ((40, 64, 64), 15, 1.1)],
)
def test_ct_is_aligned_to_mr_from_far_away_without_folds(shape, degrees, scale):
    pair = phantom(5, shape)
    moving, labels = (displaced(scan, degrees, scale) for scan in (pair.moving, pair.moving_labels))
    result = mdjrs.register(to_itk(moving.array, moving.grid), pair.fixed)
    assert overlap(array_of(result.move_labels(labels)), pair.fixed_labels.array) > 85
    assert (
        least_corner_determinant(
            Transform.from_vectors(Scan(result.vectors_mm, pair.fixed.grid)).flow.field
        ).min()
        > 0
    )
    assert array_of(result.moved).min() < -990  # Still in HU.
    assert not result.warnings


@pytest.fixture(scope="module")
def registered(volumes, tmp_path_factory):
    out = tmp_path_factory.mktemp("fields")
    assert cli("register", "--pairs", volumes, "--out", out) == 0
    return out / "test000"


def test_simpleitk_and_warp_reproduce_the_outputs(registered, volumes, tmp_path):
    field = sitk.ReadImage(registered / "field.nii.gz", sitk.sitkVectorFloat64)
    moving, labels = (
        volumes.parent / f"test000_{name}.nii.gz" for name in ("moving", "moving_labels")
    )
    theirs = sitk.Resample(
        sitk.ReadImage(moving, sitk.sitkFloat32),
        sitk.ReadImage(registered / "moved.nii.gz"),
        sitk.DisplacementFieldTransform(field),
        sitk.sitkLinear,
        float(array_of(moving).min()),
    )
    assert np.allclose(array_of(theirs), array_of(registered / "moved.nii.gz"), atol=0.5)
    for flag, source, name in (("--image", moving, "moved"), ("--labels", labels, "moved_labels")):
        out = tmp_path / f"{name}.nrrd"
        assert cli("warp", "--field", registered / "field.nii.gz", flag, source, "--out", out) == 0
        assert np.allclose(array_of(out), array_of(registered / f"{name}.nii.gz"), atol=0.5)


def test_points_move_as_in_itk_and_come_back(registered, tmp_path):
    (tmp_path / "a.csv").write_text("name;X;Y;Z\n=tip;150;210;190\n")
    for field, source, out in (("field", "a", "b"), ("inverse_field", "b", "c")):
        files = ["--points", tmp_path / f"{source}.csv", "--out", tmp_path / f"{out}.csv"]
        assert cli("warp", "--field", registered / f"{field}.nii.gz", *files) == 0
    there, back = (
        next(csv.DictReader((tmp_path / f"{n}.csv").read_text().splitlines())) for n in "bc"
    )
    itk = sitk.DisplacementFieldTransform(
        sitk.ReadImage(registered / "field.nii.gz", sitk.sitkVectorFloat64)
    )
    assert [float(there[axis]) for axis in "xyz"] == pytest.approx(
        itk.TransformPoint((150, 210, 190)), abs=0.01
    )
    assert [float(back[axis]) for axis in "xyz"] == pytest.approx([150, 210, 190], abs=1)
    assert there["name"] == "'=tip"


def test_evaluation_agrees_with_the_written_labels(registered, volumes, tmp_path, capsys):
    flags = ["evaluate", "--pairs", volumes, "--fields", registered.parent, "--out", tmp_path]
    assert cli(*flags) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    expected = overlap(
        array_of(registered / "moved_labels.nii.gz"),
        array_of(volumes.parent / "test000_fixed_labels.nii.gz"),
    )
    assert summary["dice"] == pytest.approx(expected, abs=0.05)
    assert summary["dice"] > summary["dice_before"]
    assert cli(*flags, "--split", "val") == 2
    assert "missing" in capsys.readouterr().err


def test_a_lost_organ_fails_and_landmarks_are_scored(slices, tmp_path):
    shutil.copytree(slices.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "m.csv").write_text("x,y\n1100,100\n")
    (tmp_path / "f.csv").write_text("x,y\n100,103\n")
    (tmp_path / "pairs.csv").write_text(
        "subject,moving,fixed,moving_labels,fixed_labels,moving_landmarks,fixed_landmarks\n"
        "a,val000_moving.nii.gz,val000_fixed.nii.gz,val000_moving_labels.nii.gz,val000_fixed_labels.nii.gz,m.csv,f.csv\n"
    )
    grid = Grid.regular((64, 64), 400 / 64)
    write_scan(
        tmp_path / "a/field.nii.gz",
        Scan(Transform(homogeneous(np.eye(2), [1000, 0])).vectors_mm(grid), grid),
    )
    assert evaluate(tmp_path / "pairs.csv", tmp_path, tmp_path / "e") == 0
    summary = json.loads((tmp_path / "e/summary.json").read_text())
    assert (summary["dice"], summary["asd_mm"], summary["lost_organs"]) == (0, None, 4)
    assert summary["landmark_mm"] == pytest.approx(3, abs=0.01)


def test_stopping_after_the_translation_gives_one_vector(slices, tmp_path):
    flags = ["--pairs", slices, "--split", "val", "--stop-after", "translation"]
    assert cli("register", *flags, "--out", tmp_path) == 0
    assert np.ptp(read_field(tmp_path / "val000/field.nii.gz").array, axis=(0, 1)).max() < 1e-3


def test_it_says_when_nothing_moved_or_nothing_matches():
    pair = phantom(1, (64, 64))
    assert "nothing moved" in mdjrs.register(pair.fixed, pair.fixed).warnings[0]
    noise = Scan(np.random.default_rng(0).random((64, 64)), pair.fixed.grid)
    assert "looks wrong" in mdjrs.register(noise, pair.fixed).warnings[0]


def test_a_mask_keeps_a_decoy_from_counting():
    scan = phantom(2, (64, 64)).fixed
    grid = Grid.regular((64, 128), scan.grid.spacing_mm)
    twins = Scan(np.hstack([scan.array, scan.array]), grid)
    for side in (0, 1):
        mask = Scan((np.indices(grid.shape)[1] // 64 == side).astype(np.uint8), grid)
        result = mdjrs.register(twins, scan, moving_mask=mask, stop_after="translation")
        assert result.vectors_mm[0, 0, 0] == pytest.approx(400 * side, abs=7)


def test_one_bad_pair_loses_no_other_and_names_stay_text(slices, tmp_path, capsys):
    moving, fixed = (slices.parent / f"test000_{side}.nii.gz" for side in ("moving", "fixed"))
    rows = [f"{name},{moving},{fixed}" for name in ("../out", "=<b>x")]
    (tmp_path / "pairs.csv").write_text(
        "\n".join(["subject,moving,fixed", f"bad,absent.nii,{fixed}", *rows])
    )
    assert cli("register", "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "o") == 2
    assert "line 2 (bad)" in capsys.readouterr().err
    assert len(list(tmp_path.glob("o/*/field.nii.gz"))) == 2
    assert not (tmp_path / "out").exists()
    (tmp_path / "pairs.csv").write_text("\n".join(["subject,moving,fixed", *rows]))
    assert evaluate(tmp_path / "pairs.csv", tmp_path / "o", tmp_path / "e") == 0
    assert "=&lt;b&gt;x" in (tmp_path / "e/report.html").read_text()
    assert "\n'=<b>x" in (tmp_path / "e/cases.csv").read_text()


def test_pairs_registered_side_by_side_equal_those_registered_in_turn(slices, tmp_path):
    for threads in (2, 1):
        torch.set_num_threads(threads)
        assert cli("register", "--pairs", slices, "--out", tmp_path / str(threads)) == 0
        assert torch.get_num_threads() == threads
    for subject in ("test000", "test001"):
        both, alone = (array_of(tmp_path / run / subject / "field.nii.gz") for run in "21")
        assert np.allclose(both, alone, atol=0.01)


def test_no_command_overwrites_its_input(registered, volumes, capsys):
    moved, field = registered / "moved.nii.gz", registered / "field.nii.gz"
    before = moved.read_bytes()
    fixed = volumes.parent / "test000_fixed.nii.gz"
    assert cli("register", "--moving", moved, "--fixed", fixed, "--out", registered) == 2
    assert cli("warp", "--field", field, "--image", moved, "--out", moved) == 2
    assert capsys.readouterr().err.count("is an input") == 2
    assert moved.read_bytes() == before


def test_a_full_disk_keeps_the_earlier_result(registered, volumes, tmp_path):
    shutil.copytree(registered, tmp_path / "test000")
    flags = ["--pairs", volumes, "--stop-after", "translation", "--out", tmp_path]
    done = subprocess.run(
        [sys.executable, "-m", "mdjrs", "register", *flags],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert done.returncode == 2
    assert "cannot write" in done.stderr or "too large" in done.stderr
    assert "Traceback" not in done.stderr
    kept, original = (
        {f.name: f.read_bytes() for f in folder.iterdir()}
        for folder in (tmp_path / "test000", registered)
    )
    assert kept == original


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("mdjrs.cli", "torch numpy"),
        ("mdjrs.api.cohort", "monai wandb matplotlib torchvision"),
        ("mdjrs.api.warp, mdjrs.api.check", "torch matplotlib"),
    ],
)
def test_commands_import_only_what_they_need(module, unwanted):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
    )
    assert not set(unwanted.split()) & set(loaded.split())
