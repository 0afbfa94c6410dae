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
from torch import Tensor

from mdjrs.errors import InputError

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def average(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
            values /= self.count
        return values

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
    rank, count = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    local_rank, local_count = (
        int(os.environ.get("LOCAL_RANK", 0)),
        int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
    )
    gpus, threads = torch.cuda.device_count(), torch.get_num_threads()
    device = torch.device("cuda", local_rank) if gpus else torch.device("cpu")
    if 0 < gpus < local_count:
        raise InputError(
            f"{local_count} ranks were started on {gpus} GPUs; pass --nproc-per-node {gpus}"
        )
    if count == 1 and gpus > 1:
        log.warning(
            "One of %d GPUs is in use. To use them all:\n  %s", gpus, launch_command(gpus, sys.argv)
        )
    if gpus:
        torch.cuda.set_device(device)
    if local_count > 1:  # torchrun leaves each rank one thread, however many cores there are.
        torch.set_num_threads(max(threads, usable_cores() // local_count))
    if count > 1:
        # A rank that dies closes its sockets, which ends the others at once. The timeout
        # only has to outlast the first rank's check of a large data set.
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if gpus else "gloo", timeout=timedelta(hours=2)
        )
    try:
        yield Ranks(rank, count, device)
    finally:
        torch.set_num_threads(threads)
        if count > 1:
            dist.destroy_process_group()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def launch_command(ranks: int, argv: Sequence[str]) -> str:
    program = ["-m", "mdjrs"] if list(argv[1:2]) == ["train"] else [argv[0]]
    return shlex.join(["torchrun", "--nproc-per-node", str(ranks), *program, *argv[1:]])
