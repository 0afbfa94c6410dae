import gzip
import json

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers import cli
from PIL import Image
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, RLELossless, generate_uid

from mdjrs.errors import InputError
from mdjrs.geometry.grid import apply_affine
from mdjrs.io.images import read_scan

VOLUME = np.random.default_rng(0).integers(0, 2000, (6, 12, 10)).astype(np.int16)


def write_series(folder, heights_mm, volume=VOLUME, slide_mm=0.0, name="a", compress=False):
    """File names run against position, as they may in an export."""
    folder.mkdir(exist_ok=True)
    series = generate_uid()
    for index, (height, pixels) in enumerate(zip(heights_mm, volume, strict=True)):
        image = pydicom.Dataset()
        image.file_meta = pydicom.dataset.FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.update(
            {
                "SOPClassUID": CTImageStorage,
                "Modality": "CT",
                "PatientName": "PRIVATE^TAG",
                "SeriesInstanceUID": series,
                "SeriesDescription": name,
                "PixelSpacing": [2, 1],
                "ImagePositionPatient": [0, slide_mm * index, height],
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "RescaleIntercept": -1024,
                "RescaleSlope": 1,
            }
        )
        image.set_pixel_data(pixels, "MONOCHROME2", 16)
        if compress:
            image.compress(RLELossless)
        image.save_as(folder / f"{name}{99 - index}.dcm", enforce_file_format=True)
    return folder


@pytest.mark.parametrize("compress", [False, True])
def test_a_dicom_folder_reads_in_order_and_in_hu(tmp_path, capsys, compress):
    folder = write_series(tmp_path / "s", range(0, 18, 3), compress=compress)
    assert np.array_equal(read_scan(folder).array, VOLUME - 1024)
    assert cli("inspect", folder, "--json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["size"], facts["spacing"]) == ([10, 12, 6], [1, 2, 3])


def test_uneven_slices_are_resampled_to_where_they_lie(tmp_path, caplog):
    heights = np.array([0, 2, 4, 6, 12, 14])
    scan = read_scan(
        write_series(
            tmp_path / "s",
            heights,
            np.broadcast_to(10 * heights[:, None, None], VOLUME.shape).astype(np.int16),
        )
    )
    assert np.allclose(scan.array[:, 0, 0] + 1024, np.arange(0, 160, 20))
    assert "uneven" in caplog.text


def test_a_tilted_gantry_is_resampled_to_where_it_lies(tmp_path, caplog):
    volume = np.zeros_like(VOLUME)
    volume[4, 5, 6] = 1000
    scan = read_scan(write_series(tmp_path / "s", range(0, 18, 3), volume, slide_mm=1.0))
    marker = apply_affine(scan.grid.affine, np.argwhere(scan.array == scan.array.max())[0])
    assert np.allclose(marker, [6, 5 * 2 + 4, 12], atol=1)
    assert "sheared" in caplog.text


def test_two_series_are_listed_and_can_be_chosen(tmp_path):
    write_series(tmp_path / "s", range(6), name="plain")
    folder = write_series(tmp_path / "s", range(6), VOLUME + 1, name="venous")
    with pytest.raises(InputError, match=r"(?s)2 series.*#1 .*plain.*#2 .*venous"):
        read_scan(folder)
    assert np.array_equal(read_scan(f"{folder}#2").array, VOLUME - 1023)


def test_no_identity_tag_reaches_an_output(tmp_path, volumes):
    volume = read_scan(volumes.parent / "test000_moving.nii.gz").array + 1100
    folder = write_series(tmp_path / "s", range(20), volume)
    assert cli("register", "--moving", folder, "--fixed", folder, "--out", tmp_path / "o") == 0
    for file in (tmp_path / "o").iterdir():
        assert b"PRIVATE" not in (
            gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        )


def test_mgz_lies_where_its_nifti_copy_does(tmp_path):
    affine = np.array([[-2, 0, 0, 9], [0, 0, 3, -7], [0, -1, 0, 5], [0, 0, 0, 1.0]])
    nibabel.save(nibabel.MGHImage(VOLUME, affine), tmp_path / "a.mgz")
    nibabel.save(nibabel.Nifti1Image(VOLUME, affine), tmp_path / "a.nii")
    a, b = read_scan(tmp_path / "a.mgz"), read_scan(tmp_path / "a.nii")
    assert a.grid.matches(b.grid)
    assert np.array_equal(a.array, b.array)


def test_nan_is_background_and_4d_is_refused_unless_it_is_one_volume(tmp_path, caplog):
    array = VOLUME.astype(np.float32) - 1000
    array[0, 0, 0] = np.nan
    nibabel.save(nibabel.Nifti1Image(array[..., None], np.eye(4)), tmp_path / "one.nii")
    assert read_scan(tmp_path / "one.nii").array[0, 0, 0] == np.nanmin(array)
    assert "NaN" in caplog.text
    nibabel.save(nibabel.Nifti1Image(np.stack([array] * 3, -1), np.eye(4)), tmp_path / "three.nii")
    with pytest.raises(InputError, match="4D"):
        read_scan(tmp_path / "three.nii")


def test_pictures_keep_ids_and_depth_and_have_no_spacing(tmp_path):
    ids = (VOLUME[0] % 3).astype(np.uint8)
    palette = Image.fromarray(ids).convert("P")
    palette.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    palette.save(tmp_path / "labels.png")
    assert np.array_equal(read_scan(tmp_path / "labels.png", labels=True).array, ids)
    Image.fromarray(VOLUME[0].astype(np.uint16)).save(tmp_path / "deep.tif", dpi=(300, 300))
    deep = read_scan(tmp_path / "deep.tif")
    assert np.array_equal(deep.array, VOLUME[0])
    assert deep.grid.spacing_mm.tolist() == [1, 1]
    palette.convert("RGB").save(tmp_path / "colour.png")
    with pytest.raises(InputError, match="colour"):
        read_scan(tmp_path / "colour.png")


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nii", "a.nrrd", "a.mha", "a.dcm"])
def test_a_file_cut_short_is_refused(tmp_path, capsys, name):
    sitk.WriteImage(
        sitk.GetImageFromArray(np.tile(VOLUME, (1, 4, 4)).astype(np.uint16)), tmp_path / name
    )
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-900])
    assert cli("inspect", tmp_path / name) == 2
    assert name in capsys.readouterr().err


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 9000 9000 9000\n"
        "endian: little\nencoding: raw\n\n"
    )
    with pytest.raises(InputError, match="limit"):
        read_scan(tmp_path / "a.nrrd")
