"""Each step by itself, against closed forms and known warps."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scenes import SHAPES, bent, error_mm, motion, moved_by, pair_of, recoloured, texture
from torch.utils._python_dispatch import TorchDispatchMode

from mdjrs.data.source import SOURCE_VOXELS, Source
from mdjrs.geometry import fields
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.registration import box, descent, recipe, regularity
from mdjrs.registration.descent import descend
from mdjrs.registration.drift import drift_mm
from mdjrs.registration.evidence import HoldOut
from mdjrs.registration.linear import LinearFit
from mdjrs.registration.match import Match, correlation, draw_points
from mdjrs.registration.search import search
from mdjrs.registration.translation import ShiftSearch

in_2d_and_3d = pytest.mark.parametrize("shape", SHAPES, ids=["2d", "3d"])


def run(step, pair):
    (done,) = step(Match.of([pair], recipe.WORKING))
    return done


def test_descent_finds_the_least_of_a_quadratic():
    target = torch.tensor([1.0, -2.0, 0.5])
    noise = torch.tensor([0.1, 0.0, -0.1])

    def terms(value, seen):
        return [(value * 1, 2 * (value.detach() - seen))]

    found = descend(terms, torch.zeros(1, 3), [(target + noise,), (target - noise,)], 100, 0.1)
    assert torch.allclose(found, target, atol=0.01)


@pytest.mark.parametrize("nodes", [(5, 6), (4, 5, 6)])
def test_the_regulariser_is_the_derivative_of_its_formula(nodes):
    dims, extent_mm = len(nodes), torch.tensor([[30.0, 50.0, 80.0][: len(nodes)]])
    field = 0.1 * torch.randn(1, dims, *nodes, generator=torch.Generator().manual_seed(0))
    field.requires_grad_()
    in_mm = field[0].flip(0) * (extent_mm[0] / 2).view(-1, *[1] * dims)
    cells = (slice(None), *[slice(side - 1) for side in nodes])
    steps_mm = extent_mm[0] / torch.tensor(nodes)
    slopes = torch.stack([in_mm.diff(dim=a + 1)[cells] / steps_mm[a] for a in range(dims)])
    slopes = slopes.flatten(2).permute(2, 0, 1)
    volume, limit = torch.linalg.det(slopes + torch.eye(dims)), regularity.YIELD_STRAIN
    strain = 2 * limit * (slopes.square().sum((1, 2)) + limit**2).sqrt() / dims
    cost = (0.3 * strain + 0.7 * ((volume - 1) / volume.clamp(min=1)).square()).sum()
    ours = regularity.Regularity(nodes, extent_mm, torch.tensor([0.3]), torch.tensor([0.7]))
    output, derivative = ours.term(field)
    (found,), (wanted,) = (
        torch.autograd.grad(output, field, derivative),
        torch.autograd.grad(cost, field),
    )
    assert torch.allclose(found, wanted, atol=1e-4)


def test_box_coordinates_name_the_same_places_as_voxels():
    grid = Grid((4, 5, 6), motion(Grid.regular((4, 5, 6)), 30, "x", 7.0, 2.0))
    places = fields.lattice(grid.affine, grid.shape)
    points = fields.map_points(np.linalg.inv(box.to_mm(grid)), places).flatten(2).mT.contiguous()
    assert torch.allclose(box.read(places, points), places.flatten(2), atol=1e-4)


def test_points_are_spread_evenly_over_each_pair_s_own_region():
    region = torch.zeros(2, 1, 10, 20, dtype=torch.bool)
    region[0, 0, :5], region[1, 0, :, 15:] = True, True
    points = draw_points(region, 3, 400)
    assert points[:, 0, :, 1].max() <= 0 <= 0.5 <= points[:, 1, :, 0].min()
    assert torch.allclose(points.mean((0, 2)), torch.tensor([[0, -0.5], [0.75, 0]]), atol=0.02)


def test_the_score_is_pearson_s_correlation_where_it_has_weight():
    a, b = torch.rand(2, 1, 1, 50, generator=torch.Generator().manual_seed(0))
    weight = (torch.arange(50) < 30).float().view(1, 1, -1)
    wanted = np.corrcoef(a[0, 0, :30], b[0, 0, :30])[0, 1]
    assert float(correlation(a, b, weight)) == pytest.approx(wanted, abs=1e-5)


@in_2d_and_3d
def test_a_shift_is_found_however_far_it_is(shape):
    fixed = texture(shape)
    truth = motion(fixed.grid, shift_mm=np.array([503.3, -71.0, 9.5])[: len(shape)])
    pair = pair_of(moved_by(recoloured(fixed), truth), fixed)
    best, _ = ShiftSearch.of(pair.moving, pair.fixed).shifts()
    assert error_mm(best, truth, fixed) < 0.6


@in_2d_and_3d
def test_the_affine_fit_recovers_a_known_matrix(shape):
    fixed = texture(shape)
    truth = motion(fixed.grid, 5, shift_mm=1.0, stretch=np.array([1.06, 0.96, 1.02])[: len(shape)])
    pair = pair_of(moved_by(recoloured(fixed), truth), fixed)
    for pooling in (2, 1):
        pair = run(LinearFit(pooling, steps=40, strain=0.003), pair)
    assert error_mm(pair.transform, truth, fixed) < 0.25


@in_2d_and_3d
def test_the_rigid_fit_turns_and_never_stretches(shape):
    fixed = texture(shape)
    moving = moved_by(fixed, motion(fixed.grid, 6, stretch=1.04))
    linear = run(LinearFit(2, steps=40, strain=None), pair_of(moving, fixed)).transform.matrix[
        :-1, :-1
    ]
    assert np.allclose(linear @ linear.T, np.eye(len(shape)), atol=1e-6)
    assert np.degrees(np.arctan2(linear[1, 0], linear[0, 0])) == pytest.approx(6, abs=1)


@in_2d_and_3d
def test_the_search_finds_motion_beyond_a_feature_s_reach(shape):
    fixed = texture(shape)
    truth = motion(fixed.grid, shift_mm=np.array([4.0, -4.0, 0])[: len(shape)])
    found = run(search, pair_of(moved_by(fixed, truth), fixed))
    assert error_mm(found.transform, truth, fixed) < 1.2


@in_2d_and_3d
def test_the_refinement_recovers_a_known_warp_across_contrasts(shape):
    moving = texture(shape)
    fixed, truth = bent(moving, mean_mm=1.8)
    pair = run(recipe.FINE, run(recipe.COARSE, pair_of(recoloured(moving), fixed)))
    assert error_mm(pair.transform, truth, fixed) < 0.45


def test_a_real_warp_carries_over_to_held_out_blocks_and_noise_does_not():
    scan, hold_out = texture(SHAPES[1]), HoldOut(recipe.TRIAL)
    noise = np.random.default_rng(0).random((2, *scan.grid.shape))
    real = run(hold_out, pair_of(scan, bent(scan, 1.8)[0]))
    unreal = run(hold_out, pair_of(*(Scan(one, scan.grid) for one in noise)))
    assert real.chosen_stiffness < 1 < 3 < unreal.chosen_stiffness
    assert unreal.is_settled
    assert not real.is_settled


@in_2d_and_3d
def test_a_scan_that_is_kept_fine_has_the_same_body(shape, monkeypatch):
    scan = texture(shape)
    whole = Source.of(scan).body
    monkeypatch.setitem(SOURCE_VOXELS, len(shape), scan.array.size / 2.5 ** len(shape))
    kept = Source.of(scan, spacing_mm=1).body
    assert kept.shape == whole.shape
    assert (kept >= whole).float().mean() > 0.999
    assert whole.sum() < kept.sum() < 1.4 * whole.sum()


@in_2d_and_3d
def test_drift_is_the_size_of_a_warp_and_is_blind_to_contrast(shape):
    scan = texture(shape)
    assert drift_mm(Source.of(recoloured(scan)), Source.of(scan)) < 0.25
    assert drift_mm(Source.of(recoloured(scan)), Source.of(bent(scan, 1.5)[0])) == pytest.approx(
        1.5, rel=0.15
    )


@in_2d_and_3d
def test_a_descent_s_step_could_be_replayed_as_a_graph(shape, monkeypatch):
    """It runs the same operations each time, and none of them touches the host."""
    traces = []

    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            numbers = [arg for arg in args if isinstance(arg, float)]
            traces[-1].append((operation.__name__, *numbers))
            return operation(*args, **kwargs or {})

    def traced(work, device):
        work()
        for _ in range(2):
            traces.append([])
            with Trace():
                work()
        return work

    monkeypatch.setattr(descent, "Replayed", traced)
    scan = texture(shape)
    for step in (replace(recipe.TRIAL, steps=1), replace(recipe.TRIAL_FIT, steps=1)):
        run(step, pair_of(scan, scan))
        assert traces[-1] == traces[-2]
        names = {name.split(".")[0] for name, *_ in traces[-1]}
        assert not names & {"_local_scalar_dense", "nonzero", "lift_fresh", "_to_copy"}
