import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import array_of, oblique_grid
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, ndimage

from mdjrs.data.synthetic.phantom import smooth_noise
from mdjrs.geometry import fields
from mdjrs.geometry.filters import blur
from mdjrs.geometry.grid import Grid, Scan, homogeneous
from mdjrs.geometry.transform import Flow, Transform, jacobian_map, points_mm, resample
from mdjrs.io.images import read_scan, write_scan
from mdjrs.io.itk import to_itk
from mdjrs.registration.unfold import unfold

seeded = settings(derandomize=True, deadline=None, max_examples=15, database=None)
grids = st.builds(
    oblique_grid,
    st.tuples(*[st.integers(8, 16)] * 3),
    st.tuples(*[st.floats(0.4, 6)] * 3),
    st.integers(0, 999),
)


def bend(grid, seed=0):
    field = fields.integrate(0.7 * smooth_noise(np.random.default_rng(seed), 3, 2, grid.shape))
    return Transform(homogeneous(np.eye(3), [0.5, -1, 0.3]), Flow(field, grid))


@pytest.mark.parametrize("dims", [2, 3])
def test_a_linear_velocity_integrates_to_the_matrix_exponential(dims):
    matrix = np.random.default_rng(0).uniform(-0.2, 0.2, (dims, dims))
    offsets = fields.identity([33] * dims) - 16
    found = fields.integrate(fields.map_points(homogeneous(matrix, [0] * dims), offsets))
    exact = fields.map_points(homogeneous(linalg.expm(matrix), [0] * dims), offsets) - offsets
    inner = (..., *[slice(9, 24)] * dims)
    assert torch.allclose(found[inner], exact[inner], atol=0.01)
    assert np.allclose(
        fields.jacobian_determinant(found)[inner], np.exp(np.trace(matrix)), atol=0.01
    )


def test_composing_fields_equals_warping_twice():
    rng, shape = np.random.default_rng(1), (48, 48)
    image, first, second = (smooth_noise(rng, n, 3, shape) * k for n, k in ((1, 1), (2, 3), (2, 3)))
    twice = fields.warp(fields.warp(image, first), second)
    error = (fields.warp(image, fields.compose(first, second)) - twice).abs()
    swapped = (fields.warp(image, fields.compose(second, first)) - twice).abs()
    assert error.median() < 0.1 * swapped.median()


def test_blur_matches_scipy_away_from_the_border():
    image = torch.rand(1, 1, 20, 22, 24)
    expected = ndimage.gaussian_filter(image[0, 0].numpy(), 1.2)
    assert np.allclose(
        blur(image, 1.2)[0, 0, 6:-6, 6:-6, 6:-6], expected[6:-6, 6:-6, 6:-6], atol=1e-4
    )


def test_one_sided_differences_see_a_checkerboard_fold_and_unfolding_removes_it():
    field = torch.zeros(1, 2, 16, 16)
    field[0, 0, ::2] = 1.5
    assert (fields.jacobian_determinant(field)[0, 1:-1] > 0).all()
    assert fields.least_corner_determinant(field).min() < 0
    mended = unfold(Transform(np.eye(3), Flow(field, Grid.regular((16, 16)))))
    assert fields.least_corner_determinant(mended.flow.field).min() > 0


@seeded
@given(grids)
def test_simpleitk_applies_a_field_as_we_do(grid):
    scan = Scan(smooth_noise(np.random.default_rng(0), 1, 4, grid.shape)[0, 0].numpy(), grid)
    fixed, transform = grid.window([1.3, 1.6, 1.2], tuple(n - 3 for n in grid.shape)), bend(grid)
    field = to_itk(transform.vectors_mm(fixed).astype(float), fixed)
    reference = to_itk(np.zeros(fixed.shape), fixed)
    theirs = sitk.Resample(
        to_itk(scan.array, grid),
        reference,
        sitk.DisplacementFieldTransform(field),
        sitk.sitkLinear,
        float(scan.array.min()),
    )
    assert np.mean(np.abs(array_of(theirs) - resample(scan, fixed, transform).array) < 2e-3) > 0.998


@seeded
@given(grids)
def test_a_transform_and_its_inverse_make_a_round_trip(grid):
    transform, points = bend(grid), points_mm(grid)
    assert (transform.inverse()(transform(points)) - points).norm(
        dim=1
    ).median() < 0.03 * grid.spacing_mm.max()


@seeded
@given(grids, st.sampled_from(["a.nii.gz", "a.nii", "a.nrrd", "a.mha"]))
def test_a_scan_survives_writing_and_reading(tmp_path_factory, grid, name):
    path = tmp_path_factory.mktemp("trip") / name
    scan = Scan(np.random.default_rng(0).integers(-1000, 3000, grid.shape).astype(np.int16), grid)
    write_scan(path, scan)
    again = read_scan(path)
    assert again.grid.matches(grid)
    assert np.array_equal(again.array, scan.array)


def test_the_jacobian_map_heeds_direction_and_spacing():
    grid, linear = oblique_grid(), np.array([[1.2, 0.1, 0], [0, 0.8, 0.2], [0.1, 0, 1.1]])
    vectors = Transform(homogeneous(linear, [0, 0, 0])).vectors_mm(grid)
    assert np.allclose(jacobian_map(vectors, grid), np.linalg.det(linear), atol=1e-3)


@pytest.mark.parametrize("shape", [(61, 80), (3, 80, 61)])
def test_a_field_reads_the_same_on_a_far_finer_oblique_grid(shape):
    dims = len(shape)
    field = smooth_noise(np.random.default_rng(0), dims, 3, (20,) * dims)
    turn = linalg.expm(0.2 * (np.tri(dims) - np.tri(dims).T))
    matrix = homogeneous(0.15 * turn, [5] * dims)
    exact = fields.sample(field, fields.lattice(matrix, shape))
    errors = (fields.sample_lattice(field, matrix, shape) - exact).abs()
    assert errors.max() < 0.03
    assert errors.mean() < 0.002
