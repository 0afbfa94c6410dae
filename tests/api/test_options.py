"""Each of register's options, from the flag or the keyword to the files."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import array_of, cli, overlap

import mdjrs
from mdjrs.api.pair import Inputs
from mdjrs.data.synthetic.phantom import phantom
from mdjrs.io.itk import to_itk

PAIR = phantom(3, (64, 64))
FIXED = to_itk(PAIR.fixed.array, PAIR.fixed.grid)


def turned(scan, motion):
    """The same pixels under a moved header, so that `motion` is the whole truth."""
    image = to_itk(scan.array, scan.grid)
    image.SetOrigin(motion.TransformPoint(image.GetOrigin()))
    image.SetDirection(motion.GetMatrix())
    return image


def field_of(transform):
    sampler = sitk.TransformToDisplacementFieldFilter()
    sampler.SetReferenceImage(FIXED)
    return sampler.Execute(transform)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sitk.WriteImage(FIXED, "fixed.nii")
    return tmp_path


def register(*flags):
    return cli("register", "--moving", "moving.nii", "--fixed", "fixed.nii", "--out", "o", *flags)


@pytest.mark.parametrize("kind", ["rigid", "affine"])
def test_a_linear_result_is_one_transform_in_both_files(home, kind):
    motion = sitk.Euler2DTransform((200, 200), 0.2, (30, -20))
    sitk.WriteImage(turned(PAIR.fixed, motion), "moving.nii")
    assert register("--transform", kind) == 0
    linear = sitk.ReadTransform("o/linear.tfm")
    assert np.allclose(array_of(field_of(linear)), array_of("o/field.nii.gz"), atol=0.01)
    assert np.abs(array_of(field_of(linear)) - array_of(field_of(motion))).mean() < 2
    if kind == "rigid":
        assert np.allclose(np.linalg.svd(np.reshape(linear.GetMatrix(), (2, 2)))[1], 1, atol=1e-5)


@pytest.mark.parametrize("name", ["start.tfm", "start.nii.gz"])
def test_the_field_includes_the_initial_transform(home, name):
    motion = sitk.Euler2DTransform((200, 200), 2.0, (500, 0))
    sitk.WriteImage(turned(PAIR.fixed, motion), "moving.nii")
    rough = sitk.Euler2DTransform((200, 200), 1.95, (506, 4))
    sitk.WriteTransform(rough, "start.tfm")
    sitk.WriteImage(field_of(rough), "start.nii.gz")
    start = Inputs("moving.nii", "fixed.nii", initial=name).read().initial
    assert np.allclose(start.vectors_mm(PAIR.fixed.grid), array_of(field_of(rough)), atol=0.01)
    assert register("--initial", name) == 0
    error_mm = array_of("o/field.nii.gz") - array_of(field_of(motion))
    assert np.abs(error_mm[PAIR.fixed_labels.array > 0]).mean() < 2


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (sitk.Euler3DTransform(), "is 3D"),
        (sitk.ScaleTransform(2, (-1, 1)), "mirrors"),
        (sitk.GetImageFromArray(np.zeros((2, 2, 2)), isVector=True), "does not lie on"),
    ],
)
def test_an_initial_transform_that_cannot_be_meant_is_refused(start, cause):
    fixed = turned(PAIR.fixed, sitk.Euler2DTransform((0, 0), 0, (50, 50)))
    with pytest.raises(mdjrs.InputError, match=cause):
        mdjrs.register(fixed, fixed, initial=start)


@pytest.mark.parametrize(("keyword", "value"), [("stiffness", 20), ("detail_mm", 25)])
def test_more_stiffness_or_less_detail_gives_a_smoother_field(home, keyword, value):
    sitk.WriteImage(to_itk(PAIR.moving.array, PAIR.moving.grid), "moving.nii")
    assert register(f"--{keyword.replace('_', '-')}", value) == 0
    usual, smoother = (
        array_of(mdjrs.register("moving.nii", "fixed.nii", **keywords).jacobian)
        for keywords in ({}, {keyword: value})
    )
    assert np.allclose(smoother, array_of("o/jacobian.nii.gz"))
    assert np.abs(np.diff(smoother)).mean() < np.abs(np.diff(usual)).mean()


def test_labels_steer_only_when_asked():
    labels = {"moving_labels": PAIR.moving_labels, "fixed_labels": PAIR.fixed_labels}
    plain, unasked, guided = (
        mdjrs.register(PAIR.moving, PAIR.fixed, **keywords)
        for keywords in ({}, labels, labels | {"guide": True})
    )
    assert np.array_equal(plain.vectors_mm, unasked.vectors_mm)
    without, with_guide = (
        overlap(array_of(result.move_labels(PAIR.moving_labels)), PAIR.fixed_labels.array)
        for result in (plain, guided)
    )
    assert with_guide > without
    with pytest.raises(mdjrs.InputError, match="both"):
        mdjrs.register(PAIR.moving, PAIR.fixed, guide=True, moving_labels=PAIR.moving_labels)


def test_evaluate_says_when_it_scores_the_labels_that_guided(slices, tmp_path, capsys):
    files = [slices.parent / f"val000_{side}.nii.gz" for side in ("moving", "fixed")]
    organs = []
    for side in ("moving", "fixed"):
        labels = sitk.ReadImage(slices.parent / f"val000_{side}_labels.nii.gz")
        organs.append(tmp_path / f"{side}_organ.nii")
        sitk.WriteImage(labels == 1, organs[-1])
    scans = ["--moving", files[0], "--fixed", files[1], "--out", tmp_path / "o/val000"]
    guides = ["--guide", "--moving-labels", organs[0], "--fixed-labels", organs[1]]
    assert cli("register", *scans, *guides) == 0
    flags = ["--pairs", slices, "--split", "val", "--fields", tmp_path / "o", "--out", tmp_path]
    for ids, guided in (("1,2", [1]), ("2", [])):
        capsys.readouterr()
        assert cli("evaluate", *flags, "--labels", ids) == 0
        assert json.loads((tmp_path / "summary.json").read_text())["guided_labels"] == guided
        for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
            assert ("guided the registration" in text) == bool(guided)
