"""The rows of a table that no run trained: where every method starts, and other tools' fields."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from mdjrs import __version__
from mdjrs.api.evaluate import score_fields
from mdjrs.config.schema import Data
from mdjrs.data.cases import Case
from mdjrs.data.manifest import read_manifest
from mdjrs.evaluation.cases import CaseResult, Truth, score_case
from mdjrs.evaluation.results import write_cases
from mdjrs.geometry.transform import Transform
from mdjrs.io.fingerprint import fingerprint_text
from mdjrs.registration.pipeline import align, sources_of
from mdjrs.registration.result import on_grid
from mdjrs.studies.results import Run, Variant, read_cases

log = logging.getLogger(__name__)
AS_THEY_LIE, TRANSLATION, NO_MODEL = STARTS = "as they lie", "translation", "no model"


def yardsticks(runs: Sequence[Run], outside: Mapping[str, Path], cache: Path) -> list[Variant]:
    """Scored on the cases that these runs, of one data set and direction, were scored on."""
    if not (finished := [run for run in runs if run.summary]):
        return []
    cell, manifest = finished[0].cell, finished[0].manifest
    subjects = sorted({case["subject"] for run in finished for case in run.cases})
    ids, data = cell.config.evaluation.labels, cell.config.data
    cases = _cases_named(subjects, manifest, data)
    folder = cache / fingerprint_text(
        repr((__version__, cell.contents, subjects, ids, data.reverse, data.domains))
    )
    if not all((folder / name / "cases.csv").exists() for name in STARTS):
        log.info("Scoring %d cases of %s without a model.", len(cases), cell.dataset)
        by_case = [_without_a_model(case, ids) for case in cases]
        for name in STARTS:
            write_cases(folder / name, [results[name] for results in by_case], manifest)
    rows = [Variant(name, read_cases(folder / name), yardstick=True) for name in STARTS]
    for name, fields in outside.items():
        results, guides = score_fields(cases, fields, ids)
        write_cases(folder / "outside", results, manifest)
        note = "guided by the labels that score it" if any(guides) else ""
        rows.append(Variant(name, read_cases(folder / "outside"), note=note))
    return rows


def _cases_named(subjects: Sequence[str], path: Path, data: Data) -> list[Case]:
    manifest = read_manifest(path, data.domains)
    # Cross-validation makes splits of its own, so an image list's may not limit its pairs.
    unsplit = replace(manifest, cases=[replace(case, split="") for case in manifest.cases])
    # A spreadsheet's guard may stand before a name that was read back from `cases.csv`.
    wanted = {*subjects, *(subject.removeprefix("'") for subject in subjects)}
    return [case for case in unsplit.pairs("all", data.reverse) if case.subject in wanted]


def _without_a_model(case: Case, ids: Sequence[int] | None) -> dict[str, CaseResult]:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    truth, alignment = Truth.read(case, ids), align(*sources_of(case, device))
    grid = truth.fixed.grid
    transforms = {
        AS_THEY_LIE: Transform.identity(grid.dims),
        TRANSLATION: alignment.transforms["translation"],
        NO_MODEL: alignment.transform,
    }
    return {
        name: score_case(truth, on_grid(transform, grid, may_fold=False)[1])
        for name, transform in transforms.items()
    }
