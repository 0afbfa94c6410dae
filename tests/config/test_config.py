import pytest
from config_page import page
from helpers import ROOT

from mdjrs.config.loading import all_settings, dump_config, load_config
from mdjrs.errors import InputError


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {minuts: 3}", "did you mean 'train.minutes'"),
        ("seed: 1\nseed: 2", "'seed' is repeated"),
        ("train.batch: 2\ntrain: {batch: 3}", "'train.batch' is repeated"),
        ("train: {batch: 0}", "train.batch"),
        ("train: {minutes: '1,5'}", "train.minutes"),
        ("format_version: 3", "format_version"),
        ("seed: !!python/object/apply:os.getpid []", "not valid"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "c.yaml")


def test_an_override_that_sets_nothing_is_refused():
    with pytest.raises(InputError, match="sets no key"):
        load_config(None, ["loss={}"])


def test_yaml_as_people_write_it(tmp_path):
    text = "\ufefftrain:\r\n  generator_rate: 2e-5\r\ngate:\r\n  mode: off\r\nloss:\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode())
    config = load_config(tmp_path / "c.yaml", ["seed=3"])
    assert (config.train.generator_rate, config.gate.mode, config.seed) == (2e-5, "off", 3)


def test_a_named_config_survives_being_written(tmp_path):
    config = load_config("paper", ["gate.mode=off"])
    (tmp_path / "c.yaml").write_text(dump_config(config))
    assert all_settings(load_config(tmp_path / "c.yaml")) == all_settings(config)
    assert (config.loss.smooth, config.loss.ncc, config.loss.anchor) == (3, 7, 10)


def test_the_config_reference_follows_the_schema():
    assert (ROOT / "docs/config.md").read_text() == page(), "run: python tests/config_page.py"
