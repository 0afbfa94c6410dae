"""Between this project's scans and SimpleITK's images."""

import numpy as np
import SimpleITK as sitk

from mdjrs.geometry.grid import Grid, homogeneous


def grid_of(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    dims = image.GetDimension()
    steps = np.reshape(image.GetDirection(), (dims, dims)) * image.GetSpacing()
    kept = min(dims, 3)  # Any further axis is time.
    affine = homogeneous(steps[:kept, :kept][:, ::-1], image.GetOrigin()[:kept])
    return Grid(image.GetSize()[:kept][::-1], affine)


def to_itk(array: np.ndarray, grid: Grid) -> sitk.Image:
    """A scalar image, or a vector image when the array has one more axis than the grid."""
    image = sitk.GetImageFromArray(array, isVector=array.ndim > grid.dims)
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetDirection(grid.axes[:, ::-1].ravel().tolist())
    image.SetOrigin(grid.affine[:-1, -1].tolist())
    return image
