"""A case is one pair of scans, with whatever is known about them."""

from __future__ import annotations

import random
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from mdjrs.errors import InputError

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Side:
    image: Path
    labels: Path | None = None
    mask: Path | None = None
    landmarks: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.image, self.labels, self.mask, self.landmarks) if path]


@dataclass(frozen=True)
class Case:
    subject: str
    moving: Side
    fixed: Side
    split: str = ""
    line: int | None = None

    @property
    def folder_name(self) -> str:
        """The subject, percent-encoded where a path would not take it as one plain name."""
        return re.sub(
            r'[\x00-\x1f/\\:*?"<>|]|\.$', lambda found: f"%{ord(found[0]):02X}", self.subject
        )

    @property
    def place(self) -> str:
        return f"line {self.line} ({self.subject})" if self.line else self.subject

    @property
    def files(self) -> list[Path]:
        return self.moving.files + self.fixed.files

    @property
    def labelled(self) -> bool:
        return bool(self.moving.labels and self.fixed.labels)

    def reversed(self) -> Case:
        return replace(self, moving=self.fixed, fixed=self.moving)


def patients(cases: Iterable[Case]) -> list[list[Case]]:
    """Group the cases that share a scan, since no split may part them."""
    groups: list[tuple[set[Path], list[Case]]] = []
    for case in cases:
        scans, members = {case.moving.image, case.fixed.image}, [case]
        for group in [group for group in groups if group[0] & scans]:
            groups.remove(group)
            scans, members = scans | group[0], group[1] + members
        groups.append((scans, members))
    return [members for _, members in groups]


def _shuffled_patients(cases: list[Case]) -> list[list[Case]]:
    """In an order that depends on neither the run's seed nor the order of the rows."""
    groups = sorted(patients(cases), key=lambda group: min(case.subject for case in group))
    random.Random(0).shuffle(groups)
    return groups


def with_validation(cases: list[Case]) -> list[Case]:
    """Cases with no split train. If none validates, a fifth of the training patients do."""
    cases = [replace(case, split=case.split or "train") for case in cases]
    groups = _shuffled_patients([case for case in cases if case.split == "train"])
    if len(groups) < 2 or any(case.split == "val" for case in cases):
        return cases
    held = {case for group in groups[: max(1, len(groups) // 5)] for case in group}
    return [replace(case, split="val") if case in held else case for case in cases]


def cross_validation(cases: list[Case], folds: int, fold: int) -> list[Case]:
    """One fold of patients is the test split, and the rest train and validate."""
    groups = _shuffled_patients(cases)
    if len(groups) < folds:
        raise InputError(f"data.folds is {folds}, but there are only {len(groups)} patients")
    tested = {case for group in groups[fold::folds] for case in group}
    return with_validation(
        [replace(case, split="test" if case in tested else "") for case in cases]
    )
