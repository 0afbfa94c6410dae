"""DICOM files and folders. pydicom reads the geometry and SimpleITK decodes the pixels."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset

from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.io.dicom_series import SAME_PLACE_MM, describe, find_volumes, kind_of, repeats_of
from mdjrs.io.itk import grid_of
from mdjrs.io.limits import check_size
from mdjrs.io.straighten import stack

RESCALE = "PixelValueTransformationSequence"
# What tells the frames at one position apart, as (functional group, tag).
FRAME_MARKS = {
    ("FrameContentSequence", "TemporalPositionIndex"): "time point {}",
    ("MREchoSequence", "EffectiveEchoTime"): "TE {} ms",
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"): "trigger {} ms",
}


def read_folder(folder: Path, choice: int | None, labels: bool) -> Scan:
    volumes = find_volumes(folder)
    if not volumes:
        raise InputError("the folder holds no DICOM images")
    headers = volumes[_choose(folder, [describe(volume, volumes) for volume in volumes], choice)]
    files, first = [Path(str(header.filename)) for header in headers], headers[0]
    if len(headers) == 1:
        return read_file(files[0], None, labels)
    check_size((first.Columns, first.Rows, len(headers)))
    if any(int(header.get("NumberOfFrames") or 1) > 1 for header in headers):
        raise InputError("the series holds several multi-frame files; name one of them")
    if not all(header.get("ImagePositionPatient") for header in headers):
        raise InputError("its slices state no position, so they cannot be stacked")
    slices = np.concatenate([sitk.GetArrayFromImage(_decode(file)) for file in files])
    origins_mm = np.array([header.ImagePositionPatient for header in headers], float)
    across, down = np.array(first.ImageOrientationPatient, float).reshape(2, 3)
    steps_mm = np.column_stack([down, across]) * _pixel_mm(first)
    return _stack(slices, origins_mm, steps_mm, folder, labels)


def read_file(path: Path, choice: int | None, labels: bool) -> Scan:
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    if "DirectoryRecordSequence" in header:
        raise InputError(f"it is a DICOMDIR, an index of images; name its folder, {path.parent}")
    if "Rows" not in header and kind_of(header) and "Image Storage" not in kind_of(header):
        raise InputError(f"it is DICOM {kind_of(header).removesuffix(' Storage')}, not an image")
    check_size((header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1)))
    frames = header.get("PerFrameFunctionalGroupsSequence", [])
    if frames and all(RESCALE in frame for frame in frames):
        array, grid = _rescaled_by_frame(path)
    else:
        image = _decode(path)
        array, grid = sitk.GetArrayFromImage(image), grid_of(image)
    if len(array) > 1 and frames and all("PlanePositionSequence" in frame for frame in frames):
        origins = [frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames]
        origins_mm, steps_mm = np.array(origins, float), grid.affine[:3, 1:3]
        repeats = repeats_of(origins_mm @ np.cross(*grid.axes[:, 1:].T))
        if "SegmentSequence" in header and len(header.SegmentSequence) > 1:
            raise InputError("it is a DICOM segmentation of several segments; export a label map")
        listing = [_describe_frames(frames[int(repeat[0])], len(repeat)) for repeat in repeats]
        chosen = repeats[_choose(path, listing, choice)]
        return _stack(array[chosen], origins_mm[chosen], steps_mm, path, labels)
    _choose(path, ["the only one"], choice)
    if header.get("PixelSpacing"):
        grid.affine[:-1, :-1] = grid.axes * [grid.spacing_mm[0], *_pixel_mm(header)]
    return Scan(array, grid)


def _choose(path: Path, listing: list[str], choice: int | None) -> int:
    if choice is None and len(listing) == 1:
        return 0
    if choice is not None and 1 <= choice <= len(listing):
        return choice - 1
    lines = "".join(f"\n  {path}#{number}  {line}" for number, line in enumerate(listing, 1))
    raise InputError(f"it holds {len(listing)} series. Name one of:{lines}")


def _describe_frames(frame: Dataset, count: int) -> str:
    marks = [
        wording.format(value)
        for (group, tag), wording in FRAME_MARKS.items()
        if frame.get(group) and (value := frame[group][0].get(tag)) is not None
    ]
    return ", ".join([*marks, f"{count} slices"])


def _decode(path: Path) -> sitk.Image:
    # GDCM pads a file that was cut short, so its length is checked here.
    whole = pydicom.dcmread(path, force=True)
    pixels = whole.get_item("PixelData")
    if pixels is None or len(pixels.value) < getattr(pixels, "length", 0) < 0xFFFFFFFF:
        raise InputError(f"{path.name} has no pixel data, or is cut short")
    return sitk.ReadImage(path, imageIO="GDCMImageIO")


def _rescaled_by_frame(path: Path) -> tuple[np.ndarray, Grid]:
    """GDCM applies the first frame's rescale to all, so it decodes a copy that states none."""
    whole = pydicom.dcmread(path, force=True)
    frames = whole.PerFrameFunctionalGroupsSequence
    rescales = [frame[RESCALE][0] for frame in frames]
    for group in [whole, *frames, *whole.get("SharedFunctionalGroupsSequence", [])]:
        for tag in (RESCALE, "RescaleSlope", "RescaleIntercept"):
            group.pop(tag, None)
    with tempfile.TemporaryDirectory() as folder:
        whole.save_as(Path(folder, path.name))
        image = _decode(Path(folder, path.name))
    array = sitk.GetArrayFromImage(image).astype(np.float32)
    for frame, rescale in zip(array, rescales, strict=True):
        frame *= float(rescale.get("RescaleSlope", 1))
        frame += float(rescale.get("RescaleIntercept", 0))
    return array, grid_of(image)


def _pixel_mm(header: Dataset) -> np.ndarray:
    spacing = np.array(header.get("PixelSpacing") or (1, 1), float)
    return np.where(spacing > 0, spacing, 1.0)


def _stack(
    slices: np.ndarray, origins_mm: np.ndarray, steps_mm: np.ndarray, path: Path, labels: bool
) -> Scan:
    """`steps_mm` has the row and column steps as columns."""
    normal = np.cross(steps_mm[:, 1], steps_mm[:, 0])
    heights_mm = origins_mm @ normal / np.linalg.norm(normal)
    order = heights_mm.argsort()
    if (np.diff(heights_mm[order]) < SAME_PLACE_MM).any():
        raise InputError(
            "some of its slices share a position and others do not, so it is 4D and incomplete; "
            "keep one phase or time"
        )
    return stack(slices[order], origins_mm[order], steps_mm, str(path), labels)
