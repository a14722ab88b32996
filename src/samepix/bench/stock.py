"""Inputs to rotate over, which together are too large for the cache."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from samepix.bench.machine import cache_bytes
from samepix.bench.workload import Job, Row
from samepix.dtypes import Array
from samepix.geometry import Size

# Calls in a contestant's turn. A row of mixed sizes has this many, so each turn sees them all.
TURN = 8
_MOST_JOBS = 256 * TURN
_BOX_SIDES = 32, 400


@cache
def noise() -> Array:
    """Random bytes, which show any difference in arithmetic. Every input is a view of them."""
    nbytes = min(max(4 * cache_bytes(), 128 << 20), 1 << 30)
    words = np.random.default_rng(0).integers(1 << 64, size=nbytes // 8, dtype=np.uint64)
    return words.view(np.uint8)


def _shape(size: Size, format: str | None) -> tuple[int, ...]:
    if format is None:
        return size
    height, width = size
    return (height * 3 // 2, width) if format == "nv12" else (height, width, len(format))


class Stock:
    """The jobs of one row. Every call, whoever makes it, takes the next, so none finds it cached.

    Args:
        batch: The images in a job on a GPU, or None on the host.
        regions: Whether a job is one image and a batch of boxes.
        make: Gives an input of some size, in place of random bytes.
    """

    def __init__(
        self,
        row: Row,
        format: str | None,
        batch: int | None,
        regions: bool = False,
        make: Callable[[Size], Any] | None = None,
    ) -> None:
        self._sizes = row.sizes()
        self._unseen = row.unseen
        self._format = format
        self._make = make or self._image
        # Otherwise the cache does not matter, or a single job overflows it.
        self._outgrows_cache = batch is None and make is None and not row.hot
        self._count = batch or row.host_batch
        self._regions = regions
        self._random = np.random.default_rng(0)
        self._offset = 0
        self._fill()

    def _fill(self) -> None:
        self.sizes: list[list[Size]] = []
        self.jobs: list[Job] = []
        self._fed: dict[object, list[Any]] = {}
        self._next = 0
        nbytes = 0
        while not self._is_full(nbytes):
            sizes = list(islice(self._sizes, 1 if self._regions else self._count))
            boxes = [self._boxes(sizes[0])] if self._regions else []
            self.sizes.append(sizes)
            self.jobs.append([*map(self._make, sizes), *boxes])
            nbytes += sum(math.prod(_shape(size, self._format)) for size in sizes)

    def _is_full(self, nbytes: int) -> bool:
        count = len(self.jobs)
        whole_turns = self._unseen or (self._count == 1 and len(set(map(tuple, self.sizes))) > 1)
        if count < 2 or (whole_turns and count % TURN):
            return False
        return not self._outgrows_cache or nbytes >= noise().size or count == _MOST_JOBS

    def _image(self, size: Size) -> Array:
        shape = _shape(size, self._format)
        nbytes = math.prod(shape)
        if self._offset + nbytes > noise().size:
            self._offset = 0
        image = noise()[self._offset : self._offset + nbytes].reshape(shape)
        self._offset += nbytes + -nbytes % 64
        return image

    def _boxes(self, size: Size) -> Array:
        frame = np.array(size[::-1])
        least, most = np.minimum(_BOX_SIDES[0], frame // 2), np.minimum(_BOX_SIDES[1], frame)
        sides = self._random.integers(least, most, (self._count, 2))
        starts = self._random.integers(frame - sides, endpoint=True)
        return np.hstack([starts, starts + sides])

    def fed(self, feed: Callable[[Job, str], Any], device: str) -> list[Any]:
        """All jobs in a contestant's container. They are made at once, so they leave the cache."""
        if (feed, device) not in self._fed:
            self._fed[feed, device] = [feed(job, device) for job in self.jobs]
        return self._fed[feed, device]

    def samples(self) -> range:
        """The jobs to warm up on and check: one of each size, where sizes recur."""
        distinct = {tuple(sizes) for sizes in self.sizes[:TURN]}
        return range(len(distinct))

    def turn(self) -> Iterator[int]:
        """The jobs of one turn. Ask `fed` for them after this call, since it may replace them."""
        if self._unseen:
            self._next += -self._next % TURN
            if self._next + TURN > len(self.jobs):
                self._fill()
        return (self._take() for _ in range(TURN))

    def _take(self) -> int:
        self._next += 1
        return (self._next - 1) % len(self.jobs)

    def skip_samples(self) -> None:
        self._next = len(self.samples())
