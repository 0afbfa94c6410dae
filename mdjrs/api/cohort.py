"""Registering into folders: one pair, each volume of a series, or every pair of a data set."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mdjrs.api.folder import FILES, ResultFolder, field_provenance
from mdjrs.api.jobs import Failure, Job, announce, run_jobs
from mdjrs.api.matcher import Matcher
from mdjrs.api.pair import Inputs
from mdjrs.data import learn2reg
from mdjrs.data.cases import Case
from mdjrs.data.domains import Domain
from mdjrs.data.manifest import Manifest, read_manifest
from mdjrs.errors import InputError, PartlyFailedError
from mdjrs.io import nifti
from mdjrs.io.files import atomic, protect_inputs
from mdjrs.io.fingerprint import fingerprint
from mdjrs.io.images import count_volumes, read_scan
from mdjrs.io.provenance import Provenance, own_outputs, place_of
from mdjrs.io.slices import as_stored
from mdjrs.reports.cohort import COHORT_FILES, Entry, write_cohort_report

log = logging.getLogger(__name__)


def register_pair(inputs: Inputs, out: Path, matcher: Matcher, overwrite: bool = False) -> None:
    matcher.require_guidance([inputs])
    folder, pair = ResultFolder(out, overwrite=overwrite), inputs.read()
    folder.claim(pair, matcher.settings)  # Before the work, as well as when it is written.
    registration = matcher.one(pair)
    registration.write(folder)
    announce(Path(str(inputs.moving)).name, folder, registration.result.warnings)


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
        failures = run_jobs(jobs, matchers)
        if len(failures) < len(jobs):
            _report(out, [job.folder.path for job in jobs], failures, series)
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
    domains: Sequence[str] | None = None,
) -> None:
    """A pair that fails does not stop the others. All failures are raised at the end."""
    manifest = read_manifest(pairs, domains)
    cases = _sound_rows(manifest).pairs(split, reverse)
    jobs = [_job(case, out, pairs.suffix.lower() == ".json", overwrite) for case in cases]
    matchers[0].require_guidance([job.inputs for job in jobs])
    model = matchers[0].model
    if model and model.domain_of_column(fixed=reverse != model.reverses(domains)) is Domain.Y:
        matchers = [replace(matcher, moving_domain=Domain.Y) for matcher in matchers]
    inputs = [pairs, *(file for case in manifest.cases for file in case.files)]
    protect_inputs([output for job in jobs for output in job.folder.outputs], inputs)
    # The report is of every result in the folder, so a later one always covers an earlier one.
    report = [out / name for name in COHORT_FILES]
    with own_outputs(report, Provenance("register", []), inputs, overwrite):
        log.info("Registering %d pairs (--split %s).", len(jobs), split or manifest.default_split)
        failures = run_jobs(jobs, matchers)
        if len(failures) < len(jobs):
            results = sorted(record.parent for record in out.glob(f"*/{FILES.record}"))
            _report(out, results, failures, pairs)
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


def _report(out: Path, folders: list[Path], failures: list[Failure], source: Path) -> None:
    """Reports get shared, so files are named as from the folder of the manifest or series."""
    root = f"{source.resolve().parent}{os.sep}"
    failed = {failure.job.folder.path for failure in failures}
    entries = [
        Entry.read(folder / FILES.record)
        for folder in folders
        if folder not in failed and field_provenance(folder / FILES.field)
    ]
    doubtful = sum(entry.verdict != "good" for entry in entries)
    print(f"{doubtful} of {len(entries)} results are doubtful. Report: {out / COHORT_FILES[0]}")
    entries += [Entry.failed(f.job.folder.subject, f.cause.replace(root, "")) for f in failures]
    write_cohort_report(out, entries, FILES.overlay)


def _join_moved(path: Path, volumes: list[Path], series: Path) -> None:
    arrays = (as_stored(read_scan(volume)).array for volume in volumes)
    with atomic(path) as scratch:
        grids = read_scan(volumes[0]).grid, read_scan(f"{series}#1").grid
        nifti.write_series(scratch, arrays, len(volumes), *grids)


def _raise_failures(count: int, failures: list[Failure], faults: Sequence[str] = ()) -> None:
    if lines := [*faults, *(f"{failure.job.place}: {failure.cause}" for failure in failures)]:
        heading = f"{count - len(failures)} pairs were written, and these failed:"
        internal = any(failure.internal for failure in failures)
        raise (PartlyFailedError if internal else InputError)("\n  ".join([heading, *lines]))
