import math

import numpy as np
import pytest
import torch
from pytorch_fid.fid_score import calculate_frechet_distance
from scipy import linalg

from mdjrs.data.synthetic.phantom import smooth_noise
from mdjrs.errors import InputError
from mdjrs.evaluation.fid import InceptionFeatures, frechet_distance
from mdjrs.evaluation.overlap import dice, slice_dice, surface_distances_mm
from mdjrs.geometry.fields import identity
from mdjrs.losses import adversarial, regularity, similarity


def stretch(factor, dims=2):
    field = torch.zeros(1, dims, *[9] * dims)
    field[:, 0] = (factor - 1) * identity([9] * dims)[:, 0]
    return field


@pytest.mark.parametrize("dims", [2, 3])
def test_sigma_p_charges_shrinking_and_growing_alike(dims):
    assert regularity.sigma_p(stretch(1, dims)) == 0
    assert regularity.sigma_p(stretch(4, dims)) == pytest.approx(9 / 16)
    assert regularity.sigma_p(stretch(1 / 4, dims)) == pytest.approx(9 / 16)


@pytest.mark.parametrize(
    ("name", "factor", "expected"),
    [
        ("sigma_1", 0.1, 0),
        ("sigma_1", -0.5, 0.5),
        ("diffusion", 3, 4),
        ("smooth", 3, 1),
        ("total_variation", 3, 2),
        ("cauchy_riemann", 3, 4),
    ],
)
def test_regularisers_of_a_stretch(name, factor, expected):
    assert regularity.REGULARISERS[name](stretch(factor)) == pytest.approx(expected, abs=1e-4)


def test_a_rotation_is_conformal_and_a_shift_is_only_anchored():
    rows, columns = identity([9, 9])[0]
    assert regularity.cauchy_riemann(torch.stack([columns, -rows])[None]) == 0
    shift = torch.full((1, 2, 9, 9), -2.0)
    assert (regularity.anchor(shift), regularity.curvature(shift)) == (2, 0)
    assert regularity.curvature(stretch(2).square()) > 1


@pytest.mark.parametrize("shape", [(32, 32), (12, 16, 16)])
@pytest.mark.parametrize("name", similarity.SIMILARITIES)
def test_similarities_prefer_alignment_and_survive_flat_images(name, shape):
    loss, image = similarity.SIMILARITIES[name], smooth_noise(np.random.default_rng(0), 1, 8, shape)
    assert loss(image, image) < loss(image.roll(3, -1), image)
    flat = torch.zeros_like(image, requires_grad=True)
    assert torch.autograd.grad(loss(flat, image), flat)[0].isfinite().all()


def test_ncc_is_pearsons_and_mind_ignores_contrast():
    a, b = torch.rand(2, 1, 1, 16, 16)
    assert similarity.ncc(a, b) == pytest.approx(
        -np.corrcoef(a.flatten(), b.flatten())[0, 1], abs=1e-5
    )
    assert similarity.mind(a, 5 - 3 * a) < 1e-8


def test_frechet_distance_matches_pytorch_fid(monkeypatch):
    root = linalg.sqrtm  # pytorch-fid passes it an argument that SciPy 1.18 no longer takes.
    monkeypatch.setattr(linalg, "sqrtm", lambda matrix, disp: (root(matrix), None))
    a, b = torch.randn(2, 60, 16, generator=torch.Generator().manual_seed(0)).double()
    b = 2 * b + 0.3
    moments = [m for x in (a.numpy(), b.numpy()) for m in (x.mean(0), np.cov(x.T))]
    assert frechet_distance(a, b) == pytest.approx(calculate_frechet_distance(*moments), rel=1e-6)


def test_missing_inception_weights_say_how_to_get_them(tmp_path):
    with pytest.raises(InputError, match="hf download"):
        InceptionFeatures(str(tmp_path / "absent.safetensors"))


def test_overlap_scores_are_symmetric_in_mm_and_a_lost_organ_fails():
    a = np.zeros((12, 20, 20), bool)
    a[2:6, 4:12, 4:12] = True
    b, bigger = np.roll(a, 2, 0), a | np.roll(a, 5, 1)
    assert dice(a, b) == pytest.approx(50)
    assert slice_dice(a, b) == pytest.approx(100 / 3)
    assert surface_distances_mm(a, b, (5, 1, 1))[1] == pytest.approx(10)
    assert surface_distances_mm(a, bigger, (5, 1, 1)) == pytest.approx(
        surface_distances_mm(bigger, a, (5, 1, 1))
    )
    assert dice(a & False, a) == 0
    assert surface_distances_mm(a & False, a, (1, 1, 1)) == (math.inf, math.inf)


def test_the_least_squares_losses_pull_opposite_ways():
    real, fake = torch.tensor([1.0, 0.5]), torch.tensor([0.0, 0.5])
    assert adversarial.discriminator_loss(real, fake) == pytest.approx(0.125)
    assert adversarial.discriminator_loss(fake, real) == pytest.approx(0.625)
    assert adversarial.generator_loss(fake) == pytest.approx(0.625)
    assert adversarial.generator_loss(torch.ones(3)) == 0


def test_the_field_losses_are_the_papers_logarithms():
    real, fake = torch.logit(torch.tensor([0.9])), torch.logit(torch.tensor([0.2]))
    expected = -math.log(0.9) - math.log(1 - 0.2)
    assert adversarial.field_discriminator_loss(real, fake) == pytest.approx(expected)
    assert adversarial.field_generator_loss(fake) == pytest.approx(-math.log(0.2))


def test_deformation_consistency_is_the_gap_between_two_warps_of_one_image():
    ramp, still = 3 * identity([9, 9])[:, :1], torch.zeros(1, 2, 9, 9)
    down = still + torch.tensor([1.0, 0]).view(1, 2, 1, 1)
    assert adversarial.deformation_consistency(ramp, down, down) == 0
    # The last of nine rows cannot move.
    assert adversarial.deformation_consistency(ramp, still, down) == pytest.approx(3 * 8 / 9)


def test_the_dice_loss_leaves_out_a_label_that_one_map_lacks():
    a, b = torch.zeros(2, 1, 2, 4, 4)
    a[0, 0, :2], b[0, 0, 1:3], a[0, 1] = 1, 1, 1
    assert similarity.dice_loss(a, b, torch.ones(1, 1, 4, 4)) == pytest.approx(0.5)
