"""Other tools' transforms and chains of them, against SimpleITK's own resampling."""

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import array_of, cli
from scipy import ndimage

from mdjrs.io.landmarks import read_landmarks

RNG = np.random.default_rng(0)


def placed(array, spacing_mm, origin_mm):
    image = sitk.GetImageFromArray(array, isVector=array.ndim == 4)
    image.SetSpacing(spacing_mm)
    image.SetOrigin(origin_mm)
    image.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.1, 0, 0.2).GetMatrix())
    return image


def smooth(shape):
    return ndimage.gaussian_filter(RNG.standard_normal(shape), 2, axes=(0, 1, 2))


MOVING = placed((1000 * smooth((20, 24, 22))).astype(np.float32), (2, 2, 3), (-6, -8, -9))
FIXED = placed(np.zeros((10, 12, 11), np.int16), (2.5, 2, 3), (2, 1, 0))
VECTORS = placed(40 * smooth((10, 12, 11, 3)), FIXED.GetSpacing(), FIXED.GetOrigin())
WARP = sitk.DisplacementFieldTransform(sitk.Image(VECTORS))
AFFINE = sitk.AffineTransform([1, 0.1, 0, -0.1, 0.9, 0, 0, 0.05, 1.1], (3, -2, 1), (9, 9, 9))
TURN = sitk.Euler3DTransform((10, 10, 10), 0, 0.1, 0.3, (1, 2, 3))
SPLINE = sitk.BSplineTransformInitializer(MOVING, [2, 2, 2])
SPLINE.SetParameters(RNG.uniform(-4, 4, SPLINE.GetNumberOfParameters()).tolist())


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, image in {"moving": MOVING, "fixed": FIXED, "1Warp": VECTORS}.items():
        sitk.WriteImage(image, f"{name}.nii.gz")
    both = sitk.CompositeTransform([AFFINE, WARP])
    files = {"0Affine.mat": AFFINE, "turn.tfm": TURN, "spline.txt": SPLINE, "both.h5": both}
    for name, transform in files.items():
        sitk.WriteTransform(transform, name)
    return tmp_path


def flags(names):
    return [part for name in names for part in ("--field", name)]


def resampled(transform, like):
    return array_of(
        sitk.Resample(MOVING, like, transform, defaultPixelValue=float(array_of(MOVING).min()))
    )


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["turn.tfm", "0Affine.mat"], [TURN, AFFINE]),
        (["1Warp.nii.gz", "0Affine.mat"], [WARP, AFFINE]),
        (["[0Affine.mat,1]", "1Warp.nii.gz"], [AFFINE.GetInverse(), WARP]),
        (["both.h5"], [WARP, AFFINE]),
        (["1Warp.nii.gz", "spline.txt", "1Warp.nii.gz"], [WARP, SPLINE, WARP]),
    ],
)
def test_a_fixed_point_goes_through_the_fields_in_order(home, names, steps):
    chain, like = sitk.CompositeTransform(steps[::-1]), ["--like", "fixed.nii.gz"]
    assert cli("warp", *flags(names), *like, "--image", "moving.nii.gz", "--out", "a.nii") == 0
    assert np.allclose(array_of("a.nii"), resampled(chain, FIXED), atol=0.01)

    assert cli("compose", *flags(names), *like, "--out", "one.nii.gz") == 0
    one = sitk.DisplacementFieldTransform(sitk.ReadImage("one.nii.gz", sitk.sitkVectorFloat64))
    assert np.allclose(resampled(one, FIXED), resampled(chain, FIXED), atol=0.01)

    (home / "a.csv").write_text("x,y,z\n12,13,14\n")
    assert cli("warp", *flags(names), "--points", "a.csv", "--out", "b.fcsv") == 0
    expected = chain.TransformPoint((12, 13, 14))
    assert np.allclose(read_landmarks(home / "b.fcsv", 3).points_mm, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("names", "like"),
    [(["turn.tfm"], MOVING), (["turn.tfm", "1Warp.nii.gz"], FIXED), (["both.h5"], FIXED)],
)
def test_the_grid_is_the_first_dense_fields_or_else_the_images_own(home, names, like):
    assert cli("warp", *flags(names), "--image", "moving.nii.gz", "--out", "a.mha") == 0
    assert sitk.ReadImage("a.mha").IsSameImageGeometryAs(like, 1e-4, 1e-4)


def test_a_series_is_warped_volume_by_volume(home):
    sitk.WriteImage(sitk.JoinSeries([MOVING, MOVING * 2]), "series.nii")
    assert cli("warp", "--field", "both.h5", "--image", "series.nii", "--out", "a.nii.gz") == 0
    once = resampled(sitk.CompositeTransform([AFFINE, WARP]), FIXED)
    assert np.allclose(array_of("a.nii.gz"), [once, 2 * once], atol=0.02)


@pytest.mark.parametrize("flag", ["--image", "--labels", "--like"])
def test_a_scan_wholly_outside_the_field_is_an_error(home, capsys, flag):
    sitk.WriteImage(placed(np.ones((4, 4, 4), np.uint8), (1, 1, 1), (900, 0, 0)), "far.nii")
    more = ["--image", "moving.nii.gz"] * (flag == "--like")
    assert cli("warp", "--field", "1Warp.nii.gz", flag, "far.nii", *more, "--out", "a.nii") == 2
    assert "wholly outside" in capsys.readouterr().err
    assert not (home / "a.nii").exists()


def test_a_mask_of_an_organ_beyond_the_field_is_empty_and_no_error(home):
    mask = sitk.Cast(MOVING * 0, sitk.sitkUInt8)
    mask[0, 0, 19] = 1
    sitk.WriteImage(mask, "mask.nii")
    assert cli("warp", "--field", "1Warp.nii.gz", "--labels", "mask.nii", "--out", "a.nii") == 0
    assert not array_of("a.nii").any()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compose --field turn.tfm", "--like"),
        ("compose --field [1Warp.nii.gz,1]", "not linear"),
        ("compose --field 1Warp.nii.gz --field flat.tfm", "2D"),
        ("warp --field flat.tfm --image moving.nii.gz", "2D"),
        ("warp --field moving.nii.gz --image moving.nii.gz", "not a displacement field"),
    ],
)
def test_a_chain_that_cannot_be_applied_says_why(home, capsys, command, cause):
    sitk.WriteTransform(sitk.Euler2DTransform(), "flat.tfm")
    assert cli(*command.split(), "--out", "a.nii") == 2
    assert cause in capsys.readouterr().err
