"""Colouring 2D arrays, and laying pictures out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from mdjrs.io.files import atomic

MOVED_COLOUR, FIXED_COLOUR, FOLD_COLOUR = (255, 70, 255), (40, 255, 90), (255, 0, 0)
GAP_PX, CAPTION_PX = 4, 20


def grey(values: np.ndarray, window: tuple[float, float] = (0, 1)) -> np.ndarray:
    shade = np.interp(values, window, (0, 255)).astype(np.uint8)
    return np.stack([shade] * 3, -1)


def overlay(moved: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Two grey pictures, in magenta and green. Where they agree, the result is grey."""
    return np.stack([moved[..., 0], fixed[..., 0], moved[..., 0]], -1)


def outline(
    picture: np.ndarray, labels: np.ndarray | None, colour: tuple[int, int, int]
) -> np.ndarray:
    if labels is None:
        return picture
    low, high = (extreme(labels, 2) for extreme in (ndimage.minimum_filter, ndimage.maximum_filter))
    return np.where((low != high)[..., None], np.array(colour, np.uint8), picture)


def jacobian(determinant: np.ndarray) -> np.ndarray:
    """Blue under 1, white at 1 and brown over it, out to a factor of 4. Only folds are red."""
    stops = np.array([(20, 70, 160), (255, 255, 255), (130, 100, 10)]).T
    doublings = np.log2(determinant.clip(1e-3))
    picture = np.stack([np.interp(doublings, (-2, 0, 2), channel) for channel in stops], -1)
    return np.where(determinant[..., None] <= 0, FOLD_COLOUR, picture).astype(np.uint8)


def sheet(rows: Sequence[Sequence[np.ndarray]], captions: Sequence[str] = ()) -> np.ndarray:
    """Pictures in a table, with a caption over each column."""
    pitch = max(picture.shape[1] for row in rows for picture in row) + GAP_PX
    tops = np.cumsum([CAPTION_PX * bool(captions)] + [max(map(len, row)) + GAP_PX for row in rows])
    page = Image.new("RGB", (pitch * max(map(len, rows)) - GAP_PX, int(tops[-1]) - GAP_PX))
    for column, caption in enumerate(captions):
        ImageDraw.Draw(page).text((column * pitch + 2, 2), caption, "white", font_size=13)
    for top, row in zip(tops.tolist(), rows, strict=False):
        for column, picture in enumerate(row):
            page.paste(Image.fromarray(picture), (column * pitch, top))
    return np.asarray(page)


def write_picture(path: Path, picture: np.ndarray) -> None:
    with atomic(path) as scratch:
        Image.fromarray(picture).save(scratch, compress_level=3)
