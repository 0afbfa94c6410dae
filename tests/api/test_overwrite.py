"""One rule: a command replaces only its own output for the same scans, unless told otherwise."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import cli

import mdjrs
from mdjrs.geometry.grid import Scan
from mdjrs.io.images import read_scan, write_scan

QUICK = "--stop-after translation"


@pytest.fixture
def home(slices, tmp_path, monkeypatch):
    shutil.copytree(slices.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for patient in ("test000", "test001"):
        (tmp_path / f"{patient}.csv").write_text(
            f"subject,moving,fixed\na,{patient}_moving.nii.gz,{patient}_fixed.nii.gz\n"
        )
        (tmp_path / f"{patient}_points.csv").write_text(f"x,y\n100,10{patient[-1]}\n")
    sitk.WriteTransform(sitk.TranslationTransform(2, (5, 6)), "shift.tfm")
    return tmp_path


def exit_code(command):
    return cli(*command.split())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit(path):
    scan = read_scan(path)
    write_scan(path, Scan(np.ascontiguousarray(scan.array[::-1]), scan.grid))


@pytest.mark.parametrize(
    "command",
    [
        f"register --moving P_moving.nii.gz --fixed P_fixed.nii.gz {QUICK} --out o",
        f"register --pairs P.csv {QUICK} --out o",
        "evaluate --pairs P.csv --fields P --out o",
        "warp --field shift.tfm --image P_moving.nii.gz --out o/a.mhd",
        "warp --field shift.tfm --points P_points.csv --out o/a.csv",
        "compose --field shift.tfm --like P_fixed.nii.gz --out o/a.nii.gz",
        "check --pairs P.csv --out o/a.png",
    ],
)
def test_a_second_patient_needs_overwrite_and_the_same_one_does_not(home, capsys, command):
    first, second = (command.replace("P", patient) for patient in ("test000", "test001"))
    for patient in ("test000", "test001") * command.startswith("evaluate"):
        assert exit_code(f"register --pairs {patient}.csv {QUICK} --out {patient}") == 0
    assert (exit_code(first), exit_code(first)) == (0, 0)
    before = contents(home / "o")
    assert exit_code(second) == 2
    assert "other scans; choose another --out, or pass --overwrite" in capsys.readouterr().err
    assert contents(home / "o") == before
    assert (exit_code(f"{second} --overwrite"), exit_code(second)) == (0, 0)


def test_other_settings_are_still_the_same_scans(home):
    pair = "register --moving test000_moving.nii.gz --fixed test000_fixed.nii.gz --out o"
    warp = "warp --field o/field.nii.gz --image test000_moving.nii.gz --out moved.nii"
    for stage in ("translation", "linear"):
        assert (exit_code(f"{pair} --stop-after {stage}"), exit_code(warp)) == (0, 0)


def test_a_second_patient_under_the_first_ones_file_name_is_refused(home):
    command = (
        f"register --moving test000_moving.nii.gz --fixed test000_fixed.nii.gz {QUICK} --out o"
    )
    assert exit_code(command) == 0
    shutil.copy("test001_moving.nii.gz", "test000_moving.nii.gz")
    assert exit_code(command) == 2


def test_nobody_elses_file_is_replaced(home, capsys):
    assert exit_code(f"register --pairs test000.csv {QUICK} --out fields") == 0
    (home / "study").mkdir()
    (home / "study/report.html").write_text("a study")
    before = contents(home)
    assert exit_code("evaluate --pairs test000.csv --fields fields --out study") == 2
    assert exit_code("evaluate --pairs test000.csv --fields fields --out fields") == 2
    assert (
        exit_code("warp --field shift.tfm --image test000_moving.nii.gz --out val000_fixed.nii.gz")
        == 2
    )
    assert capsys.readouterr().err.count("--overwrite") == 3
    assert contents(home) == before


def test_an_input_is_not_replaced_even_with_overwrite(home, capsys):
    shutil.copy("test000.csv", "cases.csv")
    write_scan(home / "a.mhd", read_scan("test000_moving.nii.gz"))
    assert exit_code("register --pairs cases.csv --out . --overwrite") == 2
    assert exit_code("warp --field shift.tfm --image a.mhd --out a.nhdr --overwrite") == 2
    assert capsys.readouterr().err.count("is an input") == 2


def test_labels_that_somebody_corrected_are_kept(home, capsys):
    assert exit_code(f"register --pairs pairs.csv {QUICK} --out o") == 0
    edit(home / "o/test000/moved_labels.nii.gz")
    corrected = (home / "o/test000/moved_labels.nii.gz").read_bytes()
    assert exit_code(f"register --pairs pairs.csv {QUICK} --out o") == 0
    assert exit_code("register --pairs pairs.csv --stop-after linear --out o") == 2
    assert "was changed after" in capsys.readouterr().err
    assert (home / "o/test000/moved_labels.nii.gz").read_bytes() == corrected


def test_save_follows_the_rule_whatever_held_the_scans(home):
    def register(patient, load=str):
        scans = (load(f"{patient}_{side}.nii.gz") for side in ("moving", "fixed"))
        return mdjrs.register(*scans, stop_after="translation")

    register("test000").save("o")
    register("test000", lambda path: sitk.ReadImage(path, sitk.sitkFloat32)).save("o")
    with pytest.raises(mdjrs.InputError, match="other scans"):
        register("test001").save("o")
    register("test001").save("o", overwrite=True)
    assert str(home) not in (home / "o/registration.json").read_text()


def test_evaluate_checks_what_a_field_came_from(home, capsys):
    evaluate = "evaluate --pairs pairs.csv --fields o --out scores"
    assert exit_code(f"register --pairs pairs.csv {QUICK} --reverse --out o") == 0
    assert exit_code(evaluate) == 2
    assert "other direction" in capsys.readouterr().err
    assert exit_code(f"{evaluate} --reverse") == 0
    edit(home / "test000_fixed.nii.gz")
    assert exit_code(f"{evaluate} --reverse") == 2
    assert "have changed since" in capsys.readouterr().err


def test_a_result_with_no_record_is_scored_and_one_from_the_future_is_not(home, capsys):
    assert exit_code(f"register --pairs test000.csv {QUICK} --out o") == 0
    record = home / "o/a/registration.json"
    record.write_text(json.dumps({"scores": {"before": 0.1}, "folds": 0, "warnings": []}))
    assert exit_code("evaluate --pairs test000.csv --fields o --out scores") == 0
    record.write_text(json.dumps({"format_version": 99}))
    assert exit_code("evaluate --pairs test000.csv --fields o --out scores") == 2
    assert "upgrade mdjrs" in capsys.readouterr().err


def test_synthesize_follows_the_rule(home, run):
    def synthesize(patient, *flags):
        image = f"{patient}_moving.nii.gz"
        return cli("synthesize", "--model", run, "--image", image, "--out", "a.nii", *flags)

    assert (synthesize("test000"), synthesize("test000")) == (0, 0)
    assert (synthesize("test001"), synthesize("test001", "--overwrite")) == (2, 0)
