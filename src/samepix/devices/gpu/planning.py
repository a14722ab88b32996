"""Plans a row of a call as GPU launches, within that GPU's limits."""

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
from samepix.kernels.gpu.partial_upload import PartialUpload, partial_upload
from samepix.kernels.gpu.records import NO_SHADER, PLANES, Entry
from samepix.plan.tasks import Intermediates, Placed, placed_stages
from samepix.replay.layout import Register, Row
from samepix.replay.rows import RowValues
from samepix.replay.runs import Purpose

# Kernels compute offsets within an image in int32.
MAX_IMAGE_BYTES = (1 << 31) - 1024
# A desktop resets a GPU that is busy for about 2 s. One thread's loops must stay well below that,
# even if each iteration waits for memory. On any GPU, shorter loops are preferred above this.
WATCHDOG_LOOP_LIMIT = 1 << 20
# The same for all the blocks of a launch together: 2**31 iterations of single threads.
WATCHDOG_LAUNCH_LIMIT = 1 << 23


class UploadMode(IntEnum):
    """The values of `Row.UPLOAD_MODE`."""

    UNCHANGED = 0  # the image is on the GPU already, or is uploaded with its own strides
    PARTIAL = 1
    PARTIAL_PINNED = 2


class GpuLimits(NamedTuple):
    name: str
    has_pointers: bool
    max_bytes: int  # that a kernel can address in one buffer
    max_grid_width: int  # in blocks
    loop_limit: int | None  # the most iterations that the driver lets one thread run

    def check_size(self, nbytes: int) -> None:
        if nbytes > self.max_bytes:
            raise DeviceError(
                f"one image spans {nbytes:,} bytes at some step, and a kernel on "
                f"{self.name} can address only {self.max_bytes:,}",
                hint="use device='cpu' for it",
            )

    def allows(self, launch: GpuLaunch, is_last_resort: bool) -> bool:
        """Return whether the launch's loops are short enough. Raise if its grid is too large."""
        across, down = launch.blocks
        if across > min(self.max_grid_width, MAX_BLOCKS) or down > MAX_BLOCKS:
            raise DeviceError(
                f"one image has too long a side at some step for a grid of {self.name}",
                hint="use device='cpu' for it",
            )
        if self.loop_limit is None and is_last_resort:
            return True
        return launch.iterations <= (self.loop_limit or WATCHDOG_LOOP_LIMIT)


class _PlannedJob(NamedTuple):
    placed: Placed
    launch: GpuLaunch
    read: tuple[int, int]  # the range of addresses that it reads for its first image
    written: tuple[int, int]
    upload: PartialUpload | None


@cache
def purpose_for(limits: GpuLimits) -> Purpose:
    return Purpose(partial(_record, limits))


def _record(limits: GpuLimits, recording: Recording, row: RowValues) -> None:
    tables, mode = Tables(recording), UploadMode(int(row.words[Row.UPLOAD_MODE]))
    planes, target = row.planes(), row.target()
    for view in (*planes, target):
        if not is_aligned(view):
            raise InputError(f"a {view.dtype} array on {limits.name} must be aligned to its type")
    for short_loops in (False, True):
        between = Intermediates(0, limits.name)
        stages_of = attrgetter("short_stages" if short_loops else "uniform_stages")
        placed = placed_stages(row.plan, planes, target, between, stages_of)
        jobs = [job for each in placed for job in _jobs(each, limits, short_loops, mode, tables)]
        if all(limits.allows(job.launch, short_loops) for job in jobs):
            recording.perform("room", 0, between.nbytes, 0)
            for job in jobs:
                _record_entries(job, between, recording, tables)
            return
    source = row.plan.source
    raise DeviceError(
        f"this pipeline needs longer loops for a {source.height}x{source.width} image than "
        f"{limits.name}'s driver allows",
        hint="use device='cpu'",
    )


def _jobs(
    placed: Placed, limits: GpuLimits, short_loops: bool, mode: UploadMode, tables: Tables
) -> list[_PlannedJob]:
    stage, planes, target, level = placed
    jobs = jobs_of(stage, [plane.strides for plane in planes], target.strides, tables)
    upload, written = None, _extent([target], limits)
    if mode and not level:
        upload = partial_upload(jobs[0], planes, mode is UploadMode.PARTIAL_PINNED, tables)
        limits.check_size(upload.nbytes)
        jobs, read = [upload.job], (0, upload.nbytes)
    else:
        read = _extent(planes, limits)
    return [_PlannedJob(placed, launch_of(job, short_loops), read, written, upload) for job in jobs]


def _extent(views: Sequence[View], limits: GpuLimits) -> tuple[int, int]:
    """Return the first image's range of addresses, which only a GPU without pointers needs."""
    lows, highs = [], []
    for view in views:
        axes = zip(view.shape[1:], view.strides[1:], strict=True)
        spans = [(length - 1) * stride for length, stride in axes]
        offset = sum([minimum(span, 0) for span in spans])
        nbytes = sum(map(abs, spans)) + ITEMSIZE[view.dtype]
        limits.check_size(nbytes)
        lows.append(view.address + offset)
        highs.append(lows[-1] + nbytes)
    return (0, 0) if limits.has_pointers else (minimum(*lows), maximum(*highs))


def _record_entries(
    job: _PlannedJob, between: Intermediates, recording: Recording, tables: Tables
) -> None:
    """Record an `Entry` for each band of the job's partial upload, and one for its launch."""
    (stage, planes, target, level), launch = job.placed, job.launch
    for band in job.upload.bands if job.upload else ():
        words = [NO_SHADER, job.read[1], *band]
        padding = [0] * (Entry.WORDS - Entry.SHADER - len(words))
        recording.perform("launch", *words, *padding)
    offsets = zip(planes, launch.job.plane_offsets, strict=False)
    addresses = [offset if job.upload else plane.address + offset for plane, offset in offsets]
    addresses = addresses if len(addresses) == PLANES else addresses * PLANES
    recording.perform(
        "launch",
        *(id(launch.shader), level, launch.iterations, *launch.blocks),
        *(target.shape[0], launch.slices),
        *(planes[0].strides[0], target.strides[0]),
        *(planes[0].owner is between, target.owner is between),
        *(stage.window.top, stage.window.top + stage.window.height, *job.read, *job.written),
        launch.fields(tables, recording.input(Register.STORE_BASE, 0)),
        *(0, *addresses, target.address + launch.job.target_offset),
    )
