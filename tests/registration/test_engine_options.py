"""What a user can ask of the engine, and batches."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import overlap
from scenes import SHAPES, bent, error_mm, motion, moved_by, recoloured, registered, texture

from mdjrs.data.synthetic.phantom import phantom
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.transform import Transform, resample
from mdjrs.registration import result
from mdjrs.registration.request import Options, Request


@pytest.mark.parametrize("shape", SHAPES, ids=["2d", "3d"])
@pytest.mark.parametrize(("kind", "stretch"), [("rigid", 1.0), ("affine", 1.12)])
def test_a_linear_result_is_that_matrix_and_nothing_more(shape, kind, stretch):
    fixed = texture(shape)
    truth = motion(fixed.grid, 9, shift_mm=4.0, stretch=np.array([stretch, 1, 1])[: len(shape)])
    found = registered(moved_by(recoloured(fixed), truth), fixed, {"transform": kind})
    assert found.transform.flow is None
    assert error_mm(found.linear, truth, fixed) < 0.25
    assert found.jacobian_range == pytest.approx((stretch, stretch), abs=0.02)


def test_stiffness_trades_the_match_for_a_smoother_field():
    pair = phantom(0)
    soft, usual, stiff = (
        registered(pair.moving, pair.fixed, {"stiffness": k}) for k in (0.1, 1, 30)
    )
    assert np.ptp(soft.jacobian_range) > np.ptp(usual.jacobian_range) > np.ptp(stiff.jacobian_range)
    assert usual.score > stiff.score


def test_the_detail_sets_the_finest_grid():
    moving = texture((192, 192))
    fixed, truth = bent(moving, 2.0, nodes=7)
    coarse, fine = (registered(moving, fixed, {"detail_mm": mm}) for mm in (4, 1))
    assert (
        coarse.transform.flow.grid.spacing_mm.min()
        > 2.5 * fine.transform.flow.grid.spacing_mm.min()
    )
    assert error_mm(fine.transform, truth, fixed) < error_mm(coarse.transform, truth, fixed)


def test_a_detail_that_memory_could_not_hold_is_refused(monkeypatch):
    monkeypatch.setattr(result, "MOST_VOXELS", 5000)
    scan = texture(SHAPES[0])
    with pytest.raises(InputError, match="ask for less detail"):
        registered(scan, scan, {"detail_mm": 1})


def test_an_initial_matrix_picks_between_twins():
    scan = texture((64, 64))
    twins = Scan(np.hstack([scan.array, scan.array]), scan.grid.window([0, 0], (64, 128)))
    for shift_mm in (0.0, 64.0):
        near = Transform(motion(scan.grid, 4, shift_mm=np.array([shift_mm + 2, 1])))
        truth = motion(scan.grid, shift_mm=np.array([shift_mm, 0]))
        assert error_mm(registered(twins, scan, initial=near).transform, truth, scan) < 0.3


def test_an_initial_field_is_included_in_the_result():
    moving = texture(SHAPES[0])
    fixed, truth = bent(moving, 3.0, nodes=5)
    away = motion(moving.grid, 40, shift_mm=200.0)
    rough = Transform(away, replace(truth.flow, field=0.8 * truth.flow.field))
    initial = Transform.from_vectors(Scan(rough.vectors_mm(fixed.grid), fixed.grid))
    found = registered(moved_by(moving, away), fixed, {"stiffness": 3}, initial=initial)
    truth = replace(truth, matrix=away)
    assert error_mm(found.transform, truth, fixed) < 0.6 * error_mm(initial, truth, fixed)
    assert error_mm(found.linear, truth, fixed) < 3.5


def test_a_start_that_cannot_be_used_is_refused():
    scan = texture((48, 48))
    with pytest.raises(InputError, match="do not overlap"):
        registered(scan, scan, initial=Transform(motion(scan.grid, shift_mm=500.0)))
    with pytest.raises(InputError, match="is 3D, and the scans are 2D"):
        registered(scan, scan, initial=Transform.identity(3))
    with pytest.raises(InputError, match="cannot be the start of a rigid"):
        registered(scan, scan, {"transform": "rigid"}, initial=bent(scan, 1)[1])


@pytest.mark.parametrize(
    "wrong",
    [
        {"stiffness": 0},
        {"detail_mm": float("nan")},
        {"transform": "elastic"},
        {"stop_after": "end"},
    ],
)
def test_senseless_options_are_refused(wrong):
    with pytest.raises(InputError):
        Options(**wrong)


def test_labels_guide_and_one_that_a_side_lacks_is_left_out():
    a, b = phantom(0), phantom(1)
    lacking = Scan(a.moving_labels.array * (a.moving_labels.array != 4), a.moving.grid)
    plain = registered(a.moving, b.fixed)
    guided = registered(a.moving, b.fixed, moving_labels=lacking, fixed_labels=b.fixed_labels)
    target = b.fixed_labels.array * (b.fixed_labels.array != 4)
    before, after = (
        overlap(resample(lacking, b.fixed.grid, r.transform, labels=True).array, target)
        for r in (plain, guided)
    )
    assert (plain.guided_by, guided.guided_by, guided.folds) == ((), (1, 2, 3), 0)
    assert after > max(before, 95)
    other = Scan(9 * (lacking.array > 0), lacking.grid)
    with pytest.raises(InputError, match="no label in common"):
        registered(a.moving, b.fixed, moving_labels=other, fixed_labels=b.fixed_labels)


def test_many_labels_guide_where_the_scans_show_nothing():
    scan = texture(SHAPES[0])
    tiles = Scan((np.indices(scan.grid.shape).T // 16 @ [6, 1] + 1).T * (scan.array > 0), scan.grid)
    _, truth = bent(scan, 2.0)
    flat = Scan((scan.array > 0).astype(np.float32), scan.grid)
    fixed, fixed_tiles = resample(flat, flat.grid, truth), resample(tiles, flat.grid, truth, True)
    guided = registered(flat, fixed, moving_labels=tiles, fixed_labels=fixed_tiles)
    assert len(guided.guided_by) > 20
    assert error_mm(guided.transform, truth, fixed) < 0.5


@pytest.mark.parametrize("shape", [(96, 96), (24, 32, 32)], ids=["2d", "3d"])
def test_a_batch_changes_no_result_and_a_bad_pair_loses_no_other(shape, monkeypatch):
    pairs = [phantom(seed, shape) for seed in range(3)] + [phantom(3, (48, 64))]
    requests = [Request(pair.moving, pair.fixed) for pair in pairs]
    alone = result.register_scans(requests)
    monkeypatch.setattr(result, "batch_size", lambda device: 8)
    for together, single, pair in zip(result.register_scans(requests), alone, pairs, strict=True):
        gap_mm = error_mm(together.transform, single.transform, pair.fixed)
        assert gap_mm < 0.03 * pair.fixed.grid.spacing_mm.min()
    blank = Scan(np.zeros(shape), pairs[0].fixed.grid)
    first, bad, last = result.register_scans([requests[0], Request(blank, blank), requests[1]])
    assert isinstance(bad, InputError)
    assert (first.score, last.score) == pytest.approx((alone[0].score, alone[1].score), abs=0.005)
