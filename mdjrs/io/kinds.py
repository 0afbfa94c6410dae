"""Why a file could not be read: it is damaged, or it is a sound file of another kind."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mdjrs.errors import InputError

TRANSFORM = "an ITK transform, which `mdjrs warp --field` applies"
KINDS_BY_START = {
    rb"#Insight Transform File": TRANSFORM,
    rb".{20}\w+Transform\w*_(double|float)_\d_\d": TRANSFORM,  # ANTs' .mat, in MATLAB's version 4.
    rb"\x89HDF.*TransformGroup": TRANSFORM,
    rb"\x89HDF": "an HDF5 file",
    rb"MATLAB ": "a MATLAB file",
    rb"\x93NUMPY": "a NumPy array, which states no spacing or position",
    rb"PK\x03\x04.{26}[^/]*?\.npy": "an archive of NumPy arrays, which state no spacing",
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": "a file of PyTorch tensors",
    rb"PK\x03\x04": "a ZIP archive or an Office document",
    rb"%PDF": "a PDF document",
    rb'.{8}\{"': "a safetensors model",
    rb"# Markups fiducial file|\s*\{.*markups": "a Slicer landmark file",
    rb"\s*([-+.\de]+\s+){15}[-+.\de]+\s*$": "a bare matrix, such as FSL's",
    rb".{0,200}\(Transform \"": "an elastix parameter file (transformix -def all makes its field)",
}
KINDS_BY_ENDING = {
    (".csv", ".tsv"): "a table",
    (".json",): "a JSON file",
    (".yaml", ".yml", ".md"): "a text file",
    (".stl", ".obj", ".ply", ".vtp"): "a surface mesh",
    (".raw", ".zraw"): "voxels with no header (name the .mhd or .nhdr file beside it)",
}


@contextmanager
def named(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot use {name}: {error}") from None


@contextmanager
def explained(name: str, wanted: str) -> Iterator[None]:
    """Only for the decoding of a file, so that a fault in later code is not blamed on it."""
    try:
        with named(name):
            yield
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    except Exception as error:  # Four libraries each have their own errors for a damaged file.
        kind = _kind_of(Path(name))
        if kind and not kind.startswith(wanted):
            raise InputError(f"cannot use {name}: it is {kind}, and not {wanted}") from None
        raise InputError(
            f"cannot read {name}; is it damaged or cut short? {last_line(error)}"
        ) from None


def last_line(error: Exception) -> str:
    last = (str(error).strip().splitlines() or [type(error).__name__])[-1]
    return re.sub(r"^.*ERROR: (\w+\(\w+\): )?", "", last)


def _kind_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(4096)
    kinds = [kind for magic, kind in KINDS_BY_START.items() if re.match(magic, start, re.DOTALL)]
    kinds += [kind for ends, kind in KINDS_BY_ENDING.items() if path.suffix.lower() in ends]
    return kinds[0] if kinds else None
