"""A data set at a glance: the middle of each scan, with its labels."""

import numpy as np

from mdjrs.data.cases import Side
from mdjrs.data.manifest import Manifest
from mdjrs.errors import expendable
from mdjrs.geometry.grid import Scan
from mdjrs.reports.pictures import paint
from mdjrs.reports.pictures.planes import Cut, cuts

THUMBNAIL_PX, CASES_A_ROW, MOST_SCANS = 128, 5, 400


class ContactSheet:
    def __init__(self) -> None:
        self.thumbnails: dict[Side, np.ndarray] = {}
        self._cuts: dict[Side, Cut] = {}

    def add(self, side: Side, scan: Scan) -> None:
        if len(self.thumbnails) < MOST_SCANS:
            with expendable(f"The thumbnail of {side.image}"):
                cut = cuts(scan.grid, side_px=THUMBNAIL_PX)[0]
                self.thumbnails[side], self._cuts[side] = cut.grey(scan), cut

    def add_labels(self, side: Side, labels: Scan) -> None:
        if side in self.thumbnails:
            with expendable(f"The outline of {side.labels}"):
                ids = self._cuts[side].ids(labels)
                self.thumbnails[side] = paint.outline(
                    self.thumbnails[side], ids, paint.FIXED_COLOUR
                )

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
