import json

import benchmark
import pytest
from helpers import TINY, as_flags


def test_the_benchmark_prints_one_line_of_figures(slices, capsys):
    benchmark.main(["--json", "--rounds", "1", "--pairs", str(slices), *as_flags(TINY)])
    figures = json.loads(capsys.readouterr().out)
    assert {"joint_step_speedup", "float32_speedup", "precision_speedup"} <= figures.keys()
    assert figures["voxelmorph_parameters"] == pytest.approx(figures["registrar_parameters"], 0.5)


def test_the_baseline_runs_each_generator_as_often_as_the_trainer_does(build):
    trainer, passes = build(), []
    method = trainer.method
    for generator in method.generators:
        generator.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0])))
    step = trainer.new_step(trainer.stages[-1].phases)
    step(0)
    ours, passes[:] = list(passes), []
    painting, _, registering = step.evaluated.values()
    benchmark.EagerStep(method)(painting.batch, registering.batch)
    assert passes == ours
    assert len(ours) == 6
