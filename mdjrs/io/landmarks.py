"""Landmark files: a table with a point a row, in millimetres, or one of 3D Slicer's formats."""

from __future__ import annotations

import logging
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mdjrs.errors import InputError
from mdjrs.io.files import read_text
from mdjrs.io.markups import Fcsv, MarkupsJson
from mdjrs.io.tables import Row, read_table, write_table

log = logging.getLogger(__name__)

# The column names, with the signs that take each to LPS. The last two are 3D Slicer's.
SIGNS = {"xyz": (1, 1, 1), "lps": (1, 1, 1), "ras": (-1, -1, 1)}
NAME_COLUMNS = ("label", "name", "id")
SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average|median|std|sd):?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    rows: list[Row]
    axes: str
    points_mm: np.ndarray

    @classmethod
    def read(cls, path: Path, dims: int) -> Table:
        table = read_table(path, *(list(axes[:dims]) for axes in SIGNS))
        for line in [n for n, row in table.items() if any(map(SUMMARY.fullmatch, row.values()))]:
            log.warning("%s, line %d sums up the others, so it is not a point", path, line)
            del table[line]
        rows = list(table.values())
        axes = next((axes for axes in SIGNS if rows and set(axes[:dims]) <= set(rows[0])), "xyz")
        cells = [(line, row[axis]) for line, row in table.items() for axis in axes[:dims]]
        numbers = _numbers(path, cells)
        return cls(rows, axes, np.reshape(numbers, (-1, dims)) * SIGNS[axes][:dims])

    @classmethod
    def of(cls, names: list[str]) -> Table:
        return cls([{"label": name} for name in names], "xyz", np.empty(0))

    @property
    def names(self) -> list[str]:
        return [next((row[c] for c in NAME_COLUMNS if c in row), "") for row in self.rows]

    def write(self, path: Path, points_mm: np.ndarray) -> None:
        points = (points_mm * SIGNS[self.axes][: points_mm.shape[1]]).tolist()
        cells = [dict(zip(self.axes, point, strict=False)) for point in points]
        write_table(path, [row | new for row, new in zip(self.rows, cells, strict=True)])


@dataclass(frozen=True, eq=False)
class Landmarks:
    file: Table | Fcsv | MarkupsJson
    points_mm: np.ndarray

    def write(self, path: Path, points_mm: np.ndarray) -> None:
        """Write other points under the same names, in the format that the path ends in. A file of
        the same format keeps its other columns and its convention too."""
        kind = _format_of(path)
        file = self.file if isinstance(self.file, kind) else kind.of(self.file.names)
        if kind is not Table and points_mm.shape[1] == 2:  # Slicer's points have a height.
            known = self.file.points_mm
            heights = known[:, 2] if known.shape[1] == 3 else np.zeros(len(known))
            points_mm = np.column_stack([points_mm, heights])
        file.write(path, points_mm)


def read_landmarks(path: Path, dims: int) -> Landmarks:
    kind = Fcsv if read_text(path).startswith("# Markups fiducial file") else _format_of(path)
    if kind is Table:
        table = Table.read(path, dims)
        landmarks = Landmarks(table, table.points_mm)
    else:
        try:
            markups = Fcsv.read(path) if kind is Fcsv else MarkupsJson.read(path)
            landmarks = Landmarks(markups, markups.points_mm[:, :dims].astype(float))
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a Slicer list of points: {error!r}") from None
    if not landmarks.points_mm.size or not np.isfinite(landmarks.points_mm).all():
        raise InputError(f"{path} holds no points, or one that is not finite")
    return landmarks


def _format_of(path: Path) -> type[Table] | type[Fcsv] | type[MarkupsJson]:
    suffix = path.suffix.lower()
    return Fcsv if suffix == ".fcsv" else MarkupsJson if suffix == ".json" else Table


def _numbers(path: Path, cells: list[tuple[int, str]]) -> list[float]:
    """Commas are decimal if no number has a point, and either one of them cannot be grouping
    thousands or the cells are parted by semicolons, as spreadsheets with decimal commas do."""
    with_commas = [cell for _, cell in cells if "," in cell]
    grouping = all(re.fullmatch(r"\D?[1-9]\d{0,2}(,\d{3})+", cell) for cell in with_commas)
    decimal = not any("." in cell for _, cell in cells) and (not grouping or ";" in read_text(path))

    def number(line: int, cell: str) -> float:
        plain = cell.replace("\N{MINUS SIGN}", "-").replace(",", "." if decimal else ",")
        try:
            if math.isfinite(value := float(plain)):
                return value
        except ValueError:
            pass
        raise InputError(f"{path}, line {line}: '{cell}' is not a number written like -12.5")

    return [number(line, cell) for line, cell in cells]
