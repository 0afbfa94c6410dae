import numpy as np
import pytest
from helpers import oblique_grid
from scipy import ndimage

from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.points import sample
from mdjrs.geometry.transform import jacobian_map
from mdjrs.reports.pictures import paint
from mdjrs.reports.pictures.panels import overlay_panel
from mdjrs.reports.pictures.planes import cuts


def test_three_planes_face_as_a_radiologist_expects():
    steps = [
        (
            cut.points_mm[:, 0, 1] - cut.points_mm[:, 0, 0],
            cut.points_mm[:, 1, 0] - cut.points_mm[:, 0, 0],
        )
        for cut in cuts(Grid.regular((20, 30, 40)))
    ]
    left, back, down = (1, 0, 0), (0, 1, 0), (0, 0, -1)
    assert np.array_equal(np.sign(steps), [(left, back), (left, down), (back, down)])


@pytest.mark.parametrize("grid", [oblique_grid(), Grid.regular((20, 30), (2, 1))])
def test_the_pictured_jacobian_is_the_written_one(grid):
    vectors = np.random.default_rng(0).standard_normal((*grid.shape, grid.dims), np.float32)
    written = Scan(jacobian_map(vectors, grid), grid)
    for cut in cuts(grid, grid.centre_mm + 0.2, 50):
        expected = sample(written, cut.points_mm, labels=True, outside=1)
        assert np.allclose(cut.determinant(Scan(vectors, grid)), expected, atol=1e-3)


@pytest.mark.parametrize("shades", [(0.1, 0.9), (0.9, 0.1)])
def test_edges_lie_on_a_border_in_either_contrast(shades):
    disc = np.hypot(*np.indices((64, 64)) - 32) < 15
    found = paint.find_edges(paint.grey(np.where(disc, *shades)))
    off_px = ndimage.distance_transform_edt(disc) + ndimage.distance_transform_edt(~disc)
    assert found.sum() > 80
    assert off_px[found].max() < 2


def test_only_a_fold_is_red():
    grid = Grid.regular((16, 24, 24))
    scan = Scan(np.random.default_rng(0).random(grid.shape), grid)
    vectors = np.zeros((*grid.shape, 3), np.float32)

    def is_red():
        return (overlay_panel(scan, scan, vectors) == paint.FOLD_COLOUR).all(-1).any()

    assert not is_red()
    vectors[:, :, 12, 0] = -4
    assert is_red()
