"""A run's data: its splits, and its training pairs aligned and stored for sampling."""

import hashlib
import logging
import math
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mdjrs import __version__
from mdjrs.config.schema import Config, Data
from mdjrs.data.cases import Case, cross_validation, with_validation
from mdjrs.data.check import find_faults
from mdjrs.data.manifest import Manifest, read_manifest
from mdjrs.data.prepare import derive_layout, network_source, write_prepared
from mdjrs.data.sampler import Sampler
from mdjrs.data.source import Source
from mdjrs.data.synthetic.builtin import GENERATORS, write_generated
from mdjrs.errors import InputError
from mdjrs.geometry.transform import Transform
from mdjrs.io.images import read_scan
from mdjrs.methods.model import Look, Model
from mdjrs.registration.pipeline import align, sources_of
from mdjrs.training.folder import RunFolder
from mdjrs.training.progress import map_with_progress
from mdjrs.training.ranks import Ranks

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
        data = config.data
        path = Path(data.pairs) if data.pairs else folder.generated / "pairs.csv"
        if not data.pairs and not path.exists():
            write_generated(path.parent, GENERATORS[data.builtin], data.builtin_cases)
        manifest = read_manifest(path)
        if faults := find_faults(manifest):
            raise InputError("\n  ".join([f"{path} has faults:", *faults]))
        cases = (
            cross_validation(manifest.cases, data.folds, data.fold)
            if data.folds
            else with_validation(manifest.cases)
        )
        manifest = replace(manifest, cases=cases)
        train = [
            case.reversed() if data.reverse else case for case in cases if case.split == "train"
        ]
        if not train:
            raise InputError(f"{path} has no rows in the train split")

        def held_out(split: str, limit: int | None) -> list[Case]:
            enough = sum(case.split == split for case in cases) > (manifest.kind == "images")
            return manifest.pairs(split, data.reverse, limit) if enough else []

        dims = read_scan(train[0].fixed.image).grid.dims
        limit = config.evaluation.max_cases
        val = held_out("val", limit)
        if not val:
            log.warning(
                "There are too few patients to hold any out, so validation uses training pairs."
            )
            val = manifest.pairs("train", data.reverse, limit)
        return cls(
            manifest,
            train,
            val,
            held_out("test", limit if manifest.kind == "images" else None),
            dims,
        )

    def survey(self, config: Config) -> tuple[Config, list[Look]]:
        """The config with all that follows from the data filled in, and each domain's look."""
        some = self.train[:: -(-len(self.train) // SURVEYED_CASES)]
        domains = [
            [Source.of(read_scan(getattr(case, side).image)) for case in some]
            for side in ("moving", "fixed")
        ]
        _require_dims(config, self.dims)
        resolved = config.model_copy(deep=True)
        resolved.registrar.dims = config.registrar.dims or (3 if self.dims == 3 else 2)
        if self.manifest.kind == "images":
            resolved.data.align = "none"
        elif self.manifest.kind == "unpaired" and self.dims == 2 and config.data.align != "none":
            # Two patients' volumes can be aligned; two slices from anywhere in them cannot.
            resolved.data.align = "translation"
        resolved.data = derive_layout(resolved.data, domains[0] + domains[1])
        loss = resolved.loss
        if resolved.data.align != "refinement":
            loss.paired = 0
        loss.adversarial, loss.cycle, loss.identity = resolved.cyclegan_weights()
        resolved.train.minutes, _ = config.budget()
        looks = []
        for sources in domains:
            scaled = [network_source(source, config.data) for source in sources]
            offset, scale = np.median([(source.offset, source.scale) for source in scaled], axis=0)
            profile = np.median([source.profile() for source in sources], axis=0)
            tissue = np.median(
                [(source.offset, source.offset + source.scale) for source in sources], axis=0
            )
            looks.append(Look(float(offset), float(scale), tissue.tolist(), profile.tolist()))
        return resolved, looks

    def sampler(self, config: Config, folder: Path, ranks: Ranks) -> Sampler:
        """Align and store the pairs that are not yet in the cache, or else in `folder`."""
        home = Path(config.data.cache or folder).expanduser()
        files = ranks.lead(
            lambda: [home / f"{_fingerprint(case, config.data)}.npy" for case in self.train]
        )
        self._prepare(files, config, ranks)
        assert config.data.size_px
        return Sampler(
            files, config.data.size_px, config.augment, ranks.device, self.manifest.kind == "images"
        )

    def realigned(
        self, sampler: Sampler, model: Model, folder: Path, ranks: Ranks, seconds: float
    ) -> Sampler:
        """Align again with the model, for at most `seconds`. Other pairs stay as they were."""
        files = [folder / f"realigned-{index}.npy" for index in range(len(self.train))]
        self._prepare(files, model.config, ranks, model, time.monotonic() + seconds)
        newest = ranks.lead(
            lambda: [
                new if new.exists() else old for new, old in zip(files, sampler.files, strict=True)
            ]
        )
        return replace(sampler, files=newest)

    def _prepare(
        self,
        files: list[Path],
        config: Config,
        ranks: Ranks,
        model: Model | None = None,
        deadline: float = math.inf,
    ) -> None:
        missing = ranks.lead(
            lambda: [index for index, file in enumerate(files) if not file.exists()]
        )

        def prepare(index: int) -> None:
            if time.monotonic() >= deadline:
                return
            moving, fixed = sources_of(self.train[index], ranks.device)
            start = aligned = Transform.identity(fixed.grid.dims)
            if config.data.align != "none":
                alignment = align(moving, fixed, model, stop_after=config.data.align)
                start, aligned = alignment.transforms["translation"], alignment.transform
            write_prepared(files[index], moving, fixed, start, aligned, config.data)

        map_with_progress("realign" if model else "align", prepare, missing, ranks)


def check_data(configs: Mapping[str, Config]) -> None:
    """Raise what would stop any of these named runs, reading each data set only once."""
    corpora: dict[str, Corpus] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, config in configs.items():
            key = config.data.model_dump_json(include={"pairs", "builtin", "folds"})
            try:
                if key not in corpora:
                    small = config.model_copy(
                        update={
                            "data": config.data.model_copy(
                                update={
                                    "builtin_cases": (1, 1, 1),
                                    "folds": config.data.pairs and config.data.folds,
                                }
                            )
                        }
                    )
                    corpora[key] = Corpus.read(small, RunFolder(Path(scratch, config.data.builtin)))
                _require_dims(config, corpora[key].dims)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None


def _require_dims(config: Config, dims: int) -> None:
    if len(config.data.spacing_mm or [0] * dims) != dims:
        raise InputError(f"data.spacing_mm needs {dims} numbers for {dims}D scans")
    if dims == 2 and (config.registrar.dims == 3 or config.feedback.real_pair == "neighbour"):
        raise InputError(
            "registrar.dims=3 and feedback.real_pair=neighbour need volumes, and these scans are 2D"
        )
    if dims == 3 and config.loss.cauchy_riemann and config.registrar.dims != 2:
        raise InputError("loss.cauchy_riemann is defined in 2D only; set registrar.dims=2")


def _fingerprint(case: Case, data: Data) -> str:
    """Of all that a prepared pair depends on."""
    files = [
        path and (str(path), path.stat().st_size, path.stat().st_mtime_ns)
        for side in (case.moving, case.fixed)
        for path in (side.image, side.mask)
    ]
    layout = data.model_dump(include={"spacing_mm", "size_px", "intensity", "align"})
    return hashlib.sha256(repr((__version__, files, layout)).encode()).hexdigest()[:24]
