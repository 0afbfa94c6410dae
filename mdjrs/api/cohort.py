"""Registering into folders: one pair, each volume of a series, or every pair of a data set."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from mdjrs.api.conveyor import Conveyor
from mdjrs.api.folder import FILES, ResultFolder, field_provenance
from mdjrs.api.matcher import Matcher
from mdjrs.api.pair import Inputs, Pair
from mdjrs.api.result import Registration
from mdjrs.data import learn2reg
from mdjrs.data.cases import Case
from mdjrs.data.domains import Domain
from mdjrs.data.manifest import Manifest, read_manifest
from mdjrs.errors import InputError, PartlyFailedError
from mdjrs.io import nifti
from mdjrs.io.files import atomic, clear_leftovers, protect_inputs
from mdjrs.io.fingerprint import fingerprint
from mdjrs.io.images import count_volumes, read_scan
from mdjrs.io.provenance import Provenance, own_outputs, place_of
from mdjrs.io.slices import as_stored
from mdjrs.reports.cohort import COHORT_FILES, Entry, write_cohort_report

log = logging.getLogger(__name__)

GPU_BATCH = 16


@dataclass(frozen=True, eq=False)
class Job:
    place: str  # How messages name it.
    inputs: Inputs
    folder: ResultFolder


def register_pair(inputs: Inputs, out: Path, matcher: Matcher, overwrite: bool = False) -> None:
    matcher.require_guidance([inputs])
    folder, pair = ResultFolder(out, overwrite=overwrite), inputs.read()
    folder.claim(pair, matcher.settings)  # Before the work, as well as when it is written.
    registration = matcher.one(pair)
    registration.write(folder)
    _announce(Path(str(inputs.moving)).name, folder, registration.result.warnings)


def register_volumes(inputs: Inputs, out: Path, matchers: list[Matcher], overwrite: bool) -> None:
    """Each volume of a 4D moving scan into a folder of its own, and all into one moved series."""
    matchers[0].require_guidance([inputs])
    series = Path(str(inputs.moving))
    count = count_volumes(series)
    # Its labels and its mask are either series too, or one volume for all.
    roles = ("moving", "moving_mask", "moving_labels")
    paths = {role: Path(path) for role in roles if (path := getattr(inputs, role))}
    timed = {role: path for role, path in paths.items() if count_volumes(path) > 1}
    jobs = []
    for number in range(1, count + 1):
        name = f"volume_{number:03}"
        volume = replace(inputs, **{role: f"{path}#{number}" for role, path in timed.items()})
        jobs.append(Job(name, volume, ResultFolder(out / name, name, overwrite=overwrite)))
    provenance = Provenance("register", [fingerprint(series), fingerprint(str(inputs.fixed))])
    outputs = [out / name for name in (*COHORT_FILES, FILES.moved)]
    with own_outputs(outputs, provenance, inputs.paths, overwrite):
        failures = _register_jobs(jobs, matchers)
        if len(failures) < len(jobs):
            _report(out, [job.folder.path for job in jobs], failures)
            (out / FILES.moved).unlink(missing_ok=True)
        if not failures:
            _join_moved(out / FILES.moved, [job.folder.path / FILES.moved for job in jobs], series)
    _raise_failures(len(jobs), failures)


def register_all(
    pairs: Path,
    out: Path,
    matchers: list[Matcher],
    split: str | None = None,
    reverse: bool = False,
    overwrite: bool = False,
) -> None:
    """A pair that fails does not stop the others. All failures are raised at the end."""
    manifest = read_manifest(pairs)
    cases = _sound_rows(manifest).pairs(split, reverse)
    jobs = [_job(case, out, pairs.suffix.lower() == ".json", overwrite) for case in cases]
    matchers[0].require_guidance([job.inputs for job in jobs])
    if (model := matchers[0].model) and model.domain_of_column(fixed=reverse) is Domain.Y:
        matchers = [replace(matcher, moving_domain=Domain.Y) for matcher in matchers]
    inputs = [pairs, *(file for case in manifest.cases for file in case.files)]
    protect_inputs([output for job in jobs for output in job.folder.outputs], inputs)
    # The report is of every result in the folder, so a later one always covers an earlier one.
    report = [out / name for name in COHORT_FILES]
    with own_outputs(report, Provenance("register", []), inputs, overwrite):
        log.info("Registering %d pairs (--split %s).", len(jobs), split or manifest.default_split)
        failures = _register_jobs(jobs, matchers)
        if len(failures) < len(jobs):
            _report(out, sorted(file.parent for file in out.glob(f"*/{FILES.record}")), failures)
    _raise_failures(len(jobs), failures, manifest.faults)


def _sound_rows(manifest: Manifest) -> Manifest:
    """Of two rows with one name, the second is among the faults and must not replace the first."""
    firsts = {case.folder_name.casefold(): case for case in reversed(manifest.cases)}
    sound = [case for case in manifest.cases if firsts[case.folder_name.casefold()] is case]
    return replace(manifest, cases=sound, faults=manifest.column_faults) if sound else manifest


def _job(case: Case, out: Path, submitted: bool, overwrite: bool) -> Job:
    submission = learn2reg.submission_file(out, case) if submitted else None
    places = [place_of(case.moving.image), place_of(case.fixed.image)]
    folder = ResultFolder(out / case.folder_name, case.subject, places, submission, overwrite)
    return Job(case.place, Inputs.of(case), folder)


def _register_jobs(jobs: Sequence[Job], matchers: list[Matcher]) -> dict[Job, Exception]:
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
        ended = Conveyor(read, lanes, write, batch, helpers).run(jobs)
        bar = tqdm(ended, "register", len(jobs), unit="pair", disable=None)
        for number, (job, outcome) in enumerate(bar, 1):
            if outcome is None:
                skipped += 1
            elif not isinstance(outcome, Exception):
                _announce(f"[{number}/{len(jobs)}] {job.folder.subject}", job.folder, outcome)
            else:
                failures[job] = outcome
                if not isinstance(outcome, InputError | OSError):
                    log.error("%s failed, and not through its input:", job.place, exc_info=outcome)
    if skipped:
        print(f"Skipped {skipped} of {len(jobs)}, which are done and still valid.")
    return {job: failures[job] for job in jobs if job in failures}


@contextmanager
def _lanes(matchers: list[Matcher], pairs: int) -> Iterator[Sequence[Callable]]:
    """One for each GPU. A CPU has two on half the threads each, since much of a pair's work uses
    one core."""
    threads = torch.get_num_threads()
    if len(matchers) == 1 and matchers[0].device.type == "cpu" and min(threads, pairs) > 1:
        matchers = matchers * 2
    torch.set_num_threads(max(1, threads // len(matchers)))
    try:
        yield matchers
    finally:
        torch.set_num_threads(threads)


def _announce(name: str, folder: ResultFolder, warnings: list[str]) -> None:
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


def _report(out: Path, folders: list[Path], failures: dict[Job, Exception]) -> None:
    failed = {job.folder.path for job in failures}
    entries = [Entry.failed(job.folder.subject, _cause(error)) for job, error in failures.items()]
    entries += [
        Entry.read(folder / FILES.record)
        for folder in folders
        if folder not in failed and field_provenance(folder / FILES.field)
    ]
    write_cohort_report(out, entries, FILES.overlay)
    doubtful = sum(entry.verdict not in ("good", "failed") for entry in entries)
    print(f"{doubtful} of {len(entries)} results are doubtful. Report: {out / COHORT_FILES[0]}")


def _join_moved(path: Path, volumes: list[Path], series: Path) -> None:
    arrays = (as_stored(read_scan(volume)).array for volume in volumes)
    with atomic(path) as scratch:
        grids = read_scan(volumes[0]).grid, read_scan(f"{series}#1").grid
        nifti.write_series(scratch, arrays, len(volumes), *grids)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, InputError | OSError) else f"internal error, {error!r}"


def _raise_failures(count: int, failures: dict[Job, Exception], faults: Sequence[str] = ()) -> None:
    if lines := [*faults, *(f"{job.place}: {_cause(error)}" for job, error in failures.items())]:
        heading = f"{count - len(failures)} pairs were written, and these failed:"
        bad_input = all(isinstance(error, InputError | OSError) for error in failures.values())
        raise (InputError if bad_input else PartlyFailedError)("\n  ".join([heading, *lines]))
