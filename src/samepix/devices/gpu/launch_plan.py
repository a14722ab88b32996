"""Plans a row as a GPU's launches, within that GPU's limits."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from samepix.core.dtypes import ITEMSIZE
from samepix.core.symbolic import Recording, maximum, minimum
from samepix.core.views import View
from samepix.devices.gpu.staging import is_aligned
from samepix.errors import DeviceError, InputError
from samepix.kernels.bind.tables import Tables
from samepix.kernels.gpu.build import MAX_BLOCKS, GpuLaunch, jobs_of, launch_of
from samepix.kernels.gpu.partial_upload import PartialUpload, excerpted
from samepix.kernels.gpu.records import Entry
from samepix.plan.tasks import Intermediates, Placed, placed_stages
from samepix.replay.layout import Register, Row
from samepix.replay.rows import RowValues
from samepix.replay.runs import Purpose

# Kernels compute offsets within an image in int32.
MAX_IMAGE_BYTES = (1 << 31) - 1024


class Sending(IntEnum):
    """The values of `Row.SENDING`."""

    AS_IT_LIES = 0  # it is on the device, or its memory is sent
    EXCERPT = 1
    PINNED_EXCERPT = 2


class GpuLimits(NamedTuple):
    name: str
    window_bytes: int | None  # the most memory that a kernel can be given, if limited
    grid_width: int  # in blocks
    loop_limit: int | None  # iterations after which the driver ends a thread's loops

    def check_size(self, nbytes: int) -> None:
        limit = min(self.window_bytes or MAX_IMAGE_BYTES, MAX_IMAGE_BYTES)
        if nbytes > limit:
            raise DeviceError(
                f"one image spans {nbytes:,} bytes at some step, and a kernel on "
                f"{self.name} can reach only {limit:,}",
                hint="use device='cpu' for it",
            )

    def fit(self, launch: GpuLaunch) -> bool:
        """Return whether its loops are short enough. A grid that is too large is refused."""
        across, down = launch.blocks
        if across > min(self.grid_width, MAX_BLOCKS) or down > MAX_BLOCKS:
            raise DeviceError(
                f"one image has too long a side at some step for a grid of {self.name}",
                hint="use device='cpu' for it",
            )
        return self.loop_limit is None or launch.iterations <= self.loop_limit


class _Job(NamedTuple):
    placed: Placed
    launch: GpuLaunch
    source: tuple[int, int]  # the lowest address of the first image, and the one after its highest
    target: tuple[int, int]
    excerpt: PartialUpload | None


@cache
def purpose_for(limits: GpuLimits) -> Purpose:
    return Purpose(partial(_record, limits))


def _record(limits: GpuLimits, recording: Recording, row: RowValues) -> None:
    tables, sending = Tables(recording), Sending(int(row.words[Row.SENDING]))
    planes, target = row.planes(), row.target()
    for view in (*planes, target):
        if not is_aligned(view):
            raise InputError(f"a {view.dtype} array on {limits.name} must be aligned to its type")
    for quick in (True, False):
        between = Intermediates(0, limits.name)
        stages_of = attrgetter("uniform_stages" if quick else "short_stages")
        placed = placed_stages(row.plan, planes, target, between, stages_of)
        jobs = [job for each in placed for job in _jobs(each, limits, quick, sending, tables)]
        if all(limits.fit(job.launch) for job in jobs):
            recording.perform("room", 0, between.nbytes, 0)
            for job in jobs:
                _list(job, between, recording, tables)
            return
    source = row.plan.source
    raise DeviceError(
        f"this pipeline needs longer loops for a {source.height}x{source.width} image than "
        f"{limits.name}'s software driver runs",
        hint="use device='cpu'",
    )


def _jobs(
    placed: Placed, limits: GpuLimits, quick: bool, sending: Sending, tables: Tables
) -> list[_Job]:
    stage, planes, target, level = placed
    jobs = jobs_of(stage, [plane.strides for plane in planes], target.strides, tables)
    excerpt, written = None, _reach([target], limits)
    if sending and not level:
        excerpt = excerpted(jobs[0], planes, sending is Sending.PINNED_EXCERPT, tables)
        limits.check_size(excerpt.nbytes)
        jobs, read = [excerpt.job], (0, excerpt.nbytes)
    else:
        read = _reach(planes, limits)
    return [_Job(placed, launch_of(job, quick), read, written, excerpt) for job in jobs]


def _reach(views: Sequence[View], limits: GpuLimits) -> tuple[int, int]:
    """Return where the first image lies, if the device needs to know."""
    lows, highs = [], []
    for view in views:
        offset, nbytes = _span(view)
        limits.check_size(nbytes)
        lows.append(view.address + offset)
        highs.append(lows[-1] + nbytes)
    return (0, 0) if limits.window_bytes is None else (minimum(*lows), maximum(*highs))


def _span(view: View) -> tuple[int, int]:
    """Return the offset of the first image's lowest byte, and the bytes that it spans."""
    axes = zip(view.shape[1:], view.strides[1:], strict=True)
    steps = [(length - 1) * stride for length, stride in axes]
    return sum([minimum(step, 0) for step in steps]), sum(map(abs, steps)) + ITEMSIZE[view.dtype]


def _list(job: _Job, between: Intermediates, recording: Recording, tables: Tables) -> None:
    (stage, planes, target, level), launch, read, written, excerpt = job
    for band in excerpt.bands if excerpt else ():
        words = [-1, read[1], *band]
        recording.perform("launch", *words, *[0] * (Entry.WORDS - 1 - len(words)))
    offsets = zip(planes, launch.job.plane_offsets, strict=False)
    addresses = [offset if excerpt else plane.address + offset for plane, offset in offsets]
    recording.perform(
        "launch",
        *(id(launch.shader), level, *launch.blocks, target.shape[0], launch.slices),
        *(planes[0].strides[0], target.strides[0]),
        *(planes[0].owner is between, target.owner is between),
        *(stage.window.top, stage.window.top + stage.window.height, *read, *written),
        launch.fields(tables, recording.input(Register.STORE_BASE, 0)),
        *(0, *(addresses * 3)[:3], target.address + launch.job.target_offset),
    )
