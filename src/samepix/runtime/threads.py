"""The threads that share a call's work: kernels, decoding and staging."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from samepix.errors import InputError
from samepix.runtime.fork_safety import in_each_child

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_THREADS = 1024
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class _Job:
    """Work that helpers may join until it is closed.

    It has only plain locks: Ctrl-C can leave those of a `Future`, written in Python, held for good.
    """

    def __init__(self, work: Callable[[], Any], helpers: int) -> None:
        self._work: Callable[[], Any] | None = work
        self.seats = [threading.Lock() for _ in range(helpers)]
        self.errors: list[BaseException] = []

    def join(self, seat: int) -> None:
        with self.seats[seat]:
            try:
                if (work := self._work) is not None:
                    work()
            except BaseException as error:
                self.errors.append(error)
            work = None  # before the caller goes on, so that what it drops is freed at once

    def close(self) -> None:
        """Wait for the helpers that have joined."""
        self._work = None
        for seat in self.seats:
            with seat:
                pass

    def abandon(self) -> None:
        """`close`, however often it is interrupted: the helpers write to the caller's memory."""
        while True:
            with suppress(BaseException):
                return self.close()


class _Workers:
    def __init__(self) -> None:
        self.chosen: int | None = None
        self.default: int | None = None
        self._seats: SimpleQueue[tuple[_Job, int]] = SimpleQueue()
        self._started = 0

    def offer(self, job: _Job) -> None:
        # Where the system allows no more threads, those that there are do all the work.
        with suppress(RuntimeError):
            while self._started < len(job.seats):
                # Daemons: a `ThreadPoolExecutor` interrupted as it starts a thread hangs at exit.
                threading.Thread(target=self._serve, name="samepix", daemon=True).start()
                self._started += 1
        for seat in range(min(len(job.seats), self._started)):
            self._seats.put((job, seat))

    def _serve(self) -> None:
        while True:
            _Job.join(*self._seats.get())


_workers = _Workers()


def _after_fork() -> None:
    global _workers
    _workers = _Workers()
    _workers.default = 1


in_each_child(_after_fork)


def set_threads(n: int | None) -> None:
    """Set how many threads each call may use.

    None restores the default: the usable cores, or 1 in a child process such as a data loader's
    worker. A forked child starts from that default too.
    """
    if n is not None and (type(n) is not int or not 1 <= n <= _MAX_THREADS):
        raise InputError(f"set_threads takes an integer from 1 to {_MAX_THREADS}, not {n!r}")
    _workers.chosen = n


def thread_count() -> int:
    if _workers.default is None:
        processes = sys.modules.get("multiprocessing.process")  # its children all have it loaded
        _workers.default = 1 if processes and processes.parent_process() else _usable_cores()
    return _workers.chosen or _workers.default


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A container sees every core of its host, and is stalled whenever it outruns its quota.
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores or 1, -(-quota // period))
    return cores or 1


def on_threads(work: Callable[[], Any], threads: int) -> None:
    """Run ``work``, which claims its own share, here and on ``threads - 1`` other threads.

    No thread is still inside it when this returns or raises.
    """
    job = _Job(work, threads - 1)
    try:
        _workers.offer(job)
        work()
        job.close()
    except BaseException:
        job.abandon()
        raise
    if job.errors:
        raise job.errors[0]


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[function(item) for item in items]`` on threads. The earliest item's error is raised."""
    threads = min(thread_count(), len(items))
    if threads <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    unclaimed = iter(range(len(items)))

    def work() -> None:
        for index in unclaimed:
            try:
                results[index] = function(items[index])
            except Exception as error:
                errors[index] = error
            except BaseException as interruption:
                errors[-1] = interruption
                raise
            if errors:
                return

    on_threads(work, threads)
    if errors:
        raise errors[min(errors)]
    return results
