"""Turns, outliers and missing parts, and what the verdict makes of a failure."""

import numpy as np
import pytest
from scenes import SHAPES, bent, error_mm, motion, moved_by, recoloured, registered, texture

from mdjrs.data.source import Source, tissue_range
from mdjrs.data.synthetic.phantom import phantom
from mdjrs.geometry.grid import Scan

STILL = {2: np.eye(3), 3: np.eye(4)}


@pytest.mark.parametrize(
    ("dims", "degrees", "axis"),
    [(2, 52, "z"), (2, 180, "z"), (3, 75, "z"), (3, 180, "z"), (3, 180, "y"), (3, 90, "x")],
)
def test_a_large_turn_is_found(dims, degrees, axis):
    fixed = texture(SHAPES[dims - 2])
    truth = motion(fixed.grid, degrees, axis, shift_mm=30.0)
    result = registered(moved_by(recoloured(fixed), truth), fixed, {"stop_after": "linear"})
    assert error_mm(result.transform, truth, fixed) < 0.5


def test_two_stations_that_share_a_few_slices_stay_where_the_scanner_put_them():
    scan = phantom(0, (48, 40, 40)).moving
    upper, lower = (
        Scan(scan.array[first : first + 29], scan.grid.window([first, 0, 0], (29, 40, 40)))
        for first in (0, 19)
    )
    result = registered(upper, lower)
    shared = (lower.array > -500) & (np.arange(29) < 10)[:, None, None]
    assert error_mm(result.transform, STILL[3], lower, shared) < 2
    assert result.verdict == "good"


def test_a_hot_spot_takes_over_neither_the_range_nor_the_match():
    pair = phantom(1)
    hot = pair.fixed.array.astype(np.float32)
    hot[58:72, 40:54] += 40 * hot.max()
    assert tissue_range(hot) == pytest.approx(tissue_range(pair.fixed.array), rel=0.1)
    plain, spoilt = (
        registered(pair.moving, Scan(a, pair.fixed.grid)) for a in (pair.fixed.array, hot)
    )
    assert error_mm(spoilt.transform, plain.transform, pair.fixed) < 2


def test_a_white_ground_is_not_tissue():
    scan = texture(SHAPES[0])
    body = Source.of(Scan(250 - 60 * scan.array, scan.grid)).body[0, 0].numpy() > 0
    assert np.mean(body == (scan.array > 0)) > 0.93


def test_a_masked_third_behaves_as_if_it_were_cut_off():
    moving = texture(SHAPES[1])
    fixed, truth = bent(moving, 1.0)
    kept = (np.indices(moving.grid.shape)[0] >= 14).astype(np.uint8)
    cut = Scan(moving.array[14:], moving.grid.window([14, 0, 0], (22, 40, 44)))
    masked = registered(
        Scan(moving.array * kept, moving.grid), fixed, moving_mask=Scan(kept, moving.grid)
    )
    assert error_mm(masked.transform, registered(cut, fixed).transform, fixed) < 0.4
    assert error_mm(masked.transform, truth, fixed, (fixed.array > 0) & (kept > 0)) < 0.4


@pytest.mark.parametrize("blank_one_moves", [True, False])
def test_an_organ_in_a_blank_is_not_stretched_over_the_body(blank_one_moves):
    whole = texture(SHAPES[0])
    organ = np.hypot(*(np.indices(whole.grid.shape).T - [40, 55]).T) < 20
    scans = Scan(recoloured(whole).array * organ, whole.grid), whole
    result = registered(*(scans if blank_one_moves else scans[::-1]))
    assert error_mm(result.transform, STILL[2], whole, organ) < 0.5


def test_wrong_units_are_named_as_the_cause():
    pair = phantom(2)
    result = registered(moved_by(pair.moving, np.diag([0.1, 0.1, 1])), pair.fixed)
    assert result.verdict == "doubtful"
    assert "the moving scan is about 10 times smaller: check its spacing" in result.warnings[0]


@pytest.mark.parametrize("shape", SHAPES, ids=["2d", "3d"])
def test_unrelated_scans_are_doubtful(shape):
    result = registered(
        phantom(3, shape).fixed, Scan(texture(shape).array, phantom(3, shape).fixed.grid)
    )
    assert result.facts()["verdict"] == "doubtful"


def test_another_patient_is_doubted_more_than_any_true_pair():
    pairs = [phantom(seed) for seed in range(4)]
    true = [registered(pair.moving, pair.fixed) for pair in pairs[:3]]
    assert {result.verdict for result in true} == {"good"}
    assert registered(pairs[3].moving, pairs[0].fixed).doubt > max(r.doubt for r in true)
