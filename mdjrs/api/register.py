"""Two scans in, and their registration out."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from mdjrs.api.matcher import Matcher
from mdjrs.api.pair import Inputs
from mdjrs.api.result import Registration
from mdjrs.data.domains import Domain
from mdjrs.io.images import ImageLike, read_series
from mdjrs.io.transforms import TransformLike
from mdjrs.registration.request import Options

if TYPE_CHECKING:
    from mdjrs.methods.model import Model


def register(
    moving: ImageLike,
    fixed: ImageLike,
    model: Model | str | Path | None = None,
    *,
    transform: str = "deformable",
    initial: TransformLike | None = None,
    stiffness: float = 1.0,
    detail_mm: float | None = None,
    guide: bool = False,
    moving_labels: ImageLike | None = None,
    fixed_labels: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    fixed_mask: ImageLike | None = None,
    stop_after: str = "refinement",
    reverse: bool = False,
    device: torch.device | str | None = None,
) -> Registration:
    """Align `moving` to `fixed`. Each is a path, a SimpleITK or nibabel image, or a MetaTensor.

    The label maps steer the match only with `guide`.

    A model tells from their looks which of its domains each scan is of. Where those leave
    doubt, `reverse` says that the moving scan is of the domain that was fixed in training.
    """
    options = Options(stop_after, transform, stiffness, detail_mm)
    matcher = Matcher.of(options, model, guide, device)
    matcher = replace(matcher, moving_domain=Domain.Y if reverse else Domain.X)
    inputs = Inputs(moving, fixed, moving_mask, fixed_mask, moving_labels, fixed_labels, initial)
    matcher.require_guidance([inputs])
    return matcher.one(inputs.read())


def register_series(
    moving: ImageLike, fixed: ImageLike, model: Model | str | Path | None = None, **keywords: Any
) -> list[Registration]:
    """Align each volume of a 4D image to one scan. The keywords are those of `register`."""
    return [register(volume, fixed, model, **keywords) for volume in read_series(moving)]
