"""Our own NIfTI reading and writing, against ITK's and nibabel's."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import array_of, cli, oblique_grid

from mdjrs.data.check import read_placed
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan, homogeneous
from mdjrs.io import nifti
from mdjrs.io.images import read_field, read_scan, read_series, write_scan
from mdjrs.io.itk import grid_of, to_itk

RNG = np.random.default_rng(0)
TURNED = Grid((7, 9), homogeneous([[1.2, 0.8], [1.6, -0.6]], [5, -3]))
MIRRORED = Grid(TURNED.shape, TURNED.affine * [-1, 1, 1])
SCANNER = homogeneous(np.diag([2.0, 2, 3]), [-10, 20, 5])
ALIGNED = homogeneous(np.diag([2.0, 2, 3]), [-10, 50, 45])


@pytest.mark.parametrize("grid", [oblique_grid(), TURNED, MIRRORED])
@pytest.mark.parametrize("vectors", [False, True])
def test_itk_reads_what_we_write_and_we_read_what_it_writes(tmp_path, grid, vectors):
    array = RNG.random(grid.shape + (grid.dims,) * vectors, np.float32)
    write_scan(tmp_path / "ours.nii.gz", Scan(array, grid))
    assert np.array_equal(array_of(tmp_path / "ours.nii.gz"), array)
    assert grid_of(sitk.ReadImage(tmp_path / "ours.nii.gz")).matches(grid)
    sitk.WriteImage(to_itk(array, grid), tmp_path / "theirs.nii.gz")
    scan = (read_field if vectors else read_scan)(tmp_path / "theirs.nii.gz")
    assert np.array_equal(scan.array, array)
    assert scan.grid.matches(grid)


def test_a_field_written_in_slabs_is_the_whole_field(tmp_path, monkeypatch):
    monkeypatch.setattr(nifti, "CHUNK_BYTES", 64)
    grid = oblique_grid()
    vectors = RNG.random((*grid.shape, 3), np.float32)
    nifti.write_field(tmp_path / "a.nii.gz", np.array_split(vectors, 4), grid)
    assert np.array_equal(array_of(tmp_path / "a.nii.gz"), vectors)


def test_a_field_of_ras_displacements_is_read_as_itk_reads_it(tmp_path):
    image = nibabel.Nifti1Image(RNG.random((4, 5, 6, 1, 3), np.float32), SCANNER)
    image.header.set_intent(1006)
    nibabel.save(image, tmp_path / "a.nii")
    assert np.array_equal(read_field(tmp_path / "a.nii").array, array_of(tmp_path / "a.nii"))


def save_two_forms(path, sform_code):
    image = nibabel.Nifti1Image(RNG.integers(1, 9, (6, 7, 8)).astype(np.int16), None)
    image.set_qform(SCANNER, "scanner")
    image.set_sform(ALIGNED, sform_code)
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize(("sform_code", "used"), [("aligned", "qform"), ("scanner", "sform")])
def test_forms_that_disagree_are_named_and_both_kept(tmp_path, capsys, sform_code, used):
    path = save_two_forms(tmp_path / "a.nii", sform_code)
    assert cli("inspect", path, "--json") == 0
    assert f"50.0 mm; the {used} was used" in json.loads(capsys.readouterr().out)["warning"]
    grid = read_scan(path).grid
    for array in (np.zeros(grid.shape), np.zeros((*grid.shape, 3))):
        write_scan(tmp_path / "b.nii.gz", Scan(array, grid))
        assert np.allclose(nibabel.load(tmp_path / "b.nii.gz").affine, nibabel.load(path).affine)
        assert sitk.ReadImage(tmp_path / "b.nii.gz").GetOrigin() == sitk.ReadImage(path).GetOrigin()


def test_labels_that_kept_only_the_other_form_still_lie_on_their_image(tmp_path):
    image = read_scan(save_two_forms(tmp_path / "a.nii", "aligned"))
    nibabel.save(nibabel.Nifti1Image(image.array.T, ALIGNED), tmp_path / "labels.nii")
    assert read_placed(tmp_path / "labels.nii", image).grid.matches(image.grid)


def test_nifti_2_and_a_file_with_no_forms_are_read(tmp_path):
    array = RNG.random((4, 5, 6), np.float32)
    nibabel.save(nibabel.Nifti2Image(array, SCANNER), tmp_path / "two.nii")
    assert read_scan(tmp_path / "two.nii").grid.affine[:3, 3].tolist() == [10, -20, 5]
    nibabel.save(nibabel.Nifti1Image(array, None), tmp_path / "none.nii")
    write_scan(tmp_path / "copy.nii", read_scan(tmp_path / "none.nii"))
    assert np.allclose(*(nibabel.load(tmp_path / n).affine for n in ("none.nii", "copy.nii")))


def test_a_flipped_bit_in_a_compressed_file_is_refused(tmp_path):
    write_scan(tmp_path / "a.nii.gz", Scan(RNG.random((30, 30, 30)), Grid.regular((30, 30, 30))))
    data = bytearray((tmp_path / "a.nii.gz").read_bytes())
    data[-5000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read_scan(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd"])
def test_the_volumes_of_a_series_can_be_chosen(tmp_path, name):
    series = RNG.random((3, 4, 5, 6), np.float32)
    sitk.WriteImage(sitk.GetImageFromArray(series, isVector=False), tmp_path / name)
    assert np.array_equal([scan.array for scan in read_series(tmp_path / name)], series)
    assert np.array_equal(read_scan(f"{tmp_path / name}#2").array, series[1])
    with pytest.raises(InputError, match="3 volumes"):
        read_scan(f"{tmp_path / name}#4")
