"""Images that a Python caller already holds: SimpleITK's, nibabel's and MONAI's."""

from typing import Any

import numpy as np
import SimpleITK as sitk
from nibabel.spatialimages import SpatialImage

from mdjrs.errors import InputError
from mdjrs.geometry.grid import Scan
from mdjrs.io import nifti
from mdjrs.io.itk import from_itk
from mdjrs.io.limits import check_size


def volumes_of(image: Any) -> list[Scan]:
    if isinstance(image, sitk.Image):
        check_size(image.GetSize())
        return from_itk(image)
    if isinstance(image, SpatialImage):
        check_size(image.shape)
        affine = image.header.get_best_affine() if image.affine is None else image.affine
        return nifti.from_memory(np.asanyarray(image.dataobj), affine)
    if hasattr(image, "pending_operations"):  # A MetaTensor; MONAI takes seconds to import.
        return _volumes_of_meta_tensor(image)
    raise InputError(
        f"a {type(image).__name__} states no spacing or position; give a path, a SimpleITK or "
        "nibabel image, or a MONAI MetaTensor"
    )


def _volumes_of_meta_tensor(tensor: Any) -> list[Scan]:
    if tensor.pending_operations:
        raise InputError("its lazy transforms are pending; end them with ApplyPending")
    if tensor.is_batch:
        raise InputError("it is a batch; give one of its items")
    values = tensor.as_tensor().detach().cpu()
    array = (values.float() if values.is_floating_point() else values).numpy()
    # MONAI's transforms put channels first. Only LoadImage leaves an array as its file has it.
    as_loaded = tuple(tensor.meta.get("spatial_shape", ()))
    if array.shape[:-1] != as_loaded != array.shape and (array.ndim > 3 or len(array) == 1):
        array = array[0] if len(array) == 1 else np.moveaxis(array, 0, -1)
    elif array.shape[:-1] == as_loaded and array.ndim == 3:
        array = array[:, :, None]
    check_size(array.shape)
    stated = tensor.affine.cpu().numpy()
    dims, affine = len(stated) - 1, np.eye(4)
    affine[:dims, :dims], affine[:dims, 3] = stated[:-1, :-1], stated[:-1, -1]
    in_lps = tensor.meta.get("space") == "LPS"
    return nifti.from_memory(array, nifti.RAS_TO_LPS @ affine if in_lps else affine)
