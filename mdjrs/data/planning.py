"""From a config and a survey of the scans to a plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mdjrs.config.loading import Settings, build_config, build_plan, given_settings
from mdjrs.config.plan import Plan
from mdjrs.config.schema import Config, Data
from mdjrs.config.sizes import sizes
from mdjrs.data.prepare import SIDE_MULTIPLE, framed_corners_mm
from mdjrs.data.source import Source
from mdjrs.errors import InputError

LEAST_SIDE_PX = 32
AIR_MARGIN = 1.05
SLICE_STEP_PX = 2  # Slices lie this many pixels apart, as scanners' are thicker than fine.


@dataclass(frozen=True)
class Survey:
    """Some training scans, and the kind of manifest that they came from."""

    kind: str
    sources: Sequence[Source]
    label_ids: Sequence[int] = ()  # Read only if labels are to train.

    @property
    def dims(self) -> int:
        return self.sources[0].grid.dims


def plan(
    config: Config, survey: Survey, method_defaults: Callable[[Config], Settings], gpu_gb: float = 0
) -> Plan:
    """What the user set wins over the method's defaults, those over the size's, and those over
    the schema's."""
    require_dims(config, survey.dims)
    size = sizes(config, gpu_gb)
    settings = {"registrar.dims": survey.dims} | given_settings(config) | {"size": size["size"]}
    settings["train.minutes"], _ = config.budget()
    settings["data.align"] = align = _possible_alignment(config.data, survey)
    if align != "refinement":
        settings["loss.paired"] = 0
    settings["data.label_ids"] = _ids_to_train_on(config, survey)
    if align == "none":
        settings["data.blank_background"] = False
    settings = size | method_defaults(build_config(settings)) | settings
    return build_plan(settings | _layout(build_config(settings).data, survey.sources))


def require_dims(config: Config, dims: int) -> None:
    if len(config.data.spacing_mm or [0] * dims) != dims:
        raise InputError(f"data.spacing_mm needs {dims} numbers for {dims}D scans")
    if dims == 2 and (config.registrar.dims == 3 or config.feedback.real_pair == "neighbour"):
        raise InputError(
            "registrar.dims=3 and feedback.real_pair=neighbour need volumes, and these scans are 2D"
        )
    if dims == 3 and config.loss.cauchy_riemann and config.registrar.dims != 2:
        raise InputError("loss.cauchy_riemann is defined in 2D only; set registrar.dims=2")


def _ids_to_train_on(config: Config, survey: Survey) -> list[int]:
    if not config.loss.dice:
        return []
    ids = config.data.label_ids or list(survey.label_ids)
    if not set(ids) & set(survey.label_ids):
        raise InputError(
            "loss.dice needs training pairs with both label maps, and ids that they hold"
        )
    return ids


def _possible_alignment(data: Data, survey: Survey) -> str:
    if survey.kind == "images":
        return "none"
    # Two patients' volumes can be aligned; two slices from anywhere in them cannot.
    if survey.kind == "unpaired" and survey.dims == 2 and data.align != "none":
        return "translation"
    return data.align


def _layout(data: Data, sources: Sequence[Source]) -> Settings:
    """The spacing and slice size that fit typical bodies."""
    framed = [(source, source.grid.upright_axes()) for source in sources]
    extents_mm = [np.ptp(framed_corners_mm(s, data) @ axes, axis=0)[-2:] for s, axes in framed]
    native_mm = np.median([source.grid.spacing_along(axes) for source, axes in framed], axis=0)
    # Extents run between pixel centres, so a whole scan needs one pixel more; a body, some air.
    whole = data.resolution_px / (data.resolution_px - 1)
    extent_mm = (whole if data.align == "none" else AIR_MARGIN) * np.median(extents_mm, axis=0)
    fitting_mm = math.ceil(1000 * extent_mm.max() / data.resolution_px) / 1000
    pixel_mm = max(fitting_mm, round(float(native_mm[-2:].min()), 3))
    derived_mm = [SLICE_STEP_PX * pixel_mm, pixel_mm, pixel_mm][-len(native_mm) :]
    spacing_mm = data.spacing_mm or derived_mm
    multiples = np.ceil((extent_mm / spacing_mm[-2:] / SIDE_MULTIPLE).round(2)).astype(int)
    size_px = np.maximum(LEAST_SIDE_PX, SIDE_MULTIPLE * multiples).tolist()
    return {"data.spacing_mm": spacing_mm, "data.size_px": data.size_px or size_px}
