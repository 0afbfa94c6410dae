"""A scan that is blank outside one organ, or outside an ultrasound cone, did not see the rest."""

import numpy as np

from mdjrs.data.source import Source
from mdjrs.geometry.filters import blur

BLANK = 1e-4  # Of the tissue range, above the background.
LEAST_BLANK_SHARE = 0.7  # Of what lies outside the body.
MOST_SAMPLES = 1 << 21
# Two whole bodies differ in size by less than this, even if one is slight and the other heavy.
PART_SHARE = 0.42
NO_BACKGROUND = 0.97  # A body that fills this share of its scan shows no outline.


def without_blanks(moving: Source, fixed: Source) -> tuple[Source, Source]:
    """Mask a blank where the other scan shows anatomy. Where both are blank, the outline counts."""
    return _without_blank(moving, fixed), _without_blank(fixed, moving)


def _without_blank(source: Source, other: Source) -> Source:
    axes = source.grid.axes
    other_mm = np.ptp(other.body_corners_mm @ axes, axis=0) + other.grid.spacing_along(axes)
    would_show = other.body_volume_mm * np.minimum(source.grid.extent_mm / other_mm, 1).prod()
    is_part = source.body_volume_mm < PART_SHARE * would_show
    if not is_part and other.body_volume_mm < NO_BACKGROUND * other.grid.extent_mm.prod():
        return source
    stride = source.image.numel() // MOST_SAMPLES | 1
    outside = source.image.flatten()[::stride][source.body.flatten()[::stride] == 0]
    if not (outside.abs() < BLANK).sum() > LEAST_BLANK_SHARE * len(outside):
        return source
    blank = source.image.abs() < BLANK
    # A few blank voxels among others are dark tissue.
    return source.masked((~blank | (blur(blank.float(), 1.0) < 0.3)).float())
