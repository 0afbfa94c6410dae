import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CPU, TINY

from mdjrs.config.loading import build_config
from mdjrs.evaluation.fid import InceptionFeatures
from mdjrs.geometry.fields import warp
from mdjrs.methods import METHODS
from mdjrs.methods.base import Step
from mdjrs.methods.registration import registration_terms
from mdjrs.networks.correlation import Correlation
from mdjrs.networks.layers import conv, set_precision
from mdjrs.networks.registrar import Registrar
from mdjrs.studies.plain_step import PlainStep
from mdjrs.training.corpus import Corpus
from mdjrs.training.folder import RunFolder
from mdjrs.training.gate import Gate
from mdjrs.training.updates import Updater, phase_gradients


@pytest.fixture(scope="module")
def build(tmp_path_factory, slices):
    """Gives a method, and a function that makes the same step each time."""
    folder = RunFolder(tmp_path_factory.mktemp("prepared"))

    def build(settings=None, pairs=slices):
        config = build_config(TINY | {"data.pairs": str(pairs)} | (settings or {}))
        corpus = Corpus.read(config, folder)
        config, _ = corpus.survey(config)
        sampler = corpus.sampler(config, folder.prepared, CPU)
        torch.manual_seed(0)
        return METHODS[config.method](config), lambda seed=0: Step(
            config, sampler, np.random.default_rng(seed)
        )

    return build


def changed_networks(method, work):
    before = copy.deepcopy(method.state_dict())
    work()
    return {
        name.split(".")[0]
        for name, weight in method.state_dict().items()
        if not torch.equal(weight, before[name])
    }


@pytest.mark.parametrize("term", ["dadv", "dc"])
@pytest.mark.parametrize(
    "feedback",
    [
        {},
        {
            "feedback.moves": "real",
            "feedback.synthetic": "partner",
            "feedback.real_pair": "subjects",
        },
    ],
)
def test_feedback_moves_the_generators_and_never_the_registrar(build, term, feedback):
    method, step = build(feedback)
    joint = method.stages()[-1]
    alone = replace(joint.phases[0], losses=lambda step: {term: joint.phases[0].losses(step)[term]})
    updater = Updater(method, CPU, torch.float32)
    assert changed_networks(
        method, lambda: updater.step(replace(joint, phases=(alone,)), step())
    ) == {"generators"}


def test_each_stage_moves_its_own_networks(build):
    method, step = build()
    updater = Updater(method, CPU, torch.float32)
    moved = [
        changed_networks(method, lambda stage=stage: updater.step(stage, step()))
        for stage in method.stages()
    ]
    assert moved == [
        {"registrar"},
        {"generators"},
        {"registrar", "generators", "discriminators", "field_discriminator"},
    ]


def test_a_closed_gate_keeps_synthetic_images_from_the_registrar(build):
    method, step = build()
    torch.nn.init.constant_(method.generators[0].head.bias, float("nan"))
    assert method.gated_terms(replace(step(), gate_open=False))["ncc"][1].isfinite()
    assert method.gated_terms(step())["ncc"][1].isnan()


@pytest.mark.parametrize("dims", [2, 3])
def test_the_tuned_step_has_the_plain_steps_gradients(build, slices, volumes, dims):
    method, step = build(
        {"discriminator.pool": 0, "loss.identity": 1}, volumes if dims == 3 else slices
    )
    for _ in range(3):  # An untrained registrar's field is too near zero to show a fault.
        Updater(method, CPU, torch.float32).step(method.stages()[0], step())
    plain = PlainStep(copy.deepcopy(method).requires_grad_())(step(), update=False)
    set_precision(method, torch.float32)
    shared = step()
    for phase, expected in zip(method.stages()[-1].phases, plain, strict=True):
        ours, theirs = (
            torch.cat([g.flatten() for g in some])
            for some in (phase_gradients(method, phase, shared)[1], expected)
        )
        assert (ours - theirs).norm() < 2e-3 * theirs.norm()


@pytest.mark.parametrize("name", METHODS)
def test_every_method_updates_all_its_networks_on_volumes(build, volumes, name):
    method, step = build({"method": name}, volumes)
    updater = Updater(method, CPU, torch.float32)
    moved = changed_networks(
        method, lambda: [updater.step(stage, step()) for stage in method.stages()]
    )
    assert moved == set(dict(method.named_children()))
    x, y = step().registrar_batch().images
    assert method.field(x, y).shape == method.reverse_field(y, x).shape == (1, 3, *x.shape[2:])
    assert method.field(x, y).isfinite().all()


def test_known_fields_align_their_pairs(build):
    _, step = build({"augment.gamma": 0})
    batch = step().registrar_batch("warp")
    before, after = (
        (image - batch.images[0]).abs().mean()
        for image in (batch.partners[0], warp(batch.partners[0], batch.field))
    )
    assert after < 0.6 * before


def test_the_coarse_network_has_about_half_the_parameters():
    coarse, fine = (sum(p.numel() for p in level.parameters()) for level in Registrar().children())
    assert coarse / fine == pytest.approx(0.5, abs=0.05)


def test_cascade_supervision_scores_both_scales(build):
    scores = []
    for cascade in (False, True):
        method, step = build({"registrar.cascade": cascade})
        batch = step().slices()
        scores.append(
            registration_terms(
                method, method.registrar, batch.images[0], batch.images[0], batch.valid
            )["ncc"][1].item()
        )
    assert scores == pytest.approx([-1, -2], abs=0.01)


def test_the_automatic_beta_follows_the_folds(build):
    method, step = build({"loss.auto_sigma_p": True, "registrar.diffeomorphic": False})
    assert method.real_pair_terms(step())["sigma_p"][0] < method.config.loss.sigma_p
    torch.nn.init.normal_(method.registrar.fine.unet.head[-1].weight, std=30)
    terms = method.real_pair_terms(step())
    assert terms["sigma_p"][0] > method.config.loss.sigma_p
    assert terms["sigma_p_weight"] == (0, terms["sigma_p"][0])


def test_the_correlation_layers_own_gradient_is_right():
    moving, fixed = (
        torch.rand(1, 1, 6, 6, dtype=torch.float64, requires_grad=True) for _ in range(2)
    )
    assert torch.autograd.gradcheck(lambda a, b: Correlation(2, 1)(a, b, (3, 3)), (moving, fixed))


def test_the_gate_opens_for_a_trained_generator_and_closes_when_it_is_corrupted(build):
    method, step = build(
        {
            "gate.mode": "adaptive",
            "gate.images": 16,
            "generator.width": 8,
            "train.generator_rate": 3e-3,
        }
    )
    updater = Updater(method, CPU, torch.float32)
    for seed in range(200):
        updater.step(method.stages()[1], step(seed))
    gate = Gate(
        method,
        InceptionFeatures(method.config.gate.weights, 75),
        step().sampler,
        CPU,
        torch.float32,
    )
    assert gate.decide().open
    with torch.no_grad():
        for weight in method.generators[0].parameters():
            weight += 0.3 * torch.randn_like(weight)
    assert not gate.decide().open


@pytest.mark.parametrize(
    ("shape", "stride"), [((2, 9, 12), 1), ((4, 1, 12), 2), ((9, 1), 2), ((3, 9, 12), 1)]
)
def test_thin_inputs_get_the_right_weight_gradient_in_bfloat16(shape, stride):
    torch.manual_seed(0)
    layer, inputs = conv(len(shape), 32, 32, stride=stride), torch.randn(2, 32, *shape)
    gradients = []
    for reduced in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=reduced):
            loss = layer(inputs).float().square().sum()
        gradients += torch.autograd.grad(loss, layer.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.02 * gradients[0].norm()
