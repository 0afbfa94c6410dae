"""Data sets as users have them: manifests, image lists, Learn2Reg and CycleGAN folders."""

import difflib
import itertools
import logging
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from mdjrs.data import learn2reg
from mdjrs.data.cases import SPLITS, Case, Side
from mdjrs.data.named_domains import on_offer, pair_by_domain
from mdjrs.errors import InputError
from mdjrs.io import pictures
from mdjrs.io.images import ITK_VOLUMES
from mdjrs.io.tables import Row, read_table

log = logging.getLogger(__name__)

PAIR_COLUMNS, IMAGE_COLUMNS = ("subject", "moving", "fixed"), ("subject", "image")
EXTRAS = ("labels", "mask", "landmarks")
SPLIT_NAMES = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}
# What people call each word of a column's name.
SYNONYMS = {
    "moving": r"moving|(?<![a-z])(mov|source|src)",
    "fixed": r"fixed|(?<![a-z])(fix|target|ref)",
    "labels": r"labels?|lbl|seg(mentations?|s)?(?![a-z])|annotations?|(?<![a-z])gt(?![a-z])",
    "mask": r"masks?|(?<![a-z])roi(?![a-z])",
    "landmarks": r"landmarks?|keypoints?|fiducials?|(?<![a-z])(points|pts|lms?)(?![a-z])",
    "split": r"split|^(set|subset|partition)$",
}
SCAN_ENDINGS = (".nii", ".nii.gz", ".hdr", ".dcm", ".mgz", ".mgh", *ITK_VOLUMES, *pictures.ENDINGS)
FILE_ENDINGS = (*SCAN_ENDINGS, ".csv", ".fcsv", ".json")


@dataclass(frozen=True)
class Manifest:
    """In an `images` list each case holds one image on both sides, and any two may be paired."""

    path: Path
    kind: Literal["pairs", "images", "unpaired"]
    cases: list[Case]
    faults: list[str] = field(default_factory=list)
    column_faults: list[str] = field(default_factory=list)  # The faults that spoil every row.
    domains: dict[Case, str] = field(default_factory=dict)  # Of each row, if there are several.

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


def read_manifest(
    path: Path, domains: Sequence[str] | None = None, needs_pairs: bool = True
) -> Manifest:
    """Faults in single rows are collected, so that all can be shown at once.

    `domains` are the moving and the fixed one, for a manifest that names each scan's.
    """
    if path.is_dir():
        manifest = Manifest(path, "unpaired", _unpaired_cases(path))
    elif path.suffix.lower() == ".json":
        manifest = Manifest(path, "pairs", learn2reg.read_cases(path))
    else:
        manifest = _read_csv(path)
    if manifest.domains:
        if domains is None and needs_pairs:
            raise InputError(
                f"{path} has a row a scan, and {on_offer(manifest.domains)}. Name the moving and "
                "the fixed one: --domains A,B, or in training --set data.domains=[A,B]"
            )
        cases, faults = pair_by_domain(manifest.domains, domains)
        kind: Literal["pairs", "images"] = "pairs" if domains else "images"
        manifest = replace(manifest, kind=kind, cases=cases, faults=manifest.faults + faults)
    elif domains:
        raise InputError(f"domains were named, but {path} has no column 'domain' with two or more")
    return replace(manifest, faults=manifest.faults + _repeats(manifest.cases))


def _read_csv(path: Path) -> Manifest:
    rows = read_table(path, PAIR_COLUMNS, IMAGE_COLUMNS)
    columns = set(next(iter(rows.values())))
    paired = set(PAIR_COLUMNS) <= columns
    required = PAIR_COLUMNS if paired else IMAGE_COLUMNS
    extras = [f"{side}_{extra}" for side in required[1:] for extra in EXTRAS] if paired else EXTRAS
    optional = ("split",) if paired else ("split", "domain")
    column_faults = _near_misses(path, list(rows.values()), {*required, *extras, *optional})
    faults = list(column_faults)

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
    domains = {case: rows[case.line or 0].get("domain", "") for case in cases}
    several = not paired and len({name.casefold() for name in domains.values()}) > 1
    kind: Literal["pairs", "images"] = "pairs" if paired else "images"
    return Manifest(path, kind, cases, faults, column_faults, domains if several else {})


def _near_misses(path: Path, rows: list[Row], known: set[str]) -> list[str]:
    """A column that was meant as one of ours is a fault: a test patient could train."""
    meant = {
        name: _meant_as(name, {row[name].lower() for row in rows}, known - set(rows[0]))
        for name in rows[0]
        if name not in known
    }
    if unused := [name for name, column in meant.items() if not column]:
        log.warning("%s: these columns are not used: %s", path, ", ".join(unused))
    return [
        f"the column '{name}' is unknown; did you mean '{column}'? If not, rename it"
        for name, column in meant.items()
        if column
    ]


def _meant_as(name: str, cells: set[str], absent: set[str]) -> str | None:
    if "split" in absent and cells & {*SPLITS, *SPLIT_NAMES}:
        return "split"
    words = {usual for usual, others in SYNONYMS.items() if re.search(others, name)}
    alike = [column for column in sorted(absent) if words and words == set(column.split("_"))]
    if not alike and len(words) == 1 and any(cell.endswith(FILE_ENDINGS) for cell in cells):
        # Files under `labels` or `ct_mask`, in a manifest of pairs, are of neither side.
        alike = [column for column in sorted(absent) if column.endswith(f"_{min(words)}")]
    return next(iter(alike + difflib.get_close_matches(name, absent, 1, 0.88)), None)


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
