"""The base class of GPUs: it splits work to fit, uploads inputs and groups images into launches."""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.geometry import round_up
from samepix.core.views import HOST, View
from samepix.devices import host
from samepix.devices.base import Work, no_stream
from samepix.devices.gpu import staging
from samepix.devices.gpu.bindings import StageMemory, bound_launches, with_one_source
from samepix.devices.gpu.launch import BufferRange, Launch, stage_launches
from samepix.devices.gpu.planning import MAX_IMAGE_BYTES, WATCHDOG_LAUNCH_LIMIT, GpuLimits
from samepix.devices.gpu.staging import PackedUpload
from samepix.devices.gpu.table_cache import TableCache
from samepix.devices.gpu.uploads import UploadPlanner, entries_of, point_at_upload
from samepix.errors import DeviceError
from samepix.kernels.gpu.build import MAX_BLOCKS, SHADERS, Shader, shared_launches
from samepix.kernels.gpu.records import (
    Entry,
    column_maxima,
    move,
    one_for_each_image,
    records_of,
    short_launches,
)
from samepix.kernels.lang.dialects import render
from samepix.kernels.lang.gpu import KernelInterface
from samepix.replay.layout import Row


class GpuDevice(ABC):
    """A GPU. A subclass writes the abstract methods, and overrides others if it has streams."""

    description: str
    chunk_bytes = 256 << 20  # the most scratch memory in use at once
    upload_bytes = 32 << 20  # host inputs go up in parts of this size, overlapping with kernels
    max_binding_bytes: int | None = None  # the most memory in one binding, if there are no pointers
    max_bindings: int | None = None  # for one kernel, if there are no pointers
    max_grid_width = MAX_BLOCKS
    loop_limit: int | None = None  # the most iterations that the driver lets one thread run
    uploads = downloads = 0  # the number of array transfers so far, without records and tables

    def __init__(self, name: str) -> None:
        self.name = self.place = name
        self.traits, self._process = traits_of(name), os.getpid()
        self._tables, self._tables_lock = TableCache(self), threading.Lock()
        self._compiled = cache(lambda x: self._compile(render(x, self.traits), x.interface))

    @abstractmethod
    def allocate(self, nbytes: int, stream: Any) -> tuple[int, Any]:
        """Return an address, and an owner that keeps the memory from being reused."""

    @abstractmethod
    def write(self, owner: Any, offset: int, address: int, nbytes: int, stream: Any) -> None:
        """Queue a copy of host memory. The host memory may change once this returns."""

    @abstractmethod
    def _upload(self, packed: PackedUpload, stream: Any, is_kept: bool) -> tuple[int, Any]:
        """Queue a copy of host arrays to new memory, and return its address and owner.

        Unless the copy ``is_kept``, only the launches before the next upload may read it.
        """

    @abstractmethod
    def _download(self, owner: Any, low: int, high: int, target: int, stream: Any) -> None:
        """Wait for queued work, and copy a range of addresses to the host address ``target``."""

    @abstractmethod
    def _compile(self, source: str, interface: KernelInterface) -> Any:
        """Compile a kernel. `_compiled` calls this once for each `KernelSource`."""

    @abstractmethod
    def _launch(self, launches: Sequence[Launch], records: Array, stream: Any) -> None:
        """Copy the records to the GPU, and queue the launches in order."""

    @abstractmethod
    def _free_idle(self) -> None:
        """Return pooled memory and cached tables to the driver."""

    def empty_cache(self) -> None:
        if self._process == os.getpid():  # a forked child has no memory on the GPU
            self._free_idle()

    def stream(self, stream: object) -> Any:
        no_stream(self.name, stream)

    def hand_over(self, view: View, stream: int | None) -> None:
        raise DeviceError(f"{self.name} memory cannot be shared with another library")

    def _in_order(
        self,
        inputs: set[Any],
        outputs: set[Any],
        stream: Any,
        queue: Callable[..., None],
        *given: Any,
    ) -> None:
        """Call ``queue(*given)``, ordering its work with other streams' use of these owners."""
        queue(*given)

    def _joined(self, ranges: list[BufferRange]) -> Any:
        """Without pointers, queue copies of the ranges into a new buffer, and return its owner."""
        raise NotImplementedError

    def _is_pinned(self, views: Sequence[View]) -> bool:
        """Return whether the GPU should copy these host arrays directly, without staging."""
        return False

    def _table_cache(self, stream: Any) -> TableCache:
        return self._tables

    def submit(
        self, launches: Sequence[Launch], records: Array, outputs: set[Any], stream: Any
    ) -> None:
        """Queue launches in order. ``outputs`` own the memory that later work will read."""
        owners = {buffer.owner for launch in launches for buffer in launch.buffers}
        self._in_order(owners, outputs, stream, self._launch, launches, records, stream)

    def upload(self, views: Sequence[View], stream: object) -> list[View]:
        if 0 in views[0].shape:  # a batch of no regions
            address, owner = self.allocate(1, self.stream(stream))
            return [x._replace(address=address, device=self.place, owner=owner) for x in views]
        copies = staging.dense_copies(views)
        payload = staging.payload_of(copies or views, not copies and self._is_pinned(views))
        base, owner = self._upload(PackedUpload([payload]), self.stream(stream), is_kept=True)
        self.uploads += 1
        return [
            View(base + shift + x.address, x.shape, x.strides, x.dtype, self.place, owner)
            for x, shift in zip(copies or views, payload.shifts, strict=True)
        ]

    def download(self, view: View, stream: object) -> View:
        stream, (low, high) = self.stream(stream), view.extent()
        if not self.traits.has_pointers:  # buffers are copied in whole words
            low, high = low - low % 4, round_up(high, 4)
        address, owner = host.allocate(high - low)
        self._download(view.owner, low, high, address, stream)
        self.downloads += 1
        return View(address + view.address - low, view.shape, view.strides, view.dtype, HOST, owner)

    def run(self, work: Work, stream: Any) -> None:
        inputs, has_host_input = set(), False
        for planes in work.inputs:
            if planes[0].device == HOST:
                has_host_input = True
            else:
                for plane in planes:
                    inputs.add(plane.owner)
        self._in_order(inputs, set(work.owners), stream, self._run, work, has_host_input, stream)

    def _run(self, work: Work, has_host_input: bool, stream: Any) -> None:
        limits, start = self._limits(), work.bounds[0]
        planner = UploadPlanner(work, limits, self._is_pinned) if has_host_input else None
        while start < work.bounds[-1]:
            # The copy of new tables is queued before another thread can rely on them.
            with self._tables_lock:
                entries, end, tables = self._table_cache(stream).plan(work, start, limits, stream)
            memory = tuple.__new__(StageMemory, (work, tables, None, (None, None)))
            if planner is None:
                self._run_rows(entries, memory, stream)
            else:
                budget = min(self.upload_bytes, self.chunk_bytes)
                for groups, due in planner.uploads(entries, start, end, budget):
                    if not limits.has_pointers:  # each frame's binding must end within its payload
                        due = one_for_each_image(due)
                    packed = PackedUpload([group.payload for group in groups if group.payload])
                    owner = None
                    if packed.nbytes:
                        base, owner = self._upload(packed, stream, is_kept=False)
                        self.uploads += 1
                        point_at_upload(due, groups, packed, base, limits)
                    self._run_rows(due, StageMemory(work, tables, owner), stream)
            start = end

    def _limits(self) -> GpuLimits:
        max_bytes = self.max_binding_bytes or MAX_IMAGE_BYTES
        has_pointers = self.traits.has_pointers
        values = self.name, has_pointers, max_bytes, self.max_grid_width, self.loop_limit
        return tuple.__new__(GpuLimits, values)

    def _run_rows(self, entries: Array, memory: StageMemory, stream: Any) -> None:
        """Run the entries level by level, in chunks whose intermediate images fit in memory."""
        maxima = column_maxima(entries)
        if not (last_level := maxima[Entry.LEVEL]):
            self._run_level(entries, maxima, memory, stream)
            return
        # Without pointers a kernel cannot read the buffer that it writes, so levels alternate.
        buffers = 2 if last_level > 1 and not self.traits.has_pointers else 1
        first, budget = entries[0, Entry.ROW], self.chunk_bytes // buffers
        sizes = memory.work.rows.table[first : maxima[Entry.ROW] + 1, Row.BETWEEN_BYTES]
        offsets, start = np.concatenate([[0], sizes.cumsum()]), 0
        while start < len(sizes):
            end = max(offsets.searchsorted(offsets[start] + budget, "right") - 1, start + 1)
            nbytes = int(offsets[end] - offsets[start]) or 1
            between = [self.allocate(nbytes, stream) for _ in range(buffers)]
            chunk = entries_of(entries, first + start, first + end)
            for level in range(last_level + 1):
                if len(due := chunk[chunk[:, Entry.LEVEL] == level]):
                    source, source_owner = between[(level - 1) % buffers]
                    target, target_owner = between[level % buffers]
                    bases = offsets[due[:, Entry.ROW] - first] - offsets[start]
                    source_shifts = (bases + source) * due[:, Entry.READS_BETWEEN]
                    move(due, source_shifts, (bases + target) * due[:, Entry.WRITES_BETWEEN])
                    level_memory = memory._replace(between=(source_owner, target_owner))
                    self._run_level(due, column_maxima(due), level_memory, stream)
            start = end

    def _run_level(
        self, entries: Array, maxima: list[int], memory: StageMemory, stream: Any
    ) -> None:
        """Launch each kernel of these entries once. ``maxima`` are their `column_maxima`."""
        entries = one_for_each_image(entries) if maxima[Entry.IMAGES] > 1 else entries
        if len(entries) == 1 or (ids := entries[:, Entry.SHADER]).min() == maxima[Entry.SHADER]:
            self._run_shader(SHADERS[maxima[Entry.SHADER]], entries, maxima, memory, stream)
            return
        for shader, group in shared_launches(dict.fromkeys(ids.tolist())).items():
            selected = entries[np.isin(ids, group)]
            self._run_shader(shader, selected, column_maxima(selected), memory, stream)

    def _run_shader(
        self, shader: Shader, entries: Array, maxima: list[int], memory: StageMemory, stream: Any
    ) -> None:
        """Launch the entries together, unless the driver would take that long a wait for a hang."""
        work = len(entries) * math.prod(maxima[Entry.ITERATIONS : Entry.SLICES + 1])
        if self.loop_limit is None or work <= WATCHDOG_LAUNCH_LIMIT:
            self._dispatch(shader, entries, maxima, memory, stream)
            return
        for part in short_launches(entries, WATCHDOG_LAUNCH_LIMIT):
            self._dispatch(shader, part, column_maxima(part), memory, stream)

    def _dispatch(
        self, shader: Shader, entries: Array, maxima: list[int], memory: StageMemory, stream: Any
    ) -> None:
        if self.traits.has_pointers:
            records, layer = records_of(entries, maxima)
            launches = stage_launches(shader, layer, range(len(records)), (), memory.tables)
            self._launch(launches, records, stream)
            return
        parts: Iterable[tuple[Array, StageMemory]] = [(entries, memory)]
        if len(memory.work.inputs) > 1:
            parts = with_one_source(entries, memory, self.chunk_bytes, self._joined)
        for part, part_memory in parts:
            self._launch(*bound_launches(shader, part, part_memory, self._limits()), stream)
