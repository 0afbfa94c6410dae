import os

import pytest
import torch
from helpers import TINY, new_trainer

import mdjrs
from mdjrs.data.synthetic.builtin import write_generated
from mdjrs.data.synthetic.phantom import phantom

# Tests run side by side, and threads that fight over a core are very slow.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


def pytest_configure(config):
    """Only `pytest -m gpu` sees a GPU, so all other tests behave alike on every machine."""
    if config.getoption("markexpr") != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU, and `pytest -m gpu`")


@pytest.fixture(scope="session")
def slices(tmp_path_factory):
    """A manifest of 2D phantoms: three to train, one to validate and two to test."""
    return write_generated(
        tmp_path_factory.mktemp("slices"), lambda seed: phantom(seed, (64, 64)), (3, 1, 2)
    )


@pytest.fixture(scope="session")
def volumes(tmp_path_factory):
    return write_generated(
        tmp_path_factory.mktemp("volumes"), lambda seed: phantom(seed, (20, 40, 40)), (2, 1, 1)
    )


@pytest.fixture(scope="session")
def run(slices, tmp_path_factory):
    """A finished run, with W&B as it is by default."""
    folder = tmp_path_factory.mktemp("run")
    mdjrs.train(pairs=slices, run_dir=folder, overrides=TINY | {"wandb.mode": "offline"})
    return folder


@pytest.fixture(scope="session")
def build(tmp_path_factory, slices):
    """Makes trainers, which share their prepared pairs."""
    folder = tmp_path_factory.mktemp("prepared")
    return lambda settings=(), pairs=slices, **more: new_trainer(pairs, folder, settings, **more)
