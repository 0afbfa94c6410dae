"""Running cells: on this machine's GPUs or cores, or on a cluster through submitit."""

import logging
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import submitit
import torch

from mdjrs.config.loading import build_config, dump_config, given_settings
from mdjrs.errors import InputError
from mdjrs.io.files import write_text
from mdjrs.studies.matrix import Cell
from mdjrs.training.folder import RunFolder
from mdjrs.training.ranks import THREADS_CHOSEN, usable_cores

log = logging.getLogger(__name__)
SETTINGS_FILE = "cell.yaml"
MOST_REQUEUES = 20


def prepare(cell: Cell, out: Path) -> Path:
    """Write the cell's settings into its folder. All cells share their aligned pairs."""
    settings, folder = given_settings(cell.config), cell.folder(out)
    config = build_config({"data.cache": str(out / "cache")} | settings)
    write_text(folder / SETTINGS_FILE, dump_config(config))
    return folder


def train_in(folder: Path, ranks: int, environment: Mapping[str, str] | None = None) -> None:
    """An ordinary run, resumed if it was begun."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    flags = ["--config", str(folder / SETTINGS_FILE), "--run-dir", str(folder), "--resume"]
    command = [sys.executable, *(torchrun if ranks > 1 else []), "-m", "mdjrs", "train", *flags]
    variables = {**os.environ, **(environment or {})}
    with (
        RunFolder(folder).log.open("ab") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=variables) as run,
    ):
        try:
            code = run.wait()
        finally:
            run.terminate()  # If this job is being requeued, the run saves its place.
    log.info("%s: %s", "FAILED" if code else "finished", folder.name)


class _Requeued(submitit.helpers.Checkpointable):
    """submitit submits this again when a job reaches its time limit, and the run then resumes."""

    def __call__(self, folder: Path, ranks: int) -> None:
        train_in(folder, ranks)


def slots(ranks: int, jobs: int | None, gpus: Sequence[str], cores: int) -> list[dict[str, str]]:
    """The environment of each cell that may run at one time."""
    if 0 < len(gpus) < ranks:
        raise InputError(
            f"each cell needs {ranks} GPUs, and there are {len(gpus)}; pass --set ranks={len(gpus)}"
        )
    groups = [",".join(gpus[i : i + ranks]) for i in range(0, len(gpus) - ranks + 1, ranks)]
    count = jobs or len(groups) or max(1, cores // (2 * ranks))
    each = os.environ.get("OMP_NUM_THREADS") or str(max(1, cores // (count * ranks)))
    threads = {"OMP_NUM_THREADS": each, THREADS_CHOSEN: "1"}
    return [
        threads | ({"CUDA_VISIBLE_DEVICES": groups[i % len(groups)]} if groups else {})
        for i in range(count)
    ]


def run_locally(folders: Sequence[Path], ranks: int, jobs: int | None) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (visible.split(",") if visible else [str(i) for i in range(torch.cuda.device_count())])[
        : torch.cuda.device_count()
    ]
    free: SimpleQueue[dict[str, str]] = SimpleQueue()
    for slot in slots(ranks, jobs, gpus, usable_cores()):
        free.put(slot)

    def run(folder: Path) -> None:
        slot = free.get()
        try:
            train_in(folder, ranks, slot)
        finally:
            free.put(slot)

    with ThreadPoolExecutor(free.qsize()) as pool:
        list(pool.map(run, folders))


def run_on_cluster(
    folders: Sequence[Path], ranks: int, out: Path, cluster: str, options: Mapping[str, Any]
) -> None:
    """One job a cell, as an array. `options` are submitit's, such as `slurm_partition`."""
    defaults = {"timeout_min": 24 * 60} | (
        {"gpus_per_node": ranks, "cpus_per_task": 4 * ranks} if cluster == "slurm" else {}
    )
    try:
        executor = submitit.AutoExecutor(
            out / "submitit", cluster=cluster, slurm_max_num_timeout=MOST_REQUEUES
        )
        executor.update_parameters(**{"name": "mdjrs", **defaults, **options})
        jobs = executor.map_array(_Requeued(), folders, [ranks] * len(folders))
    except (RuntimeError, NameError, AssertionError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"the jobs could not be submitted: {cause}") from None
    for job in jobs:
        with suppress(submitit.core.utils.UncompletedJobError):  # Its folder shows it as failed.
            job.result()
