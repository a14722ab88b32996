"""Generates a row's inputs, so that no call finds its pixels or its geometry in a cache."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from samepix.bench.workload import Feed, Job, Regions, Scenario
from samepix.core.dtypes import ITEMSIZE, Array
from samepix.core.geometry import Size, round_up
from samepix.core.spec import RGB_FORMATS
from samepix.runtime.cpu_cache import cache_bytes

BURST = 8  # the maximum number of consecutive calls of one candidate
_MAX_JOBS = 256 * BURST
_CACHES = 4  # the size of the noise, as a multiple of the cache's


@cache
def noise() -> Array:
    """Return random bytes, which expose any difference in arithmetic. Inputs are views of them."""
    nbytes = min(max(_CACHES * cache_bytes(), 128 << 20), 1 << 30)
    words = np.random.default_rng(0).integers(1 << 64, size=nbytes // 8, dtype=np.uint64)
    return words.view(np.uint8)


@cache
def _float_noise() -> Array:
    """Return whole numbers from 0 to 255, since random bits would include slow subnormals."""
    return noise()[::4].astype(np.float32)


def _shape(size: Size, format: str | None) -> tuple[int, ...]:
    if format is None:
        return size
    height, width = size
    return (
        (height * 3 // 2, width) if format == "nv12" else (height, width, len(RGB_FORMATS[format]))
    )


class JobGeometry(NamedTuple):
    """The sizes and regions of a job, without its pixels."""

    sizes: list[Size]
    regions: Array | None


class InputPool:
    """The jobs of one row.

    If nothing varies, all candidates rotate over `jobs`. Otherwise those are only for checking
    outputs, and each candidate is timed on the same sequence of geometries, with its own pixels.

    Args:
        batch: The number of images in a job on a GPU, or None on the host.
        regions: Draws the regions, if a job is one image with a batch of regions.
        make: Returns an input of a given size, in place of random bytes.
    """

    def __init__(
        self,
        row: Scenario,
        format: str | None,
        batch: int | None,
        regions: Regions | None = None,
        make: Callable[[Size], Any] | None = None,
        dtype: str = "uint8",
    ) -> None:
        self._sizes = row.sizes()
        self._format, self._dtype = format, dtype
        self._make = make or self._image
        self._count = batch or row.host_batch
        self._regions = regions
        self._varies = row.new_sizes or regions is not None
        self._random = np.random.default_rng(0)
        self._offset = self._next = 0
        self._timed: list[JobGeometry] = []
        self._fed: dict[object, list[Any]] = {}

        first = self.draw()
        nbytes = ITEMSIZE[dtype] * sum(math.prod(_shape(size, format)) for size in first.sizes)
        jobs_in_noise = min(math.ceil(noise().size / nbytes), _MAX_JOBS)
        # Otherwise the cache does not matter, or a single job overflows it.
        outgrows_cache = batch is None and make is None and not row.hot
        self._depth = min(jobs_in_noise // _CACHES + 2, _MAX_JOBS if outgrows_cache else BURST)
        # The first jobs, which warm up and check a candidate. One more is checked at the end.
        self.samples = range(BURST if row.new_sizes and self._count == 1 else 1)
        rotating = jobs_in_noise if outgrows_cache and not self._varies else 0
        more = max(rotating - 1, len(self.samples))
        self.geometries = [first, *(self.draw() for _ in range(more))]
        self.jobs = [self.job(geometry) for geometry in self.geometries]

    def draw(self) -> JobGeometry:
        """Return the next sizes and regions."""
        if self._regions is None:
            return JobGeometry(list(islice(self._sizes, self._count)), None)
        size = next(self._sizes)
        return JobGeometry([size], self._regions(self._random, size, self._count))

    def job(self, geometry: JobGeometry) -> Job:
        """Return a job with this geometry, and the least recently used pixels."""
        images = [self._make(size) for size in geometry.sizes]
        return images if geometry.regions is None else [*images, geometry.regions.copy()]

    def _image(self, size: Size) -> Array:
        shape = _shape(size, self._format)
        values = _float_noise() if self._dtype == "float32" else noise().view(self._dtype)
        length = math.prod(shape)
        if self._offset + length > values.size:
            self._offset = 0
        image = values[self._offset : self._offset + length].reshape(shape)
        self._offset += round_up(length, 64)
        return image

    def fed(self, feed: Feed, device: str) -> list[Any]:
        """Return `jobs` in a candidate's container. All are made now, so they leave the cache."""
        if (feed, device) not in self._fed:
            self._fed[feed, device] = [feed(job, device) for job in self.jobs]
        return self._fed[feed, device]

    def supply(self, feed: Feed, device: str, shared: bool = True) -> "Supply":
        """Return one candidate's timed inputs. If ``shared``, others get the same geometries."""
        if not self._varies:
            return Supply(self._rotation(feed, device), 0)
        geometries = self._shared_geometries() if shared else iter(self.draw, None)
        return Supply((feed(self.job(each), device) for each in geometries), self._depth)

    def _rotation(self, feed: Feed, device: str) -> Iterator[Any]:
        while True:
            self._next += 1
            yield self.fed(feed, device)[self._next % len(self.jobs)]

    def _shared_geometries(self) -> Iterator[JobGeometry]:
        for index in count():
            if index == len(self._timed):
                self._timed.append(self.draw())
            yield self._timed[index]


class Supply:
    """Inputs that are made ``depth`` calls ahead, so that they are out of the cache when used."""

    def __init__(self, inputs: Iterator[Any], depth: int) -> None:
        self._inputs, self._depth = inputs, depth
        self._ready: deque[Any] = deque()

    def refill(self) -> None:
        self._ready.extend(islice(self._inputs, self._depth - len(self._ready)))

    def burst(self) -> Iterator[Any]:
        if not self._depth:
            return islice(self._inputs, BURST)
        return (self._ready.popleft() for _ in range(min(BURST, self._depth)))
