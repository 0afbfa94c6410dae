"""Landmark tables: a point a row, in millimetres."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mdjrs.errors import InputError
from mdjrs.io.tables import Row, read_table, write_table

# The column names, with the signs that take each to LPS. The last two are 3D Slicer's.
SIGNS = {"xyz": (1, 1, 1), "lps": (1, 1, 1), "ras": (-1, -1, 1)}


@dataclass(frozen=True, eq=False)
class Landmarks:
    points_mm: np.ndarray
    rows: list[Row]
    axes: str

    def write(self, path: Path, points_mm: np.ndarray) -> None:
        """Write this table with other points, keeping its other columns and its convention."""
        points = (points_mm * SIGNS[self.axes][: points_mm.shape[1]]).tolist()
        cells = [dict(zip(self.axes, point, strict=False)) for point in points]
        write_table(path, [row | new for row, new in zip(self.rows, cells, strict=True)])


def read_landmarks(path: Path, dims: int) -> Landmarks:
    table = read_table(path, *(list(axes[:dims]) for axes in SIGNS))
    rows = list(table.values())
    axes = next(axes for axes in SIGNS if set(axes[:dims]) <= set(rows[0]))

    def number(line: int, cell: str) -> float:
        try:
            if math.isfinite(value := float(cell.replace("\N{MINUS SIGN}", "-"))):
                return value
        except ValueError:
            pass
        raise InputError(f"{path}, line {line}: '{cell}' is not a number written like -12.5")

    points = [[number(line, row[axis]) for axis in axes[:dims]] for line, row in table.items()]
    return Landmarks(np.array(points) * SIGNS[axes][:dims], rows, axes)
