"""Works through an iterable on threads, ahead of its consumer and within a budget."""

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
_PATIENCE = 1.0  # seconds, for a reader that is blocked inside the iterable
_DECODING_BYTES, _PHOTO_BYTES = 256 << 20, 48 << 20


def decoding_budget() -> int:
    """Return how many bytes of pixels may be decoded at once: a phone's photo for each thread."""
    return max(_DECODING_BYTES, _PHOTO_BYTES * thread_count())


def ahead(
    work: Callable[[Item, Reserve], Result], items: Iterable[Item], most: int, budget: int
) -> Generator[Result, None, None]:
    """The result for each item, in order. Closing the generator stops its threads.

    Args:
        work: Gives an item's result. Before it takes memory, it calls its second argument with the
            bytes, which waits until they fit `decoding_budget`, unless its result is the next.
        items: Read on one thread of its own. An error comes after the results before it.
        most: How many results may wait, unless there are more threads than that.
        budget: How many bytes of results may wait before no further item is read.
    """
    process = os.getpid()
    queue = _Queue(work, most, budget)
    reader = threading.Thread(target=queue.fill, args=(items,), name="samepix-reader", daemon=True)
    try:
        reader.start()
        while (job := queue.jobs.get()) is not None:
            yield queue.result_of(job)
            if os.getpid() != process:
                raise InputError(
                    "the loop was begun before this process was forked, and its threads stayed "
                    "behind",
                    hint="call batches() in this process",
                )
    finally:
        # In a forked child and at exit the threads are gone, and may have left locks taken.
        if os.getpid() == process and not sys.is_finalizing():
            queue.stop()
            if reader.is_alive():
                reader.join(_PATIENCE)


class _Job(Future[Result]):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number, self.nbytes = number, 0


class _Queue(Generic[Item, Result]):
    def __init__(self, work: Callable[[Item, Reserve], Result], most: int, budget: int) -> None:
        threads = thread_count()
        self.jobs: SimpleQueue[_Job[Result] | None] = SimpleQueue()
        self._work, self._budget = work, budget
        self._most_unfinished = threads + _SPARE_JOBS
        self._most_waiting = max(most, self._most_unfinished)
        self._pending: SimpleQueue[tuple[Item, _Job[Result]] | None] = SimpleQueue()
        # A `ThreadPoolExecutor` takes no more work once the main thread has ended.
        self._decoders = [
            threading.Thread(target=self._serve, name="samepix-decoder", daemon=True)
            for _ in range(threads)
        ]
        self._changed = threading.Condition()
        self._given = self._taken = self._unfinished = 0
        self._ceiling = decoding_budget()
        self._reserved_bytes = self._waiting_bytes = 0
        self._stopped = False

    def fill(self, items: Iterable[Item]) -> None:
        try:
            for decoder in self._decoders:
                decoder.start()
            for item in items:
                job: _Job[Result] = _Job(self._given)
                self._pending.put((item, job))
                self.jobs.put(job)
                with self._changed:
                    self._given += 1
                    self._unfinished += 1
                    self._changed.wait_for(lambda: self._stopped or self._has_room())
                    if self._stopped:
                        return
        except BaseException as error:
            failed: _Job[Result] = _Job(self._given)
            failed.set_exception(error)
            self.jobs.put(failed)
        finally:
            self.jobs.put(None)

    def _has_room(self) -> bool:
        return (
            self._given - self._taken < self._most_waiting
            and self._unfinished < self._most_unfinished
            and self._waiting_bytes < self._budget
        )

    def _serve(self) -> None:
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
        """The job that the consumer needs next never waits, however large it is."""

        def fits() -> bool:
            return job.number == self._taken or self._reserved_bytes + nbytes <= self._ceiling

        with self._changed:
            self._changed.wait_for(lambda: self._stopped or fits())
            if self._stopped:
                raise CancelledError
            self._reserved_bytes += nbytes
            job.nbytes += nbytes

    def result_of(self, job: _Job[Result]) -> Result:
        result = job.result()
        with self._changed:
            self._taken += 1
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
