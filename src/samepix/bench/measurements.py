"""Checks and times candidates. Their calls are interleaved in short bursts."""

import random
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from samepix.bench.candidates import Candidate
from samepix.bench.inputs import InputPool
from samepix.bench.results import Timing
from samepix.core.dtypes import Array
from samepix.runtime.threads import thread_count
from samepix.tensor import Batch
from samepix.testing.evidence import compared
from samepix.testing.host_arrays import downloaded

_MIN_ROUNDS = 3
# A slow candidate's burst ends early, so that it does not use up the others' time.
_MAX_BURST_SECONDS = 0.025
_FAR_BEHIND = 3  # as a multiple of the fastest peer's time
_SPIN_SECONDS = 0.005  # how long some libraries' idle threads keep a core busy


class Times:
    """The seconds that each timed call of one candidate took."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.seconds: list[float] = []

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def summary(self, fastest_peer: "Times | None" = None, **others: Any) -> Timing:
        """Return the times as a `Timing`, which also has these other fields."""
        speed = round(fastest_peer.median / self.median, 4) if fastest_peer else None
        return Timing(self.name, round(self.median * 1e6, 1), len(self.seconds), speed, **others)


class Measurements(Times):
    """The times and the errors of one candidate on one row."""

    def __init__(self, candidate: Candidate, pool: InputPool, shared: bool = True) -> None:
        super().__init__(candidate.name)
        self.candidate, self.pool = candidate, pool
        self.supply = pool.supply(candidate.feed, candidate.place, shared)
        self.device_seconds: list[float] = []
        self.compared = self.differing = 0
        self.max_error: float | None = 0.0

    def call(self, index: int) -> Any:
        """Run one of the pool's jobs, untimed."""
        candidate = self.candidate
        return candidate.run(self.pool.fed(candidate.feed, candidate.place)[index])

    def check(self, index: int, expected: Sequence[Array]) -> None:
        """Compare a job's result, which has a row for each of ``expected``, bit for bit."""
        actual = rows_of(self.call(index), expected[0].ndim)
        values = sum(row.size for row in expected)
        self.compared += values
        if [(row.shape, row.dtype) for row in actual] != [(r.shape, r.dtype) for r in expected]:
            self.differing += values
            self.max_error = None
            return
        for ours, theirs in zip(actual, expected, strict=True):
            sides = downloaded(ours, "actual"), downloaded(theirs, "expected")
            found = compared(*sides, bitwise=True)
            self.differing += found.differing
            known = self.max_error is not None and not found.non_finite
            self.max_error = max(self.max_error or 0.0, found.max_error) if known else None

    def time(self, given: Any) -> float:
        """Return how many seconds one call takes."""
        run, wait, clock = self.candidate.run, self.candidate.wait, time.perf_counter
        start = clock()
        run(given)
        if wait:
            wait()
        return clock() - start

    def time_burst(self) -> None:
        run, on_device, spent = self.candidate.run, self.candidate.on_device, 0.0
        for count, given in enumerate(self.supply.burst()):
            if on_device and count == 1:
                self.device_seconds.append(on_device(run, given, self.seconds[-1]))
            else:
                self.seconds.append(self.time(given))
                spent += self.seconds[-1]
            if spent > _MAX_BURST_SECONDS and (count or not on_device):
                break
        self.supply.refill()

    def timing(self, peer: Times | None = None, floor: "Measurements | None" = None) -> Timing:
        checked = self.compared > 0
        on_device = statistics.median(self.device_seconds) if self.device_seconds else None
        over_floor = self.median / floor.median if floor else None
        if floor and floor.device_seconds:
            over_floor = on_device and on_device / statistics.median(floor.device_seconds)
        return self.summary(
            peer,
            time_over_floor=over_floor and round(over_floor, 4),
            exact=self.differing == 0 if checked else None,
            differing=self.differing / self.compared if checked else None,
            max_error=self.max_error if checked else None,
            device_microseconds=on_device and round(on_device * 1e6, 1),
        )


def rounds(seconds: float) -> Iterator[int]:
    """Count rounds of measurements until the time is up, with a minimum number of them."""
    deadline, done = time.perf_counter() + seconds, 0
    while done < _MIN_ROUNDS or time.perf_counter() < deadline:
        yield done
        done += 1


def time_interleaved(
    fixed: Sequence[Measurements], peers: Sequence[Measurements], seconds: float
) -> None:
    """Time a burst of each candidate per round, in shuffled order, so that noise hits all alike.

    A peer that is far slower than the fastest is dropped once it has had its share of the time.
    """
    order, shuffle = [*fixed, *peers], random.Random(0).shuffle
    for measured in order:
        measured.supply.refill()
    share = seconds / len(order)
    for _ in rounds(seconds):
        shuffle(order)
        for measured in order:
            if thread_count() > 1:
                time.sleep(_SPIN_SECONDS)
            measured.time_burst()
        limit = _FAR_BEHIND * min((peer.median for peer in peers), default=0)
        dropped = [peer for peer in peers if peer.median > limit and sum(peer.seconds) > share]
        order = [measured for measured in order if measured not in dropped]


def rows_of(result: Any, rank: int) -> list[Array]:
    """Return any library's result as host arrays of ``rank`` axes, one per image or region."""
    if hasattr(result, "as_cpu"):  # DALI's
        result = result.as_cpu()
        return [np.asarray(result[index]) for index in range(len(result))]
    if isinstance(result, list | Batch):
        return [row for part in result for row in rows_of(part, rank)]
    if hasattr(result, "numpy"):
        result = (result.cpu() if hasattr(result, "cpu") else result).numpy()
    array = np.asarray(result)
    return list(array) if array.ndim > rank else [array]
