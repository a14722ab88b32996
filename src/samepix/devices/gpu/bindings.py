"""Splits a stage's launches for a GPU without pointers.

There a launch can read one range of one buffer and write one range of another.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import round_up
from samepix.core.views import HOST
from samepix.devices.base import Work
from samepix.devices.gpu.launch import (
    BINDING_ALIGNMENT,
    RECORD_ALIGNMENT,
    BufferRange,
    Launch,
    stage_launches,
)
from samepix.devices.gpu.planning import GpuLimits
from samepix.kernels.gpu.build import Shader
from samepix.kernels.gpu.records import Entry, column_maxima, move, records_of

_Extent = tuple[int, int]  # the lowest address, and the one after the highest


class StageMemory(NamedTuple):
    """The owners of all the memory that some stages read and write."""

    work: Work
    tables: BufferRange
    uploaded: Any = None  # the copy of the host inputs
    between: Sequence[Any] = (None, None)  # the intermediate images that are read, and written


def bound_launches(
    shader: Shader, entries: Array, memory: StageMemory, limits: GpuLimits
) -> tuple[list[Launch], Array]:
    """Return the launches and their records, whose addresses are relative to the bindings."""
    launches, parts, start = [], [], 0
    for run, source, target in _by_buffers(entries, memory):
        for group, source_extent, target_extent in _fitting_one_binding(run, limits):
            read = _binding(source, *source_extent, limits)
            written = _binding(target, *target_extent, limits)
            records, layer = records_of(group, column_maxima(group))
            records[:, Entry.PLANE_0 - Entry.FIELDS : -1] -= read.address
            records[:, -1] -= written.address
            indices = range(start, start + len(records))
            launches += stage_launches(shader, layer, indices, (written, read), memory.tables)
            padding = np.zeros((-len(records) % RECORD_ALIGNMENT, records.shape[1]), np.int64)
            parts += [records, padding]
            start = indices.stop + len(padding)
    return launches, np.concatenate(parts)


def with_one_source(
    entries: Array, memory: StageMemory, budget: int, join: Callable[[list[BufferRange]], Any]
) -> Iterator[tuple[Array, StageMemory]]:
    """Copy what the entries read from several buffers into one, up to ``budget`` bytes at a time.

    A copy takes a fraction of the host's time for a dispatch. ``join`` queues copies of ranges into
    a new buffer, end to end, and returns its owner.
    """
    owners, pairs = _buffers(entries, memory)
    sources, which = np.unique(pairs[:, 0], return_inverse=True)
    if len(sources) == 1:
        yield entries, memory
        return
    lows, highs = np.full(len(sources), np.iinfo(np.int64).max), np.zeros(len(sources), np.int64)
    np.minimum.at(lows, which, entries[:, Entry.SOURCE_LOW] & -4)
    np.maximum.at(highs, which, (entries[:, Entry.SOURCE_HIGH] + 3) & -4)
    sizes = highs - lows
    if sizes.sum() > budget:
        for half in np.array_split(entries, 2):
            yield from with_one_source(half, memory, budget, join)
        return
    ranges = zip(sources.tolist(), lows.tolist(), sizes.tolist(), strict=True)
    joined = join([BufferRange(owners[source], low, size) for source, low, size in ranges])
    entries = entries.copy()
    move(entries, (sizes.cumsum() - highs)[which], np.zeros_like(which))
    entries[:, Entry.READS_BETWEEN] = 1
    yield entries, memory._replace(between=(joined, memory.between[1]))


def _input_owners(memory: StageMemory) -> list[Any]:
    return [memory.uploaded if x[0].device == HOST else x[0].owner for x in memory.work.inputs]


def _buffers(entries: Array, memory: StageMemory) -> tuple[dict[int, Any], Array]:
    """Return the buffers' owners by their ids, and the ids that each entry reads and writes."""
    work, rows = memory.work, entries[:, Entry.ROW]
    inputs = _input_owners(memory)
    owners = {id(owner): owner for owner in (*inputs, *work.owners, *memory.between)}
    sources = np.take([*map(id, inputs)], np.searchsorted(work.bounds, rows, "right") - 1)
    targets = np.take([*map(id, work.owners)], rows, mode="clip")
    is_between = entries[:, [Entry.READS_BETWEEN, Entry.WRITES_BETWEEN]]
    pairs = np.where(is_between, [*map(id, memory.between)], np.stack([sources, targets], axis=1))
    return owners, pairs


def _by_buffers(entries: Array, memory: StageMemory) -> Iterator[tuple[Array, Any, Any]]:
    """Yield runs of entries that read one buffer and write one, with the two buffers' owners."""
    if len(memory.work.inputs) == len(memory.work.owners) == 1 and not any(memory.between):
        yield entries, _input_owners(memory)[0], memory.work.owners[0]
        return
    owners, pairs = _buffers(entries, memory)
    changes = np.flatnonzero((pairs[1:] != pairs[:-1]).any(axis=1)) + 1
    for start, end in pairwise([0, *changes, len(pairs)]):
        yield entries[start:end], owners[pairs[start, 0]], owners[pairs[start, 1]]


def _fitting_one_binding(
    entries: Array, limits: GpuLimits
) -> Iterator[tuple[Array, _Extent, _Extent]]:
    """Yield runs of entries, each with the ranges of addresses that it reads and writes."""
    columns = entries[:, Entry.SOURCE_LOW : Entry.FIELDS].T.tolist()
    read, written = [(min(lows), max(highs)) for lows, highs in (columns[:2], columns[2:])]
    if len(entries) == 1 or max(read[1] - read[0], written[1] - written[0]) <= limits.max_bytes:
        yield entries, read, written
    else:
        yield from _fitting_one_binding(entries[: len(entries) // 2], limits)
        yield from _fitting_one_binding(entries[len(entries) // 2 :], limits)


def _binding(owner: Any, low: int, high: int, limits: GpuLimits) -> BufferRange:
    limits.check_size(high - low)
    start = low - low % BINDING_ALIGNMENT
    return BufferRange(owner, start, round_up(high, 4) - start)
