"""Jobs read, matched in batches and written, all three at once and within a bound on memory."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

# A voxel of input takes about 20 bytes by the time that it is written, so this is about 4 GB.
HELD_VOXELS = 200_000_000


class Sized(Protocol):
    @property
    def voxels(self) -> int: ...


Job = TypeVar("Job")
Read = TypeVar("Read", bound=Sized)
Matched = TypeVar("Matched")
Written = TypeVar("Written")


@dataclass
class Conveyor(Generic[Job, Read, Matched, Written]):
    """Each of the `lanes` matches one batch at a time. `read` gives None for a job that is done."""

    read: Callable[[Job], Read | None]
    lanes: Sequence[Callable[[list[Read]], Sequence[Matched | Exception]]]
    write: Callable[[Job, Matched], Written]
    batch: int  # The most jobs in one batch.
    helpers: int  # Threads that read and write.
    held_voxels: int = HELD_VOXELS

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Written | Exception | None]]:
        """Each job as it ends, with what was written, what went wrong, or None if it was done."""
        # A lane keeps to one thread, since CUDA graphs and their memory belong to a thread.
        threads = [ThreadPoolExecutor(1) for _ in self.lanes]
        self._idle = deque(zip(threads, self.lanes, strict=True))
        self._waiting = deque(jobs)
        self._ready: list[tuple[Job, Read]] = []
        self._running: dict[Future, tuple[Callable, Any]] = {}
        self._held = self._reading = self._largest = 0
        self._share = min(self.batch, math.ceil(len(jobs) / len(self.lanes)))
        self._helping = ThreadPoolExecutor(self.helpers)
        try:
            while self._waiting or self._held:
                self._start_work()
                for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                    then, about = self._running.pop(future)
                    for ended in then(about, future.exception() or future.result()):
                        self._held -= 1
                        yield ended
        finally:
            for pool in (*threads, self._helping):
                pool.shutdown(wait=False, cancel_futures=True)

    def _start_work(self) -> None:
        # A batch for each lane to read, to match and to write; until the size is known, one job.
        most = 3 * self._share * len(self.lanes)
        room = min(most, max(1, self.held_voxels // self._largest)) if self._largest else 1
        while self._waiting and self._held < room:
            job = self._waiting.popleft()
            self._held, self._reading = self._held + 1, self._reading + 1
            self._running[self._helping.submit(self.read, job)] = self._was_read, job
        size = min(self._share, max(1, room // (2 * len(self.lanes))))
        while self._idle and self._ready and (len(self._ready) >= size or not self._reading):
            lane, batch, self._ready = self._idle.popleft(), self._ready[:size], self._ready[size:]
            thread, match = lane
            future = thread.submit(match, [read for _, read in batch])
            self._running[future] = self._was_matched, (lane, [job for job, _ in batch])

    def _was_read(self, job: Job, read: Read | Exception | None) -> list:
        self._reading -= 1
        if read is None or isinstance(read, Exception):
            return [(job, read)]
        self._ready.append((job, read))
        self._largest = max(self._largest, read.voxels)
        return []

    def _was_matched(self, about: tuple, outcomes: Sequence | Exception) -> list:
        lane, jobs = about
        self._idle.append(lane)
        failed = []
        each = [outcomes] * len(jobs) if isinstance(outcomes, Exception) else outcomes
        for job, outcome in zip(jobs, each, strict=True):
            if isinstance(outcome, Exception):
                failed.append((job, outcome))
            else:
                self._running[self._helping.submit(self.write, job, outcome)] = self._ended, job
        return failed

    def _ended(self, job: Job, outcome: object) -> list:
        return [(job, outcome)]
