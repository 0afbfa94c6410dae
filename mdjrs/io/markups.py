"""3D Slicer's landmark files, .fcsv and .mrk.json. Each keeps what it does not understand."""

from __future__ import annotations

import csv
import io
import json
import re
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mdjrs.errors import InputError
from mdjrs.io.files import read_text, write_json, write_text

# The signs that take each coordinate system to LPS. Old .fcsv files number them.
SIGNS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1), "1": (1, 1, 1), "0": (-1, -1, 1)}
FCSV_HEADER = (
    "# Markups fiducial file version = 4.11\n"
    "# CoordinateSystem = LPS\n"
    "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
)
FCSV_POINT, FCSV_LABEL = slice(1, 4), 11
SCHEMA = (
    "https://raw.githubusercontent.com/Slicer/Slicer/main/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.0.json#"
)


@dataclass(frozen=True, eq=False)
class Fcsv:
    header: str
    rows: list[list[str]]
    signs: tuple[int, ...]

    @classmethod
    def read(cls, path: Path) -> Fcsv:
        lines = read_text(path).splitlines()
        header = "".join(f"{line}\n" for line in lines if line.startswith("#"))
        stated = re.search(r"CoordinateSystem *= *(\w+)", header, re.IGNORECASE)
        if not stated or stated[1].upper() not in SIGNS:
            raise InputError(
                f"{path} does not say whether its points are LPS or RAS; "
                "add the line '# CoordinateSystem = LPS', or RAS"
            )
        rows = csv.reader(line for line in lines if not line.startswith("#"))
        return cls(header, [row for row in rows if "".join(row).strip()], SIGNS[stated[1].upper()])

    @classmethod
    def of(cls, names: list[str]) -> Fcsv:
        rows = [[str(n), *"0000001110", name, "", ""] for n, name in enumerate(names, 1)]
        return cls(FCSV_HEADER, rows, SIGNS["LPS"])

    @property
    def names(self) -> list[str]:
        return [row[FCSV_LABEL] if len(row) > FCSV_LABEL else "" for row in self.rows]

    @property
    def points_mm(self) -> np.ndarray:
        return np.array([row[FCSV_POINT] for row in self.rows], float) * self.signs

    def write(self, path: Path, points_mm: np.ndarray) -> None:
        rows, text = deepcopy(self.rows), io.StringIO()
        for row, point in zip(rows, (points_mm * self.signs).round(6) + 0, strict=True):
            row[FCSV_POINT] = map(str, point)
        csv.writer(text, lineterminator="\n").writerows(rows)
        write_text(path, self.header + text.getvalue())


@dataclass(frozen=True, eq=False)
class MarkupsJson:
    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> MarkupsJson:
        document = json.loads(read_text(path))
        for markup in document["markups"]:
            if markup.get("type") in ("ROI", "Plane"):
                raise InputError(f"{path} holds a {markup['type']}, which is not a list of points")
            if (units := markup.get("coordinateUnits", "mm")) != "mm":
                raise InputError(f"{path} is in {units}, and millimetres are needed")
            for point in markup["controlPoints"]:
                if point.get("positionStatus", "defined") != "defined":
                    raise InputError(f"{path}: the point '{point.get('label')}' is not placed")
        return cls(document)

    @classmethod
    def of(cls, names: list[str]) -> MarkupsJson:
        points = [{"label": name} for name in names]
        markup = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points}
        return cls({"@schema": SCHEMA, "markups": [markup]})

    @property
    def names(self) -> list[str]:
        return [point.get("label", "") for point, _ in self._points()]

    @property
    def points_mm(self) -> np.ndarray:
        return np.array([np.multiply(point["position"], signs) for point, signs in self._points()])

    def write(self, path: Path, points_mm: np.ndarray) -> None:
        moved = deepcopy(self)
        for (point, signs), position in zip(moved._points(), points_mm, strict=True):
            point["position"] = ((position * signs).round(6) + 0).tolist()
        for markup in moved.document["markups"]:
            markup.pop("measurements", None)  # They were of the points before they moved.
        write_json(path, moved.document)

    def _points(self) -> list[tuple[dict[str, Any], tuple[int, ...]]]:
        return [
            (point, SIGNS[markup.get("coordinateSystem", "LPS")])
            for markup in self.document["markups"]
            for point in markup["controlPoints"]
        ]
