"""The pictures of one registered pair, with a row for each plane."""

import numpy as np

from mdjrs.geometry.grid import Scan
from mdjrs.reports.pictures import paint
from mdjrs.reports.pictures.planes import centre_of_labels, cuts

SIDE_PX = {2: 320, 3: 224}
JACOBIAN = "Jacobian, folds in red"


def overlay_panel(moving: Scan, fixed: Scan, vectors_mm: np.ndarray) -> np.ndarray:
    """What a result is judged by with no labels, whatever the two contrasts are."""
    field, rows = Scan(vectors_mm, fixed.grid), []
    for cut in cuts(fixed.grid, side_px=SIDE_PX[fixed.grid.dims]):
        reached = cut.through(field)
        target, moved = cut.grey(fixed), reached.grey(moving)
        outlines = paint.find_edges(target)
        rows.append(
            {
                "fixed": target,
                "before: fixed edges on moving": paint.edges(cut.grey(moving), outlines),
                "after: fixed edges on moved": paint.edges(moved, outlines),
                "fixed and moved": paint.checkerboard(moved, target),
                "deformed grid": paint.lattice(moved, reached.reached_px),
                JACOBIAN: paint.jacobian(cut.determinant(field)),
            }
        )
    return _panel(rows)


def case_panel(
    moving: Scan,
    fixed: Scan,
    vectors_mm: np.ndarray,
    labels: tuple[Scan, Scan] | None = None,
    synthetic: Scan | None = None,
) -> np.ndarray:
    """Contours are the moving scan's in magenta and the fixed scan's in green. With no labels,
    the fixed scan's edges take their place."""
    field, rows = Scan(vectors_mm, fixed.grid), []
    through_mm = centre_of_labels(labels[1]) if labels else None
    for cut in cuts(fixed.grid, through_mm, SIDE_PX[3]):
        reached, target = cut.through(field), cut.grey(fixed)
        truth = cut.ids(labels[1]) if labels else None
        row = {}
        for name, shown in (("moving", cut), ("moved", reached)):
            if labels:
                picture = paint.outline(shown.grey(moving), truth, paint.FIXED_COLOUR)
                row[name] = paint.outline(picture, shown.ids(labels[0]), paint.MOVED_COLOUR)
            else:
                row[name] = paint.edges(shown.grey(moving), paint.find_edges(target))
        if synthetic:
            row["synthetic, moved"] = reached.grey(synthetic)
        row["fixed"] = paint.outline(target, truth, paint.FIXED_COLOUR)
        rows.append(row | {JACOBIAN: paint.jacobian(cut.determinant(field))})
    return _panel(rows)


def _panel(rows: list[dict[str, np.ndarray]]) -> np.ndarray:
    """The rows under their captions, and the colour bar under the Jacobian, which comes last."""
    bar = paint.jacobian_bar(SIDE_PX[3])
    footer = [np.zeros_like(bar)] * (len(rows[0]) - 1) + [bar]
    return paint.sheet([*(list(row.values()) for row in rows), footer], list(rows[0]))
