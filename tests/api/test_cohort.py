import csv
import json
import shutil
import threading
from dataclasses import dataclass

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import array_of, cli

from mdjrs.api import conveyor
from mdjrs.api.conveyor import Conveyor
from mdjrs.api.register import register_series
from mdjrs.data.synthetic.phantom import phantom
from mdjrs.geometry.grid import Scan
from mdjrs.io.images import read_scan, write_scan
from mdjrs.io.itk import to_itk


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_called_again_it_does_only_what_is_missing_or_stale(slices, tmp_path, capsys):
    shutil.copytree(slices.parent, tmp_path, dirs_exist_ok=True)
    out = tmp_path / "o"

    def registered(stage="translation"):
        flags = ["--pairs", tmp_path / "pairs.csv", "--split", "all", "--stop-after", stage]
        assert cli("register", *flags, "--out", out) == 0
        lines = capsys.readouterr().out.splitlines()
        return sorted(line.split()[1].rstrip(":") for line in lines if line.startswith("["))

    everyone = registered()
    assert len(everyone) == 6
    (out / "val000/.partial-old").mkdir()
    assert registered() == []
    assert not (out / "val000/.partial-old").exists()
    (out / "test000/moved.nii.gz").unlink()
    (out / "test001/field.nii.gz").write_bytes((out / "test001/field.nii.gz").read_bytes()[:-20])
    for changed in ("train000_moving", "train001_moving_labels"):
        scan = read_scan(tmp_path / f"{changed}.nii.gz")
        write_scan(tmp_path / f"{changed}.nii.gz", Scan(np.roll(scan.array, 1), scan.grid))
    assert registered() == ["test000", "test001", "train000", "train001"]
    assert len(rows_of(out / "cases.csv")) == 6
    assert registered("linear") == everyone


def test_the_report_puts_the_worst_case_first(slices, tmp_path, capsys):
    fixed, moving = (slices.parent / f"test000_{side}.nii.gz" for side in ("fixed", "moving"))
    grid = read_scan(fixed).grid
    write_scan(tmp_path / "noise.nii", Scan(np.random.default_rng(0).random(grid.shape), grid))
    scans = {"=<i>sound #1": moving, "noise": "noise.nii", "absent": "absent.nii"}
    rows = [f"{subject},{scan},{fixed}" for subject, scan in scans.items()]
    (tmp_path / "pairs.csv").write_text("\n".join(["subject,moving,fixed", *rows]))
    assert cli("register", "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "o") == 2
    assert "noise: doubtful; similarity" in capsys.readouterr().out
    table = rows_of(tmp_path / "o/cases.csv")
    assert [(row["subject"], row["verdict"]) for row in table] == [
        ("absent", "failed"),
        ("noise", "doubtful"),
        ("'=<i>sound #1", "good"),
    ]
    facts = json.loads((tmp_path / "o/noise/registration.json").read_text())
    assert float(table[1]["jacobian_low"]) == pytest.approx(facts["jacobian_range"][0], abs=1e-5)
    page = (tmp_path / "o/report.html").read_text()
    assert page.index("absent") < page.index("noise") < page.index("=&lt;i&gt;sound")
    assert page.count("<img") == 2
    assert "<i>" not in page
    assert str(tmp_path) not in page
    assert "sound%20%231/overlay.png" in page


def test_a_series_is_registered_volume_by_volume(tmp_path):
    scan = phantom(0, (12, 32, 32)).fixed
    volumes = [to_itk(np.roll(scan.array, shift, 2), scan.grid) for shift in (0, 2, -1)]
    sitk.WriteImage(sitk.JoinSeries(volumes, 0, 2.5), tmp_path / "series.nii.gz")
    write_scan(tmp_path / "fixed.nii", scan)
    scans = ["--moving", tmp_path / "series.nii.gz", "--fixed", tmp_path / "fixed.nii"]
    assert cli("register", *scans, "--stop-after", "translation", "--out", tmp_path / "o") == 0
    held = nibabel.load(tmp_path / "series.nii.gz")
    results = register_series(held, scan, stop_after="translation")
    moved = array_of(tmp_path / "o/moved.nii.gz")
    assert sitk.ReadImage(tmp_path / "o/moved.nii.gz").GetSpacing()[3] == 2.5
    assert len(moved) == len(results) == len(rows_of(tmp_path / "o/cases.csv")) == 3
    for index, shift in enumerate((0, 2, -1)):
        vectors = array_of(tmp_path / f"o/volume_00{index + 1}/field.nii.gz")
        assert vectors[..., 0].mean() / scan.grid.spacing_mm[2] == pytest.approx(shift, abs=0.4)
        assert np.allclose(moved[index], array_of(results[index].moved), atol=0.5)


@dataclass
class Read:
    job: int
    voxels: int = 10


def test_the_conveyor_batches_on_every_lane_and_one_bad_job_loses_no_other():
    batches, both_busy = [], threading.Barrier(2, timeout=60)

    def unless(bad, job):
        if job == bad:
            raise ValueError(bad)

    def lane(batch):
        batches.append(batch)
        both_busy.wait()
        return [KeyError() if read.job == 2 else read.job for read in batch]

    def read(job):
        unless(1, job)
        return None if job == 0 else Read(job)

    def write(job, matched):
        unless(3, job)
        return matched

    ended = dict(Conveyor(read, [lane, lane], write, batch=4, helpers=2).run(range(10)))
    assert list(map(len, batches)) == [4, 4]
    assert [type(ended[job]) for job in range(4)] == [type(None), ValueError, KeyError, ValueError]
    assert [ended[job] for job in range(4, 10)] == list(range(4, 10))


def test_the_conveyor_holds_fewer_jobs_when_they_are_large():
    held, most = set(), []

    def read(job):
        held.add(job)
        most.append(len(held))
        return Read(job, conveyor.HELD_VOXELS // 2)

    belt = Conveyor(read, [list], lambda job, _: held.remove(job), batch=8, helpers=4)
    assert len(list(belt.run(range(20)))) == 20
    assert max(most) <= 2
