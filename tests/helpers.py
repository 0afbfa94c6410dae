import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy.spatial.transform import Rotation

from mdjrs.cli import main
from mdjrs.geometry.grid import Grid, homogeneous
from mdjrs.training.folder import RunFolder
from mdjrs.training.ranks import Ranks

ROOT = Path(__file__).parents[1]
CPU = Ranks(0, 1, torch.device("cpu"))
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
TINY = {
    "train.steps": 10,
    "train.batch": 2,
    "train.slab": 8,
    "train.log_steps": 1,
    "train.validations": 1,
    "train.precision": "float32",
    "data.resolution_px": 32,
    "generator.width": 4,
    "generator.blocks": 1,
    "discriminator.width": 4,
    "discriminator.layers": 2,
    "discriminator.pool": 3,
    "registrar.width": 4,
    "gate.mode": "off",
    "gate.images": 4,
    "gate.image_px": 75,
    "wandb.mode": "disabled",
}


class PooledPixels(torch.nn.Module):
    """Stands in for InceptionV3 where only the gate's workings are tested."""

    def __init__(self, *_):
        super().__init__()

    def forward(self, slices):
        return torch.nn.functional.adaptive_avg_pool2d(slices, 4).flatten(1).float()


def new_trainer(pairs, folder, settings=(), ranks=CPU):
    """An untrained method, with its pairs in the bank."""
    from mdjrs.training.preparation import prepared_files
    from mdjrs.training.run import new_trainer

    given = TINY | {"data.pairs": str(pairs)} | dict(settings)
    trainer = new_trainer(given, RunFolder(folder), ranks)
    cases, data = trainer.corpus.train, trainer.plan.data
    trainer.train_on(prepared_files(cases, data, trainer.folder.prepared, ranks))
    return trainer


def drawn(trainer, draw, seed=0):
    torch.manual_seed(seed)
    plan, rng = trainer.plan, np.random.default_rng(seed)
    return trainer.bank.batch(draw, rng, plan.data, plan.augment)


def as_flags(settings):
    return [
        part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")
    ]


def cli(*arguments):
    """Run a command in this process, and give its exit code."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    return 0


def oblique_grid(shape=(9, 14, 12), spacing_mm=(3.0, 1.5, 2.0), seed=0):
    rng = np.random.default_rng(seed)
    axes = Rotation.random(random_state=seed).as_matrix() * rng.choice([-1, 1], 3)
    return Grid(shape, homogeneous(axes * spacing_mm, rng.uniform(-200, 200, 3)))


def array_of(image):
    return sitk.GetArrayFromImage(image if isinstance(image, sitk.Image) else sitk.ReadImage(image))


def overlap(moved, fixed):
    """Mean Dice in percent, by none of the product's code."""
    pairs = [(moved == i, fixed == i) for i in np.unique(fixed) if i]
    return np.mean([200 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])


def checkpoint(folder):
    return torch.load(folder / "checkpoint.pt", weights_only=True)


def same_weights(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def repeatable(rows):
    return [{k: v for k, v in row.items() if not k.startswith("machine/")} for row in rows]


def wandb_records(folder):
    """An offline run, read back as text by W&B's own reader."""
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    return subprocess.check_output(
        [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file], text=True
    )


def wait_for_stage(folder, stage, process):
    log = folder / "metrics.jsonl"
    while not (log.exists() and stage in log.read_text()):
        assert process.poll() is None
        time.sleep(0.01)
