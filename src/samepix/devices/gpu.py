"""What every GPU does alike: cut work to fit, send host inputs, and group images into launches."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.devices import staging
from samepix.devices.arena import Arena, Listing
from samepix.devices.base import Work
from samepix.devices.dispatch import Dispatch
from samepix.devices.listing import MOST_IMAGE_BYTES, Limits
from samepix.devices.shipping import Share, Shipping, entries_of
from samepix.devices.staging import Packing
from samepix.dtypes import Array
from samepix.kernels.gpu.build import MOST_BLOCKS, SHADERS, Shader
from samepix.kernels.gpu.records import Entry, highest, one_for_each_image
from samepix.memory import HOST, View
from samepix.replay.layout import Row

__all__ = ["MOST_IMAGE_BYTES", "GpuDevice", "Memories", "reach"]


class Memories(NamedTuple):
    """The owners of all that some launches read and write."""

    work: Work
    listing: Listing
    sent: Any = None  # the host inputs
    between: Any = None


class GpuDevice:
    """A subclass provides the memory, `_send`, `write`, `_arena` and `_launch`."""

    name: str
    place: str
    chunk_bytes = 256 << 20  # of scratch memory at once
    sent_bytes = 32 << 20  # of host inputs, whose kernels then run while the next are on their way
    window_bytes: int | None = None  # the most memory that a kernel can be given, if limited
    grid_width = MOST_BLOCKS
    loop_limit: int | None = None  # iterations after which the driver ends a thread's loops
    most_bindings: int | None = None  # buffers for one kernel, if limited
    uploads = downloads = 0  # transfers of arrays so far; a launch's own numbers do not count

    def __init__(self) -> None:
        self._arena_lock = threading.Lock()

    @property
    def limits(self) -> Limits:
        return Limits(self.name, self.window_bytes, self.grid_width, self.loop_limit)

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

    def _arena(self, stream: Any) -> Arena:
        raise NotImplementedError

    def _launch(self, shader: Shader, entries: Array, memories: Memories, stream: Any) -> None:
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
        if HOST in [planes[0].device for planes in work.inputs]:
            shipping = Shipping(work, limits, self._is_pinned)
        while start < work.bounds[-1]:
            # Tables are on their way before another thread can rely on them.
            with self._arena_lock:
                listing = self._arena(stream).listed(work, start, limits, stream)
            entries, memories = listing.entries, Memories(work, listing)
            if shipping is None:
                self._run_rows(entries, memories, stream)
            else:
                launches = entries[entries[:, Entry.SHADER] >= 0]
                budget = min(self.sent_bytes, self.chunk_bytes)
                for shares in shipping.uploads(entries, start, listing.end, budget):
                    own = entries_of(launches, shares[0].start, shares[-1].end)
                    sent = self._delivered(shares, own, stream)
                    self._run_rows(own, memories._replace(sent=sent), stream)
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
        place = np.searchsorted([share.end for share in shares], entries[:, Entry.ROW], "right")
        own = np.array(moves)[place] * (1 - entries[:, Entry.READS_BETWEEN, None])
        entries[:, Entry.PLANE_0 : Entry.TARGET] += own[:, 3:]
        if self.window_bytes is not None:
            reaches = entries[:, Entry.SOURCE_LOW : Entry.TARGET_LOW]
            moved = (reaches + own[:, 3:4]).clip(own[:, 1:2], own[:, 2:3])
            reaches[:] = np.select([own[:, :1] == 1, own[:, :1] > 1], [moved, own[:, 1:3]], reaches)
        return owner

    def _run_rows(self, entries: Array, memories: Memories, stream: Any) -> None:
        """Run them in chunks whose memory between stages fits."""
        _, _, last_level, *_ = columns = highest(entries)
        if not last_level:
            self._run_level(entries, columns[Entry.IMAGES], memories, stream)
            return
        first = entries[0, Entry.ROW]
        sizes = memories.work.rows.table[first : columns[Entry.ROW] + 1, Row.BETWEEN_BYTES]
        offsets, start = np.concatenate([[0], sizes.cumsum()]), 0
        while start < len(sizes):
            end = max(
                offsets.searchsorted(offsets[start] + self.chunk_bytes, "right") - 1, start + 1
            )
            address, between = self.allocate(int(offsets[end] - offsets[start]) or 1, stream)
            own = entries_of(entries, first + start, first + end)
            bases = offsets[own[:, Entry.ROW, None] - first] - offsets[start] + address
            own[:, Entry.SOURCE_ADDRESSES] += bases * own[:, Entry.READS_BETWEEN, None]
            own[:, Entry.TARGET_ADDRESSES] += bases * own[:, Entry.WRITES_BETWEEN, None]
            for level in range(last_level + 1):
                if len(due := own[own[:, Entry.LEVEL] == level]):
                    held = memories._replace(between=between)
                    self._run_level(due, columns[Entry.IMAGES], held, stream)
            start = end

    def _run_level(self, entries: Array, images: int, memories: Memories, stream: Any) -> None:
        entries = one_for_each_image(entries) if images > 1 else entries
        serials = entries[:, Entry.SHADER]
        distinct = dict.fromkeys(serials.tolist())
        for serial in distinct:
            own = entries if len(distinct) == 1 else entries[serials == serial]
            self._launch(SHADERS[serial], own, memories, stream)


def reach(views: Sequence[View]) -> tuple[int, int]:
    """The lowest address in the views, and the one after their highest."""
    lows, highs = zip(*[view.extent() for view in views], strict=True)
    return min(lows), max(highs)
