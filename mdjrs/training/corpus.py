"""A run's data: its splits, and its training pairs aligned and stored for sampling."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from mdjrs.alignment.source import Source
from mdjrs.config import Config
from mdjrs.data.builtin import GENERATORS, write_generated
from mdjrs.data.cases import Case, cross_validation, with_validation
from mdjrs.data.check import find_faults
from mdjrs.data.manifest import Manifest, read_manifest
from mdjrs.data.prepare import derive_layout, network_source, write_prepared
from mdjrs.data.sampler import Sampler
from mdjrs.errors import InputError
from mdjrs.geometry.transform import Transform
from mdjrs.inference.model import Domain, Model
from mdjrs.inference.pipeline import align, sources_of
from mdjrs.io.images import read_scan
from mdjrs.training.folder import RunFolder
from mdjrs.training.progress import progress_bar
from mdjrs.training.ranks import Ranks

log = logging.getLogger(__name__)
SURVEYED_CASES = 16


@dataclass(frozen=True)
class Corpus:
    manifest: Manifest
    train: list[Case]
    val: list[Case]
    test: list[Case]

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

        limit = config.evaluation.max_cases
        val = held_out("val", limit)
        if not val:
            log.warning(
                "There are too few patients to hold any out, so validation uses training pairs."
            )
            val = manifest.pairs("train", data.reverse, limit)
        return cls(
            manifest, train, val, held_out("test", limit if manifest.kind == "images" else None)
        )

    def survey(self, config: Config) -> tuple[Config, list[Domain]]:
        """The config with all that follows from the data filled in, and each domain's look."""
        some = self.train[:: -(-len(self.train) // SURVEYED_CASES)]
        domains = [
            [Source.of(read_scan(getattr(case, side).image)) for case in some]
            for side in ("moving", "fixed")
        ]
        scan_dims = domains[0][0].grid.dims
        if len(config.data.spacing_mm or [0] * scan_dims) != scan_dims:
            raise InputError(f"data.spacing_mm needs {scan_dims} numbers for {scan_dims}D scans")
        if (config.registrar.dims or 2) > scan_dims or (
            scan_dims == 2 and config.feedback.real_pair == "neighbour"
        ):
            raise InputError(
                "registrar.dims=3 and feedback.real_pair=neighbour need volumes, and these scans are 2D"
            )
        resolved = config.model_copy(deep=True)
        resolved.data = derive_layout(config.data, domains[0] + domains[1])
        resolved.registrar.dims = config.registrar.dims or (3 if scan_dims == 3 else 2)
        if self.manifest.kind == "images":
            resolved.data.align = "none"
        if not (config.train.minutes or config.train.steps):
            resolved.train.minutes = 30 if config.data.pairs else 4
        looks = []
        for sources in domains:
            scaled = [network_source(source, config.data) for source in sources]
            offset, scale = np.median([(source.offset, source.scale) for source in scaled], axis=0)
            profile = np.median([source.profile() for source in sources], axis=0)
            tissue = np.median(
                [(source.offset, source.offset + source.scale) for source in sources], axis=0
            )
            looks.append(Domain(float(offset), float(scale), tissue.tolist(), profile.tolist()))
        return resolved, looks

    def sampler(
        self, config: Config, folder: Path, ranks: Ranks, model: Model | None = None
    ) -> tuple[Sampler, float]:
        """Align and store the pairs that `folder` lacks. Also gives the seconds that took."""
        files = [folder / f"{index}.npy" for index in range(len(self.train))]
        missing = ranks.lead(
            lambda: [index for index, file in enumerate(files) if not file.exists()]
        )
        started = time.monotonic()
        with progress_bar(
            "realign" if model else "align", len(missing), ranks.leads and bool(missing)
        ) as bar:

            def prepare(index: int) -> None:
                self._prepare(self.train[index], files[index], config, ranks.device, model)
                bar.update(min(ranks.count, bar.total - bar.n))

            ranks.map(prepare, missing)
        assert config.data.size_px
        sampler = Sampler(
            files, config.data.size_px, config.augment, ranks.device, self.manifest.kind == "images"
        )
        return sampler, ranks.largest(time.monotonic() - started)[0]

    def _prepare(
        self, case: Case, file: Path, config: Config, device: torch.device, model: Model | None
    ) -> None:
        moving, fixed = sources_of(case, device)
        start = aligned = Transform.identity(fixed.grid.dims)
        if config.data.align != "none":
            alignment = align(moving, fixed, model, stop_after=config.data.align)
            start, aligned = alignment.transforms["translation"], alignment.transform
        # Two patients' volumes can be aligned; two slices from anywhere in them cannot.
        trusted = self.manifest.kind == "pairs" or fixed.grid.dims == 3
        write_prepared(file, moving, fixed, start, aligned, config.data, trusted)
