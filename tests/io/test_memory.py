import nibabel
import numpy as np
import pytest
import torch
from helpers import oblique_grid
from monai import transforms

from mdjrs.errors import InputError
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.points import sample, voxel_points
from mdjrs.io.images import read_scan, write_scan


def saved(path, grid):
    scan = Scan(np.random.default_rng(0).random(grid.shape, np.float32), grid)
    write_scan(path, scan)
    return scan


@pytest.mark.parametrize("grid", [oblique_grid(), Grid.regular((6, 9), (2, 3))])
@pytest.mark.parametrize(
    "load",
    [
        nibabel.load,
        transforms.LoadImage(),
        transforms.LoadImage(ensure_channel_first=True),
        transforms.Compose([transforms.LoadImage(ensure_channel_first=True), transforms.Flip(0)]),
    ],
)
def test_another_librarys_image_lies_where_its_file_does(tmp_path, grid, load):
    scan = saved(tmp_path / "a.nii", grid)
    held = read_scan(load(tmp_path / "a.nii"))
    assert held.grid.shape == grid.shape
    assert np.allclose(sample(held, voxel_points(grid)), scan.array, atol=1e-3)


def test_a_meta_tensor_may_be_in_lps(tmp_path):
    scan = saved(tmp_path / "a.nii", oblique_grid())
    tensor = transforms.LoadImage(ensure_channel_first=True)(tmp_path / "a.nii")
    tensor.affine = torch.diag(torch.tensor([-1.0, -1, 1, 1])).double() @ tensor.affine
    tensor.meta["space"] = "LPS"
    assert read_scan(tensor).grid.matches(scan.grid)


def test_what_has_no_geometry_or_several_channels_is_refused(tmp_path):
    with pytest.raises(InputError, match="no spacing"):
        read_scan(torch.zeros(4, 5, 6))
    saved(tmp_path / "a.nii", oblique_grid())
    tensor = transforms.LoadImage(ensure_channel_first=True)(tmp_path / "a.nii")
    with pytest.raises(InputError, match="2 volumes"):
        read_scan(transforms.RepeatChannel(2)(tensor))
