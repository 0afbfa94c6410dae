import numpy as np
import pytest
import SimpleITK as sitk

from mdjrs.errors import InputError
from mdjrs.io.images import read_field, read_scan
from mdjrs.io.transforms import Chain


def transform(path):
    sitk.WriteTransform(sitk.AffineTransform(3), path)


def field(path):
    sitk.WriteImage(sitk.GetImageFromArray(-np.ones((4, 5, 6, 3)), isVector=True), path)


@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [
        ("a.tfm", transform, "an ITK transform"),
        ("a.mat", transform, "an ITK transform"),
        ("a.h5", transform, "an ITK transform"),
        ("a.npy", lambda path: np.save(path, np.ones(3)), "a NumPy array"),
        ("a.npz", lambda path: np.savez(path, np.ones(3)), "NumPy arrays"),
        ("a.csv", lambda path: path.write_text("x,y\n1,2\n"), "a table"),
        ("a.nii.gz", field, "displacement field"),
        ("a.mha", field, "displacement field"),
    ],
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(tmp_path, name, write, kind):
    write(tmp_path / name)
    with pytest.raises(InputError, match=kind) as refusal:
        read_scan(tmp_path / name)
    assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")


def test_transforms_in_other_conventions_are_named(tmp_path):
    np.savetxt(tmp_path / "flirt.mat", np.eye(4))
    with pytest.raises(InputError, match="FSL"):
        Chain.read([tmp_path / "flirt.mat"])
    sitk.WriteImage(sitk.Image([4, 5, 6, 3], sitk.sitkFloat32), tmp_path / "fnirt.nii")
    with pytest.raises(InputError, match="fourth axis"):
        read_field(tmp_path / "fnirt.nii")


def test_a_transform_that_was_cut_short_is_called_so(tmp_path):
    transform(tmp_path / "a.h5")
    (tmp_path / "a.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:-3000])
    with pytest.raises(InputError, match="cut short"):
        Chain.read([tmp_path / "a.h5"])
