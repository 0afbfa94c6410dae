"""Colouring 2D arrays, and laying pictures out."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from mdjrs.io.files import atomic

MOVED_COLOUR, FIXED_COLOUR, FOLD_COLOUR = (255, 70, 255), (40, 255, 90), (255, 0, 0)
EDGE_COLOUR = (255, 200, 0)
GAP_PX, CAPTION_PX, LATTICE_PX = 4, 20, 12
TILES = 8  # Along a checkerboard's longer side.
EDGE_SHARE = 0.15  # Edges are drawn among this share of the pixels, the steepest.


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
    return np.where(_borders(labels)[..., None], np.array(colour, np.uint8), picture)


def find_edges(picture: np.ndarray) -> np.ndarray:
    """A grey picture's strongest edges, one pixel wide."""
    smooth = ndimage.gaussian_filter(picture[..., 0], 1.6, output=np.float32)
    down, right = np.gradient(smooth)
    (dd, dr), rr = np.gradient(down), np.gradient(right, axis=1)
    # An edge is where the slope along the gradient stops rising.
    rising = down * down * dd + 2 * down * right * dr + right * right * rr > 0
    slope = np.hypot(down, right)
    strong = slope > max(np.percentile(slope, 100 * (1 - EDGE_SHARE)), 1)
    return _borders(rising) & strong


def edges(picture: np.ndarray, outlines: np.ndarray) -> np.ndarray:
    """On a dimmed picture, so that they show on white too."""
    return _tinted(picture - picture // 4, outlines, EDGE_COLOUR)


def checkerboard(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    tiles = np.indices(one.shape[:2]) // (max(one.shape) // TILES + 1)
    return np.where(tiles.sum(0)[..., None] % 2, one, other)


def lattice(picture: np.ndarray, reached_px: np.ndarray) -> np.ndarray:
    """Draw a square lattice as it is deformed, given the (2, rows, columns) pixels reached."""
    off_px = np.abs((reached_px + LATTICE_PX / 2) % LATTICE_PX - LATTICE_PX / 2).min(0)
    return _tinted(picture // 2, (1 - off_px).clip(0), EDGE_COLOUR)


def _tinted(picture: np.ndarray, share: np.ndarray, colour: tuple[int, int, int]) -> np.ndarray:
    share = share[..., None].astype(np.float32)
    return (picture * (1 - share) + share * np.array(colour, np.float32)).astype(np.uint8)


def _borders(regions: np.ndarray) -> np.ndarray:
    return ndimage.minimum_filter(regions, 2) != ndimage.maximum_filter(regions, 2)


def jacobian(determinant: np.ndarray) -> np.ndarray:
    """Blue under 1, white at 1 and brown over it, out to a factor of 4. Only folds are red."""
    stops = np.array([(20, 70, 160), (255, 255, 255), (130, 100, 10)]).T
    doublings = np.log2(determinant.clip(1e-3))
    picture = np.stack([np.interp(doublings, (-2, 0, 2), channel) for channel in stops], -1)
    return np.where(determinant[..., None] <= 0, FOLD_COLOUR, picture).astype(np.uint8)


def jacobian_bar(width_px: int) -> np.ndarray:
    """The colours of `jacobian`, with their values under them."""
    bar = Image.new("RGB", (width_px, 10 + CAPTION_PX))
    bar.paste(Image.fromarray(jacobian(np.tile(np.geomspace(1 / 4, 4, width_px), (10, 1)))))
    values = {"0.25": "la", "0.5": "ma", "1": "ma", "2": "ma", "4": "ra"}
    for x, (value, anchor) in zip(np.linspace(0, width_px, 5), values.items(), strict=True):
        ImageDraw.Draw(bar).text((x, 12), value, "white", _font(), anchor)
    return np.asarray(bar)


@cache
def _font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(13)


def sheet(rows: Sequence[Sequence[np.ndarray]], captions: Sequence[str] = ()) -> np.ndarray:
    """Pictures in a table, with a caption over each column."""
    pitch = max(picture.shape[1] for row in rows for picture in row) + GAP_PX
    tops = np.cumsum([CAPTION_PX * bool(captions)] + [max(map(len, row)) + GAP_PX for row in rows])
    page = Image.new("RGB", (pitch * max(map(len, rows)) - GAP_PX, int(tops[-1]) - GAP_PX))
    for column, caption in enumerate(captions):
        ImageDraw.Draw(page).text((column * pitch + 2, 2), caption, "white", _font())
    for top, row in zip(tops.tolist(), rows, strict=False):
        for column, picture in enumerate(row):
            page.paste(Image.fromarray(picture), (column * pitch, top))
    return np.asarray(page)


def write_picture(path: Path, picture: np.ndarray) -> None:
    with atomic(path) as scratch:
        Image.fromarray(picture).save(scratch, compress_level=1)
