"""A CUDA graph replays kernels and runs no Python. These tests hold each step to that, on a CPU."""

from dataclasses import replace

import pytest
import torch
from helpers import same_weights
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from mdjrs.methods.catalogue import METHODS
from mdjrs.training.graphs import RUNS_BEFORE_CAPTURE, Eager

READS_BACK = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}
FROM_HOST = {"lift_fresh"}
EVERY_LOSS = {
    f"loss.{name}": 0.1
    for name in ("local_ncc", "ssd", "mind", "mutual_information", "diffusion", "total_variation")
} | {
    "loss.curvature": 0.1,
    "loss.sigma_1": 1,
    "loss.identity": 1,
    "loss.auto_sigma_p": True,
    "loss.dice": 1,
}
PUBLISHED = {"generator.norm": "instance", "generator.waves": 0, "data.align": "translation"}
VARIANTS = [
    *({"method": name} for name in METHODS),
    EVERY_LOSS | {"feedback.real_pair": "subjects", "train.precision": "float16"},
    PUBLISHED | {"registrar.dims": 2, "registrar.backbone": "unet", "loss.cauchy_riemann": 1},
]


class Tape(TorchDispatchMode):
    """Records every kernel, with its arguments and results."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert kernel.overloadpacket.__name__ not in READS_BACK | FROM_HOST, f"{kernel} is used"
        results = kernel(*args, **(kwargs or {}))
        self.calls.append((kernel, args, kwargs or {}, results))
        return results

    def outline(self):
        """The kernels with their shapes and numbers, and the address of each outside tensor."""
        made, lines = set(), []

        def described(value):
            if not isinstance(value, torch.Tensor):
                return value
            storage = value.untyped_storage().data_ptr()
            return value.shape, value.dtype, None if storage in made else value.data_ptr()

        for kernel, args, kwargs, results in self.calls:
            lines.append((kernel, list(map(described, tree_leaves((args, kwargs))))))
            if not any(result.alias_info for result in kernel._schema.returns):
                tensors = [t for t in tree_leaves(results) if isinstance(t, torch.Tensor)]
                made |= {tensor.untyped_storage().data_ptr() for tensor in tensors}
        return lines


class NoConversions(TorchFunctionMode):
    """On a CPU these reach no kernel, and on a GPU they wait for it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in {"tolist", "numpy", "cpu", "__array__"}, function
        return function(*args, **(kwargs or {}))


class Checked(Eager):
    """Runs each body twice once it is warm, and fails unless one graph could serve both."""

    def __init__(self):
        self.warm = False

    def run(self, key, body):
        if not self.warm:
            return body()
        with NoConversions(), Tape() as first:
            body()
        with Tape() as second:
            output = body()
        assert first.outline() == second.outline()
        return output


def check_step(trainer, phases):
    trainer.runner = Checked()
    step = trainer.new_step(phases)
    step(0)
    trainer.runner.warm = True
    return step(1)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("settings", VARIANTS, ids=lambda s: s.get("method", next(iter(s))))
def test_every_step_is_fit_for_capture(build, slices, volumes, settings, dims):
    trainer = build(settings, volumes if dims == 3 else slices)
    for stage in trainer.stages:
        assert check_step(trainer, stage.phases)


@pytest.mark.parametrize(
    "fault",
    [
        lambda loss, notes: loss * loss.item(),
        lambda loss, notes: loss * loss.detach().numpy().sum(),
        lambda loss, notes: loss * torch.tensor([1.0, 2.0]).sum(),
        lambda loss, notes: notes.append(1) or loss * len(notes),
        lambda loss, notes: notes.append(notes[-1] + 1) or loss * notes[-1],
    ],
    ids=["item", "numpy", "host data", "a changing number", "state that moves"],
)
def test_the_check_catches_a_step_that_a_graph_would_get_wrong(build, fault):
    trainer, notes = build({"method": "registrar"}), [torch.ones(())]
    (phase,) = trainer.stages[0].phases
    unfit = replace(
        phase, losses=lambda batch: {"a": (1, fault(phase.losses(batch)["ncc"][1], notes))}
    )
    with pytest.raises(AssertionError):
        check_step(trainer, (unfit,))


class Replayed(Eager):
    """Does on a CPU what a graph does: the recorded kernels again, into the same outputs."""

    def __init__(self):
        self.runs, self.tapes = {}, {}

    def run(self, key, body):
        self.runs[key] = self.runs.get(key, 0) + 1
        if self.runs[key] <= RUNS_BEFORE_CAPTURE:
            return body()
        if key not in self.tapes:
            with Tape() as tape:
                self.tapes[key] = tape, body()
            return self.tapes[key][1]
        tape, output = self.tapes[key]
        with torch.no_grad():
            for kernel, args, kwargs, results in tape.calls:
                again = kernel(*args, **kwargs)
                if not any(result.alias_info for result in kernel._schema.returns):
                    tree_map(lambda old, new: old is None or old.data.copy_(new), results, again)
        return output


def test_replayed_kernels_train_exactly_as_python_does(build):
    weights = []
    for runner in (Eager(), Replayed()):
        trainer = build({"loss.auto_sigma_p": True})
        trainer.runner = runner
        step = trainer.new_step(trainer.stages[-1].phases)
        for number in range(RUNS_BEFORE_CAPTURE + 4):
            step(number, rate_factor=1 / (number + 1))
        weights.append(trainer.method.state_dict())
    assert same_weights(*weights)


@pytest.mark.parametrize("name", METHODS)
def test_a_step_makes_every_tensor_on_its_own_device(build, volumes, name):
    """The meta device stands in for a GPU: it refuses to mix with the host's tensors."""
    trainer = build({"method": name}, volumes)
    steps = [trainer.new_step(stage.phases) for stage in trainer.stages]
    trainer.method.to("meta")
    for step in steps:
        step.load(0)
        for phase in step.phases:
            cuts = step.buffers.get(phase, {})
            cuts |= {role: cut.to("meta") for role, cut in cuts.items()}
            step.evaluated[phase] = step.body(phase)
            assert all(gradient.is_meta for gradient in step.evaluated[phase].gradients)
