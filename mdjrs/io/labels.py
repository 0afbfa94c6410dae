"""Label maps whose ids were scaled on saving, or lie in the layers of a Slicer segmentation."""

import logging
from itertools import count, takewhile

import numpy as np
import SimpleITK as sitk

from mdjrs.errors import InputError

log = logging.getLogger(__name__)


def whole_ids(array: np.ndarray) -> np.ndarray:
    """nibabel stretches floats over an integer type's range, which leaves ids such as 1.992."""
    if array.dtype.kind != "f":
        return array
    ids = array.round()
    if (miss := np.abs(array - ids).max()) > 1e-3:
        values = np.unique(array)
        half_a_step = np.ptp(values) / 255 / 2  # Of uint8, the coarsest type.
        if miss > np.clip(1.01 * half_a_step, 0.05, 0.45) or not np.diff(values.round()).all():
            raise InputError("it holds fractions, so it is not a label map")
    return ids.astype(np.int32)


def is_layered(header: sitk.ImageFileReader) -> bool:
    return header.GetNumberOfComponents() > 1 and header.HasMetaDataKey("Segment0_ID")


def merge_layers(layers: np.ndarray, header: sitk.ImageFileReader, name: str) -> np.ndarray:
    """One label map of all segments. Where two overlap the smaller shows, as a lesion does in its
    organ. Each keeps its label value, unless layers share values; then they count from 1."""

    def field(segment: int, key: str, otherwise: object) -> str:
        key = f"Segment{segment}_{key}"
        return header.GetMetaData(key) if header.HasMetaDataKey(key) else str(otherwise)

    segments = list(takewhile(lambda n: header.HasMetaDataKey(f"Segment{n}_ID"), count()))
    names = [field(n, "Name", n) for n in segments]
    # Before Slicer 4.11 each segment had a layer of its own, and the value 1.
    values = [int(field(n, "LabelValue", 1)) for n in segments]
    voxels = [np.flatnonzero(layers[..., int(field(n, "Layer", n))] == values[n]) for n in segments]
    ids = values if len(set(values)) == len(values) else [n + 1 for n in segments]
    merged = np.zeros(layers.shape[:-1], np.min_scalar_type(max(ids)))
    for n in sorted(segments, key=lambda n: -len(voxels[n])):
        merged.flat[voxels[n]] = ids[n]
    for n in segments:
        if len(voxels[n]) and ids[n] not in merged.flat[voxels[n]]:
            raise InputError(
                f"segments in its other layers cover all of '{names[n]}', and a label map has one "
                "id at each voxel; save each layer as its own file"
            )
    log.warning(
        "%s has %d layers, read as one label map in which the smaller of two overlapping segments "
        "shows: %s",
        name,
        layers.shape[-1],
        ", ".join(f"{ids[n]} is {names[n]}" for n in segments),
    )
    return merged
