"""CSV files as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mdjrs.errors import InputError
from mdjrs.io.files import atomic, read_text

Row = dict[str, str]


def read_table(path: Path, *layouts: Sequence[str]) -> dict[int, Row]:
    """The rows by line number, below the first header that has all the columns of a layout."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = dict([(reader.line_num, [c.strip() for c in cells]) for cells in reader])  # noqa: C404
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from None
        for number, cells in lines.items():
            header = [_column_name(cell) for cell in cells]
            if any(set(layout) <= set(header) for layout in layouts):
                below = {n: cells for n, cells in lines.items() if n > number and any(cells)}
                return _name_cells(path, header, below)
    wanted = " or ".join(",".join(layout) for layout in layouts)
    raise InputError(f"{path} has no header row with the columns {wanted}")


def _column_name(cell: str) -> str:
    """In lower case and with underscores. An axis may state its unit, as in `X (mm)`."""
    return re.sub(r"^(\w)(_mm|_?[(\[]mm[)\]])$", r"\1", re.sub(r"[\s-]+", "_", cell.lower()))


def _name_cells(path: Path, header: list[str], lines: dict[int, list[str]]) -> dict[int, Row]:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"{path} has the column '{min(repeated)}' twice")
    if not lines:
        raise InputError(f"{path} has a header and no rows")
    rows = {}
    for number, cells in lines.items():
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {number}: more cells than the header has columns; "
                "put quotes around a cell that holds the separator"
            )
        cells = cells + [""] * (len(header) - len(cells))
        rows[number] = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    return rows


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, columns))
        writer.writerows([_as_text(row.get(name)) for name in columns] for row in rows)


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a user's text as a formula."""
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell if re.fullmatch(r"[+-][\d.]+([eE][+-]?\d+)?", cell) else f"'{cell}"
    return round(cell, 6) if isinstance(cell, float) else cell
