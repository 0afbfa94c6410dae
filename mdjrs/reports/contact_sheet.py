"""A data set at a glance: the middle of each scan, with its labels."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from mdjrs.data.cases import Side
from mdjrs.data.check import find_faults
from mdjrs.data.manifest import Manifest, read_manifest
from mdjrs.errors import InputError, expendable
from mdjrs.geometry.grid import Scan
from mdjrs.io.files import protect_inputs
from mdjrs.io.images import read_scan
from mdjrs.reports.pictures import paint
from mdjrs.reports.pictures.planes import cut, planes, window

THUMBNAIL_PX, CASES_A_ROW, MOST_SCANS = 128, 5, 400


class ContactSheet:
    def __init__(self) -> None:
        self.thumbnails: dict[Side, np.ndarray] = {}

    def add(self, side: Side, scan: Scan) -> None:
        if len(self.thumbnails) < MOST_SCANS:
            with expendable(f"The thumbnail of {side.image}"):
                self._draw(side, scan)

    def _draw(self, side: Side, scan: Scan) -> None:
        plane = planes(scan.grid, width_px=THUMBNAIL_PX)[0]
        picture = paint.grey(cut(scan, plane), window(scan))
        with suppress(InputError):  # The check itself reports labels that cannot be read.
            if (
                side.labels
                and (labels := read_scan(side.labels, labels=True)).grid.dims == plane.dims
            ):
                picture = paint.outline(
                    picture, cut(labels, plane, labels=True), paint.FIXED_COLOUR
                )
        self.thumbnails[side] = picture[: 2 * THUMBNAIL_PX]

    def picture(self, manifest: Manifest) -> np.ndarray | None:
        cells = [
            paint.sheet([shown], [case.subject])
            for case in manifest.cases
            if (
                shown := [
                    self.thumbnails[s]
                    for s in dict.fromkeys((case.moving, case.fixed))
                    if s in self.thumbnails
                ]
            )
        ]
        rows = [cells[start : start + CASES_A_ROW] for start in range(0, len(cells), CASES_A_ROW)]
        return paint.sheet(rows) if rows else None


def check_and_draw(pairs: Path, out: Path) -> int:
    """Draw what can be read, then raise every fault at once. Gives the number of rows."""
    if out.suffix.lower() != ".png":
        raise InputError(f"the contact sheet is a PNG file, so {out} must end in .png")
    manifest, sheet = read_manifest(pairs), ContactSheet()
    protect_inputs([out], [pairs, *(file for case in manifest.cases for file in case.files)])
    faults = find_faults(manifest, sheet.add)
    if (picture := sheet.picture(manifest)) is not None:
        paint.write_picture(out, picture)
    if faults:
        raise InputError("\n  ".join([f"{pairs} has faults:", *faults]))
    return len(manifest.cases)
