"""NIfTI, Analyze and MGZ files, by nibabel, placed in the patient as ITK places them.

ITK's own reader hides NaN and truncation, and its zlib is several times slower than ISA-L.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import nibabel
import numpy as np
from isal import igzip

from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.io.itk import grid_of, read_header
from mdjrs.io.limits import check_size
from mdjrs.io.slices import flatten, lift_grid, stored_grid
from mdjrs.io.straighten import ROUNDING_SKEW

ENDINGS = (".nii", ".nii.gz", ".hdr", ".img", ".img.gz", ".mgz", ".mgh")
RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
GEOMETRY = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)
RAS_DISPLACEMENT, VECTOR = 1006, 1007  # Intent codes. ITK takes the second's vectors as LPS.
# ITK reads vectors on one slice as 2D, unless the file lays that slice along another axis.
SWAPPED = b"y and z swapped"
SPACE_UNITS, TIME_UNITS = 0b000111, 0b111000  # The bits of xyzt_units.
ITK_SKEW = 1e-4  # ITK refuses an sform with more, unless there is a qform too.
CHUNK_BYTES = 1 << 22


def open_image(path: Path) -> Any:
    image: Any = nibabel.load(path)
    check_size(image.shape[:4])
    return image


def count_volumes(image: Any) -> int:
    return int(math.prod(image.shape[3:4]))


def read_volumes(path: Path, wanted: range) -> list[Scan]:
    image = open_image(path)
    if math.prod(image.shape[4:]) > 1:
        raise InputError("it has a vector at each voxel, as a displacement field does")
    grid = _grid_in_file(image, path)
    return [Scan(_channels_last(volume), grid) for volume in _voxels(image, grid, wanted)]


def read_vectors(path: Path) -> Scan:
    image = open_image(path)
    dims = math.prod(image.shape[4:])
    if image.shape[3:] == (3,):
        raise InputError(
            "its vectors lie along the fourth axis, as FSL's and Learn2Reg's do, and their units "
            "and directions are not stated; convert it to an ITK displacement field"
        )
    if count_volumes(image) > 1 or dims not in (2, 3) or (dims == 2 and image.shape[2] > 1):
        raise InputError("it is not a displacement field, which has a vector at each voxel")
    grid = _grid_in_file(image, path, dims)
    vectors = np.moveaxis(_voxels(image, grid, range(dims), np.float32), 0, -1)
    if image.header["intent_code"] == RAS_DISPLACEMENT:
        vectors[..., :2] *= -1
    field = Scan(vectors, grid)
    if image.header["intent_name"] == SWAPPED:
        return _swapped(field)
    return flatten(field) if dims == 2 else field


def from_memory(array: np.ndarray, affine_ras: np.ndarray) -> list[Scan]:
    """The volumes of an array that is laid out as nibabel's are: x first, and time last."""
    grid = grid_from_ras(array.shape, affine_ras)
    volumes = array.reshape((*grid.shape[::-1], -1), order="F").T
    native = volumes.dtype.newbyteorder("=")
    return [Scan(_channels_last(np.array(volume, native, order="C")), grid) for volume in volumes]


def grid_from_ras(size: tuple[int, ...], affine_ras: np.ndarray) -> Grid:
    return Grid(tuple(map(int, (*size, 1)[2::-1])), (RAS_TO_LPS @ affine_ras)[:, [2, 1, 0, 3]])


def _grid_in_file(image: Any, path: Path, components: int = 1) -> Grid:
    """ITK's geometry comes first, since fields must agree with it. It has none for MGZ, NIfTI-2
    and sheared files, and cannot place a 2D file that is not axial."""
    grid = grid_from_ras(image.shape, image.affine)
    flat = len(image.shape) == 2 or (components > 1 and image.shape[2] == 1)
    foreign = isinstance(image, nibabel.MGHImage | nibabel.Nifti2Image | nibabel.Nifti2Pair)
    if foreign or (flat and (components == 3 or not np.allclose(grid.axes[2, 1:], 0, atol=1e-3))):
        return grid
    stated = isinstance(image, nibabel.Nifti1Pair)
    header = {name: image.header[name].copy() for name in GEOMETRY} if stated else None
    if grid.skew >= (ROUNDING_SKEW if header and header["qform_code"] else ITK_SKEW):
        return grid
    return replace(grid_of(read_header(path)), header=header)


def forms(grid: Grid) -> dict[str, Grid]:
    """The two places that the grid's NIfTI header gives it, if it gives two."""
    if not (grid.header and grid.header["qform_code"] and grid.header["sform_code"]):
        return {}
    header, size = _header_on(grid), grid.shape[::-1]
    both = {"qform": header.get_qform(), "sform": header.get_sform()}
    qform, sform = (grid_from_ras(size, affine) for affine in both.values())
    apart = np.abs(qform.corners_mm - sform.corners_mm).max() > 0.25 * grid.spacing_mm.min()
    return {"qform": qform, "sform": sform} if apart else {}


def disagreement(grid: Grid) -> str | None:
    if not (places := forms(grid)):
        return None
    here = lift_grid(grid).corners_mm
    off_mm = {n: np.linalg.norm(g.corners_mm - here, axis=1).max() for n, g in places.items()}
    used = min(off_mm, key=off_mm.__getitem__)
    return (
        f"its qform and its sform disagree by {max(off_mm.values()):.1f} mm; "
        f"the {used} was used, as ITK does, and outputs on its grid keep both"
    )


def _voxels(image: Any, grid: Grid, wanted: range, dtype: type | None = None) -> np.ndarray:
    """Consecutive volumes, shaped (volumes, *grid.shape), with no second copy in memory."""
    proxy = image.dataobj
    voxels = np.empty((len(wanted), *grid.shape), proxy.dtype)
    with _opened(Path(proxy.file_like), "rb") as stream:
        stream.seek(proxy.offset + wanted.start * voxels[0].nbytes)
        raw = voxels.reshape(-1).view(np.uint8)
        for chunk in np.array_split(raw, 1 + len(raw) // CHUNK_BYTES):
            if stream.readinto(chunk.data) < len(chunk):  # type: ignore[attr-defined]
                raise EOFError("it ends before its last voxel")
        stream.read(1)  # The checksum is checked at the end of the stream.
    if (proxy.slope, proxy.inter) == (1, 0):
        return voxels.astype(dtype or voxels.dtype.newbyteorder("="), copy=False)
    scaled = np.multiply(voxels, proxy.slope, dtype=np.result_type(np.float32, voxels.dtype))
    scaled += proxy.inter
    return scaled.astype(dtype or scaled.dtype, copy=False)


def _channels_last(array: np.ndarray) -> np.ndarray:
    names = array.dtype.names
    return np.stack([array[name] for name in names], -1) if names else array


def write(path: Path, scan: Scan) -> None:
    """An image or a label map, or a field as ITK writes one."""
    if scan.array.ndim == scan.grid.dims:
        write_volume(path, [scan.array], scan.grid)
        return
    one_slice = scan.grid.dims == 3 and scan.grid.shape[0] == 1
    field = _swapped(scan) if one_slice else scan
    header, components = _header_on(field.grid), np.moveaxis(field.array, -1, 0)
    header["intent_code"], header["intent_name"] = VECTOR, SWAPPED * one_slice
    _write(path, header, (*_size_xyz(field.grid), 1, len(components)), components)


def write_volume(path: Path, slabs: Iterable[np.ndarray], grid: Grid) -> None:
    _write(path, _header_on(grid), grid.shape[::-1], slabs)


def write_field(path: Path, slabs: Iterable[np.ndarray], grid: Grid) -> None:
    """A volume's field from its (depth, rows, columns, 3) slabs, with one in memory at a time."""

    def by_component() -> Iterator[np.ndarray]:
        # The file has every x before the first y, so the others wait, on disk if they are large.
        spool = partial(SpooledTemporaryFile, 4 * CHUNK_BYTES, dir=str(path.parent))
        with spool() as ys, spool() as zs:
            for slab in slabs:
                xs, *others = np.ascontiguousarray(np.moveaxis(slab, -1, 0), np.float32)
                yield xs
                for waiting, values in zip((ys, zs), others, strict=True):
                    waiting.write(values.data)
            for waiting in (ys, zs):
                waiting.seek(0)
                while chunk := waiting.read(CHUNK_BYTES):
                    yield np.frombuffer(chunk, np.float32)

    header = _header_on(grid)
    header["intent_code"] = VECTOR
    _write(path, header, (*_size_xyz(grid), 1, 3), by_component())


def write_series(
    path: Path, volumes: Iterable[np.ndarray], count: int, grid: Grid, timed_as: Grid | None = None
) -> None:
    """A 4D file, with one volume in memory at a time. `timed_as` is the grid of a series that was
    read, whose time step this one takes."""
    grid = stored_grid(grid)
    header = _header_on(grid)
    if timed_as and timed_as.header:
        original = _header_on(timed_as)
        header["pixdim"][4] = original["pixdim"][4]
        header["xyzt_units"] = (
            header["xyzt_units"] & SPACE_UNITS | original["xyzt_units"] & TIME_UNITS
        )
    _write(path, header, (*_size_xyz(grid), count), volumes)


def _size_xyz(grid: Grid) -> tuple[int, ...]:
    return (*grid.shape[::-1], 1)[:3]


def _header_on(grid: Grid) -> nibabel.Nifti1Header:
    header = nibabel.Nifti1Header()
    for name, value in (grid.header or {}).items():
        header[name] = value
    if not grid.header:
        if grid.dims == 2:  # An axial slice keeps its height in the patient.
            grid = lift_grid(replace(grid, plane=grid.plane and replace(grid.plane, axis=0)))
        affine_ras = RAS_TO_LPS @ grid.affine[:, [2, 1, 0, 3]]
        header.set_qform(affine_ras, "scanner")
        header.set_sform(affine_ras, "scanner")
        header.set_xyzt_units("mm", "sec")
    return header


def _write(path: Path, header: Any, size: tuple[int, ...], pieces: Iterable[np.ndarray]) -> None:
    header["dim"] = (len(size), *size, *[1] * (7 - len(size)))
    with _opened(path, "wb") as stream:
        for index, piece in enumerate(pieces):
            if index == 0:
                header.set_data_dtype(piece.dtype)
                header.write_to(stream)
            for rows in np.array_split(piece, 1 + piece.nbytes // CHUNK_BYTES):
                stream.write(np.ascontiguousarray(rows, header.get_data_dtype()).tobytes())


def _swapped(field: Scan) -> Scan:
    array = field.array.swapaxes(0, 1)
    return Scan(array, Grid(array.shape[:3], field.grid.affine[:, [1, 0, 2, 3]]))


def _opened(path: Path, mode: str) -> IO[bytes]:
    if path.suffix.lower() in (".gz", ".mgz"):
        # With no date in it, the same voxels make the same file.
        return igzip.IGzipFile(path, mode, compresslevel=1, mtime=0)  # type: ignore[return-value]
    return path.open(mode)
