"""Defines a workload: a pipeline, its input sizes, its oracle, and the peers to compare with."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle
from typing import Any, Literal, NamedTuple

import numpy as np

from samepix.bench.results import Result
from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.pipeline import Pipeline

# The images of one call; or if it has regions, its one image and then the regions.
Job = Sequence[Any]
# Converts a job to a library's own container on a device.
Feed = Callable[[Job, str], Any]
# Draws a number of random boxes or matrices for an image of a given size.
Regions = Callable[[np.random.Generator, Size, int], Array]
UHD = 2160, 3840


def first_array(job: Job, device: str) -> Any:
    return job[0]


class UnsupportedRow(Exception):
    """Raised by a peer that cannot run this row; the message is the reason for skipping it."""


@dataclass(frozen=True)
class Peer:
    """Another library's implementation of a workload.

    Args:
        run: The timed call. It returns an array or tensor.
        needs: The modules without which it is skipped.
        feed: Puts a job into the library's own container on a device. This is not timed.
        devices: The kinds of device that it runs on.
        batches: Whether it takes a whole job. If not, it is fed and called for each image.
        one_size: Whether it compiles for each size, and so is skipped in rows with new sizes.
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
        sizes: Returns an endless iterator of image sizes.
        gpu_batch: The number of images in one call on a GPU. With 0, the row is skipped there.
        on_host: Whether the row runs on ``cpu`` and ``reference``.
        new_sizes: Whether the sizes differ at every call. Regions always do.
        host_batch: The same on the host. If there are regions, both batch sizes count regions.
        memory: Where the inputs are when a call on a GPU starts.
        hot: Whether the inputs stay in the cache, and calls on CUDA are not waited for.
        needs_cuda: Whether the row is skipped on other GPUs.
        checked_calls: How many calls on new sizes are checked before the timed ones.
    """

    name: str
    sizes: Callable[[], Iterator[Any]]
    gpu_batch: int = 0
    on_host: bool = True
    new_sizes: bool = False
    host_batch: int = 1
    memory: Literal["gpu", "pinned", "pageable"] = "gpu"
    hot: bool = False
    needs_cuda: bool = False
    checked_calls: int = 8

    def runs_on(self, device: str) -> bool:
        if not traits_of(device).is_gpu:
            return self.on_host
        return self.gpu_batch > 0 and (traits_of(device).is_cuda or not self.needs_cuda)


def repeating(name: str, *sizes: tuple[int, ...], **settings: Any) -> Scenario:
    """Return a row that cycles through these sizes."""
    return Scenario(name, lambda: cycle(sizes), **settings)


def one_size(height: int, width: int, **settings: Any) -> Scenario:
    """Return a row of a video's frames."""
    return repeating(f"{height}x{width}", (height, width), **settings)


@cache
def _shuffled(*sides: range) -> Iterator[tuple[int, ...]]:
    """Yield sizes from one iterator per process, so that no row repeats an earlier row's."""
    lengths = [len(side) for side in sides]
    order = np.random.default_rng(0).permutation(math.prod(lengths))
    for index in cycle(order):
        indices = np.unravel_index(index, lengths)
        yield tuple(side[at] for side, at in zip(sides, indices, strict=True))


def any_size(name: str, *sides: range) -> Scenario:
    """Return a row that uses every size in these ranges, in random order, before any repeats."""
    return Scenario(name, lambda: _shuffled(*sides), new_sizes=True)


THUMBNAILS = any_size("thumbnails", range(48, 225), range(48, 225))
PHOTOS = any_size("photos", range(300, 601), range(300, 601))
LARGE_PHOTOS = any_size("large", range(980, 1181), range(1770, 2071))


def as_batch(row: Scenario, images: int) -> Scenario:
    """Return a row with the same inputs on the host, ``images`` at a time."""
    return replace(row, name="batch", host_batch=images, gpu_batch=0, on_host=True)


def from_host(row: Scenario) -> tuple[Scenario, Scenario]:
    """Return rows with the same batch on a GPU, whose times include the upload."""
    return (
        replace(row, name="pinned", memory="pinned", on_host=False, needs_cuda=True),
        replace(row, name="pageable", memory="pageable", on_host=False),
    )


@dataclass(frozen=True)
class Subprocess:
    """Settings that libraries read only when they are imported, and so need a new process."""

    environment: tuple[tuple[str, str], ...] = ()
    all_threads: bool = False


@dataclass(frozen=True)
class Workload:
    """One task, at several input sizes.

    Args:
        format: The pixel format of the inputs.
        exact: The peer whose bytes the pipeline promises. It is timed too. Without it, outputs
            are tested against the ``reference`` device.
        needed_bytes: Returns how many bytes of an input the result depends on. None means no floor.
        host_call: Returns the call to time on a host device, if it does more than the pipeline.
        custom_call: The call to time on every device, in place of the pipeline's.
        needs: The modules without which the workload is skipped.
        axes: For inputs without a format. Their sizes are whole shapes, and results are ragged.
        regions: Draws the boxes or matrices, if each call takes regions of one image.
        needs_real_gpu: Whether it is skipped on a software driver, as whole networks are.
        gives_tensors: Whether its results are torch's, and so need a torch for the device.
        make: Returns an input of a given size, if that is not an array of random bytes.
        floors: Work that no candidate can avoid, if that is more than moving bytes. The
            floor is the fastest of them whose output equals the first one's.
        study: Runs a row for a number of seconds, if `run_row` does not.
        subprocess: The settings of the process that it runs in, if it needs its own.
        why_unavailable: Returns why the workload cannot run on this machine, or None.
        time_share: The fraction of the run's seconds that each of its rows gets.
        dtype: The type of the inputs.
    """

    name: str
    pipeline: Pipeline
    format: str | None
    rows: tuple[Scenario, ...]
    exact: Peer | None = None
    peers: tuple[Peer, ...] = ()
    needed_bytes: Callable[[Size], int] | None = lambda size: size[0] * size[1] * 3
    host_call: Callable[[str], Callable[[Array], Any]] | None = None
    custom_call: Peer | None = None
    needs: tuple[str, ...] = ()
    axes: str | None = None
    regions: Regions | None = None
    needs_real_gpu: bool = False
    gives_tensors: bool = False
    make: Callable[[Size], Any] | None = None
    floors: tuple[Peer, ...] = ()
    study: Callable[["BenchCase", float], Result] | None = None
    subprocess: Subprocess | None = None
    why_unavailable: Callable[[], str | None] = lambda: None
    time_share: float = 1
    dtype: str = "uint8"

    def peers_on(self, device: str) -> list[Peer]:
        kind = device.partition(":")[0] if traits_of(device).is_gpu else "cpu"
        return [peer for peer in (self.exact, *self.peers) if peer and kind in peer.devices]

    def row(self, name: str) -> Scenario:
        return next(row for row in self.rows if row.name == name)

    def without_peers(self) -> "Workload":
        """Return the workload with no peers to time. The oracle still checks the output."""
        return replace(self, exact=self.exact and replace(self.exact, devices=()), peers=())


class BenchCase(NamedTuple):
    """One row on one device."""

    workload: Workload
    row: Scenario
    device: str = "cpu"
    peers: bool = True

    def __str__(self) -> str:
        return f"{self.workload.name} {self.row.name} on {self.device}"
