"""Rendering a page. Every value is escaped, and every picture is inside the file."""

from __future__ import annotations

import base64
import io
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from mdjrs.io.files import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLES = {
    "dice": "Dice %",
    "dice_before": "Dice before",
    "dice_translation": "after translation",
    "dice_network": "network on translation",
    "dice_search": "after search",
    "slice_dice": "Slice Dice %",
    "asd_mm": "ASD mm",
    "hd95_mm": "HD95 mm",
    "lost_organs": "Lost organs",
    "folds": "Folds",
    "sd_log_j": "SD of log J",
    "rel_ssd": "Rel. SSD %",
    "landmark_before_mm": "Landmarks before, mm",
    "landmark_translation_mm": "Landmarks after translation, mm",
    "landmark_network_mm": "Landmarks after the network, mm",
    "landmark_mm": "Landmarks mm",
    "similarity_before": "Similarity before",
    "similarity": "Similarity",
    "synthesis_mae": "Synthesis error",
    "synthesis_ssim": "Synthesis SSIM",
    "synthesis_fid": "Synthesis FID",
    "synthesis_fid_slices": "Slices behind that FID",
    "synthesis_detail": "Fine detail, of real",
    "synthesis_drift_mm": "Anatomy moved, mm",
}


def data_uri(picture: np.ndarray | Figure) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, np.ndarray):
        Image.fromarray(picture).save(buffer, "png", compress_level=3)
    else:
        picture.savefig(buffer, format="png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def number(value: float | None) -> str:
    if value is None:
        return ""
    if math.isinf(value):
        return "lost"
    return (
        f"{value:.0f}"
        if value == round(value)
        else f"{value:.2f}"
        if abs(value) >= 1
        else f"{value:.3f}"
    )


def write_page(path: Path, template: str, **values: Any) -> None:
    pages = Environment(
        loader=PackageLoader("mdjrs.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"data_uri": data_uri, "number": number}
    write_text(path, pages.get_template(template).render(titles=TITLES, **values))
