"""Turns a task into a GPU's launches, within that GPU's limits, and remembers them."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol

from samepix.devices import staging
from samepix.devices.base import Task, between_stages
from samepix.devices.recent import Recent
from samepix.dtypes import ITEMSIZE
from samepix.errors import DeviceError, InputError
from samepix.kernels.gpu.build import MOST_BLOCKS, Launch, jobs_of, launch_of, prepare
from samepix.kernels.gpu.excerpt import ALIGNMENT, Excerpt, Neighbours, excerpted
from samepix.kernels.gpu.records import RECORD_BYTES
from samepix.kernels.variant import MOST_CHANNELS
from samepix.memory import View
from samepix.plan.boxes import BoxPlan
from samepix.plan.stage import Stage

# Kernels compute offsets within an image in int32.
MOST_IMAGE_BYTES = (1 << 31) - 1024
_strides = attrgetter("strides")


class Limits(Protocol):
    name: str
    place: str
    window_bytes: int | None  # the most memory that a kernel can be given, if limited
    grid_width: int  # in blocks
    loop_limit: int | None  # iterations after which the driver ends a thread's loops


class Step(NamedTuple):
    """One stage of a task."""

    launches: list[Launch]
    between: View | None  # where one image's result goes, from address 0, unless it is the last


class Prepared(NamedTuple):
    steps: list[Step]
    table_bytes: int
    image_bytes: int  # of scratch memory and records, for each image
    excerpt: Excerpt | None = None  # what the first step reads in place of the planes


class Sending(NamedTuple):
    """How the planes of a host image lie, beyond their strides."""

    neighbours: Neighbours
    pinned: bool


class Steps:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._recent: Recent[Prepared] = Recent(24 << 20)

    def of(self, task: Task, sending: Sending | None = None) -> Prepared:
        """With ``sending``, they read an excerpt, and the task must be one that `has_excerpt`."""
        plan, planes, target = task
        first = planes[0]
        if target.address % ITEMSIZE[target.dtype] or (first.dtype != "uint8" and not sending):
            self._check_alignment(task)
        if isinstance(plan, BoxPlan):
            return self._prepared(task, None)
        strides = first.strides if len(planes) == 1 else tuple(map(_strides, planes))
        key = plan, target.strides, strides, sending
        prepared = self._recent.get(key)
        if prepared is None:
            prepared = self._prepared(task, sending)
            self._recent.put(key, prepared, prepared.table_bytes)
        return prepared

    def check_size(self, nbytes: int) -> None:
        limit = min(self._limits.window_bytes or MOST_IMAGE_BYTES, MOST_IMAGE_BYTES)
        if nbytes > limit:
            raise DeviceError(
                f"one image spans {nbytes:,} bytes at some step, and a kernel on "
                f"{self._limits.name} can reach only {limit:,}",
                hint="use device='cpu' for it",
            )

    def _check_alignment(self, task: Task) -> None:
        for view in (*task.planes, task.target):
            if not staging.is_aligned(view):
                name = self._limits.name
                raise InputError(f"a {view.dtype} array on {name} must be aligned to its type")

    def _prepared(self, task: Task, sending: Sending | None) -> Prepared:
        plan, planes, target = task
        self._check_alignment(task)
        for view in (target,) if sending else (*planes, target):
            low, high = view.row(0).extent()
            self.check_size(high - low)
        for quick in (True, False):
            if isinstance(plan, BoxPlan):
                steps, excerpt = [Step(_region_launches(plan, task, quick), None)], None
            else:
                stages = plan.uniform_stages if quick else plan.short_stages
                steps, excerpt = self._in_turn(stages, task, quick, sending)
            launches = [launch for step in steps for launch in step.launches]
            if self._fit(launches):
                scratch = sum([step.between.nbytes + ALIGNMENT for step in steps if step.between])
                records = RECORD_BYTES * sum([launch.slices for launch in launches])
                tables = sum([launch.words.nbytes for launch in launches])
                tables += sum([band.rows.nbytes for band in excerpt.bands]) if excerpt else 0
                return Prepared(steps, tables, scratch + records, excerpt)
        raise DeviceError(
            f"this pipeline needs longer loops for a {plan.source.height}x{plan.source.width} "
            f"image than {self._limits.name}'s software driver runs",
            hint="use device='cpu'",
        )

    def _in_turn(
        self, stages: Sequence[Stage], task: Task, quick: bool, sending: Sending | None
    ) -> tuple[list[Step], Excerpt | None]:
        steps: list[Step] = []
        source, excerpt = [plane.strides for plane in task.planes], None
        for stage in stages:
            between = None
            if stage is not stages[-1]:
                between = between_stages(stage.result, self._limits.place)
                self.check_size(between.nbytes)
            target = (between or task.target).strides
            jobs = jobs_of(stage, source, target)
            if sending and not steps:
                jobs[0], excerpt = excerpted(jobs[0], *sending)
                self.check_size(excerpt.nbytes)
            steps.append(Step([launch_of(job, quick) for job in jobs], between))
            source = [target]
        return steps, excerpt

    def _fit(self, launches: Sequence[Launch]) -> bool:
        """Whether their loops are short enough. A grid that is too large is refused."""
        limits = self._limits
        for across, down in [launch.blocks for launch in launches]:
            if across > min(limits.grid_width, MOST_BLOCKS) or down > MOST_BLOCKS:
                raise DeviceError(
                    f"one image has too long a side at some step for a grid of {limits.name}",
                    hint="use device='cpu' for it",
                )
        longest = limits.loop_limit
        return longest is None or all(launch.iterations <= longest for launch in launches)


def has_excerpt(task: Task) -> bool:
    """Whether one job reads the planes, as one slice."""
    plan, planes, _ = task
    return (
        not isinstance(plan, BoxPlan)
        and plan.source.depth == 1
        and plan.source.channels <= (1 if "D" in plan.source.axes else MOST_CHANNELS)
        and (planes[0].dtype == "uint8" or all(map(staging.is_aligned, planes)))
    )


def _region_launches(plan: BoxPlan, task: Task, quick: bool) -> list[Launch]:
    source, target = [plane.strides for plane in task.planes], task.target.strides
    return [
        launch._replace(rows=group.rows)
        for group in plan.groups()
        for launch in prepare(group.stage(group.plan.uniform_stages), source, target, quick)
    ]
