"""Data sets as users have them: manifests, image lists, Learn2Reg and CycleGAN folders."""

import difflib
import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from mdjrs.data import learn2reg
from mdjrs.data.cases import SPLITS, Case, Side
from mdjrs.errors import InputError
from mdjrs.io.images import FREESURFER, ITK_VOLUMES, PICTURES
from mdjrs.io.tables import Row, read_table

PAIR_COLUMNS, IMAGE_COLUMNS = ("subject", "moving", "fixed"), ("subject", "image")
EXTRAS = ("labels", "mask", "landmarks")
SPLIT_NAMES = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}
SCAN_ENDINGS = (".nii", ".nii.gz", ".hdr", ".dcm", *FREESURFER, *ITK_VOLUMES, *PICTURES)


@dataclass(frozen=True)
class Manifest:
    """In an `images` list each case holds one image on both sides, and any two may be paired."""

    path: Path
    kind: Literal["pairs", "images", "unpaired"]
    cases: list[Case]
    faults: list[str] = field(default_factory=list)

    @property
    def default_split(self) -> str:
        return "test" if any(case.split == "test" for case in self.cases) else "all"

    def pairs(
        self, split: str | None = None, reverse: bool = False, limit: int | None = None
    ) -> list[Case]:
        """The pairs to register. With no split: the test split if there is one, else all."""
        if self.faults:
            raise InputError("\n  ".join([f"{self.path} has faults:", *self.faults]))
        split = split or self.default_split
        cases = [case for case in self.cases if split in ("all", case.split)]
        if self.kind == "images":
            cases = [
                Case(f"{a.subject}_to_{b.subject}", a.moving, b.fixed, a.split)
                for a, b in itertools.permutations(cases, 2)
                if a.split == b.split
            ]
        if not cases:
            named = ", ".join(sorted({case.split for case in self.cases} - {""})) or "none"
            raise InputError(
                f"{self.path} has no pairs in the split '{split}'; its splits are: {named}"
            )
        if limit and len(cases) > limit:
            cases = random.Random(0).sample(cases, limit)
        return [case.reversed() for case in cases] if reverse else cases


def read_manifest(path: Path) -> Manifest:
    """Faults in single rows are collected, so that all can be shown at once."""
    if path.is_dir():
        manifest = Manifest(path, "unpaired", _unpaired_cases(path))
    elif path.suffix.lower() == ".json":
        manifest = Manifest(path, "pairs", learn2reg.read_cases(path))
    else:
        manifest = _read_csv(path)
    return replace(manifest, faults=manifest.faults + _repeats(manifest.cases))


def _read_csv(path: Path) -> Manifest:
    rows = read_table(path, PAIR_COLUMNS, IMAGE_COLUMNS)
    columns = set(next(iter(rows.values())))
    paired = set(PAIR_COLUMNS) <= columns
    required = PAIR_COLUMNS if paired else IMAGE_COLUMNS
    extras = [f"{side}_{extra}" for side in required[1:] for extra in EXTRAS] if paired else EXTRAS
    absent = {*extras, "split"} - columns
    faults = [
        f"the column '{name}' is unknown; did you mean '{close[0]}'?"
        for name in sorted(columns - {*required, *extras, "split"})
        if (close := difflib.get_close_matches(name, absent, 1, 0.88))
    ]

    def side(row: Row, image: str, prefix: str) -> Side:
        cells = [row[image], *(row.get(prefix + extra) for extra in EXTRAS)]
        image_path, *others = (_locate(path, cell) if cell else None for cell in cells)
        assert image_path
        return Side(image_path, *others)

    cases = []
    for line, row in rows.items():
        if blank := [name for name in required if not row[name]]:
            faults.append(f"line {line}: the cell '{blank[0]}' is empty")
            continue
        split = row.get("split", "").lower()
        split = SPLIT_NAMES.get(split, split)
        if split not in ("", *SPLITS):
            faults.append(f"line {line}: the split '{row['split']}' is not train, val or test")
        if paired:
            moving, fixed = side(row, "moving", "moving_"), side(row, "fixed", "fixed_")
        else:
            moving = fixed = side(row, "image", "")
        cases.append(Case(row["subject"], moving, fixed, split, line))
    return Manifest(path, "pairs" if paired else "images", cases, faults)


def _locate(manifest: Path, cell: str) -> Path:
    return (manifest.parent / Path(cell.replace("\\", "/")).expanduser()).resolve()


def _unpaired_cases(root: Path) -> list[Case]:
    """Pair each split's A and B scans in turn, until every scan has been used."""

    def scans(folder: Path) -> list[Path]:
        entries = sorted(entry.resolve() for entry in folder.glob("[!.]*"))
        return [
            entry
            for entry in entries
            if entry.is_dir() or entry.name.lower().endswith(SCAN_ENDINGS)
        ]

    cases = []
    for split in SPLITS:
        a, b = scans(root / f"{split}A"), scans(root / f"{split}B")
        if bool(a) != bool(b) or (split == "train" and not a):
            raise InputError(
                f"{root} needs scans in both {split}A and {split}B; or name a manifest file"
            )
        for index in range(max(len(a), len(b))):
            cases.append(
                Case(f"{split}{index:04}", Side(a[index % len(a)]), Side(b[index % len(b)]), split)
            )
    return cases


def _repeats(cases: list[Case]) -> list[str]:
    by_name = defaultdict(list)
    for case in cases:
        by_name[case.folder_name.casefold()].append(case)
    return [
        f"{case.place}: the subject repeats {first.place}"
        + f", in two splits ({first.split} and {case.split})" * (first.split != case.split)
        for first, *others in by_name.values()
        for case in others
    ]
