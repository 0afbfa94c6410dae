"""Many pairs through the engine, on every device, each into its folder or else a named failure."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from mdjrs.api.conveyor import HELD_VOXELS, Conveyor
from mdjrs.api.folder import ResultFolder
from mdjrs.api.matcher import Matcher
from mdjrs.api.pair import Inputs, Pair
from mdjrs.api.result import Registration
from mdjrs.errors import InputError
from mdjrs.io.files import clear_leftovers
from mdjrs.reports.cohort import Entry

log = logging.getLogger(__name__)

GPU_BATCH = 16  # The engine cuts it into as many as fit the card's memory.


@dataclass(frozen=True, eq=False)
class Job:
    place: str  # How messages name it.
    inputs: Inputs
    folder: ResultFolder


@dataclass(frozen=True)
class Failure:
    """Not the exception itself, whose traceback would keep the pair's scans in memory."""

    job: Job
    cause: str
    internal: bool


def run_jobs(jobs: Sequence[Job], matchers: list[Matcher]) -> list[Failure]:
    """Register each job that is not done already, and give the failures in the jobs' order."""
    settings = matchers[0].settings

    def read(job: Job) -> Pair | None:
        if job.folder.is_current(job.inputs, settings):
            clear_leftovers(job.folder.path)
            return None
        pair = job.inputs.read()
        job.folder.claim(pair, settings)
        return pair

    def write(job: Job, registration: Registration) -> list[str]:
        registration.write(job.folder)
        return registration.result.warnings

    failures, skipped = {}, 0
    on_gpus = matchers[0].device.type == "cuda"
    batch, helpers = (GPU_BATCH, min(os.cpu_count() or 1, 8 * len(matchers))) if on_gpus else (1, 2)
    with _lanes(matchers, len(jobs)) as lanes, logging_redirect_tqdm():
        conveyor = Conveyor(read, lanes, write, batch, helpers, HELD_VOXELS * len(matchers))
        bar = tqdm(conveyor.run(jobs), "register", len(jobs), unit="pair", disable=None)
        for number, (job, outcome) in enumerate(bar, 1):
            if outcome is None:
                skipped += 1
            elif isinstance(outcome, InputError | OSError):
                failures[job] = Failure(job, str(outcome), internal=False)
            elif isinstance(outcome, Exception):
                log.error("%s failed, and not through its input:", job.place, exc_info=outcome)
                failures[job] = Failure(job, f"internal error, {outcome!r}", internal=True)
            else:
                announce(f"[{number}/{len(jobs)}] {job.folder.subject}", job.folder, outcome)
    if skipped:
        print(f"Skipped {skipped} of {len(jobs)}, which are done and still valid.")
    return [failures[job] for job in jobs if job in failures]


@contextmanager
def _lanes(matchers: list[Matcher], pairs: int) -> Iterator[Sequence[Callable]]:
    """One for each GPU. A CPU has two on half the threads each, since much of a pair's work uses
    one core."""
    threads = torch.get_num_threads()

    def half_the_cpu(batch: list[Pair]) -> Sequence[Registration | Exception]:
        alone_in_memory = 2 * batch[0].voxels > HELD_VOXELS
        torch.set_num_threads(threads if alone_in_memory else threads // 2)
        return matchers[0](batch)

    shared = len(matchers) == 1 and matchers[0].device.type == "cpu" and min(threads, pairs) > 1
    lanes: Sequence[Callable] = [half_the_cpu] * 2 if shared else matchers
    torch.set_num_threads(max(1, threads // len(lanes)))
    try:
        yield lanes
    finally:
        torch.set_num_threads(threads)


def announce(name: str, folder: ResultFolder, warnings: list[str]) -> None:
    entry = Entry.read(folder.record)
    line = (
        "{name}: {verdict}; similarity {similarity_before:.3f} -> {similarity:.3f}, "
        "Jacobian {jacobian_low:.2f} to {jacobian_high:.2f}, {folds} folds, in {path}"
    )
    tqdm.write(
        line.format(name=name, verdict=entry.verdict, path=folder.path, **entry.numbers), sys.stdout
    )
    sys.stdout.flush()
    for warning in warnings:
        log.warning("%s: %s", folder.subject or name, warning)
