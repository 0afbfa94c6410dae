"""One reader for every image format, and one writer."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import SimpleITK as sitk
from nibabel.spatialimages import SpatialImage

from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.io import dicom, memory, nifti, pictures
from mdjrs.io.dicom_series import count_time_points
from mdjrs.io.files import atomic
from mdjrs.io.itk import from_itk, read_header, to_itk
from mdjrs.io.kinds import explained, last_line, named
from mdjrs.io.labels import is_layered, merge_layers, whole_ids
from mdjrs.io.limits import check_size
from mdjrs.io.paths import is_dicom, split_choice
from mdjrs.io.slices import as_stored, flatten, stored_grid
from mdjrs.io.straighten import unshear

if TYPE_CHECKING:
    from monai.data import MetaTensor

log = logging.getLogger(__name__)

ImageLike: TypeAlias = Union[str, Path, sitk.Image, SpatialImage, "MetaTensor", Scan]
ITK_VOLUMES = (".nrrd", ".nhdr", ".mha", ".mhd")
SERIES_ENDINGS = nifti.ENDINGS + ITK_VOLUMES
WRITABLE = (".nii.gz", ".nii", *ITK_VOLUMES, ".png", ".tif", ".tiff")
MOST_CHANNELS = 4  # An image with more components than colour has is a series of volumes.


def read_scan(source: ImageLike, labels: bool = False) -> Scan:
    """Read a file, a DICOM folder or another library's image as one 2D or 3D scalar scan."""
    (scan,) = _read(source, labels, series=False)
    return scan


def read_series(source: ImageLike, labels: bool = False) -> list[Scan]:
    """Each volume of a 4D image. Any other image is a series of one."""
    is_folder = isinstance(source, str | Path) and Path(source).is_dir()
    if is_folder and (count := count_volumes(Path(str(source)))) > 1:
        return [read_scan(f"{source}#{number}", labels) for number in range(1, count + 1)]
    return _read(source, labels, series=True)


def read_grid(path: Path) -> Grid:
    """The grid of a scan, of a series or of a displacement field."""
    try:
        return read_series(path)[0].grid
    except InputError as error:
        with suppress(InputError):
            return read_field(path).grid
        raise error from None


def count_volumes(path: Path) -> int:
    """How many a series has, by its headers. Anything else, or nothing, counts as one."""
    if not path.is_dir() and not (path.is_file() and path.name.lower().endswith(SERIES_ENDINGS)):
        return 1
    with explained(str(path), "an image"):
        if path.is_dir():
            return count_time_points(path)
        if path.name.lower().endswith(nifti.ENDINGS):
            return nifti.count_volumes(nifti.open_image(path))
        return _volumes_in(read_header(path))


def name_of(source: object, otherwise: str) -> str:
    return str(source) if isinstance(source, str | Path) else otherwise


def describe(scan: Scan) -> dict[str, Any]:
    """With x first, as ITK lists them. A slice that is not axial has a 3D origin and direction."""
    grid = scan.grid
    placed = stored_grid(grid)
    facts = {
        "size": list(grid.shape[::-1]),
        "spacing": grid.spacing_mm[::-1].round(6).tolist(),
        "min": scan.array.min().item(),
        "max": scan.array.max().item(),
        "dtype": scan.array.dtype.name,
        "origin": placed.affine[:-1, -1].round(6).tolist(),
        "direction": (placed.axes[:, ::-1].ravel().round(6) + 0).tolist(),
    }
    return facts | ({"warning": note} if (note := nifti.disagreement(grid)) else {})


def read_field(path: Path) -> Scan:
    """An ITK displacement field, with its array shaped (*space, dims)."""
    with explained(str(path), "a displacement field"):
        if not path.is_file():
            raise InputError("there is no such file")
        if path.name.lower().endswith(nifti.ENDINGS):
            field = nifti.read_vectors(path)
        else:
            header = read_header(path)
            check_size(header.GetSize())
            if header.GetNumberOfComponents() != header.GetDimension() or is_layered(header):
                raise InputError("it is not a displacement field, which has a vector at each voxel")
            (field,) = from_itk(header.Execute())
        if field.array.dtype.kind == "u":
            raise InputError("it is a colour picture, and not a displacement field")
        if not _is_finite(field.array):
            raise InputError("some of its vectors are NaN or infinite")
        return Scan(field.array.astype(np.float32, copy=False), field.grid)


def check_writable(path: Path) -> None:
    if not path.name.lower().endswith(WRITABLE):
        raise InputError(f"cannot write {path}: the name must end in one of {', '.join(WRITABLE)}")


def write_scan(path: Path, scan: Scan) -> None:
    """Write an image, label map or field, in the format that the name ends in."""
    check_writable(path)
    name = path.name.lower()
    if name.endswith(pictures.ENDINGS):
        flat = flatten(scan)
        array = pictures.for_png(flat.array, path) if name.endswith(".png") else flat.array
        scan = Scan(array, replace(flat.grid, plane=None))
    with atomic(path) as scratch:
        try:
            if name.endswith(nifti.ENDINGS):
                nifti.write(scratch, as_stored(scan))
            else:
                sitk.WriteImage(to_itk(scan.array, scan.grid), scratch)
        except (OSError, RuntimeError) as error:
            raise OSError(f"cannot write {path}: {last_line(error)}") from None


def _read(source: ImageLike, labels: bool, series: bool) -> list[Scan]:
    if isinstance(source, Scan):
        return [source]
    name = name_of(source, "the image")
    path, choice = split_choice(Path(source)) if isinstance(source, str | Path) else (None, None)

    def wanted(count: int) -> range:
        if choice is None and (series or count == 1):
            return range(count)
        if choice is None or not 1 <= choice <= count:
            advice = f"name one as {path}#1" if path else "give one"
            raise InputError(
                f"it is 4D, with {count} volumes; {advice}, or register them all as a moving series"
                if count > 1
                else "it holds only one volume"
            )
        return range(choice - 1, choice)

    if path:
        with explained(name, "an image"):
            volumes = _read_path(path, choice, wanted, labels)
    else:
        with named(name):
            volumes = memory.volumes_of(source)
            wanted(len(volumes))
    if note := nifti.disagreement(volumes[0].grid):
        log.warning("%s: %s", name, note)
    with named(name):
        return [_cleaned(volume, name, labels) for volume in volumes]


def _read_path(
    path: Path, choice: int | None, wanted: Callable[[int], range], labels: bool
) -> list[Scan]:
    name = path.name.lower()
    if not path.exists():
        raise InputError("there is no such file or folder")
    if path.is_dir():
        return [dicom.read_folder(path, choice, labels)]
    if name.endswith(nifti.ENDINGS):
        return nifti.read_volumes(path, wanted(nifti.count_volumes(nifti.open_image(path))))
    if name.endswith(pictures.ENDINGS):
        wanted(1)
        return [pictures.read_picture(path, labels)]
    if is_dicom(path) or sitk.ImageFileReader.GetImageIOFromFileName(str(path)) == "GDCMImageIO":
        return [dicom.read_file(path, choice, labels)]
    header = read_header(path)
    check_size((*header.GetSize(), header.GetNumberOfComponents()))
    chosen, volumes = wanted(_volumes_in(header)), from_itk(header.Execute())
    array, grid = volumes[0].array, volumes[0].grid
    if is_layered(header):
        return [Scan(merge_layers(array, header, str(path)), grid)]
    if header.GetNumberOfComponents() > MOST_CHANNELS:
        return [Scan(np.ascontiguousarray(array[..., index]), grid) for index in chosen]
    return [volumes[index] for index in chosen]


def _volumes_in(header: sitk.ImageFileReader) -> int:
    components = header.GetNumberOfComponents()
    if components > MOST_CHANNELS and not is_layered(header):
        return components
    return math.prod(header.GetSize()[3:])


def _cleaned(scan: Scan, name: str, labels: bool) -> Scan:
    array = _finite(_grey(scan.array, scan.grid.dims), name)
    return unshear(flatten(Scan(whole_ids(array) if labels else array, scan.grid)), name, labels)


def _grey(array: np.ndarray, dims: int) -> np.ndarray:
    if array.dtype.kind == "c":
        raise InputError("it holds complex numbers; save their magnitude")
    if array.ndim == dims:
        return array.view(np.uint8) if array.dtype == bool else array
    if array.shape[-1] == dims and array.dtype.kind == "f" and array.min() < 0:
        raise InputError("it has a vector at each voxel, as a displacement field does")
    grey_and_alpha = dims == 2 and array.shape[-1] == 2 and array.dtype.kind == "u"
    if not grey_and_alpha and (array[..., :3] != array[..., :1]).any():
        raise InputError("it is true colour or has several channels; save one grey channel")
    return np.ascontiguousarray(array[..., 0])


def _is_finite(array: np.ndarray) -> bool:
    return bool(np.isfinite([array.min(), array.max()]).all())


def _finite(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind != "f" or _is_finite(array):
        return array
    if not (finite := np.isfinite(array)).any():
        raise InputError("every voxel is NaN or infinite")
    log.warning("%s has %d NaN or infinite voxels; read as background", name, (~finite).sum())
    return np.where(finite, array, array[finite].min())
