"""The processes of one run. With plain `python` there is one, and nothing is sent."""

import io
import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from mdjrs.errors import InputError

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")
THREADS_CHOSEN = "MDJRS_THREADS_CHOSEN"  # Set where OMP_NUM_THREADS=1 is meant, and not torchrun's.
TORCHRUN_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
SRUN_NAMES = ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID")


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def gpu_gb(self) -> float:
        on_gpu = self.device.type == "cuda"
        return torch.cuda.get_device_properties(self.device).total_memory / 1e9 if on_gpu else 0

    def averaging(self, loss: nn.Module) -> nn.Module:
        """The same module, whose weights get the mean of all ranks' gradients."""
        return DistributedDataParallel(loss) if dist.is_initialized() else loss

    def largest(self, *values: float) -> list[float]:
        """Agree on numbers, on the CPU so that no GPU has to wait."""
        agreed = torch.tensor(values, dtype=torch.float64)
        if self.count > 1:
            dist.all_reduce(agreed, dist.ReduceOp.MAX)
        return agreed.tolist()

    def gather(self, value: Result) -> list[Result]:
        """Tensors arrive on the CPU. A plain pickle would put each back on its sender's GPU."""
        if self.count == 1:
            return [value]
        packed = io.BytesIO()
        torch.save(value, packed)
        parcels: list[Any] = [None] * self.count
        dist.all_gather_object(parcels, packed.getvalue())
        return [torch.load(io.BytesIO(parcel), "cpu", weights_only=False) for parcel in parcels]

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Share the items out. Every rank gets every result, or the same error."""
        outcome: list[Result] | Exception
        try:
            outcome = [work(item) for item in items[self.rank :: self.count]]
        except (InputError, OSError) as error:
            outcome = error
        results: list[Any] = [None] * len(items)
        for rank, share in enumerate(self.gather(outcome)):
            if isinstance(share, Exception):
                raise share
            results[rank :: self.count] = share
        return results

    def lead(self, work: Callable[[], Result]) -> Result:
        """Run on the first rank alone, and give all its result."""
        return self.map(lambda _: work(), [None])[0]


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    rank, count, local_rank = _place_in_job()
    local_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    gpus, threads = torch.cuda.device_count(), torch.get_num_threads()
    # Slurm may show each task one GPU of its own, which is then number 0 in all of them.
    ranks = Ranks(rank, count, torch.device(f"cuda:{local_rank % gpus}" if gpus else "cpu"))
    if count == 1 and gpus > 1:
        log.warning(
            "One of %d GPUs is in use. To use them all:\n  %s", gpus, launch_command(gpus, sys.argv)
        )
    if gpus:
        torch.cuda.set_device(ranks.device)
    # torchrun leaves each rank one thread, however many cores there are.
    if local_count > 1 and threads == 1 and THREADS_CHOSEN not in os.environ:
        torch.set_num_threads(max(1, usable_cores() // local_count))
    joins = count > 1 and not dist.is_initialized()
    if joins:
        # A rank that dies closes its sockets, which ends the others at once. The timeout
        # only has to outlast the first rank's check of a large data set.
        backend = "cpu:gloo,cuda:nccl" if gpus else "gloo"
        dist.init_process_group(backend, timeout=timedelta(hours=2), world_size=count, rank=rank)
    try:
        if gpus:
            card = str(torch.cuda.get_device_properties(ranks.device).uuid)
            require_a_gpu_each(ranks.gather(card))
        yield ranks
    finally:
        torch.set_num_threads(threads)
        if joins:
            dist.destroy_process_group()


def _place_in_job() -> tuple[int, int, int]:
    """The rank, the number of ranks and the rank on this node, from torchrun or else from srun."""
    by_srun = "RANK" not in os.environ and {"MASTER_ADDR", "SLURM_STEP_ID"} <= os.environ.keys()
    rank, count, local_rank = SRUN_NAMES if by_srun else TORCHRUN_NAMES
    given = os.environ.get
    return int(given(rank, 0)), int(given(count, 1)), int(given(local_rank, 0))


def require_a_gpu_each(cards: Sequence[str]) -> None:
    """NCCL cannot serve two ranks on one card."""
    if len(set(cards)) < len(cards):
        raise InputError(
            f"{len(cards)} ranks were started on {len(set(cards))} GPUs; "
            "set --nproc-per-node to the number of GPUs on each node"
        )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def launch_command(ranks: int, argv: Sequence[str]) -> str:
    program = ["-m", "mdjrs"] if list(argv[1:2]) == ["train"] else [argv[0]]
    return shlex.join(["torchrun", "--nproc-per-node", str(ranks), *program, *argv[1:]])
