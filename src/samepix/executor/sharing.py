"""Runs of different shapes that share their launches.

Kernels read every length from their records, so one launch serves several runs: each row of its
grid reads one run's records. A run computes what it would alone, to the last bit.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.views import View
from samepix.devices.gpu import GpuDevice, reach
from samepix.devices.gpu.dispatch import BufferRange, Dispatch
from samepix.errors import DeviceError
from samepix.executor.arena import ALIGNMENT, aligned
from samepix.executor.launching import BoundPlan, bind, unfitting, viewed

_MAX_BYTES = 256 << 20  # of values, in runs that share launches
_MAX_RUNS = 1024


class SharedRun(NamedTuple):
    program: BoundPlan
    feeds: Mapping[str, View]


def groups(runs: Sequence[SharedRun], device: GpuDevice) -> Iterator[list[SharedRun]]:
    """The runs in order, cut wherever the next cannot share launches with those before."""
    group: list[SharedRun] = []
    for run in runs:
        if group and not can_share([*group, run], device):
            yield group
            group = []
        group.append(run)
    if group:
        yield group


def can_share(runs: Sequence[SharedRun], device: GpuDevice) -> bool:
    first, last = runs[0], runs[-1]
    if len(runs) > _MAX_RUNS or first.program.spec is None:
        return False
    room = min(_MAX_BYTES, (device.window_bytes or _MAX_BYTES) - 2 * ALIGNMENT)
    for name, view in first.feeds.items():
        low, high = reach([run.feeds[name] for run in runs])
        if last.feeds[name].owner is not view.owner or high - low > room:
            return False
    nbytes = sum(run.program.own_bytes for run in runs)
    return first.program.spec == last.program.spec and nbytes <= room


def run_together(
    runs: Sequence[SharedRun], device: GpuDevice, stream: Any
) -> list[dict[str, View]]:
    """Outputs follow each other in one allocation, which lasts until all are dropped."""
    plans = [run.program.plan for run in runs]
    sizes = [[aligned(out.storage.nbytes) for out in plan.outputs.values()] for plan in plans]
    places = np.cumsum([0, *np.ravel(sizes)])
    arenas = np.cumsum([0, *(aligned(plan.arena_bytes) for plan in plans)])
    blocks: list[BufferRange] = []
    try:
        for nbytes in (int(arenas[-1]), int(places[-1])):
            try:
                address, owner = device.allocate(nbytes, stream)
            except DeviceError as error:
                raise unfitting(plans[0], error) from error
            blocks.append(BufferRange(owner, address, nbytes))
        starts = places[:-1].reshape(len(runs), -1)
        _launch(runs, blocks, arenas[:-1], starts, device, stream)
        return [
            {
                name: viewed(tensor, blocks[1]._replace(address=address + int(start)), device)
                for (name, tensor), start in zip(plan.outputs.items(), own, strict=True)
            }
            for plan, own in zip(plans, starts, strict=True)
        ]
    finally:  # a traceback would otherwise hold the arena
        blocks.clear()


def _launch(
    runs: Sequence[SharedRun],
    blocks: Sequence[BufferRange],
    arenas: Array,
    outputs: Array,
    device: GpuDevice,
    stream: Any,
) -> None:
    first = runs[0].program
    # For each storage: the memory that all runs have it in, and how far in each has it.
    homes = {storage: (home, 0) for storage, home in (first.constants or {}).items()}
    offsets = np.array([list(run.program.plan.slots.values()) for run in runs], np.int64)
    within: Any
    for storage, within in zip(first.plan.slots, offsets.T + arenas, strict=True):
        homes[storage] = blocks[0], within
    for tensor, within in zip(first.plan.outputs.values(), outputs.T, strict=True):
        homes[tensor.storage] = blocks[1], within
    for name, storage in first.plan.inputs.items():
        views = [run.feeds[name] for run in runs]
        low, high = reach(views)
        within = np.array([view.address - low for view in views])
        homes[storage] = BufferRange(views[0].owner, low, high - low), within
    records = np.stack([run.program.records for run in runs])
    addresses, dispatches = records.view(np.int64), []
    grids = np.max([[launch.grid[0] for launch in run.program.launches] for run in runs], axis=0)
    try:
        for (variant, _, own, storages), across in zip(first.launches, grids.tolist(), strict=True):
            spans: list[BufferRange] = []
            for index, storage in enumerate(storages):
                home, within = homes[storage]
                addresses[:, own.start // 2 + index] = bind(home, first.page, 1, spans) + within
            # The first run's ``across`` gives way to the distance between two runs' records.
            records[0, own.start + 2 * len(storages)] = records.shape[1]
            words = range(own.start, own.stop + records.size - records.shape[1])
            shared = variant._replace(shared=True)
            dispatches.append(Dispatch(shared, (across, len(runs)), words, spans))
        device.dispatch(dispatches, records.ravel(), [blocks[1].owner], stream)
    finally:
        homes.clear()
        for dispatch in dispatches:
            dispatch.spans.clear()
