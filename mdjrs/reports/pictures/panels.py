"""The pictures of one registered pair."""

import numpy as np

from mdjrs.geometry.grid import Scan
from mdjrs.geometry.transform import Transform
from mdjrs.reports.pictures import paint
from mdjrs.reports.pictures.planes import centre_of_labels, cut, planes, window


def overlay_panel(moving: Scan, fixed: Scan, transform: Transform) -> np.ndarray:
    rows, windows = [], (window(moving), window(fixed))
    for plane in planes(fixed.grid, width_px=320):
        before, after = (paint.grey(cut(moving, plane, t), windows[0]) for t in (None, transform))
        target = paint.grey(cut(fixed, plane), windows[1])
        rows.append([after, target, paint.overlay(before, target), paint.overlay(after, target)])
    return paint.sheet(
        rows, ["moved", "fixed", "before: moving (magenta) on fixed (green)", "after"]
    )


def case_panel(
    moving: Scan,
    fixed: Scan,
    transform: Transform,
    determinant: np.ndarray,
    labels: tuple[Scan, Scan] | None = None,
    synthetic: Scan | None = None,
) -> np.ndarray:
    """Contours are the moving scan's in magenta and the fixed scan's in green."""
    rows, windows = [], (window(moving), window(fixed))
    through_mm = centre_of_labels(labels[1]) if labels and labels[1].array.any() else None
    for plane in planes(fixed.grid, through_mm, width_px=224):
        truth = cut(labels[1], plane, labels=True) if labels else None
        row = {}
        for name, motion in (("moving", None), ("moved", transform)):
            picture = paint.outline(
                paint.grey(cut(moving, plane, motion), windows[0]), truth, paint.FIXED_COLOUR
            )
            guess = cut(labels[0], plane, motion, labels=True) if labels else None
            row[name] = paint.outline(picture, guess, paint.MOVED_COLOUR)
        if synthetic:
            row["synthetic, moved"] = paint.grey(cut(synthetic, plane, transform), windows[1])
        row["fixed"] = paint.outline(
            paint.grey(cut(fixed, plane), windows[1]), truth, paint.FIXED_COLOUR
        )
        # Read by nearest voxel, so that no fold is averaged away; outside the scan it is 1.
        row["Jacobian, folds in red"] = paint.jacobian(
            cut(Scan(determinant - 1, fixed.grid), plane, labels=True) + 1
        )
        rows.append(list(row.values()))
    return paint.sheet(rows, list(row))
