"""Speed as ratios, each from timings that take turns in one run."""

import copy
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.networks.blocks import DVF2DDF
from monai.networks.nets import VoxelMorph, VoxelMorphUNet
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from mdjrs.config.schema import Config
from mdjrs.data.sampler import Sampler
from mdjrs.errors import InputError
from mdjrs.geometry.fields import integrate, warp
from mdjrs.methods.base import Step
from mdjrs.methods.mdjrs_net import MdjrsNet
from mdjrs.methods.model import Model
from mdjrs.networks.layers import set_precision
from mdjrs.registration.pipeline import align, sources_of
from mdjrs.studies.plain_step import PlainStep
from mdjrs.training.corpus import Corpus
from mdjrs.training.folder import RunFolder
from mdjrs.training.ranks import Ranks
from mdjrs.training.updates import Updater, fastest_precision

Figures = dict[str, Any]


def run_benchmark(config: Config, rounds: int) -> Figures:
    if (
        config.method != "mdjrs"
        or (config.feedback.synthetic, config.feedback.moves) != ("cycle", "synthetic")
        or not (config.loss.dadv and config.loss.dc)
    ):
        raise InputError(
            "the plain step is MDJRS-Net's, with both feedback terms in their default form"
        )
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    precision, ranks = fastest_precision(config.train.precision, device), Ranks(0, 1, device)
    with tempfile.TemporaryDirectory() as scratch:
        config = config.model_copy(deep=True)
        config.data.builtin_cases = (4, 1, 1)
        folder = RunFolder(Path(scratch))
        corpus = Corpus.read(config, folder)
        del corpus.train[4:]
        config, domains = corpus.survey(config)
        sampler = corpus.sampler(config, folder.prepared, ranks)
        model = Model(MdjrsNet(config).to(device), domains)
        pair = sources_of(corpus.val[0], device)
        figures = {
            "device": torch.cuda.get_device_name()
            if device.type == "cuda"
            else f"CPU, {torch.get_num_threads()} threads",
            "precision": str(precision).removeprefix("torch."),
            **_joint_step(model, sampler, ranks, precision, rounds),
            **_against_monai(model, sampler, rounds),
        }
    network, whole, plain = _interleave(
        rounds,
        lambda: align(*pair, model, stop_after="network"),
        lambda: align(*pair, model),
        lambda: align(*pair),
    )
    return figures | {
        "inference_network_seconds": network,
        "inference_seconds": whole,
        "inference_no_model_seconds": plain,
    }


def _interleave(rounds: int, *works: Callable[[], object]) -> list[float]:
    """Median seconds, after one round to warm up."""

    def timed(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter() - started

    table = [[timed(work) for work in works] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*table[1:], strict=True)]


def _peak_memory_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )


def _joint_step(
    model: Model, sampler: Sampler, ranks: Ranks, precision: torch.dtype, rounds: int
) -> Figures:
    method = model.method
    assert isinstance(method, MdjrsNet)
    plain = PlainStep(copy.deepcopy(method))
    set_precision(method, precision)
    updater, joint = Updater(method, ranks, precision), method.stages()[-1]

    def step() -> Step:
        return Step(model.config, sampler, np.random.default_rng(0))

    for _ in range(2):
        updater.step(joint, step())
    memory_gb = _peak_memory_gb(ranks.device)  # Before the plain step can raise it.
    with FlopCounterMode(display=False) as counter:
        updater.step(joint, step())
    side = 8192 if ranks.device.type == "cuda" else 1536
    square = torch.randn(side, side, device=ranks.device, dtype=precision)
    ours, theirs, multiply = _interleave(
        rounds, lambda: updater.step(joint, step()), lambda: plain(step()), lambda: square @ square
    )
    return {
        "joint_step_seconds": ours,
        "plain_step_seconds": theirs,
        "joint_step_speedup": theirs / ours,
        "peak_memory_gb": memory_gb,
        "matmul_rate_share": (counter.get_total_flops() / ours) / (2 * side**3 / multiply),
    }


def _against_monai(model: Model, sampler: Sampler, rounds: int) -> Figures:
    """Forward and backward, on one batch. MONAI's width is set to match our parameters."""
    registrar = model.method.get_submodule("registrar").requires_grad_()
    batch = Step(model.config, sampler, np.random.default_rng(0)).registrar_batch("warp")
    moving, fixed = batch.partners.flatten(0, 1), batch.images.flatten(0, 1)
    dims, steps = fixed.ndim - 2, model.config.registrar.squarings

    def size(network: nn.Module) -> int:
        return sum(parameter.numel() for parameter in network.parameters())

    def voxelmorph(width: int) -> nn.Module:
        unet = VoxelMorphUNet(dims, 2, 2 * width, (width, *[2 * width] * 5), (width, width))
        return VoxelMorph(unet, steps, half_res=dims == 3, spatial_dims=dims)  # Not offered in 2D.

    rival = min(
        map(voxelmorph, range(4, 64, 2)), key=lambda network: abs(size(network) - size(registrar))
    ).to(fixed.device)
    velocity = torch.randn(
        len(fixed), dims, *fixed.shape[2:], device=fixed.device, requires_grad=True
    )
    exponential = DVF2DDF(steps)
    ours, theirs, our_integral, their_integral = _interleave(
        rounds,
        lambda: warp(moving, registrar(moving, fixed)).sum().backward(),
        lambda: rival(moving, fixed)[0].sum().backward(),
        lambda: integrate(velocity, steps).sum().backward(),
        lambda: exponential(velocity).sum().backward(),
    )
    return {
        "registrar_parameters": size(registrar),
        "voxelmorph_parameters": size(rival),
        "registrar_speedup": theirs / ours,
        "integration_speedup": their_integral / our_integral,
    }
