"""DICOM files and folders. pydicom reads the geometry and SimpleITK decodes the pixels."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.errors import InvalidDicomError

from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.io.itk import grid_of
from mdjrs.io.limits import check_size
from mdjrs.io.straighten import stack


def read_dicom_folder(folder: Path, choice: int | None, labels: bool) -> Scan:
    series = _find_series(folder)
    if not series:
        raise InputError("the folder holds no DICOM images")
    if (choice is None and len(series) > 1) or not 1 <= (1 if choice is None else choice) <= len(
        series
    ):
        listing = "".join(
            f"\n  {folder}#{number}  {_describe(headers)}"
            for number, headers in enumerate(series, 1)
        )
        raise InputError(f"the folder holds {len(series)} series. Name one of:{listing}")
    headers = series[(choice or 1) - 1]
    if len(headers) == 1:
        return read_dicom_file(Path(str(headers[0].filename)), labels)
    first = headers[0]
    check_size((first.Columns, first.Rows, len(headers)))
    if any(int(header.get("NumberOfFrames") or 1) > 1 for header in headers):
        raise InputError("the series holds several multi-frame files; name one of them")
    if not all(header.get("ImagePositionPatient") for header in headers):
        raise InputError("its slices state no position, so they cannot be stacked")
    slices = np.stack([sitk.GetArrayFromImage(sitk.ReadImage(h.filename))[0] for h in headers])
    origins = [header.ImagePositionPatient for header in headers]
    return _stack(slices, origins, first.ImageOrientationPatient, _pixel_mm(first), folder, labels)


def read_dicom_file(path: Path, labels: bool) -> Scan:
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    check_size((header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1)))
    # GDCM pads a file that was cut short, so its length is checked here.
    whole = pydicom.dcmread(path, force=True)
    if "PixelData" not in whole:
        raise InputError("it has no pixel data, or is cut short")
    image = sitk.ReadImage(path, imageIO="GDCMImageIO")
    array, grid = sitk.GetArrayFromImage(image), grid_of(image)
    frames = header.get("PerFrameFunctionalGroupsSequence", [])
    if len(array) > 1 and frames and all("PlanePositionSequence" in frame for frame in frames):
        origins = [frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames]
        return _stack(
            array, origins, grid.axes[:, :0:-1].T.ravel(), grid.spacing_mm[1:], path, labels
        )
    if header.get("PixelSpacing"):
        spacing_mm = [grid.spacing_mm[0], *_pixel_mm(header)]
        grid.affine[:-1, :-1] = grid.axes * spacing_mm
    return Scan(array, Grid(grid.shape, grid.affine))


def _pixel_mm(header: pydicom.Dataset) -> np.ndarray:
    spacing = np.array(header.get("PixelSpacing") or (1, 1), float)
    return np.where(spacing > 0, spacing, 1.0)


def _stack(
    slices: np.ndarray,
    origins: list,
    orientation: np.ndarray,
    pixel_mm: np.ndarray,
    path: Path,
    labels: bool,
) -> Scan:
    across, down = np.array(orientation, float).reshape(2, 3)
    origins_mm = np.array(origins, float)
    heights = origins_mm @ np.cross(across, down)
    order = heights.argsort()
    if np.diff(heights[order]).min() < 1e-3:
        raise InputError("several slices share a position, so it is 4D; keep one phase or time")
    steps_mm = np.column_stack([down, across]) * pixel_mm
    return stack(slices[order], origins_mm[order], steps_mm, str(path), labels)


def _find_series(folder: Path) -> list[list[pydicom.FileDataset]]:
    groups: dict[tuple, dict] = defaultdict(dict)
    for path in sorted(folder.rglob("*")):
        if not path.is_file() or path.name.startswith("."):
            continue
        try:
            header = pydicom.dcmread(path, stop_before_pixels=True)
        except InvalidDicomError:
            if path.suffix.lower() == ".dcm":
                raise InputError(f"{path.name} is damaged or is not DICOM") from None
            continue
        if "Rows" not in header:
            if "Image Storage" in getattr(
                header.file_meta.get("MediaStorageSOPClassUID"), "name", ""
            ):
                raise InputError(f"{path.name} is cut short")
            continue
        plane = tuple(np.round(np.array(header.get("ImageOrientationPatient") or [], float), 2) + 0)
        key = (
            header.get("SeriesInstanceUID"),
            str(header.get("EchoNumbers")),
            header.Rows,
            header.Columns,
            plane,
        )
        # A second copy of one image is not a second slice.
        groups[key][header.get("SOPInstanceUID"), str(header.get("ImagePositionPatient"))] = header
    return [list(group.values()) for group in groups.values()]


def _describe(headers: list[pydicom.FileDataset]) -> str:
    first = headers[0]
    size = f"{first.Columns} x {first.Rows} x {len(headers)}"
    return f"{first.get('Modality', '')} {first.get('SeriesDescription', '')}, {size}"
