"""The manual's example package, which lies outside ours."""

import sys
import tomllib

import pytest
from helpers import ROOT, TINY, cli, metrics

import mdjrs

EXAMPLE = ROOT / "docs/example_method"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    yield
    sys.modules.pop("mind_morph", None)


def offer_entry_points(folder, monkeypatch):
    """As `pip install` would record them."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    lines = [f"{name} = {path}" for name, path in project["entry-points"]["mdjrs.methods"].items()]
    (record := folder / "mind_morph-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: mind-morph\nVersion: 1\n")
    (record / "entry_points.txt").write_text("\n".join(["[mdjrs.methods]", *lines]))
    monkeypatch.syspath_prepend(folder)


def test_a_users_method_trains_and_its_model_imports_nothing(slices, tmp_path, monkeypatch):
    run = tmp_path / "run"
    mdjrs.train(pairs=slices, run_dir=run, overrides=TINY | {"method": "mind_morph:MindMorph"})
    assert "loss/mind" in metrics(run)[0]
    own_class = sys.modules.pop("mind_morph").MindMorph
    with pytest.raises(mdjrs.InputError, match="may not import code"):
        mdjrs.load_model(run)
    assert "mind_morph" not in sys.modules
    assert isinstance(mdjrs.load_model(run, method=own_class).method, own_class)
    offer_entry_points(tmp_path / "site", monkeypatch)
    assert cli("register", "--pairs", slices, "--model", run, "--out", tmp_path / "fields") == 0


def test_a_users_loss_takes_an_option_of_its_own(build):
    trainer = build({"method": "mind_morph:ShortMoves", "options.length": 3})
    assert trainer.method.options.length == trainer.plan.options["length"] == 3
    assert "loss/length" in trainer.new_step(trainer.stages[0].phases)(0)
