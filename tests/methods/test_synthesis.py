import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import array_of
from scipy import ndimage

import mdjrs
from mdjrs.config.loading import build_config
from mdjrs.config.sizes import sizes
from mdjrs.data.domains import Domain
from mdjrs.data.look import Look, Traits
from mdjrs.data.source import Source
from mdjrs.data.synthetic.phantom import phantom
from mdjrs.data.trust import alignment_trust
from mdjrs.evaluation.synthesis import fine_detail
from mdjrs.geometry.fields import warp
from mdjrs.geometry.grid import Scan


@pytest.fixture
def model(run):
    return mdjrs.load_model(run)


def test_a_scan_of_the_wrong_domain_is_refused_with_the_flag_that_fits(model):
    pair = phantom(9, (64, 64))
    for scan, reverse, message in (
        (pair.fixed, False, "pass --reverse"),
        (pair.moving, True, "leave out --reverse"),
        (Scan((pair.fixed.array > 60) * 100.0, pair.fixed.grid), True, "neither"),
    ):
        with pytest.raises(mdjrs.InputError, match=message):
            model.synthesize(scan, reverse)
        assert model.synthesize(scan, reverse, check_domain=False).GetSize() == (64, 64)


def with_looks(model, *domains):
    looks = [Look.of([Source.of(scan) for scan in scans], model.plan.data) for scans in domains]
    return replace(model, looks=looks)


def test_domains_with_the_same_intensities_are_told_apart_by_their_texture(model):
    def shuffled(scan):
        array, body = scan.array.copy(), Source.of(scan).body[0, 0].numpy() > 0
        array[body] = np.random.default_rng(0).permutation(array[body])
        return Scan(array, scan.grid)

    *smooth, unseen = (phantom(seed, (64, 64)).fixed for seed in range(4))
    model = with_looks(model, smooth, map(shuffled, smooth))
    pair = Source.of(shuffled(unseen)), Source.of(unseen)
    assert model.moving_domain(*pair, otherwise=Domain.X) is Domain.Y
    with pytest.raises(mdjrs.InputError, match="pass --reverse"):
        model.synthesize(shuffled(unseen))


def test_domains_that_look_alike_keep_the_order_that_they_were_given_in(model):
    scans = [phantom(seed, (64, 64)).fixed for seed in range(20)]
    model = with_looks(model, scans[:8], scans[8:16])
    for pair in itertools.permutations(map(Source.of, scans[16:]), 2):
        assert [model.moving_domain(*pair, domain) for domain in Domain] == list(Domain)


def test_a_windowed_scan_is_stranger_to_a_model_that_saw_none(model):
    mr, look = phantom(9, (64, 64)).fixed, model.looks[Domain.Y]
    windowed = Source.of(Scan(mr.array.clip(max=np.percentile(mr.array, 99)), mr.grid))
    strange, usual = (
        replace(look, clipped=c).strangeness(Traits(windowed, model.plan.data)) for c in (0, 1)
    )
    assert not look.clipped
    assert strange > usual + 2


def test_synthesis_keeps_detail_finer_than_the_networks_pixel(build, monkeypatch):
    model, ct = build({"data.resolution_px": 64}).model, phantom(9, (128, 128)).moving
    monkeypatch.setattr(model.method, "translate", lambda image, domain: image)
    model.looks[Domain.Y] = model.looks[Domain.X]
    twin = model.synthesize_scan(ct)
    assert fine_detail(Source.of(twin)) / fine_detail(Source.of(ct)) > 0.75
    assert np.percentile(twin.array[ct.array > 380], 50) > 380  # Bone.


def test_nothing_is_painted_outside_the_body(model):
    mr = phantom(9, (64, 64)).fixed
    torch.nn.init.constant_(model.method.generators[Domain.Y].head.bias, 3)
    ct = array_of(model.synthesize(mr, reverse=True))
    far = ~ndimage.binary_dilation(Source.of(mr).body[0, 0].numpy(), iterations=6)
    assert far.any()
    assert ct[far].max() < -1000
    assert np.median(ct[mr.array > 200]) > 0


def test_one_patients_pair_is_trusted_far_more_than_two_patients(build):
    def trust(x, y):
        a, b = (Source.of(scan).view(scan.grid) for scan in (x, y))
        return float((alignment_trust(a, b) * a.body * b.body).sum() / (a.body * b.body).sum())

    pair, stranger = phantom(1, (96, 96)), phantom(2, (96, 96))
    moving = torch.from_numpy(pair.moving.array).float()[None, None]
    aligned = Scan(warp(moving, pair.field)[0, 0].numpy(), pair.moving.grid)
    assert trust(aligned, pair.fixed) > 0.6
    assert trust(stranger.moving, pair.fixed) < 0.2


def test_a_trained_registrar_is_a_module_with_gradients(model):
    pair = phantom(9, (64, 64))
    moving, fixed = model.prepare(pair.moving, pair.fixed)
    registrar = model.registrar()
    field = registrar(moving.requires_grad_(), fixed)
    assert torch.equal(field, model.field(moving, fixed))
    field.square().sum().backward()
    assert moving.grad.any()
    assert any(weight.grad is not None for weight in registrar.parameters())


@pytest.mark.parametrize(
    ("settings", "gpu_gb", "expected"),
    [
        ({}, 0, "small"),
        ({}, 8, "small"),
        ({}, 11, "large"),
        ({"train.minutes": 5}, 80, "small"),
        ({"train.steps": 500}, 80, "small"),
        ({"size": "small"}, 80, "small"),
        ({"size": "large"}, 0, "large"),
    ],
)
def test_the_size_follows_the_device_and_the_budget(settings, gpu_gb, expected):
    assert sizes(build_config({"data.pairs": "a.csv"} | settings), gpu_gb)["size"] == expected


def test_a_key_wins_over_its_size(build):
    plan = build({"size": "large"}).plan
    assert (plan.generator.width, plan.train.generator_rate) == (4, 3e-4)
