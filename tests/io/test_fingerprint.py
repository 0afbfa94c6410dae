import shutil

import numpy as np
import pytest
import SimpleITK as sitk

from mdjrs.errors import InputError
from mdjrs.io.fingerprint import fingerprint

IMAGE = sitk.GetImageFromArray(np.arange(120, dtype=np.int16).reshape(4, 5, 6))


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "voxels"),
    [("a.nii", "a.nii"), ("a.mhd", "a.raw"), ("a.nhdr", "a.raw"), ("a.hdr", "a.img")],
)
def test_a_fingerprint_follows_the_voxels_and_not_the_place(tmp_path, name, voxels):
    (tmp_path / "here").mkdir()
    sitk.WriteImage(IMAGE, tmp_path / "here" / name)
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert fingerprint(tmp_path / "here" / name) == fingerprint(tmp_path / "there" / name)
    flip_last_byte(tmp_path / "there" / voxels)
    assert fingerprint(tmp_path / "here" / name) != fingerprint(tmp_path / "there" / name)


@pytest.mark.parametrize("data", ["LIST\ns1.raw\ns2.raw", "s%d.raw 1 2 1"])
def test_a_header_with_a_file_for_each_slice(tmp_path, data):
    (tmp_path / "a.mhd").write_text(f"NDims = 3\nElementDataFile = {data}\n")
    for name in ("s1.raw", "s2.raw"):
        (tmp_path / name).write_bytes(b"1234")
    before = fingerprint(tmp_path / "a.mhd")
    flip_last_byte(tmp_path / "s2.raw")
    assert fingerprint(tmp_path / "a.mhd") != before


def test_a_dicom_folder_counts_its_slices_and_the_chosen_series(tmp_path):
    for k in range(2):
        sitk.WriteImage(IMAGE[:, :, k], tmp_path / f"{k}.dcm")
    before = fingerprint(f"{tmp_path}#2")
    (tmp_path / "notes.txt").write_text("not a slice")
    assert fingerprint(f"{tmp_path}#2") == before != fingerprint(f"{tmp_path}#1")
    flip_last_byte(tmp_path / "1.dcm")
    assert fingerprint(f"{tmp_path}#2") != before


def test_a_missing_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        fingerprint(tmp_path / "absent.nii")
