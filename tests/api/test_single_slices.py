"""A slice of a patient is matched in 2D, and everything written of it lies in the patient."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import array_of, cli
from scipy.spatial.transform import Rotation

import mdjrs
from mdjrs.data.synthetic.phantom import phantom

PAIR = phantom(0, (48, 48))
PLANES = {"coronal": (90, 0, 0), "sagittal": (90, 0, 90), "oblique": (45, 20, -10)}


def slice_at(array, axes, origin_mm, thin_axis=2):
    """The array's columns run along the first of the axes, and its rows along the second."""
    image = sitk.GetImageFromArray(np.expand_dims(array, 2 - thin_axis))
    order = np.insert([0, 1], thin_axis, 2)
    image.SetDirection(axes[:, order].ravel())
    image.SetSpacing(np.array([6.0, 6, 5])[order])
    image.SetOrigin(origin_mm)
    return image


@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize("thin_axis", [1, 2])
def test_every_output_lies_on_the_slice(tmp_path, monkeypatch, plane, thin_axis):
    monkeypatch.chdir(tmp_path)
    axes = Rotation.from_euler("xyz", PLANES[plane], degrees=True).as_matrix()
    origin_mm, shift_mm = np.array([-90.0, 40, 300]), axes @ [24, -18, 30]
    for name, scan in {"": PAIR.fixed, "_labels": PAIR.fixed_labels}.items():
        sitk.WriteImage(slice_at(scan.array, axes, origin_mm, thin_axis), f"fixed{name}.nii")
        sitk.WriteImage(slice_at(scan.array, axes, origin_mm + shift_mm), f"moving{name}.nrrd")
    centre_mm = origin_mm + axes @ [140, 140, 0]
    for name, point in {"fixed": centre_mm, "moving": centre_mm + shift_mm}.items():
        np.savetxt(f"{name}.csv", [point], delimiter=",", header="x,y,z", comments="")
    (tmp_path / "pairs.csv").write_text(
        "subject,moving,fixed,moving_labels,fixed_labels,moving_landmarks,fixed_landmarks\n"
        "a,moving.nrrd,fixed.nii,moving_labels.nrrd,fixed_labels.nii,moving.csv,fixed.csv\n"
    )
    assert cli("register", "--pairs", "pairs.csv", "--stop-after", "linear", "--out", ".") == 0

    fixed = sitk.ReadImage("fixed.nii")
    for name in ("moved", "moved_labels", "jacobian"):
        assert sitk.ReadImage(f"a/{name}.nii.gz").IsSameImageGeometryAs(fixed, 1e-4, 1e-4)
    field, inverse = (
        sitk.DisplacementFieldTransform(sitk.ReadImage(f"a/{name}.nii.gz", sitk.sitkVectorFloat64))
        for name in ("field", "inverse_field")
    )
    for transform in (field, sitk.ReadTransform("a/linear.tfm")):
        assert np.allclose(transform.TransformPoint(centre_mm), centre_mm + shift_mm, atol=2)
    assert np.allclose(inverse.TransformPoint(centre_mm + shift_mm), centre_mm, atol=2)

    assert cli("warp", "--field", "a/field.nii.gz", "--image", "moving.nrrd", "--out", "w.nii") == 0
    assert np.mean(np.abs(array_of("w.nii") - array_of("a/moved.nii.gz")) < 0.5) > 0.99
    assert cli("evaluate", "--pairs", "pairs.csv", "--fields", ".", "--out", "scores") == 0
    summary = json.loads((tmp_path / "scores/summary.json").read_text())
    assert summary["dice"] > 95
    assert summary["landmark_mm"] < 2


def test_an_axial_slice_stays_2d_and_keeps_its_height(tmp_path):
    image = slice_at(PAIR.fixed.array, np.eye(3), (0, 0, 120))
    result = mdjrs.register(image, image, stop_after="translation")
    result.save(tmp_path)
    assert result.field.GetDimension() == 2
    assert nibabel.load(tmp_path / "moved.nii.gz").affine[2, 3] == 120
