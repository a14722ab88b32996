"""The `cpu` device: compiled kernels, on threads that hold no GIL."""

import threading
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter

import numpy as np

from samepix.devices import host
from samepix.devices.base import Task, between_stages
from samepix.devices.recent import Recent
from samepix.dtypes import ITEMSIZE, Array
from samepix.forking import lazy
from samepix.kernels.access import Strides
from samepix.kernels.cpu.build import Launch, driver, prepare
from samepix.kernels.cpu.frame import RECORD
from samepix.kernels.cpu.isa import Isa, chosen_isa
from samepix.kernels.job import Numbers, bind
from samepix.memory import View
from samepix.plan.boxes import BoxPlan
from samepix.plan.fuse import after_loading, loading_stage
from samepix.plan.stage import Stage
from samepix.planes import Planes, addresses_of
from samepix.threads import on_threads, thread_count

# Waking a thread takes about as long as this many bytes of work.
_COST_OF_A_THREAD = 1 << 19
_SHORTEST_BAND = 32
_MOST_TABLES_AT_ONCE = 128  # so that memory does not grow with a ragged batch
# Regions that cover an image more than this many times have its colours converted once for all.
_CONVERTED_ONCE_ABOVE = 1.5
_KEPT_SCRATCH = 1 << 20  # by each thread; it is enough for all but extreme sizes
# Python sees Ctrl-C only between native calls, so none is given more work than this.
_MOST_COST_AT_ONCE = 1 << 30

_strides = attrgetter("strides")

# A launch, with the addresses of one image's three planes and of its result. For many regions the
# last is an array.
Work = tuple[Launch, Sequence[int], Numbers]


class CpuDevice(host.HostDevice):
    name = "cpu"

    def __init__(self, isa: Isa | None = None) -> None:
        self._isa = isa or chosen_isa()
        self._launches: Recent[list[Launch]] = Recent(24 << 20)
        self._scratch = _Scratch()
        self.description = f"{self._isa.name} kernels"

    def run(self, tasks: Sequence[Task], stream: None) -> None:
        fused: list[Work] = []
        for plan, planes, target in tasks:
            if isinstance(plan, BoxPlan):
                self._run_regions(plan, planes, target)
            elif len(plan.stages) == 1:
                fused += self._work(plan.stages[0], planes, target)
                if len(fused) >= _MOST_TABLES_AT_ONCE:
                    self.execute(fused)
                    fused = []
            else:
                for row in range(target.shape[0]):
                    single = tuple([plane.rows(row, 1) for plane in planes])
                    self._run_in_turn(plan.stages, single, target.rows(row, 1))
        if fused:
            self.execute(fused)

    def _run_regions(self, plan: BoxPlan, planes: Planes, target: View) -> None:
        groups = plan.groups()
        stages = [group.stage(group.plan.stages) for group in groups]
        colours = {(stage.channels, stage.load_color) for stage in stages}
        if len(colours) == 1 and stages[0].load_color and plan.coverage > _CONVERTED_ONCE_ABOVE:
            converting = loading_stage(stages[0].source, *colours.pop())
            between = self._between(converting)
            self.execute(self._work(converting, planes, between))
            planes, stages = (between,), [after_loading(stage, converting) for stage in stages]
        work = [
            (launch, addresses_of(planes, 0), target.address + group.rows * target.strides[0])
            for stage, group in zip(stages, groups, strict=True)
            for launch in self._prepared(stage, planes, target.strides)
        ]
        self.execute(work)

    def _run_in_turn(self, stages: Sequence[Stage], planes: Planes, target: View) -> None:
        """One image at a time, so that what lies between stages does not grow with the batch."""
        for stage in stages[:-1]:
            between = self._between(stage)
            self.execute(self._work(stage, planes, between))
            planes = (between,)
        self.execute(self._work(stages[-1], planes, target))

    def _between(self, stage: Stage) -> View:
        view = between_stages(stage.result, self.place)
        address, owner = host.allocate(view.nbytes)
        return view._replace(address=address, owner=owner)

    def _work(self, stage: Stage, planes: Planes, target: View) -> list[Work]:
        launches = self.launches(stage, planes, target.strides)
        return [
            (launch, addresses_of(planes, row), target.address + row * target.strides[0])
            for row in range(target.shape[0])
            for launch in launches
        ]

    def launches(self, stage: Stage, planes: Planes, target: Strides) -> list[Launch]:
        """Those of a stage, for any images with these strides."""
        key = stage, target, *map(_strides, planes)
        launches = self._launches.get(key)
        if launches is None:
            launches = self._prepared(stage, planes, target)
            self._launches.put(key, launches, sum([launch.nbytes for launch in launches]))
        return launches

    def _prepared(self, stage: Stage, planes: Planes, target: Strides) -> list[Launch]:
        reach = list(map(_reach, planes))
        jobs = bind(stage, list(map(_strides, planes)), target)
        return [prepare(job, reach, self._isa) for job in jobs]

    def execute(self, work: Sequence[Work]) -> None:
        """The caller keeps the memory at those addresses alive."""
        threads, band_cost = thread_count(), _MOST_COST_AT_ONCE
        if threads > 1:
            total = sum(map(_cost, work))
            threads = min(threads, total // _COST_OF_A_THREAD) or 1
            if threads > 1:
                # A few bands for each thread even out the load; more would repeat rows at edges.
                band_cost = max(total // (3 * threads), _COST_OF_A_THREAD)
        queue, queued_cost, most_scratch = array("q", [0]), 0, 0
        for launch, planes, target in work:
            if launch.scratch_bytes > most_scratch:
                most_scratch = launch.scratch_bytes
            if type(target) is not int:
                queue.frombytes(_region_records(launch, planes, target))
                continue
            _enqueue(queue, launch, planes, target, launch.cost // band_cost)
            queued_cost += launch.cost * len(launch.slices)
            if queued_cost > _MOST_COST_AT_ONCE * threads:
                self._drain(queue, threads, most_scratch)
                queue, queued_cost = array("q", [0]), 0
        self._drain(queue, threads, most_scratch)

    def _drain(self, queue: "array[int]", threads: int, scratch_bytes: int) -> None:
        count = len(queue) // len(RECORD)
        if threads > 1 and count > 1:
            on_threads(partial(self._claim, queue, count, scratch_bytes), min(threads, count))
        else:
            self._claim(queue, count, scratch_bytes)

    def _claim(self, queue: "array[int]", count: int, scratch_bytes: int) -> None:
        """Run records on this thread until none is left."""
        small = scratch_bytes <= _KEPT_SCRATCH
        address, _owner = self._scratch.kept if small else host.allocate(scratch_bytes)
        self._drive(queue.buffer_info()[0], count, address)

    @lazy
    def _drive(self) -> Callable[[int, int, int], None]:
        return driver(self._isa)


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.kept = host.allocate(_KEPT_SCRATCH)


def _reach(plane: View) -> int:
    """The bytes from a plane's address to the end of its first slice."""
    axes = zip(plane.shape[1:4], plane.strides[1:4], strict=True)
    return ITEMSIZE[plane.dtype] + sum([(length - 1) * step for length, step in axes if step > 0])


def _cost(work: Work) -> int:
    launch, _, target = work
    return launch.cost * len(launch.slices) * (1 if type(target) is int else len(target))


def _enqueue(
    queue: "array[int]", launch: Launch, planes: Sequence[int], target: int, bands: int
) -> None:
    kernel, fields, offsets, target_offset, rows, _, _, slices, _ = launch
    first, u, v = planes[0] + offsets[0], planes[1] + offsets[1], planes[2] + offsets[2]
    edges = ((0, rows),) if bands <= 1 else _bands(rows, bands)
    for source_z, target_z in slices:
        result = target + target_offset + target_z
        for start, end in edges:
            queue.fromlist([kernel, fields, first + source_z, u, v, result, start, end])


def _bands(rows: int, wanted: int) -> Sequence[tuple[int, int]]:
    count = min(wanted, rows // _SHORTEST_BAND) or 1
    return list(pairwise([rows * band // count for band in range(count + 1)]))


def _region_records(launch: Launch, planes: Sequence[int], targets: Array) -> bytes:
    records = np.zeros((len(targets), len(RECORD)), np.int64)
    records[:, 0], records[:, 1], records[:, -1] = launch.kernel, launch.fields, launch.rows
    for index, address in enumerate(planes):
        records[:, 2 + index] = address + launch.plane_offsets[index]
    records[:, 5] = targets + launch.target_offset
    return records.tobytes()
