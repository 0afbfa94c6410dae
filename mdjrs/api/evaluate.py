"""Scoring a folder of fields against a manifest's labels and landmarks."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mdjrs.api.conveyor import Conveyor
from mdjrs.api.folder import FILES, field_provenance
from mdjrs.data.cases import Case
from mdjrs.data.manifest import read_manifest
from mdjrs.errors import InputError
from mdjrs.evaluation.cases import CaseResult, Truth, score_case
from mdjrs.evaluation.results import summarise
from mdjrs.geometry.points import THREADS
from mdjrs.io.fingerprint import fingerprint, fingerprint_voxels
from mdjrs.io.images import read_field
from mdjrs.io.paths import files_of
from mdjrs.io.provenance import Provenance, own_outputs, place_of
from mdjrs.io.slices import found_field, is_tilted
from mdjrs.reports.evaluation import PICTURED_CASES, REPORT_FILES, draw_case, write_report

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Registered:
    truth: Truth
    vectors_mm: np.ndarray
    guided_by: set[int]  # Among the ids that are scored.

    @property
    def voxels(self) -> int:
        return self.truth.moving.array.size + self.truth.fixed.array.size


def evaluate(
    pairs: Path,
    fields: Path,
    out: Path,
    split: str | None = None,
    reverse: bool = False,
    ids: Sequence[int] | None = None,
    overwrite: bool = False,
    domains: Sequence[str] | None = None,
) -> dict[str, Any]:
    if (out / "checkpoint.pt").exists() and not overwrite:
        raise InputError(
            f"{out} is a run folder, whose report would be overwritten; "
            "choose another --out, or pass --overwrite"
        )
    manifest = read_manifest(pairs, domains)
    split = split or manifest.default_split
    cases = manifest.pairs(split, reverse)
    paths = (fields / case.folder_name / FILES.field for case in cases)
    if missing := [str(path) for path in paths if not path.is_file()]:
        raise InputError(
            "\n  ".join(["these fields are missing; was the same --split registered?", *missing])
        )
    scans = sorted({side.image for case in cases for side in (case.moving, case.fixed)})
    found = [fingerprint(scan) for scan in scans if files_of(scan)]
    provenance = Provenance("evaluate", found, list(map(place_of, scans)))
    inputs = [pairs, *(file for case in manifest.cases for file in case.files)]
    with own_outputs([out / name for name in REPORT_FILES], provenance, inputs, overwrite):
        results, guides = score_fields(cases, fields, ids)
        if absent := set(ids or []) - {organ for result in results for organ in result.organs}:
            raise InputError(f"no case's fixed labels hold the id {min(absent)}")
        summary = summarise(results) | {"split": split} | _guidance(guides)
        write_report(out, f"Evaluation of {fields.resolve().name}", pairs, results, summary)
    return summary


def score_fields(
    cases: Sequence[Case], fields: Path, ids: Sequence[int] | None
) -> tuple[list[CaseResult], list[set[int]]]:
    """Each case's scores, and the ids among those scored that guided its registration."""

    def read(case: Case) -> _Registered:
        return _read(case, fields / case.folder_name / FILES.field, ids)

    def score(batch: list[_Registered]) -> list[tuple[_Registered, CaseResult]]:
        return [(one, score_case(one.truth, one.vectors_mm)) for one in batch]

    def draw(case: Case, scored: tuple[_Registered, CaseResult]) -> tuple[CaseResult, set[int]]:
        one, result = scored
        if case in cases[:PICTURED_CASES]:
            result.picture = draw_case(one.truth, one.vectors_mm)
        return result, one.guided_by

    ended = {}
    for case, outcome in Conveyor(read, [score] * THREADS, draw, 1, THREADS).run(cases):
        if isinstance(outcome, InputError):
            raise InputError(f"{case.place}: {outcome}")
        if isinstance(outcome, Exception):
            raise outcome
        assert outcome
        ended[case] = outcome
    return [ended[case][0] for case in cases], [ended[case][1] for case in cases]


def _read(case: Case, path: Path, ids: Sequence[int] | None) -> _Registered:
    truth, guides = Truth.read(case, ids), []
    if made := field_provenance(path):
        _require_same_scans(made, truth, path)
        guides = json.loads(path.with_name(FILES.record).read_bytes())["guided_by"]
    return _Registered(truth, _read_vectors(path, truth), set(guides) & set(truth.ids))


def _require_same_scans(made: Provenance, truth: Truth, path: Path) -> None:
    scans = [fingerprint_voxels(scan.array) for scan in (truth.moving, truth.fixed)]
    if made.scans != scans and made.scans == scans[::-1]:
        raise InputError(f"{path} was made in the other direction; give both the same --reverse")
    placed = np.array(made.details["moving_affine"]), truth.moving.grid.affine
    if made.scans == scans and np.allclose(*placed, atol=0.01):
        return
    if None in (made.details["inputs"]["moving"], made.details["inputs"]["fixed"]):
        log.warning("%s was made from images in memory, which differ from these scans", path)
        return
    raise InputError(
        f"{path} was made from other scans, or these have changed since. Register again; or, to "
        f"score it all the same, remove the {FILES.record} beside it"
    )


def _read_vectors(path: Path, truth: Truth) -> np.ndarray:
    field = read_field(path)
    if field.grid.dims == 2 and is_tilted(truth.fixed.grid):
        raise InputError(f"{path} is 2D, and a slice that is not axial needs a 3D field")
    field = found_field(field, truth.moving.grid)
    if not field.grid.matches(truth.fixed.grid):
        raise InputError(
            f"{path} is not on the fixed scan's grid; was it made with the same --reverse?"
        )
    return field.array


def _guidance(guides: list[set[int]]) -> dict[str, Any]:
    ids, cases = sorted(set().union(*guides)), sum(map(bool, guides))
    warning = (
        f"The labels {', '.join(map(str, ids))} guided the registration of {cases} "
        "of these cases, so their scores are not an independent test. Score others with --labels."
    )
    return {"guided_labels": ids, "warnings": [warning] if ids else []}
