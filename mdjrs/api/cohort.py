"""Registering one pair into a folder, or every pair of a data set."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from mdjrs.api.register import OUTPUT_FILES, Registration, read_placed, register
from mdjrs.data import learn2reg
from mdjrs.data.cases import Case
from mdjrs.data.domains import Domain
from mdjrs.data.manifest import read_manifest
from mdjrs.errors import InputError, PartlyFailedError
from mdjrs.io.files import protect_inputs
from mdjrs.io.images import read_scan
from mdjrs.registration.request import Options

if TYPE_CHECKING:
    from mdjrs.methods.model import Model

log = logging.getLogger(__name__)


def register_case(
    case: Case, out: Path, model: Model | None, stop_after: str, reverse: bool = False
) -> Registration:
    protect_inputs([out / name for name in OUTPUT_FILES], case.files)
    moving = read_scan(case.moving.image)
    labels = read_placed(case.moving.labels, moving) if case.moving.labels else None
    result = register(
        moving,
        case.fixed.image,
        model,
        stop_after=stop_after,
        moving_mask=case.moving.mask,
        fixed_mask=case.fixed.mask,
        reverse=reverse,
    )
    result.save(out, labels)
    before, after = result.scores["before"], result.result.score
    line = f"{case.subject}: similarity {before:.3f} -> {after:.3f}, {result.folds} folds, in {out}"
    print(f"{line}\n", end="", flush=True)  # One write, so that threads do not mix lines.
    for warning in result.warnings:
        log.warning("%s: %s", case.subject, warning)
    return result


def register_all(
    pairs: Path, out: Path, split: str | None, reverse: bool, model: Model | None, stop_after: str
) -> None:
    """A pair that fails does not stop the others. All failures are raised at the end."""
    Options(stop_after).check(model is not None)
    manifest = read_manifest(pairs)
    # Of two rows with one name, the second is among the faults and must not replace the first.
    firsts = {case.folder_name.casefold(): case for case in reversed(manifest.cases)}
    sound = [case for case in manifest.cases if firsts[case.folder_name.casefold()] is case]
    cases = (replace(manifest, cases=sound, faults=[]) if sound else manifest).pairs(split, reverse)
    log.info("Registering %d pairs (--split %s).", len(cases), split or manifest.default_split)
    outputs = [out / case.folder_name / name for case in cases for name in OUTPUT_FILES]
    protect_inputs(outputs, [file for case in manifest.cases for file in case.files])
    likely_reversed = model is not None and model.domain_of_column(fixed=reverse) is Domain.Y

    crashed: list[Case] = []

    def attempt(case: Case) -> str | None:
        try:
            result = register_case(case, out / case.folder_name, model, stop_after, likely_reversed)
            if pairs.suffix.lower() == ".json":
                grids = result.fixed.grid, result.moving.grid
                learn2reg.write_submission(out / "submission", case, result.vectors_mm, *grids)
        except (InputError, OSError) as error:
            return f"{case.place}: {error}"
        except Exception as error:
            log.exception("%s failed, and not through its input:", case.place)
            crashed.append(case)
            return f"{case.place}: internal error, {error!r}"
        return None

    errors = _two_at_a_time(attempt, cases)
    if failures := [*manifest.faults, *filter(None, errors)]:
        heading = f"{errors.count(None)} pairs were written, and these failed:"
        raise (PartlyFailedError if crashed else InputError)("\n  ".join([heading, *failures]))


def _two_at_a_time(work: Callable[[Case], str | None], cases: Sequence[Case]) -> list[str | None]:
    """Much of a pair's work uses one core, so two pairs on half the threads each finish sooner."""
    threads = torch.get_num_threads()
    workers = max(1, min(2, threads, len(cases)))
    torch.set_num_threads(threads // workers)
    try:
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(work, cases))
    finally:
        torch.set_num_threads(threads)
