"""One reader for every image format, and the writers."""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import nibabel
import numpy as np
import SimpleITK as sitk
from isal import igzip
from PIL import Image, ImageSequence

from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan, homogeneous
from mdjrs.io.files import atomic
from mdjrs.io.itk import grid_of, to_itk
from mdjrs.io.limits import check_size
from mdjrs.io.straighten import unshear

log = logging.getLogger(__name__)
sitk.ProcessObject.SetGlobalWarningDisplay(False)

ImageLike: TypeAlias = str | Path | sitk.Image | Scan
NIFTI = (".nii", ".nii.gz", ".hdr", ".img", ".img.gz")
FREESURFER = (".mgz", ".mgh")
PICTURES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")
ITK_VOLUMES = (".nrrd", ".nhdr", ".mha", ".mhd")
WRITABLE = (".nii.gz", ".nii", *ITK_VOLUMES, ".png", ".tif", ".tiff")


def read_scan(source: ImageLike, labels: bool = False) -> Scan:
    """Read a file, a DICOM folder or a SimpleITK image as one 2D or 3D scalar scan."""
    if isinstance(source, Scan):
        return source
    name = name_of(source, "the image")
    with _explained(name):
        if isinstance(source, sitk.Image):
            check_size(source.GetSize())
            scan = _from_itk(source)
        else:
            scan = _read_path(Path(source), labels)
    with _named(name):
        array = _finite(_grey(scan.array, scan.grid.dims), name)
        if labels and array.dtype.kind == "f":
            if np.abs(array - array.round()).max() > 1e-3:
                raise InputError("it holds fractions, so it is not a label map")
            array = array.round().astype(np.int32)
        return unshear(_drop_single_slice(Scan(array, scan.grid)), name, labels)


def name_of(source: ImageLike, otherwise: str) -> str:
    return str(source) if isinstance(source, str | Path) else otherwise


def describe(scan: Scan) -> dict[str, Any]:
    """With x first, as ITK lists them."""
    grid = scan.grid
    return {
        "size": list(grid.shape[::-1]),
        "spacing": grid.spacing_mm[::-1].round(6).tolist(),
        "min": scan.array.min().item(),
        "max": scan.array.max().item(),
        "dtype": scan.array.dtype.name,
        "origin": grid.affine[:-1, -1].round(6).tolist(),
        "direction": (grid.axes[:, ::-1].ravel().round(6) + 0).tolist(),
    }


def read_field(path: Path) -> Scan:
    """An ITK displacement field, with its array shaped (*space, dims)."""
    with _explained(str(path)):
        if not path.is_file():
            raise InputError("there is no such file")
        header = _itk_header(path)
        check_size(header.GetSize())
        if header.GetNumberOfComponents() != header.GetDimension():
            raise InputError("it is not a displacement field, which has a vector at each voxel")
        if path.name.lower().endswith(NIFTI):
            # ITK reads a NIfTI file that was cut short, or holds NaN, without a word.
            _require_finite(_nibabel_array(nibabel.load(path)))
        field = _from_itk(header.Execute())
        _require_finite(field.array)
        return Scan(field.array.astype(np.float32, copy=False), field.grid)


def write_scan(path: Path, scan: Scan) -> None:
    """Write an image, label map or field, in the format that the name ends in."""
    name = path.name.lower()
    if not name.endswith(WRITABLE):
        raise InputError(f"cannot write {path}: the name must end in one of {', '.join(WRITABLE)}")
    array = _for_png(scan, path) if name.endswith(".png") else scan.array
    with atomic(path) as scratch:
        plain = scratch.with_name("plain.nii") if name.endswith(".nii.gz") else scratch
        try:
            sitk.WriteImage(to_itk(array, scan.grid), plain)
        except RuntimeError as error:
            raise OSError(f"cannot write {path}: {_last_line(error)}") from None
        if plain.suffix == ".nii" and plain.stat().st_size < array.nbytes + 352:
            raise OSError(f"cannot write all of {path}; is the disk full?")
        if plain != scratch:
            # ISA-L compresses a field about ten times as fast as ITK's zlib.
            with plain.open("rb") as raw, igzip.open(scratch, "wb", compresslevel=1) as packed:
                shutil.copyfileobj(raw, packed)
            plain.unlink()


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot use {name}: {error}") from None


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Only for the decoding of a file, so that a fault in later code is not blamed on it."""
    try:
        with _named(name):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Four libraries each have their own errors for a damaged file.
        raise InputError(
            f"cannot read {name}; is it damaged or cut short? {_last_line(error)}"
        ) from None


def _last_line(error: Exception) -> str:
    last = (str(error).strip().splitlines() or [type(error).__name__])[-1]
    return re.sub(r"^.*ERROR: (\w+\(\w+\): )?", "", last)


def _read_path(path: Path, labels: bool) -> Scan:
    name, choice = path.name.lower(), None
    if not path.exists() and (chosen := re.fullmatch(r"(.*)#(\d+)", str(path))):
        path, choice = Path(chosen[1]), int(chosen[2])
    if not path.exists():
        raise InputError("there is no such file or folder")
    if path.is_file() and name.endswith(NIFTI + FREESURFER):
        return _read_with_nibabel(path)
    if path.is_file() and name.endswith(PICTURES):
        return _read_picture(path, labels)
    if path.is_dir() or sitk.ImageFileReader.GetImageIOFromFileName(str(path)) == "GDCMImageIO":
        from mdjrs.io import dicom  # pydicom is slow to import.

        if path.is_dir():
            return dicom.read_dicom_folder(path, choice, labels)
        return dicom.read_dicom_file(path, labels)
    header = _itk_header(path)
    check_size((*header.GetSize(), 1)[:3] + header.GetSize()[3:])
    if header.GetNumberOfComponents() > 4:
        check_size((1, 1, 1, header.GetNumberOfComponents()))
    return _from_itk(header.Execute())


def _itk_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _from_itk(image: sitk.Image) -> Scan:
    array = sitk.GetArrayFromImage(image)
    return Scan(array.reshape(array.shape[max(image.GetDimension() - 3, 0) :]), grid_of(image))


def _nibabel_array(image: Any) -> np.ndarray:
    array = np.asanyarray(image.dataobj)
    return np.array(array, array.dtype.newbyteorder("="), copy=isinstance(array, np.memmap) or None)


def _read_with_nibabel(path: Path) -> Scan:
    """nibabel reads the voxels, since ITK hides NaN and truncation. ITK's geometry comes first,
    since fields must agree with it; it has none for MGZ and sheared files."""
    image: Any = nibabel.load(path)
    check_size(image.shape)
    array = _nibabel_array(image).reshape(image.shape[:3], order="F").T
    if array.dtype.names:
        array = np.stack([array[name] for name in array.dtype.names], -1)
    affine = (np.diag([-1, -1, 1, 1]) @ image.affine)[:, [2, 1, 0, 3]]
    grid = Grid(tuple(map(int, (*image.shape, 1)[2::-1])), affine)
    square = np.abs(grid.axes.T @ grid.axes - np.eye(3)).max() < 1e-4
    if square and not path.name.lower().endswith(FREESURFER):
        grid = grid_of(_itk_header(path))
    return Scan(array.reshape(*grid.shape, *array.shape[len(image.shape[:3]) :]), grid)


def _read_picture(path: Path, labels: bool) -> Scan:
    with Image.open(path) as picture:
        pages = getattr(picture, "n_frames", 1)
        check_size((*picture.size, pages))
        array = np.stack([np.asarray(page) for page in ImageSequence.Iterator(picture)])
        if picture.mode == "P":
            colours = np.reshape(picture.getpalette() or [], (-1, 3)).astype(np.uint8)[array]
            # A palette of colours marks a label map, whose indices are the ids.
            if not labels and (colours == colours[..., :1]).all():
                array = colours
        elif array.ndim == 4:  # Pillow cuts 16-bit channels to 8.
            array = sitk.GetArrayFromImage(sitk.ReadImage(path)).reshape(*array.shape[:3], -1)
    array = array.astype(np.uint8 if array.dtype == bool else array.dtype.newbyteorder("="))
    return Scan(array, Grid.regular(array.shape[:3]))


def _grey(array: np.ndarray, dims: int) -> np.ndarray:
    if array.dtype.kind == "c":
        raise InputError("it holds complex numbers; save their magnitude")
    if array.ndim == dims:
        return array
    colours = array[..., :3] if array.shape[-1] > 2 else array[..., :1]
    if (array.shape[-1] == 2 and array.dtype.kind != "u") or (colours != colours[..., :1]).any():
        raise InputError("it is true colour or has several channels; save one grey channel")
    return np.ascontiguousarray(array[..., 0])


def _require_finite(vectors: np.ndarray) -> None:
    if not np.isfinite(vectors).all():
        raise InputError("some of its vectors are NaN or infinite")


def _finite(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind != "f" or (finite := np.isfinite(array)).all():
        return array
    if not finite.any():
        raise InputError("every voxel is NaN or infinite")
    log.warning("%s has %d NaN or infinite voxels; read as background", name, (~finite).sum())
    return np.where(finite, array, array[finite].min())


def _drop_single_slice(scan: Scan) -> Scan:
    grid = scan.grid
    if grid.dims == 2 or 1 not in grid.shape:
        return scan
    kept = [axis for axis in range(3) if axis != grid.shape.index(1)]
    array = scan.array.squeeze(grid.shape.index(1))
    if np.abs(grid.axes[2, kept]).max() > 1e-3:  # Only an axial plane has LPS axes in 2D.
        return Scan(array, Grid.regular(array.shape, grid.spacing_mm[kept]))
    return Scan(array, Grid(array.shape, homogeneous(grid.affine[:2, kept], grid.affine[:2, 3])))


def _for_png(scan: Scan, path: Path) -> np.ndarray:
    array = scan.array.round()
    if (
        array.ndim != 2
        or array.min() < 0
        or array.max() > 65535
        or (array.max() <= 1 and (array != scan.array).any())
    ):
        raise InputError(
            f"cannot write {path}: PNG holds 2D whole numbers up to 65535; use .nii.gz"
        )
    return array.astype(np.uint8 if array.max() < 256 else np.uint16)
