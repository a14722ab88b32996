"""What a workload is: a pipeline, input sizes, the exact answer, and the peers that race it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle
from typing import Any, Literal

import numpy as np

from samepix.bench.results import Result
from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.pipeline import Pipeline

# The images of one call, or with regions, its one image and then those.
Job = Sequence[Any]
Feed = Callable[[Job, str], Any]
# Draws so many boxes or matrices for an image of some size.
Regions = Callable[[np.random.Generator, Size, int], Array]
UHD = 2160, 3840


def first_array(job: Job, device: str) -> Any:
    return job[0]


class Unsuited(Exception):
    """Raised by a peer that cannot do this row; the message is the reason for skipping it."""


@dataclass(frozen=True)
class Peer:
    """Another library's way to do a workload.

    Args:
        run: The timed call. It returns an array or tensor.
        needs: The modules without which it is skipped.
        feed: Puts a job into the library's own container on a device. This is not timed.
        devices: The kinds of device that it races on.
        batches: Whether it takes a whole job. If not, it is fed and called for each image.
        one_size: Whether it compiles for each size, and so stays out of rows of new sizes.
    """

    name: str
    run: Callable[[Any], Any]
    needs: tuple[str, ...]
    feed: Feed = first_array
    devices: tuple[str, ...] = ("cpu",)
    batches: bool = False
    one_size: bool = False


@dataclass(frozen=True)
class Scenario:
    """The inputs of one row of the table.

    Args:
        sizes: Gives an endless run of image sizes.
        gpu_batch: The images in one call on a GPU; 0 leaves the row out there.
        on_host: Whether the row runs on ``cpu`` and ``reference``.
        new_sizes: Whether the sizes differ at every call. Regions always do.
        host_batch: The images in one call on the host. With regions, both batches count those.
        memory: Where the inputs are when a call on a GPU starts.
        hot: Whether few inputs stay in the cache, and a call on CUDA is not waited for.
        needs_cuda: Whether it is left out on other GPUs.
    """

    name: str
    sizes: Callable[[], Iterator[Any]]
    gpu_batch: int = 0
    on_host: bool = True
    new_sizes: bool = False
    host_batch: int = 1
    memory: Literal["card", "pinned", "pageable"] = "card"
    hot: bool = False
    needs_cuda: bool = False

    def runs_on(self, device: str) -> bool:
        if not traits_of(device).is_gpu:
            return self.on_host
        return self.gpu_batch > 0 and (traits_of(device).is_cuda or not self.needs_cuda)


def one_size(height: int, width: int, *, gpu_batch: int = 0, on_host: bool = True) -> Scenario:
    """The frames of a video."""
    return Scenario(f"{height}x{width}", lambda: cycle([(height, width)]), gpu_batch, on_host)


@cache
def _shuffled(*sides: range) -> Iterator[tuple[int, ...]]:
    """One run for the process, so that no row or device meets the sizes of an earlier one."""
    lengths = [len(side) for side in sides]
    order = np.random.default_rng(0).permutation(math.prod(lengths))
    for index in cycle(order):
        yield tuple(
            side[at] for side, at in zip(sides, np.unravel_index(index, lengths), strict=True)
        )


def any_size(name: str, *sides: range) -> Scenario:
    """Every size with its sides in these ranges, in random order, before any comes again."""
    return Scenario(name, lambda: _shuffled(*sides), new_sizes=True)


THUMBNAILS = any_size("thumbnails", range(48, 225), range(48, 225))
PHOTOS = any_size("photos", range(300, 601), range(300, 601))
LARGE_PHOTOS = any_size("large", range(980, 1181), range(1770, 2071))


def as_batch(row: Scenario, images: int) -> Scenario:
    """The same inputs on the host, so many in a call."""
    return replace(row, name="batch", host_batch=images, gpu_batch=0, on_host=True)


def from_host(row: Scenario) -> tuple[Scenario, Scenario]:
    """The same batch on a GPU, with its upload."""
    return (
        replace(row, name="pinned", memory="pinned", on_host=False, needs_cuda=True),
        replace(row, name="pageable", memory="pageable", on_host=False),
    )


@dataclass(frozen=True)
class Apart:
    """Conditions that libraries read only as they load, so that they need another process."""

    environment: tuple[tuple[str, str], ...] = ()
    all_threads: bool = False


@dataclass(frozen=True)
class Workload:
    """One job at several sizes.

    Args:
        format: The pixel format of the inputs.
        exact: The peer whose bytes the pipeline promises. It races too. Without it, outputs
            are held against the ``reference`` device.
        needed_bytes: How much of an input of some size the result depends on; None for no floor.
        host_call: For a device on the host, what is timed if that is more than the pipeline.
        own: What is timed on every device, if it is not the pipeline's call at all.
        needs: The modules without which the workload is left out.
        axes: For inputs without a format. Their sizes are whole shapes, and results are ragged.
        regions: Draws the boxes or matrices, if each call takes regions of one image.
        race: Its own way to run a row, given the device, seconds and threads. These are whole
            networks, and so are left out on a software driver.
        make: Gives an input of some size, where that is not an array of random bytes.
        floors: Work that no contestant can avoid, where that is more than moving bytes. The
            floor is the fastest of them that gives what the first one does.
        study: Runs a row for so many seconds, if it measures more than the plain race does.
        fault: Says why the workload means nothing on this machine, if so.
        share: The part of the run's seconds that each of its rows gets.
    """

    name: str
    pipeline: Pipeline
    format: str | None
    rows: tuple[Scenario, ...]
    exact: Peer | None
    peers: tuple[Peer, ...]
    needed_bytes: Callable[[Size], int] | None
    host_call: Callable[[str], Callable[[Array], Any]] | None = None
    own: Peer | None = None
    needs: tuple[str, ...] = ()
    axes: str | None = None
    regions: Regions | None = None
    race: Callable[[Scenario, str, float, int], Result] | None = None
    make: Callable[[Size], Any] | None = None
    floors: tuple[Peer, ...] = ()
    study: Callable[["Workload", Scenario, str, float], Result] | None = None
    apart: Apart | None = None
    fault: Callable[[], str | None] | None = None
    share: float = 1

    def peers_on(self, device: str) -> list[Peer]:
        kind = device.partition(":")[0] if traits_of(device).is_gpu else "cpu"
        return [peer for peer in (self.exact, *self.peers) if peer and kind in peer.devices]

    def row(self, name: str) -> Scenario:
        return next(row for row in self.rows if row.name == name)

    def without_peers(self) -> "Workload":
        """The exact library still checks the output."""
        return replace(self, exact=self.exact and replace(self.exact, devices=()), peers=())
