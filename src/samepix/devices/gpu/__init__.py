"""What every GPU does alike: cut work to fit, send host inputs, and group images into launches."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.views import HOST, View
from samepix.devices.base import Work
from samepix.devices.gpu import staging
from samepix.devices.gpu.dispatch import Dispatch
from samepix.devices.gpu.launch_plan import MAX_IMAGE_BYTES, GpuLimits
from samepix.devices.gpu.staging import Packing
from samepix.devices.gpu.table_cache import Listing, TableCache
from samepix.devices.gpu.uploads import Share, Uploads, entries_of
from samepix.kernels.gpu.build import MAX_BLOCKS, SHADERS, Shader
from samepix.kernels.gpu.records import Entry, highest, move, one_for_each_image
from samepix.replay.layout import Row

__all__ = ["MAX_IMAGE_BYTES", "GpuDevice", "Memories", "reach"]


class Memories(NamedTuple):
    """The owners of all that some launches read and write."""

    work: Work
    listing: Listing
    sent: Any = None  # the host inputs
    between: Sequence[Any] = (None, None)  # what one level reads there, and what it writes


class GpuDevice:
    """A subclass provides the memory, `_send`, `write`, `_arena` and `_launch`."""

    name: str
    place: str
    chunk_bytes = 256 << 20  # of scratch memory at once
    sent_bytes = 32 << 20  # of host inputs, whose kernels then run while the next are on their way
    window_bytes: int | None = None  # the most memory that a kernel can be given, if limited
    grid_width = MAX_BLOCKS
    loop_limit: int | None = None  # iterations after which the driver ends a thread's loops
    most_bindings: int | None = None  # buffers for one kernel, if limited
    uploads = downloads = 0  # transfers of arrays so far; a launch's own numbers do not count

    def __init__(self, name: str) -> None:
        self.name = self.place = name
        self.traits = traits_of(name)
        self._arena_lock = threading.Lock()

    @property
    def limits(self) -> GpuLimits:
        values = self.name, self.window_bytes, self.grid_width, self.loop_limit
        return tuple.__new__(GpuLimits, values)

    def stream(self, stream: object) -> Any:
        raise NotImplementedError

    def allocate(self, nbytes: int, stream: Any) -> tuple[int, object]:
        raise NotImplementedError

    def _is_pinned(self, views: Sequence[View]) -> bool:
        """Whether the GPU had better fetch these host arrays itself."""
        return False

    def _send(self, packing: Packing, stream: Any, kept: bool) -> tuple[int, object]:
        """Queue a copy of the packed memory into an allocation.

        Unless it is ``kept``, only the launches before the next `_send` may read that.
        """
        raise NotImplementedError

    def write(self, owner: Any, offset: int, address: int, nbytes: int, stream: Any) -> None:
        """Queue a copy of host memory, which is read at once."""
        raise NotImplementedError

    def _arena(self, stream: Any) -> TableCache:
        raise NotImplementedError

    def _launch(
        self, shader: Shader, entries: Array, columns: list[int], memories: Memories, stream: Any
    ) -> None:
        """The entries have one image each, and ``columns`` are their `highest`."""
        raise NotImplementedError

    def dispatch(
        self, dispatches: Sequence[Dispatch], records: Array, results: Sequence[Any], stream: Any
    ) -> None:
        """Queue kernels in order. ``results`` own the new memory that others will read."""
        raise NotImplementedError

    def upload(self, views: Sequence[View], stream: object) -> list[View]:
        if 0 in views[0].shape:  # a batch of no regions
            address, owner = self.allocate(1, self.stream(stream))
            return [
                view._replace(address=address, device=self.place, owner=owner) for view in views
            ]
        copies = staging.dense(views)
        views, is_direct = copies or views, not copies and self._is_pinned(views)
        parcel = staging.whole(views, is_direct)
        base, owner = self._send(Packing([parcel]), self.stream(stream), kept=True)
        self.uploads += 1
        return [
            View(base + shift + view.address, *view[1:4], self.place, owner)
            for view, shift in zip(views, parcel.shifts, strict=True)
        ]

    def run(self, work: Work, stream: Any) -> None:
        limits, start, shipping = self.limits, work.bounds[0], None
        for planes in work.inputs:
            if planes[0].device == HOST:
                shipping = Uploads(work, limits, self._is_pinned)
                break
        while start < work.bounds[-1]:
            # Tables are on their way before another thread can rely on them.
            with self._arena_lock:
                listing = self._arena(stream).listed(work, start, limits, stream)
            if shipping is None:
                memories = tuple.__new__(Memories, (work, listing, None, (None, None)))
                self._run_rows(listing.entries, memories, stream)
            else:
                budget = min(self.sent_bytes, self.chunk_bytes)
                for shares, entries in shipping.uploads(listing, start, budget):
                    if self.window_bytes is not None:  # each frame's window must end in its parcel
                        entries = one_for_each_image(entries)
                    sent = self._delivered(shares, entries, stream)
                    self._run_rows(entries, Memories(work, listing, sent), stream)
            start = listing.end

    def _delivered(self, shares: Sequence[Share], entries: Array, stream: Any) -> object:
        """Send the parcels, point the entries at them, and return the owner of their memory."""
        packing = Packing([share.parcel for share in shares if share.parcel])
        if not packing.nbytes:
            return None
        base, owner = self._send(packing, stream, kept=False)
        self.uploads += 1
        # For each share: whether it was sent, where its parcel lies, and how far each plane moves.
        moves = [[0] * 6] * len(shares)
        for index, (_, _, parcel) in enumerate(shares):
            if parcel is not None:
                start = base + packing.offsets[id(parcel)]
                shifts = [start + shift for shift in parcel.shifts]
                moves[index] = [len(shifts), start, start + parcel.nbytes, *(shifts * 3)[:3]]
        own = np.array(moves)
        if len(entries) > len(shares):  # or else each share has one, which reads its parcel
            ends = [share.end for share in shares]
            own = own[np.searchsorted(ends, entries[:, Entry.ROW], "right")]
            own *= 1 - entries[:, Entry.READS_BETWEEN, None]
        planes = entries[:, Entry.PLANE_0 : Entry.TARGET]
        planes += own[:, 3:]
        if self.window_bytes is not None:
            reaches = entries[:, Entry.SOURCE_LOW : Entry.TARGET_LOW]
            moved = np.minimum(np.maximum(reaches + own[:, 3:4], own[:, 1:2]), own[:, 2:3])
            np.copyto(reaches, np.where(own[:, :1] > 1, own[:, 1:3], moved), where=own[:, :1] > 0)
        return owner

    def _run_rows(self, entries: Array, memories: Memories, stream: Any) -> None:
        """Run them in chunks whose memory between stages fits."""
        columns = highest(entries)
        if not (last_level := columns[Entry.LEVEL]):
            self._run_level(entries, columns, memories, stream)
            return
        # A kernel that is given buffers may not read the one that it writes, so levels alternate.
        buffers = 2 if last_level > 1 and self.window_bytes is not None else 1
        first, budget = entries[0, Entry.ROW], self.chunk_bytes // buffers
        sizes = memories.work.rows.table[first : columns[Entry.ROW] + 1, Row.BETWEEN_BYTES]
        offsets, start = np.concatenate([[0], sizes.cumsum()]), 0
        while start < len(sizes):
            end = max(offsets.searchsorted(offsets[start] + budget, "right") - 1, start + 1)
            nbytes = int(offsets[end] - offsets[start]) or 1
            between = [self.allocate(nbytes, stream) for _ in range(buffers)]
            own = entries_of(entries, first + start, first + end)
            for level in range(last_level + 1):
                if len(due := own[own[:, Entry.LEVEL] == level]):
                    (source, read), (target, written) = (
                        between[each % buffers] for each in (level - 1, level)
                    )
                    bases = offsets[due[:, Entry.ROW] - first] - offsets[start]
                    move(
                        due,
                        (bases + source) * due[:, Entry.READS_BETWEEN],
                        (bases + target) * due[:, Entry.WRITES_BETWEEN],
                    )
                    held = memories._replace(between=(read, written))
                    self._run_level(due, highest(due), held, stream)
            start = end

    def _run_level(
        self, entries: Array, columns: list[int], memories: Memories, stream: Any
    ) -> None:
        """``columns`` are the `highest` of the entries."""
        entries = one_for_each_image(entries) if columns[Entry.IMAGES] > 1 else entries
        serial = columns[Entry.SHADER]
        if len(entries) == 1 or (serials := entries[:, Entry.SHADER]).min() == serial:
            self._launch(SHADERS[serial], entries, columns, memories, stream)
            return
        for serial in dict.fromkeys(serials.tolist()):
            own = entries[serials == serial]
            self._launch(SHADERS[serial], own, highest(own), memories, stream)


def reach(views: Sequence[View]) -> tuple[int, int]:
    """The lowest address in the views, and the one after their highest."""
    lows, highs = zip(*[view.extent() for view in views], strict=True)
    return min(lows), max(highs)
