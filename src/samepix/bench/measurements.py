"""Checks and times candidates. Their calls are interleaved in short bursts."""

import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from samepix.bench.candidates import Candidate
from samepix.bench.inputs import InputPool
from samepix.bench.results import Result, Timing
from samepix.bench.workload import BenchCase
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
_median = attrgetter("median")


class Times:
    """The seconds that each timed call of one candidate took, and the errors in its results."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.seconds: list[float] = []
        self.device_seconds: list[float] = []
        self.compared = self.differing = 0
        self.max_error: float | None = 0.0
        self.peak_bytes: int | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def time(self, run: Callable[..., Any], *arguments: Any) -> Any:
        """Time one call, and return its result."""
        start = time.perf_counter()
        result = run(*arguments)
        self.seconds.append(time.perf_counter() - start)
        return result

    def count(self, differing: int, compared: int, max_error: float | None = None) -> None:
        """Record a comparison. Without ``max_error``, the size of the errors is unknown."""
        self.differing += differing
        self.compared += compared
        before = self.max_error
        self.max_error = None if before is None or max_error is None else max(before, max_error)

    def compare(self, result: Any, expected: Sequence[Array]) -> None:
        """Compare a result, which has a row for each of ``expected``, bit for bit."""
        actual = rows_of(result, expected[0].ndim)
        if [(row.shape, row.dtype) for row in actual] != [(r.shape, r.dtype) for r in expected]:
            values = sum(row.size for row in expected)
            self.count(values, values)
            return
        for ours, theirs in zip(actual, expected, strict=True):
            sides = downloaded(ours, "actual"), downloaded(theirs, "expected")
            found = compared(*sides, bitwise=True)
            self.count(found.differing, theirs.size, None if found.non_finite else found.max_error)

    def timing(self, peer: "Times | None" = None, floor: "Times | None" = None) -> Timing:
        checked = self.compared > 0
        on_device = statistics.median(self.device_seconds) if self.device_seconds else None
        over_floor = self.median / floor.median if floor else None
        if floor and floor.device_seconds:
            over_floor = on_device and on_device / statistics.median(floor.device_seconds)
        return Timing(
            self.name,
            microseconds=round(self.median * 1e6, 1),
            calls=len(self.seconds),
            speed_over_fastest_peer=round(peer.median / self.median, 4) if peer else None,
            time_over_floor=over_floor and round(over_floor, 4),
            exact=self.differing == 0 if checked else None,
            differing=self.differing / self.compared if checked else None,
            max_error=self.max_error if checked else None,
            peak_bytes=self.peak_bytes,
            device_microseconds=on_device and round(on_device * 1e6, 1),
        )

    def speeds_over(self, others: Iterable["Times"]) -> dict[str, float]:
        return {f"speed over {other.name}": other.median / self.median for other in others}


def result_of(
    case: BenchCase,
    oracle: str,
    candidates: Sequence[Times],
    figures: Mapping[str, float] = {},
    yardsticks: Sequence[Times] = (),
    skipped: Mapping[str, str] = {},
    batch: int = 1,
    floors: Sequence[Times] = (),
) -> Result:
    """Return a row's result. The first candidate is samepix, and the others are its peers."""
    ours, peers = candidates[0], sorted(candidates[1:], key=_median)
    fastest, floor = next(iter(peers), None), min(floors, key=_median, default=None)
    return Result(
        *(case.workload.name, case.row.name, case.device, batch, oracle),
        samepix=ours.timing(fastest, floor),
        peers=[peer.timing(fastest, floor) for peer in peers],
        floor=floor.timing(fastest, floor) if floor else None,
        skipped=dict(skipped),
        threads=thread_count(),
        yardsticks=[each.timing() for each in yardsticks],
        figures={name: round(figure, 3) for name, figure in figures.items()},
    )


class Measurements(Times):
    """The times of a candidate whose inputs come from a pool."""

    def __init__(self, candidate: Candidate, pool: InputPool, shared: bool = True) -> None:
        super().__init__(candidate.name)
        self.candidate, self.pool = candidate, pool
        self.supply = pool.supply(candidate.feed, candidate.place, shared)

    def call(self, index: int) -> Any:
        """Run one of the pool's jobs, untimed."""
        candidate = self.candidate
        return candidate.run(self.pool.fed(candidate.feed, candidate.place)[index])

    def time_call(self, given: Any) -> None:
        """Time one call, until its result is complete and has been dropped."""
        run, wait, clock = self.candidate.run, self.candidate.wait, time.perf_counter
        start = clock()
        run(given)
        if wait:
            wait()
        self.seconds.append(clock() - start)

    def time_burst(self) -> None:
        run, on_device, spent = self.candidate.run, self.candidate.on_device, 0.0
        for count, given in enumerate(self.supply.burst()):
            if on_device and count == 1:
                self.device_seconds.append(on_device(run, given, self.seconds[-1]))
            else:
                self.time_call(given)
                spent += self.seconds[-1]
            if spent > _MAX_BURST_SECONDS and (count or not on_device):
                break
        self.supply.refill()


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
