import json
import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, TINY, TORCHRUN, as_flags, metrics, same_weights, wait_for_stage

from mdjrs.errors import InputError
from mdjrs.training.ranks import launch_command, require_a_gpu_each

SCRIPT = ROOT / "experiments/joint_train.py"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_two_ranks_draw_their_own_batches_and_end_with_equal_weights(slices, tmp_path):
    settings = TINY | {"gate.mode": "adaptive", "gate.every_steps": 1, "train.steps": 16}
    flags = ["--pairs", slices, "--run-dir", tmp_path, *as_flags(settings)]
    subprocess.run([*TORCHRUN, ROOT / "tests/rank_worker.py", *flags], check=True)
    assert {row["gate/open"] for row in metrics(tmp_path) if "gate/open" in row} == {0, 1}
    a, b = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert same_weights(a["weights"], b["weights"])
    assert len(a["batches"]) == 16
    assert not any(map(torch.equal, a["batches"], b["batches"]))
    assert all(a["wrapped"])
    assert not torch.allclose(a["own"], b["own"])
    assert torch.allclose(a["averaged"], (a["own"] + b["own"]) / 2, atol=1e-6)
    assert "synthesis_fid" in json.loads((tmp_path / "summary.json").read_text())


def as_two_nodes(port, rank):
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--local-addr=127.0.0.1"]
    return ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", *meeting], {}


def as_two_slurm_tasks(port, rank):
    task = {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "2", "SLURM_PROCID": str(rank)}
    return [], task | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}


@pytest.mark.parametrize("launcher", [as_two_nodes, as_two_slurm_tasks])
def test_separately_launched_processes_train_one_run(slices, tmp_path, launcher):
    port, flags = free_port(), ["--pairs", slices, "--run-dir", tmp_path, *as_flags(TINY)]
    jobs = []
    for rank in (0, 1):
        program, variables = launcher(port, rank)
        environment = os.environ | variables | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        jobs.append(subprocess.Popen([sys.executable, *program, SCRIPT, *flags], env=environment))
    try:
        assert [job.wait(timeout=600) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.terminate()
    assert len(torch.load(tmp_path / "checkpoint.pt")["memories"]) == 2
    assert (tmp_path / "report.html").exists()


def test_the_job_ends_when_one_rank_dies(slices, tmp_path):
    flags = ["--pairs", slices, "--run-dir", tmp_path, *as_flags(TINY | {"train.steps": 10**6})]
    with subprocess.Popen([*TORCHRUN, SCRIPT, *flags]) as job:
        try:
            wait_for_stage(tmp_path, "pretrain", job)
            ranks = subprocess.check_output(["pgrep", "-P", str(job.pid)], text=True).split()
            os.kill(int(ranks[-1]), signal.SIGKILL)
            assert job.wait(timeout=120) != 0
        finally:
            job.terminate()


def test_ranks_may_each_see_one_gpu_but_not_the_same_one():
    require_a_gpu_each(["GPU-a", "GPU-b"])
    with pytest.raises(InputError, match="2 ranks were started on 1 GPUs"):
        require_a_gpu_each(["GPU-a", "GPU-a"])


def test_the_command_for_all_gpus_keeps_its_arguments_whole():
    command = launch_command(4, ["joint_train.py", "--pairs", "my data; x.csv"])
    assert command == "torchrun --nproc-per-node 4 joint_train.py --pairs 'my data; x.csv'"
