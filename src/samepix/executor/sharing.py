"""Runs a network on inputs of different shapes with one sequence of launches.

Kernels read every length from their records, so one launch serves several runs: each row of its
grid reads one run's records. Each run gives exactly the result that it would give alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.views import View
from samepix.devices.gpu import GpuDevice
from samepix.devices.gpu.launch import BINDING_ALIGNMENT, BufferRange, Launch
from samepix.executor.arena import aligned
from samepix.executor.launching import BoundPlan, releasing_on_error, view_at
from samepix.executor.tensors import Storage

_MAX_BYTES = 256 << 20  # of values, in runs that share launches
_MAX_RUNS = 1024
# For each storage: the memory that holds it for all runs, and each run's offset into that memory.
_SharedLocations = dict[Storage, tuple[BufferRange, Any]]


class SharedRun(NamedTuple):
    bound: BoundPlan
    feeds: Mapping[str, View]


def groups(runs: Sequence[SharedRun], device: GpuDevice) -> Iterator[list[SharedRun]]:
    """Split the runs, in order, into groups that can share launches."""
    group: list[SharedRun] = []
    for run in runs:
        if group and not can_share([*group, run], device):
            yield group
            group = []
        group.append(run)
    if group:
        yield group


def can_share(runs: Sequence[SharedRun], device: GpuDevice) -> bool:
    """Return whether the last run can share launches with the others, which already can."""
    first, last = runs[0], runs[-1]
    if len(runs) > _MAX_RUNS or first.bound.sharing_key is None:
        return False
    limit = min(_MAX_BYTES, (device.max_binding_bytes or _MAX_BYTES) - 2 * BINDING_ALIGNMENT)
    for name, view in first.feeds.items():
        if last.feeds[name].owner is not view.owner or _input_range(runs, name).nbytes > limit:
            return False
    nbytes = sum(run.bound.run_bytes for run in runs)
    return first.bound.sharing_key == last.bound.sharing_key and nbytes <= limit


def _input_range(runs: Sequence[SharedRun], name: str) -> BufferRange:
    """Return the memory that covers one input of all the runs."""
    lows, highs = zip(*[run.feeds[name].extent() for run in runs], strict=True)
    return BufferRange(runs[0].feeds[name].owner, min(lows), max(highs) - min(lows))


@releasing_on_error()
def run_together(
    runs: Sequence[SharedRun], device: GpuDevice, stream: Any
) -> list[dict[str, View]]:
    """Queue the runs. Their outputs share one allocation, which lasts until all are dropped."""
    first, plans = runs[0].bound, [run.bound.plan for run in runs]
    sizes = [[aligned(out.storage.nbytes) for out in plan.outputs.values()] for plan in plans]
    output_bounds = np.cumsum([0, *np.ravel(sizes)])
    output_starts = output_bounds[:-1].reshape(len(runs), -1)
    arena_bounds = np.cumsum([0, *(aligned(plan.arena_bytes) for plan in plans)])
    arenas = first.allocate(int(arena_bounds[-1]), stream)
    outputs = first.allocate(int(output_bounds[-1]), stream)
    locations: _SharedLocations = {key: (at, 0) for key, at in (first.constants or {}).items()}
    slots = np.array([list(plan.slots.values()) for plan in plans], np.int64)
    for index, storage in enumerate(first.plan.slots):
        locations[storage] = arenas, slots[:, index] + arena_bounds[:-1]
    for index, tensor in enumerate(first.plan.outputs.values()):
        locations[tensor.storage] = outputs, output_starts[:, index]
    for name, storage in first.plan.inputs.items():
        memory = _input_range(runs, name)
        addresses = np.array([run.feeds[name].address for run in runs])
        locations[storage] = memory, addresses - memory.address
    device.submit(*_shared_launches(runs, locations), {outputs.owner}, stream)
    return [
        {
            name: view_at(outputs._replace(address=outputs.address + start), tensor, device)
            for (name, tensor), start in zip(plan.outputs.items(), starts, strict=True)
        }
        for plan, starts in zip(plans, output_starts.tolist(), strict=True)
    ]


def _shared_launches(
    runs: Sequence[SharedRun], locations: _SharedLocations
) -> tuple[list[Launch], Any]:
    """Return the launches, and the records of all runs one after another."""
    first, records = runs[0].bound, np.stack([run.bound.records for run in runs])
    addresses, launches = records.view(np.int64), []
    widths = np.max([[launch.grid[0] for launch in run.bound.launches] for run in runs], axis=0)
    for launch, width in zip(first.launches, widths.tolist(), strict=True):
        buffers: list[BufferRange] = []
        start = launch.records.start
        for index, storage in enumerate(launch.storages):
            memory, offsets = locations[storage]
            addresses[:, start // 8 + index] = first.bind(memory, 1, buffers) + offsets
        # In the first run's records, the distance between runs replaces the grid's width.
        records[0, start // 4 + 2 * len(launch.storages)] = records.shape[1]
        record_bytes = range(start, launch.records.stop + records.nbytes - first.records.nbytes)
        variant = launch.variant._replace(is_shared=True)
        launches.append(Launch(variant, (width, len(runs), 1), record_bytes, buffers))
    return launches, records.ravel()
