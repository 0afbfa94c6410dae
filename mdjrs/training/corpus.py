"""A run's cases, checked and split by patient."""

import json
import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from mdjrs.config.plan import Plan
from mdjrs.config.schema import Config, Evaluation
from mdjrs.data.cases import SPLITS, Case, cross_validation, with_validation
from mdjrs.data.check import find_faults
from mdjrs.data.look import Look
from mdjrs.data.manifest import Manifest, read_manifest
from mdjrs.data.planning import Survey, plan, require_dims
from mdjrs.data.source import Source
from mdjrs.data.synthetic.builtin import GENERATORS, write_generated
from mdjrs.errors import InputError
from mdjrs.evaluation.cases import Truth
from mdjrs.io.files import read_text, write_json
from mdjrs.io.fingerprint import fingerprint
from mdjrs.io.images import read_scan
from mdjrs.methods.catalogue import named_method
from mdjrs.training.folder import RunFolder

log = logging.getLogger(__name__)
SURVEYED_CASES = 16


@dataclass(frozen=True)
class Corpus:
    manifest: Manifest
    train: list[Case]
    val: list[Case]
    test: list[Case]
    dims: int

    @classmethod
    def read(cls, config: Config, folder: RunFolder) -> "Corpus":
        """Check every file, then split by patient."""
        data, limit = config.data, config.evaluation.max_cases
        path = Path(data.pairs) if data.pairs else folder.generated / "pairs.csv"
        if not data.pairs and not path.exists():
            write_generated(path.parent, GENERATORS[data.builtin], data.builtin_cases)
        manifest = read_manifest(path, data.domains)
        if faults := find_faults(manifest):
            raise InputError("\n  ".join([f"{path} has faults:", *faults]))
        if data.folds:
            cases = cross_validation(manifest.cases, data.folds, data.fold)
        else:
            cases = with_validation(manifest.cases)
        manifest = replace(manifest, cases=cases)
        train = [c.reversed() if data.reverse else c for c in cases if c.split == "train"]
        if not train:
            raise InputError(f"{path} has no rows in the train split")

        def held_out(split: str, limit: int | None) -> list[Case]:
            enough = sum(case.split == split for case in cases) > (manifest.kind == "images")
            return manifest.pairs(split, data.reverse, limit) if enough else []

        if not (val := held_out("val", limit)):
            log.warning(
                "There are too few patients to hold any out, so validation uses training pairs."
            )
            val = manifest.pairs("train", data.reverse, limit)
        test = held_out("test", limit if manifest.kind == "images" else None)
        corpus = cls(manifest, train, val, test, read_scan(train[0].fixed.image).grid.dims)
        _require_landmarks_fit(corpus.scored(config.evaluation)[1])
        return corpus

    def scored(self, evaluation: Evaluation) -> tuple[str, list[Case]]:
        """The split that the final report scores, by name."""
        return (
            ("test", self.test) if self.test and evaluation.split == "test" else ("val", self.val)
        )

    def survey(self, config: Config, gpu_gb: float = 0) -> tuple[Plan, list[Look]]:
        """The plan for these scans, and each domain's look."""
        some = self.train[:: -(-len(self.train) // SURVEYED_CASES)]
        moving = [Source.of(read_scan(case.moving.image)) for case in some]
        fixed = [Source.of(read_scan(case.fixed.image)) for case in some]
        survey = Survey(self.manifest.kind, moving + fixed, self._ids() if config.loss.dice else ())
        planned = plan(config, survey, named_method(config.method).defaults, gpu_gb)
        return planned, [Look.of(sources, planned.data) for sources in (moving, fixed)]

    def _ids(self) -> list[int]:
        paths = {case.fixed.labels for case in self.train if case.moving.labels}
        maps = (read_scan(path, labels=True).array for path in paths if path)
        return sorted({int(label) for labels in maps for label in np.unique(labels)} - {0})

    def hold_split(self, record: Path) -> None:
        """Record which scans each split holds, or refuse a change since they were recorded."""
        contents = cache(fingerprint)
        found: dict[str, set[str]] = {split: set() for split in SPLITS}
        for case in self.manifest.cases:
            found[case.split] |= {contents(case.moving.image), contents(case.fixed.image)}
        if not record.exists():
            write_json(record, {split: sorted(scans) for split, scans in found.items()})
            return
        recorded = json.loads(read_text(record))
        if changed := [split for split in SPLITS if found[split] != set(recorded[split])]:
            raise InputError(
                f"the {' and '.join(changed)} scans of {self.manifest.path} have changed since "
                "this run began, so its scores could come from patients that it trained on. "
                "Restore them, or start a new run with --init"
            )


def _require_landmarks_fit(cases: list[Case]) -> None:
    """Or the run would fail only once it had trained."""
    for case in cases:
        if case.moving.landmarks and case.fixed.landmarks:
            try:
                Truth.read(case)
            except InputError as error:
                raise InputError(f"{case.place}: {error}") from None


def check_data(configs: Mapping[str, Config]) -> None:
    """Raise what would stop any of these named runs, reading each data set only once."""
    dims: dict[str, int] = {}
    for name, config in configs.items():
        key = config.data.model_dump_json(include={"pairs", "domains", "builtin", "folds"})
        try:
            if key not in dims:
                dims[key] = _checked_dims(config)
            require_dims(config, dims[key])
        except InputError as error:
            raise InputError(f"{name}: {error}") from None


def _checked_dims(config: Config) -> int:
    if not config.data.pairs:
        return GENERATORS[config.data.builtin]((0, 0)).fixed.grid.dims
    with tempfile.TemporaryDirectory() as unused:
        return Corpus.read(config, RunFolder(Path(unused))).dims
