from dataclasses import replace

import numpy as np
import pytest
import torch

from mdjrs.data.synthetic.phantom import phantom
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.transform import resample
from mdjrs.registration.request import Options, Request
from mdjrs.registration.result import register_scans

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda")


def results(requests, device, options=None):
    found = register_scans(requests, options=options, device=device)
    for result in found:
        if isinstance(result, Exception):
            raise result
    return found


def gap_mm(a, b):
    return np.median(np.linalg.norm(a.vectors_mm - b.vectors_mm, axis=-1))


@pytest.mark.parametrize("shape", [(96, 96), (32, 48, 48)], ids=["2d", "3d"])
def test_a_batch_on_a_gpu_agrees_with_single_pairs_on_the_cpu(shape):
    requests = [Request(pair.moving, pair.fixed) for pair in (phantom(s, shape) for s in range(4))]
    for gpu, cpu in zip(results(requests, GPU), results(requests, None), strict=True):
        assert gpu.transform.device.type == "cuda"
        assert gap_mm(gpu, cpu) < 0.5
        assert (gpu.verdict, gpu.folds) == (cpu.verdict, 0)


@pytest.mark.parametrize("kind", ["rigid", "deformable"])
def test_masks_and_labels_work_on_a_gpu(kind):
    pair = phantom(0, (32, 48, 48))
    mask = Scan((pair.fixed.array > 40).astype(np.uint8), pair.fixed.grid)
    requests = [Request(pair.moving, pair.fixed, None, mask, pair.moving_labels, pair.fixed_labels)]
    (gpu,), (cpu,) = (results(requests, device, Options(transform=kind)) for device in (GPU, None))
    assert gap_mm(gpu, cpu) < 0.5


def test_the_outputs_computed_on_a_gpu_are_the_cpu_s():
    pair = phantom(1, (32, 48, 48))
    ((found,), grid) = results([Request(pair.moving, pair.fixed)], GPU), pair.fixed.grid
    on_cpu = replace(
        found.transform, flow=replace(found.transform.flow, field=found.transform.flow.field.cpu())
    )
    moved, inverse = (
        [work(transform) for transform in (found.transform, on_cpu)]
        for work in (
            lambda t: resample(pair.moving, grid, t).array,
            lambda t: t.inverse().vectors_mm(grid),
        )
    )
    assert np.mean(np.abs(moved[0] - moved[1]) < 1) > 0.999
    assert np.median(np.abs(inverse[0] - inverse[1])) < 0.01
