"""Processes an iterable on threads, ahead of its consumer and within a memory budget."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

from samepix.errors import InputError
from samepix.runtime.threads import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")
Reserve = Callable[[int], None]
_SPARE_JOBS = 2  # so that a thread need not wait for the reader
_JOIN_TIMEOUT = 1.0  # seconds to wait for a reader that is blocked inside the iterable
_DECODING_BYTES, _PHOTO_BYTES = 256 << 20, 48 << 20


def decoding_budget() -> int:
    """Return how many bytes of pixels may be decoded at once: at least one photo per thread."""
    return max(_DECODING_BYTES, _PHOTO_BYTES * thread_count())


def prefetched(
    work: Callable[[Item, Reserve], Result], items: Iterable[Item], max_waiting: int, budget: int
) -> Generator[Result, None, None]:
    """Yield the result for each item, in order. Closing the generator stops its threads.

    Args:
        work: Returns an item's result. Before it allocates memory, it calls its second argument
            with the size in bytes. That call waits until the bytes fit in `decoding_budget`,
            unless this is the result that the consumer needs next.
        items: Is read on a separate thread. An exception is raised after the earlier results.
        max_waiting: How many results may wait, unless there are more threads than that.
        budget: How many bytes of results may wait before no further item is read.
    """
    process = os.getpid()
    queue = _Queue(work, max_waiting, budget)
    reader = threading.Thread(target=queue.fill, args=(items,), name="samepix-reader", daemon=True)
    try:
        reader.start()
        while (job := queue.jobs.get()) is not None:
            yield queue.result_of(job)
            if os.getpid() != process:
                raise InputError(
                    "the loop started before this process was forked, so its threads do not "
                    "exist here",
                    hint="call batches() in this process",
                )
    finally:
        # In a forked child and at exit the threads are gone, and may have left locks held.
        if os.getpid() == process and not sys.is_finalizing():
            queue.stop()
            if reader.is_alive():
                reader.join(_JOIN_TIMEOUT)


class _Job(Future[Result]):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number, self.nbytes = number, 0


class _Queue(Generic[Item, Result]):
    def __init__(
        self, work: Callable[[Item, Reserve], Result], max_waiting: int, budget: int
    ) -> None:
        threads = thread_count()
        self.jobs: SimpleQueue[_Job[Result] | None] = SimpleQueue()
        self._work, self._budget = work, budget
        self._max_unfinished = threads + _SPARE_JOBS
        self._max_waiting = max(max_waiting, self._max_unfinished)
        self._pending: SimpleQueue[tuple[Item, _Job[Result]] | None] = SimpleQueue()
        # A `ThreadPoolExecutor` accepts no more work once the main thread has ended.
        self._decoders = [
            threading.Thread(target=self._work_loop, name="samepix-decoder", daemon=True)
            for _ in range(threads)
        ]
        self._changed = threading.Condition()
        self._submitted = self._consumed = self._unfinished = 0
        self._max_reserved_bytes = decoding_budget()
        self._reserved_bytes = self._waiting_bytes = 0
        self._stopped = False

    def fill(self, items: Iterable[Item]) -> None:
        try:
            for decoder in self._decoders:
                decoder.start()
            for item in items:
                job: _Job[Result] = _Job(self._submitted)
                self._pending.put((item, job))
                self.jobs.put(job)
                with self._changed:
                    self._submitted += 1
                    self._unfinished += 1
                    self._changed.wait_for(lambda: self._stopped or self._has_room())
                    if self._stopped:
                        return
        except BaseException as error:
            failed: _Job[Result] = _Job(self._submitted)
            failed.set_exception(error)
            self.jobs.put(failed)
        finally:
            self.jobs.put(None)

    def _has_room(self) -> bool:
        return (
            self._submitted - self._consumed < self._max_waiting
            and self._unfinished < self._max_unfinished
            and self._waiting_bytes < self._budget
        )

    def _work_loop(self) -> None:
        while (pending := self._pending.get()) is not None and not self._stopped:
            self._run(*pending)
            del pending  # or an idle thread would hold its last pixels

    def _run(self, item: Item, job: _Job[Result]) -> None:
        try:
            result = self._work(item, partial(self._reserve, job))
        except BaseException as error:
            job.set_exception(error)
            return
        with self._changed:
            self._unfinished -= 1
            self._waiting_bytes += job.nbytes
            self._changed.notify_all()
        job.set_result(result)

    def _reserve(self, job: _Job[Result], nbytes: int) -> None:
        """Wait until the bytes fit. The job that the consumer needs next never waits."""

        def fits() -> bool:
            return (
                job.number == self._consumed
                or self._reserved_bytes + nbytes <= self._max_reserved_bytes
            )

        with self._changed:
            self._changed.wait_for(lambda: self._stopped or fits())
            if self._stopped:
                raise CancelledError
            self._reserved_bytes += nbytes
            job.nbytes += nbytes

    def result_of(self, job: _Job[Result]) -> Result:
        result = job.result()
        with self._changed:
            self._consumed += 1
            self._reserved_bytes -= job.nbytes
            self._waiting_bytes -= job.nbytes
            self._changed.notify_all()
        return result

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for _ in self._decoders:
            self._pending.put(None)
        for decoder in filter(threading.Thread.is_alive, self._decoders):
            decoder.join()
        while not self.jobs.empty():  # a traceback may keep this object, but not the pixels
            self.jobs.get()
