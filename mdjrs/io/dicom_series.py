"""Sorting a folder's DICOM images into the volumes that they are slices of."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.errors import InvalidDicomError

from mdjrs.errors import InputError
from mdjrs.io.paths import visible_files

Slices = list[Dataset]
SAME_PLACE_MM = 1e-3
# What tells the volumes of one series apart, in the order that they are sorted by.
MARKS = {
    "AcquisitionNumber": "acquisition {}",
    "TemporalPositionIdentifier": "time point {}",
    "EchoNumbers": "echo {}",
    "EchoTime": "TE {} ms",
    "TriggerTime": "trigger {} ms",
    "DiffusionBValue": "b = {}",
    "ImageType": "{}",
    "AcquisitionTime": "at {}",
}


def find_volumes(folder: Path) -> list[Slices]:
    return [
        volume
        for series in _grouped(_images(folder), _series_key)
        for acquired in _by_acquisition(series)
        for volume in _by_repeat(acquired)
    ]


def count_time_points(folder: Path) -> int:
    """How many volumes a dynamic or cine series has. A folder that holds anything else gives 1."""
    firsts = [volume[0] for volume in find_volumes(folder)]
    times = {(h.get("TemporalPositionIdentifier"), h.get("TriggerTime")) for h in firsts}
    one_series = len(set(map(_series_key, firsts))) == 1
    return len(firsts) if one_series and len(times) == len(firsts) else 1


def describe(volume: Slices, volumes: list[Slices]) -> str:
    """A line for a listing, with whatever sets this volume apart from the others of its series."""
    first = volume[0]
    uid = first.get("SeriesInstanceUID")
    siblings = [other[0] for other in volumes if other[0].get("SeriesInstanceUID") == uid]
    marks = [
        wording.format("/".join(map(str, np.atleast_1d(first.get(tag)))))
        for tag, wording in MARKS.items()
        if tag in first and len({str(sibling.get(tag)) for sibling in siblings}) > 1
    ]
    title = f"{first.get('Modality', '')} {first.get('SeriesDescription', '')}".strip()
    return ", ".join([title, *marks, f"{first.Columns} x {first.Rows} x {len(volume)}"])


def _images(folder: Path) -> Iterable[Dataset]:
    images = {}
    for path in visible_files(folder):
        try:
            header = pydicom.dcmread(path, stop_before_pixels=True)
        except InvalidDicomError:
            if path.suffix.lower() == ".dcm":
                raise InputError(f"{path.name} is damaged or is not DICOM") from None
            continue
        if "Rows" in header:
            # A second copy of one image is not a second slice.
            place = str(header.get("ImagePositionPatient"))
            images[_series_key(header), header.get("SOPInstanceUID"), place] = header
        elif "Image Storage" in kind_of(header):
            raise InputError(f"{path.name} is cut short")
    return images.values()


def kind_of(header: Dataset) -> str:
    return getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", "")


def _series_key(header: Dataset) -> tuple:
    plane = np.round(np.array(header.get("ImageOrientationPatient") or [], float), 2) + 0
    echo = str(header.get("EchoNumbers"))
    return header.get("SeriesInstanceUID"), echo, header.Rows, header.Columns, tuple(plane)


def _grouped(slices: Iterable[Dataset], key: Callable[[Dataset], Hashable]) -> list[Slices]:
    groups = defaultdict(list)
    for header in slices:
        groups[key(header)].append(header)
    return list(groups.values())


def _is_placed(slices: Slices) -> bool:
    return all(h.get("ImagePositionPatient") and h.get("ImageOrientationPatient") for h in slices)


def _heights_mm(slices: Slices) -> np.ndarray:
    normal = np.cross(*np.array(slices[0].ImageOrientationPatient, float).reshape(2, 3))
    return np.array([header.ImagePositionPatient for header in slices], float) @ normal


def _by_acquisition(series: Slices) -> list[Slices]:
    """Acquisitions over the same range are phases. Those that follow on from one another, or
    that fill one another's gaps exactly, are one volume."""
    if len(series) == 1 or not _is_placed(series):
        return [series]
    gaps_mm = np.diff(np.sort(_heights_mm(series)))
    thickness_mm = float(series[0].get("SliceThickness") or 0)
    if gaps_mm.min() > 0.9 * max(thickness_mm, gaps_mm.max(), SAME_PLACE_MM):
        return [series]
    volumes: list[Slices] = []
    low_mm = high_mm = 0.0
    for acquisition in _grouped(sorted(series, key=_order), lambda h: h.get("AcquisitionNumber")):
        heights_mm = _heights_mm(acquisition)
        start_mm, end_mm = heights_mm.min(), heights_mm.max()
        if volumes and max(low_mm - end_mm, start_mm - high_mm) > SAME_PLACE_MM:
            volumes[-1] += acquisition
            low_mm, high_mm = min(low_mm, start_mm), max(high_mm, end_mm)
        else:
            volumes.append(acquisition)
            low_mm, high_mm = start_mm, end_mm
    # Scanners that number each image of a cine stack would leave a volume for each.
    return volumes if len(series) >= 2 * len(volumes) else [series]


def _by_repeat(slices: Slices) -> list[Slices]:
    """Where every position has n images, the first of each make one volume, and so on."""
    if not _is_placed(slices):
        return [slices]
    in_order = sorted(slices, key=_order)
    repeats = repeats_of(_heights_mm(in_order))
    return [[in_order[index] for index in repeat] for repeat in repeats]


def repeats_of(heights_mm: np.ndarray) -> np.ndarray:
    """The indices of each repeat, as rows. There is one row if positions repeat unequally."""
    order = heights_mm.argsort()
    places = np.split(order, np.flatnonzero(np.diff(heights_mm[order]) > SAME_PLACE_MM) + 1)
    if len(set(map(len, places))) > 1 or len(places[0]) == 1:
        return np.arange(len(heights_mm))[None]
    return np.sort(places, axis=1).T


def _order(header: Dataset) -> list[tuple[float, str]]:
    def rank(value: Any) -> tuple[float, str]:
        return (value, "") if isinstance(value, int | float) else (0, str(value))

    return [rank(header.get(tag)) for tag in (*MARKS, "InstanceNumber")]
