"""PNG, TIFF, JPEG and BMP files, which state no physical spacing."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageSequence

from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.io.limits import check_size

ENDINGS = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")


def read_picture(path: Path, labels: bool) -> Scan:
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
    if array.shape[3:] == (2,):  # Grey, and alpha.
        array = array[..., 0]
    array = array.astype(np.uint8 if array.dtype == bool else array.dtype.newbyteorder("="))
    return Scan(array, Grid.regular(array.shape[:3]))


def for_png(values: np.ndarray, path: Path) -> np.ndarray:
    array = values.round()
    fractions = array.max() <= 1 and (array != values).any()
    if array.ndim != 2 or array.min() < 0 or array.max() > 65535 or fractions:
        raise InputError(
            f"cannot write {path}: PNG holds 2D whole numbers up to 65535; use .nii.gz"
        )
    return array.astype(np.uint8 if array.max() < 256 else np.uint16)
