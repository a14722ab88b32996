"""The threads that share a call's work: kernels, decoding and staging."""

import math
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
    """Work that worker threads may join until it is closed. Each holds one lock while it runs.

    It uses only plain locks, since Ctrl-C can leave the Python-level locks of a `Future` held.
    """

    def __init__(self, work: Callable[[], Any], workers: int) -> None:
        self._work: Callable[[], Any] | None = work
        self.locks = [threading.Lock() for _ in range(workers)]
        self.errors: list[BaseException] = []

    def join(self, slot: int) -> None:
        with self.locks[slot]:
            try:
                if (work := self._work) is not None:
                    work()
            except BaseException as error:
                self.errors.append(error)
            work = None  # before the caller resumes, so that what it drops is freed at once

    def close(self) -> None:
        """Wait for the workers that have joined."""
        self._work = None
        for lock in self.locks:
            with lock:
                pass

    def close_uninterruptibly(self) -> None:
        """Close the job despite any interruptions, since workers write to the caller's memory."""
        while True:
            with suppress(BaseException):
                return self.close()


class _Workers:
    def __init__(self) -> None:
        self.requested: int | None = None
        self.default: int | None = None
        self._queue: SimpleQueue[tuple[_Job, int]] = SimpleQueue()
        self._started = 0

    def submit(self, job: _Job) -> None:
        # If the system allows no more threads, the existing ones do all the work.
        with suppress(RuntimeError):
            while self._started < len(job.locks):
                # Daemons: a `ThreadPoolExecutor` interrupted as it starts a thread hangs at exit.
                threading.Thread(target=self._serve, name="samepix", daemon=True).start()
                self._started += 1
        for slot in range(min(len(job.locks), self._started)):
            self._queue.put((job, slot))

    def _serve(self) -> None:
        while True:
            _Job.join(*self._queue.get())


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

    Examples:
        >>> sp.set_threads(2)
        >>> sp.set_threads(None)
    """
    if n is not None and (type(n) is not int or not 1 <= n <= _MAX_THREADS):
        raise InputError(f"set_threads takes an integer from 1 to {_MAX_THREADS}, not {n!r}")
    _workers.requested = n


def thread_count() -> int:
    if _workers.default is None:
        processes = sys.modules.get("multiprocessing.process")  # its children all have it loaded
        _workers.default = 1 if processes and processes.parent_process() else _usable_cores()
    return _workers.requested or _workers.default


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A container sees every core of its host, and is throttled when it exceeds its quota.
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores or 1, math.ceil(quota / period))
    return cores or 1


def on_threads(work: Callable[[], Any], threads: int) -> None:
    """Call ``work`` on this thread and ``threads - 1`` others. Each call claims its own share.

    No thread is still running it when this returns or raises.
    """
    job = _Job(work, threads - 1)
    try:
        _workers.submit(job)
        work()
        job.close()
    except BaseException:
        job.close_uninterruptibly()
        raise
    if job.errors:
        raise job.errors[0]


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return ``function(item)`` for each item, using threads. The earliest error is raised."""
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
