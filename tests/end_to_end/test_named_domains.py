import pytest
from helpers import TINY, array_of, cli

import mdjrs
from mdjrs.data.manifest import read_manifest
from mdjrs.studies.matrix import load_matrix


@pytest.fixture
def scans(slices, tmp_path):
    rows = ["Subject,Domain,Image,Labels,Split"]
    for case in read_manifest(slices).cases:
        rows.append(f"{case.subject},MR,{case.fixed.image},{case.fixed.labels},")
        rows.append(f"{case.subject},venous,{case.moving.image},{case.moving.labels},{case.split}")
    rows.append(f"alone,plain,{case.moving.image},,test")
    (tmp_path / "scans.csv").write_text("\n".join(rows))
    return tmp_path / "scans.csv"


def test_a_row_a_scan_gives_the_pairs_that_a_row_a_pair_does(scans, slices):
    def pairs(manifest):
        return [
            (case.subject, case.moving, case.fixed, case.split) for case in manifest.pairs("all")
        ]

    assert pairs(read_manifest(scans, ["venous", "mr"])) == pairs(read_manifest(slices))
    for domains in (None, ["venous", "pet"]):
        with pytest.raises(mdjrs.InputError, match="its domains are MR, venous, plain"):
            read_manifest(scans, domains)
    scans.write_text(scans.read_text() + "\ntrain000,plain,a.nii,,test\ntrain001,mr,b.nii,,")
    faults = "\n".join(read_manifest(scans, ["venous", "mr"]).faults)
    assert "train000 is in two splits" in faults
    assert "its mr scan is in line 4" in faults


def test_a_model_and_the_commands_use_the_names(scans, slices, tmp_path, capsys):
    run, fields, mr = tmp_path / "run", tmp_path / "f", slices.with_name("test000_fixed.nii.gz")
    assert cli("check", "--pairs", scans, "--out", tmp_path / "sheet.png") == 0
    mdjrs.train(pairs=scans, run_dir=run, overrides=TINY | {"data.domains": ["venous", "mr"]})
    chosen = ["--pairs", scans, "--domains", "mr,venous"]
    assert cli("register", *chosen, "--model", run, "--out", fields) == 0
    assert cli("evaluate", *chosen, "--fields", fields, "--out", tmp_path / "scores") == 0
    paint = ["synthesize", "--model", run, "--image", mr, "--out", tmp_path / "ct.nii", "--domains"]
    assert cli(*paint, "venous,mr") == 2
    assert "looks like the model's mr scans" in capsys.readouterr().err
    assert cli(*paint, "mr,plain") == 2
    assert cli(*paint, "mr,venous") == 0
    assert array_of(tmp_path / "ct.nii").min() < -1000


def test_pairs_of_domains_are_tables_of_a_study(scans, tmp_path):
    (tmp_path / "study.yaml").write_text(
        "datasets: {liver: {data.pairs: scans.csv}}\n"
        "axes: {data.domains: [[venous, mr], [mr, venous]]}\n"
    )
    _, cells = load_matrix(tmp_path / "study.yaml", [], tmp_path)
    assert [(cell.task, cell.variant) for cell in cells] == [
        ("liver venous to mr", "default"),
        ("liver mr to venous", "default"),
    ]
