"""Time training and inference, as ratios of timings that take turns in one run."""

import copy
import itertools
import statistics
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from eager_step import EagerStep
from monai.networks.blocks import DVF2DDF
from monai.networks.nets import VoxelMorphUNet
from torch import Tensor, nn

from mdjrs.cli.process import run_command, show
from mdjrs.cli.research import add_overrides, count
from mdjrs.config.loading import build_config
from mdjrs.data.batch import Batch, Draw
from mdjrs.errors import InputError
from mdjrs.geometry.fields import integrate, resize_field, warp
from mdjrs.geometry.filters import shrink
from mdjrs.methods import MdjrsNet
from mdjrs.methods.model import Model
from mdjrs.networks.layers import set_memory_layout, set_precision
from mdjrs.registration.pipeline import align, sources_of
from mdjrs.training.bank import PairBank
from mdjrs.training.corpus import Corpus
from mdjrs.training.folder import RunFolder
from mdjrs.training.graphs import RUNS_BEFORE_CAPTURE, runner_for
from mdjrs.training.journal import peak_memory_gb
from mdjrs.training.optimisers import Optimisers, fastest_precision
from mdjrs.training.preparation import prepared_files
from mdjrs.training.ranks import Ranks
from mdjrs.training.settings import given_by_user
from mdjrs.training.step import Step

Figures = dict[str, Any]
PAIRS = 4
STEPS_A_TIMING = {"cpu": 1, "cuda": 20}  # A GPU draws the next batch while a step still runs.


def benchmark(flags: Namespace) -> Figures:
    given = given_by_user(flags.config, flags.set, {"data.pairs": flags.pairs})
    config = build_config({"size": "small"} | given | {"data.builtin_cases": (PAIRS, 1, 1)})
    feedback = config.feedback.synthetic, config.feedback.moves
    usual = config.method == "mdjrs" and feedback == ("cycle", "synthetic")
    if not (usual and config.loss.dadv and config.loss.dc):
        raise InputError("the eager step is MDJRS-Net's, with both feedback terms as by default")
    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    ranks = Ranks(0, 1, device)
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch))
        corpus = Corpus.read(config, folder)
        corpus = replace(corpus, train=corpus.train[:PAIRS])
        plan, looks = corpus.survey(config, ranks.gpu_gb)
        files = prepared_files(corpus.train, plan.data, folder.prepared, ranks)
        method, bank = MdjrsNet(plan).to(device), PairBank(files, device, mix_subjects=False)
        cpu = f"CPU, {torch.get_num_threads()} threads"
        return {
            "device": torch.cuda.get_device_name() if device.type == "cuda" else cpu,
            **joint_step(method, bank, ranks, flags.rounds),
            **against_monai(method, bank, flags.rounds),
            **inference(Model(method, looks), sources_of(corpus.val[0], device), flags.rounds),
        }


def interleaved(rounds: int, *works: Callable[[], object], repeats: int = 1) -> list[float]:
    """Median seconds, after one round to warm up."""

    def timed(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        for _ in range(repeats):
            work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / repeats

    table = [[timed(work) for work in works] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*table[1:], strict=True)]


def joint_step(method: MdjrsNet, bank: PairBank, ranks: Ranks, rounds: int) -> Figures:
    """Each step includes the drawing of its batches."""
    plan, device, numbers = method.plan, ranks.device, itertools.count()

    def trainers_step(precision: torch.dtype) -> Callable[[], object]:
        own = copy.deepcopy(method)
        set_precision(own, precision)
        set_memory_layout(own)
        optimisers, runner = (
            Optimisers(own, device, precision),
            runner_for(device, plan.train.graphs),
        )
        step = Step(own, own.stages()[-1].phases, bank, optimisers, ranks, runner)
        for _ in range(RUNS_BEFORE_CAPTURE + 1):
            step(next(numbers))
        return lambda: step(next(numbers))

    precision = fastest_precision(plan.train.precision, device)
    as_users_get_it = trainers_step(precision)
    memory_gb = peak_memory_gb(device)  # Before the other steps can raise it.
    eager, draws = EagerStep(copy.deepcopy(method)), (method.feedback_draw(), method.misaligned())
    ours, in_float32, theirs = interleaved(
        rounds,
        as_users_get_it,
        trainers_step(torch.float32),
        lambda: eager(drawn(method, bank, draws[0]), drawn(method, bank, draws[1])),
        repeats=STEPS_A_TIMING[device.type],
    )
    return {
        "precision": str(precision).removeprefix("torch."),
        "joint_step_seconds": ours,
        "eager_step_seconds": theirs,
        "joint_step_speedup": theirs / ours,
        "float32_speedup": theirs / in_float32,
        "precision_speedup": in_float32 / ours,
        "peak_memory_gb": memory_gb,
    }


def drawn(method: MdjrsNet, bank: PairBank, draw: Draw) -> Batch:
    return bank.batch(draw, np.random.default_rng(), method.plan.data, method.plan.augment)


def against_monai(method: MdjrsNet, bank: PairBank, rounds: int) -> Figures:
    """Forward and backward, in float32. MONAI's VoxelMorph gets our parameter count, our memory
    layout and the resolution at which our finest network runs."""
    registrar, settings = copy.deepcopy(method.registrar), method.plan.registrar
    set_memory_layout(registrar)
    batch = drawn(method, bank, method.registrar_draw("warp"))
    moving, fixed = batch.partners.joined(), batch.images.joined()
    dims, exponential = settings.dims, DVF2DDF(settings.squarings)

    def size(network: nn.Module) -> int:
        return sum(parameter.numel() for parameter in network.parameters())

    def voxelmorph(width: int) -> nn.Module:
        unet = VoxelMorphUNet(dims, 2, 2 * width, (width, *[2 * width] * 5), (width, width))
        layout = torch.channels_last if dims == 2 else torch.channels_last_3d
        return unet.to(fixed.device, memory_format=layout)

    rival = min(map(voxelmorph, range(4, 64, 2)), key=lambda n: abs(size(n) - size(registrar)))
    pair = shrink(torch.cat([moving, fixed], 1), settings.stride)
    # Its three halvings need sides that divide by 8.
    padding = [gap for side in reversed(pair.shape[2:]) for gap in (0, -side % 8)]

    def their_field() -> Tensor:
        velocity = rival(nn.functional.pad(pair, padding))[..., *map(slice, pair.shape[2:])]
        return resize_field(exponential(velocity), fixed.shape[2:])

    velocity = torch.randn_like(fixed.expand(-1, dims, *fixed.shape[2:])).requires_grad_()
    ours, theirs, our_integral, their_integral = interleaved(
        rounds,
        lambda: warp(moving, registrar(moving, fixed)).sum().backward(),
        lambda: warp(moving, their_field()).sum().backward(),
        lambda: integrate(velocity, settings.squarings).sum().backward(),
        lambda: exponential(velocity).sum().backward(),
    )
    return {
        "registrar_parameters": size(registrar),
        "voxelmorph_parameters": size(rival),
        "registrar_speedup": theirs / ours,
        "integration_speedup": their_integral / our_integral,
    }


def inference(model: Model, pair: tuple, rounds: int) -> Figures:
    moving, fixed = pair
    network, whole, plain = interleaved(
        min(rounds, 3),
        lambda: align(moving, fixed, model, stop_after="network"),
        lambda: align(moving, fixed, model),
        lambda: align(moving, fixed),
    )
    return {
        "inference_network_seconds": network,
        "inference_seconds": whole,
        "inference_no_model_seconds": plain,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", help="a YAML file, or a named config such as 'paper'")
    parser.add_argument("--pairs", type=Path, help="time on these scans (default: the phantom)")
    add_overrides(parser)
    parser.add_argument("--rounds", type=count, default=7, help="timings to take the median of")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    flags = parser.parse_args(arguments)
    run_command(lambda: show(benchmark(flags), flags.json))


if __name__ == "__main__":
    main()
