"""Between this project's scans and SimpleITK's images."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mdjrs.geometry.grid import Grid, Scan, homogeneous
from mdjrs.io.slices import as_stored

sitk.ProcessObject.SetGlobalWarningDisplay(False)


def read_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def grid_of(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    dims = image.GetDimension()
    steps = np.reshape(image.GetDirection(), (dims, dims)) * image.GetSpacing()
    kept = min(dims, 3)  # Any further axis is time.
    affine = homogeneous(steps[:kept, :kept][:, ::-1], image.GetOrigin()[:kept])
    return Grid(image.GetSize()[:kept][::-1], affine)


def from_itk(image: sitk.Image) -> list[Scan]:
    """Each volume of an image. A vector image's components are its array's last axis."""
    array, grid = sitk.GetArrayFromImage(image), grid_of(image)
    volumes = array.reshape(-1, *array.shape[image.GetDimension() - grid.dims :])
    return [Scan(volume, grid) for volume in volumes]


def to_itk(array: np.ndarray, grid: Grid) -> sitk.Image:
    """A scalar image, or a vector image when the array has one more axis than the grid."""
    scan = as_stored(Scan(array, grid))
    array, grid = scan.array, scan.grid
    image = sitk.GetImageFromArray(np.ascontiguousarray(array), isVector=array.ndim > grid.dims)
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetDirection(grid.axes[:, ::-1].ravel().tolist())
    image.SetOrigin(grid.affine[:-1, -1].tolist())
    return image
