import csv
import json
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import cli
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import mdjrs
from mdjrs.data.cases import cross_validation
from mdjrs.data.manifest import read_manifest
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.io.images import read_scan, write_scan


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    subjects=st.lists(
        st.sampled_from(["007", "Zoë", "a, b", "1e3", "NA", 'say "x"', "x;y"]),
        min_size=1,
        unique=True,
    ),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    spelling=st.sampled_from([str, str.upper, " {} ".format]),
    title=st.booleans(),
    separator=st.sampled_from("/\\"),
)
def test_a_manifest_reads_the_same_however_it_was_saved(
    tmp_path_factory, subjects, delimiter, ending, encoding, spelling, title, separator
):
    path = tmp_path_factory.mktemp("manifest") / "pairs.csv"
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=ending)
        writer.writerows(
            [["Our study"], []] * title + [map(spelling, ["subject", "moving", "fixed", "split"])]
        )
        for n, subject in enumerate(subjects):
            writer.writerows(
                [
                    [subject, f"ct{separator}{n}.nii", f"mr{separator}{n}.nii", spelling("train")],
                    [""] * 4,
                ]
            )
    found = [(c.subject, c.moving.image, c.split) for c in read_manifest(path).pairs()]
    assert found == [(s, path.parent / "ct" / f"{n}.nii", "train") for n, s in enumerate(subjects)]


def test_check_lists_every_fault_by_row_and_training_runs_it(tmp_path, slices, capsys):
    shutil.copytree(slices.parent, tmp_path, dirs_exist_ok=True)
    grid = read_scan(tmp_path / "val000_fixed.nii.gz").grid
    write_scan(tmp_path / "flat.nii", Scan(np.zeros(grid.shape, np.int16), grid))
    write_scan(
        tmp_path / "far.nii", Scan(np.ones(grid.shape, np.int16), grid.window([500, 0], grid.shape))
    )
    (tmp_path / "pairs.csv").write_text(
        "subject,moving,fixed,fixed_labels,split\n"
        "a,absent.nii,train000_fixed.nii.gz,,train\n"
        "b,flat.nii,train000_fixed.nii.gz,,test\n"
        "a,train001_moving.nii.gz,train001_fixed.nii.gz,flat.nii,train\n"
        "c,train002_moving.nii.gz,train002_fixed.nii.gz,far.nii,train\n"
    )
    for command in (
        ["check", "--out", tmp_path / "sheet.png"],
        ["train", "--run-dir", tmp_path / "run"],
    ):
        assert cli(*command, "--pairs", tmp_path / "pairs.csv") == 2
        lines = capsys.readouterr().err.splitlines()
        for row, fault in [
            (2, "no such file"),
            (3, "constant"),
            (3, "two splits"),
            (4, "repeats"),
            (4, "empty"),
            (5, "misplaced"),
        ]:
            assert any(f"line {row}" in line and fault in line for line in lines)
    assert (tmp_path / "sheet.png").exists()
    assert not (tmp_path / "run/config.yaml").exists()


def test_a_manifest_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "pairs.csv").write_bytes("subject,moving,fixed\nZoë,a,b\n".encode("cp1252"))
    with pytest.raises(InputError, match="UTF-8"):
        read_manifest(tmp_path / "pairs.csv")


def test_cross_validation_tests_each_patient_once_and_never_parts_one(tmp_path):
    rows = [f"s{n},ct{n}.nii,mr{n // 2}.nii" for n in range(12)]
    (tmp_path / "pairs.csv").write_text("\n".join(["subject,moving,fixed", *rows]))
    folds = [cross_validation(read_manifest(tmp_path / "pairs.csv").cases, 3, k) for k in range(3)]
    tested = [case.subject for fold in folds for case in fold if case.split == "test"]
    assert sorted(tested) == sorted(f"s{n}" for n in range(12))
    assert all(len({(case.fixed.image, case.split) for case in fold}) == 6 for fold in folds)


def test_learn2reg_in_and_out(tmp_path, volumes):
    (tmp_path / "imagesTr").mkdir()
    fixed, moving = (f"./imagesTr/Task_0001_000{n}.nii.gz" for n in (0, 1))
    shutil.copy(volumes.parent / "test000_fixed.nii.gz", tmp_path / fixed)
    shutil.copy(volumes.parent / "test000_moving.nii.gz", tmp_path / moving)
    listing = {
        "training_paired_images": [{"0": fixed, "1": moving}],
        "registration_val": [{"fixed": fixed, "moving": moving}],
    }
    (tmp_path / "Task_dataset.json").write_text(json.dumps(listing))
    assert [case.split for case in read_manifest(tmp_path / "Task_dataset.json").cases] == ["val"]
    assert cli("register", "--pairs", tmp_path / "Task_dataset.json", "--out", tmp_path / "o") == 0
    voxels = nibabel.load(tmp_path / "o/submission/disp_0001_0001.nii.gz").get_fdata()
    source, ours = (
        nibabel.load(tmp_path / name).get_fdata() for name in (moving, "o/0001_0001/moved.nii.gz")
    )
    theirs = ndimage.map_coordinates(
        source, np.indices(source.shape) + np.moveaxis(voxels, -1, 0), order=1
    )
    assert np.abs(voxels).max() > 0.5
    assert np.allclose(*(image[5:-5, 5:-5, 5:-5] for image in (ours, theirs)), atol=0.5)


def test_labels_on_another_grid_are_moved_by_where_they_lie(tmp_path, slices):
    moving, fixed, labels = (
        slices.parent / f"test000_{name}.nii.gz" for name in ("moving", "fixed", "moving_labels")
    )
    scan = read_scan(labels)
    flipped = Grid(
        scan.grid.shape, scan.grid.affine @ np.array([[-1, 0, 63], [0, 1, 0], [0, 0, 1]])
    )
    write_scan(tmp_path / "flipped.nrrd", Scan(scan.array[::-1].copy(), flipped))
    result = mdjrs.register(moving, fixed)
    a, b = (
        sitk.GetArrayFromImage(result.move_labels(path))
        for path in (labels, tmp_path / "flipped.nrrd")
    )
    assert a.any()
    assert np.array_equal(a, b)


@pytest.mark.parametrize(
    ("column", "cell", "meant"),
    [
        ("Set", "test", "split"),
        ("group", "Test", "split"),
        ("moving_seg", "a.nii", "moving_labels"),
        ("Segmentation Fixed", "a.nii", "fixed_labels"),
        ("movingMask", "a.nii", "moving_mask"),
        ("fixed_points", "a.csv", "fixed_landmarks"),
        ("fixed_lables", "a.nii", "fixed_labels"),
        ("labels", "a.nii", "fixed_labels"),
    ],
)
def test_a_column_that_nearly_is_one_of_ours_is_refused(tmp_path, capsys, column, cell, meant):
    (tmp_path / "pairs.csv").write_text(f"subject,moving,fixed,{column}\na,b.nii,c.nii,{cell}\n")
    assert cli("register", "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "o") == 2
    assert f"did you mean '{meant}'" in capsys.readouterr().err
    assert not (tmp_path / "o").exists()


def test_other_columns_are_named_and_left_alone(tmp_path, caplog):
    (tmp_path / "pairs.csv").write_text(
        "subject,moving,fixed,age,moving_date,label,dataset\na,b.nii,c.nii,61,1.2.2020,benign,ours\n"
    )
    assert len(read_manifest(tmp_path / "pairs.csv").pairs()) == 1
    assert "not used: age, moving_date, label, dataset" in caplog.text


def learn2reg_cases(folder, listing):
    (folder / "Task_dataset.json").write_text(json.dumps(listing))
    return [
        (case.subject, case.split)
        for case in read_manifest(folder / "Task_dataset.json").pairs("all")
    ]


def image(case, modality=0):
    return f"./imagesTr/Task_{case:04}_{modality:04}.nii.gz"


def test_a_learn2reg_case_may_be_in_several_pairs(tmp_path):
    def pairs(case):
        return [{"fixed": image(case, modality), "moving": image(case)} for modality in (1, 2)]

    listing = {"registration_val": pairs(2), "training_paired_images": pairs(1) + pairs(2)}
    assert learn2reg_cases(tmp_path, listing) == [
        ("0002_0001_0002_0000", "val"),
        ("0002_0002_0002_0000", "val"),
        ("0001_0001_0001_0000", "train"),
        ("0001_0002_0001_0000", "train"),
    ]


@pytest.mark.parametrize("arrange", [list, lambda scans: {"0": scans}])
def test_an_unpaired_learn2reg_task_trains_on_the_patients_that_it_does_not_hold_out(
    tmp_path, arrange
):
    listing = {
        "training": arrange([{"image": image(case)} for case in range(1, 7)]),
        "registration_val": [{"fixed": image(2), "moving": image(5)}],
    }
    expected = [("0002_0005", "val"), ("0001_0003", "train"), ("0004_0006", "train")]
    assert learn2reg_cases(tmp_path, listing) == expected
