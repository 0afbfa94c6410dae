import copy
from dataclasses import replace

import pytest
import torch
from eager_step import EagerStep
from helpers import drawn

from mdjrs.errors import InputError
from mdjrs.geometry.fields import warp
from mdjrs.methods.catalogue import METHODS
from mdjrs.networks.correlation import Correlation


def changed_networks(trainer, phases):
    before = copy.deepcopy(trainer.method.state_dict())
    trainer.new_step(phases)(0)
    after = trainer.method.state_dict()
    return {name.split(".")[0] for name in after if not torch.equal(after[name], before[name])}


OTHER_FEEDBACK = {
    "feedback.moves": "real",
    "feedback.synthetic": "partner",
    "feedback.real_pair": "subjects",
}


@pytest.mark.parametrize("term", ["dadv", "dc"])
@pytest.mark.parametrize("feedback", [{}, OTHER_FEEDBACK])
def test_feedback_moves_the_generators_and_never_the_registrar(build, term, feedback):
    trainer = build(feedback)
    whole = trainer.stages[-1].phases[0]
    alone = replace(whole, losses=lambda batch: {term: whole.losses(batch)[term]})
    assert changed_networks(trainer, (alone,)) == {"generators"}


def test_each_stage_moves_its_own_networks(build):
    trainer = build()
    assert [changed_networks(trainer, stage.phases) for stage in trainer.stages] == [
        {"registrar"},
        {"generators", "discriminators"},
        {"registrar", "generators", "discriminators", "field_discriminator"},
    ]


def test_a_closed_gate_keeps_synthetic_images_from_the_registrar(build):
    trainer = build()
    torch.nn.init.constant_(trainer.method.generators[0].head.bias, float("nan"))
    gated = trainer.stages[-1].phases[-1]
    for phase, finite in ((gated.while_gate_closed, True), (gated, False)):
        assert phase.losses(drawn(trainer, phase.draw))["ncc"][1].isfinite() == finite


@pytest.mark.parametrize("dims", [2, 3])
def test_the_trainers_step_has_the_eager_steps_gradients(build, slices, volumes, dims):
    trainer = build({"discriminator.pool": 0, "loss.identity": 1}, volumes if dims == 3 else slices)
    pretrain, joint = (trainer.new_step(trainer.stages[index].phases) for index in (0, -1))
    for number in range(3):  # An untrained registrar's field is too near zero to show a fault.
        pretrain(number)
    joint.load(0)
    for loss in joint.losses.values():
        loss()
    painting, _, registering = evaluated = list(joint.evaluated.values())
    batches = replace(painting.batch, shared={}), registering.batch
    expected = EagerStep(copy.deepcopy(trainer.method))(*batches, update=False)
    for found, wanted in zip(evaluated, expected, strict=True):
        ours, theirs = (torch.cat([g.flatten() for g in gs]) for gs in (found.gradients, wanted))
        assert (ours - theirs).norm() < 2e-3 * theirs.norm()


@pytest.mark.parametrize("name", METHODS)
def test_every_method_updates_all_its_networks_on_volumes(build, volumes, name):
    trainer = build({"method": name}, volumes)
    method = trainer.method
    moved = set().union(*(changed_networks(trainer, stage.phases) for stage in trainer.stages))
    assert moved == set(dict(method.named_children()))
    x, y = drawn(trainer, method.registrar_draw()).images
    assert method.field(x, y).shape == method.reverse_field(y, x).shape == (1, 3, *x.shape[2:])
    assert method.field(x, y).isfinite().all()


@pytest.mark.parametrize("name", METHODS)
def test_every_method_weighs_smoothness_as_it_is_told(build, name):
    trainer = build({"method": name, "loss.smooth": 0.123})
    phase = next(p for p in trainer.stages[-1].phases if trainer.method.registrar in p.networks)
    assert phase.losses(drawn(trainer, phase.draw))["smooth"][0] == 0.123


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "slir", "loss.dc": 1}, "'slir' does not use loss.dc"),
        ({"method": "nemar", "options.l2": 1}, "options of 'nemar', l2"),
        ({"method": "cyclemorf"}, "did you mean 'cyclemorph'"),
        ({"method": "json:JSONDecoder"}, "not a subclass"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(build, settings, message):
    with pytest.raises(InputError, match=message):
        build(settings)


@pytest.mark.parametrize("name", ["slir", "umdir", "nemar", "adsn", "cyclemorph"])
def test_a_compared_method_can_have_our_registrar_and_known_fields(build, name):
    trainer = build({"method": name, "options.our_registrar": True, "loss.known_field": 5})
    assert any(isinstance(part, Correlation) for part in trainer.method.modules())
    assert trainer.new_step(trainer.stages[-1].phases)(0)["loss/known_field"] > 0


def test_each_network_gets_the_optimiser_that_its_method_declares(build):
    trainer = build({"train.generator_momentum": 0.7, "train.registrar_rate": 0.02})
    adams = {
        name: trainer.optimisers.adams[n].defaults for n, name in trainer.optimisers.names.items()
    }
    assert {name: adam["betas"][0] for name, adam in adams.items()} == {
        "generators": 0.7,
        "discriminators": 0.5,
        "registrar": 0.9,
        "field_discriminator": 0.5,
    }
    assert adams["registrar"]["lr"] == 0.02


def test_known_fields_align_their_pairs(build):
    trainer = build({"augment.gamma": 0})
    batch = drawn(trainer, trainer.method.registrar_draw("warp"))
    moving, fixed = batch.partners.x, batch.images.x
    assert (warp(moving, batch.field) - fixed).abs().mean() < 0.6 * (moving - fixed).abs().mean()


@pytest.mark.parametrize(("cascade", "expected"), [(False, -1), (True, -2)])
def test_cascade_supervision_scores_both_scales(build, cascade, expected):
    trainer = build({"registrar.cascade": cascade})
    batch = drawn(trainer, trainer.method.slices())
    terms = trainer.method.registration_terms(batch.images.x, batch.images.x, batch)
    assert terms["ncc"][1].item() == pytest.approx(expected, abs=0.01)


def test_the_automatic_beta_follows_the_folds(build):
    trainer = build({"loss.auto_sigma_p": True, "registrar.diffeomorphic": False})
    method, start = trainer.method, trainer.plan.loss.sigma_p
    batch = drawn(trainer, method.registrar_draw("warp"))
    assert method.real_pair_terms(batch)["sigma_p"][0] < start
    torch.nn.init.normal_(method.registrar.fine.unet.head[-1].weight, std=30)
    terms = method.real_pair_terms(batch)
    assert terms["sigma_p"][0] > start
    assert terms["sigma_p_weight"] == (0, terms["sigma_p"][0])


def test_the_pool_shows_the_discriminators_about_half_earlier_slices(build):
    method = build({"discriminator.pool": 8}).method
    torch.manual_seed(0)
    shown = torch.stack(
        [method._from_pool("x", torch.full((2, 1, 1, 1), n + 0.0)) for n in range(200)]
    )
    age = torch.arange(200).view(-1, 1) - shown.flatten(1)
    assert age.min() == 0
    assert (age > 0).float().mean() == pytest.approx(0.5, abs=0.1)
