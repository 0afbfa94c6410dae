"""The pictures of a run while it trains, and its page so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mdjrs.data.domains import Domain, Images
from mdjrs.errors import expendable
from mdjrs.methods.model import Model
from mdjrs.reports.charts import curves
from mdjrs.reports.pages import write_page
from mdjrs.reports.pictures import paint

Pictures = dict[str, np.ndarray]
WINDOWS = {"range": (0, 1), "zscore": (-1, 3)}
LEAST_WIDTH_PX = 192


@dataclass(frozen=True, eq=False)
class Glimpse:
    """The middle slices of one pair, by caption."""

    registration: dict[str, np.ndarray]
    determinant: np.ndarray
    synthesis: list[dict[str, np.ndarray]]  # A row for each direction.
    labels: dict[str, np.ndarray]  # Moved and fixed, if the pair has them.

    @classmethod
    def of(
        cls,
        model: Model,
        moving: Tensor,
        moved: Tensor,
        fixed: Tensor,
        determinant: Tensor,
        labels: Mapping[str, Tensor],
    ) -> Glimpse:
        """Each tensor is shaped (1, 1, *space), in the networks' values."""
        aligned = Images(_middle(moved).to(model.device), _middle(fixed).to(model.device))
        rows = []
        for domain in Domain if model.synthesises else ():
            synthetic = model.method.translate(aligned[domain], domain)
            row = {
                "real": aligned[domain],
                "synthetic": synthetic,
                "painted back": model.method.translate(synthetic, domain.other),
                "real partner, aligned": aligned[domain.other],
            }
            rows.append({caption: _plain(image) for caption, image in row.items()})
        images = {"moving": moving, "moved": moved, "fixed": fixed}
        shown, maps = ({name: _plain(i) for name, i in some.items()} for some in (images, labels))
        return cls(shown, _plain(determinant), rows, maps)


def draw_overlays(glimpses: Sequence[Glimpse], intensity: str) -> list[tuple[np.ndarray, Pictures]]:
    """Each fixed slice, with label maps to lay over it. W&B wants them all of one size."""
    shape = np.max([glimpse.determinant.shape for glimpse in glimpses], 0)

    def framed(picture: np.ndarray) -> np.ndarray:
        room = [(0, gap) for gap in shape - picture.shape[:2]]
        return _enlarged(np.pad(picture, room + [(0, 0)] * (picture.ndim - 2)))

    return [
        (
            framed(paint.grey(glimpse.registration["fixed"], WINDOWS[intensity])),
            {name: framed(ids) for name, ids in glimpse.labels.items()},
        )
        for glimpse in glimpses
    ]


def draw_validation(glimpses: Sequence[Glimpse], intensity: str) -> Pictures:
    def greys(row: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return [_enlarged(paint.grey(image, WINDOWS[intensity])) for image in row.values()]

    pictures = {}
    with expendable("A validation picture"):
        if glimpses:
            rows = [
                [*greys(g.registration), _enlarged(paint.jacobian(g.determinant))] for g in glimpses
            ]
            pictures["images"] = paint.sheet(rows, [*glimpses[0].registration, "Jacobian"])
        if repainted := [row for glimpse in glimpses for row in glimpse.synthesis]:
            pictures["synthesis"] = paint.sheet(list(map(greys, repainted)), list(repainted[0]))
    return pictures


def write_progress_page(path: Path, rows: Sequence[Mapping[str, Any]], pictures: Pictures) -> None:
    with expendable("The page of the run so far"):
        title = f"Run {path.resolve().parent.name}"
        write_page(
            path,
            "progress.html",
            title=title,
            last=rows[-1],
            curves=curves(rows),
            pictures=pictures,
        )


def _middle(image: Tensor) -> Tensor:
    return image[:, :, image.shape[2] // 2] if image.ndim == 5 else image


def _plain(image: Tensor) -> np.ndarray:
    return _middle(image)[0, 0].cpu().numpy()


def _enlarged(picture: np.ndarray) -> np.ndarray:
    factor = -(-LEAST_WIDTH_PX // picture.shape[1])
    return picture.repeat(factor, 0).repeat(factor, 1)
