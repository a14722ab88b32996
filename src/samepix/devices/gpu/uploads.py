"""Decides what travels to a GPU for the rows of host images, and in which uploads."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from samepix.core.dtypes import Array
from samepix.core.views import HOST
from samepix.core.yuv import Planes
from samepix.devices.base import Work
from samepix.devices.gpu import staging
from samepix.devices.gpu.launch_plan import GpuLimits, Sending
from samepix.devices.gpu.staging import Parcel
from samepix.devices.gpu.table_cache import Listing
from samepix.kernels.bind.variant import MAX_CHANNELS
from samepix.kernels.cpu.copy_rows import Band
from samepix.kernels.gpu.records import Entry
from samepix.replay.layout import Row

_SMALL_IMAGE = 64 << 10  # bytes; an array of many such images is not taken apart
_BAND_WORDS = 3 + len(Band._fields)  # of an entry that is part of an excerpt


class Share(NamedTuple):
    """Consecutive rows, and the parcel in which their pixels travel, if they do."""

    start: int
    end: int
    parcel: Parcel | None


class _Input(NamedTuple):
    planes: Planes
    sending: Sending = Sending.AS_IT_LIES
    is_pinned: bool = False


class Uploads:
    """Marks how each row is sent, before the rows are listed."""

    def __init__(self, work: Work, limits: GpuLimits, is_pinned: Callable[[Planes], bool]) -> None:
        self._work, self._limits, self._is_pinned = work, limits, is_pinned
        self._inputs = [
            self._marked(planes, start, end)
            if planes[0].device == HOST and end > start
            else _Input(planes)
            for planes, (start, end) in zip(work.inputs, pairwise(work.bounds), strict=True)
        ]

    def _marked(self, planes: Planes, start: int, end: int) -> _Input:
        rows, (images, height, width, channels, *stack) = self._work.rows, planes[0].shape
        each, kind = _image_bytes(planes), rows.signature(start)
        stepped_over = min(map(abs, planes[0].strides[1:3])) * height * width
        if (
            end - start == images  # no image has several regions
            and (images == 1 or each > _SMALL_IMAGE)
            and not kind.cuts
            # One job reads the planes, as one slice.
            and stack in ([], [1, 1])
            and channels <= (1 if "D" in kind.spec.axes else MAX_CHANNELS)
            and stepped_over <= staging.MAX_WASTE * each + _SMALL_IMAGE
            and all(map(staging.is_aligned, planes))
        ):
            is_pinned = self._is_pinned(planes)
            sending = Sending.PINNED_EXCERPT if is_pinned else Sending.EXCERPT
            for row in range(start, end):
                rows.words[row * rows.width + Row.SENDING] = sending
            return _Input(planes, sending, is_pinned)
        self._limits.check_size(each // (stack[1] if stack else 1))
        if (copies := staging.dense(planes)) is None:
            return _Input(planes, is_pinned=self._is_pinned(planes))
        rows.place(start, end, copies)
        return _Input(copies)

    def uploads(
        self, listing: Listing, start: int, budget: int
    ) -> Iterator[tuple[list[Share], Array]]:
        """Yield the listed rows, and their launches, in runs that send up to ``budget`` bytes."""
        is_launch = listing.entries[:, Entry.SHADER] >= 0
        launches = listing.entries.compress(is_launch, 0)
        excerpts = listing.entries[:, :_BAND_WORDS].compress(~is_launch, 0).tolist()
        shares: list[Share] = []
        nbytes = 0
        for share in self._shares(launches, excerpts, start, listing.end, budget):
            own = share.parcel.nbytes if share.parcel else 0
            if nbytes and nbytes + own > budget:
                yield shares, entries_of(launches, shares[0].start, share.start)
                shares, nbytes = [], 0
            shares.append(share)
            nbytes += own
        first = shares[0].start
        yield shares, launches if first == start else entries_of(launches, first, listing.end)

    def _shares(
        self, entries: Array, excerpts: list[list[int]], start: int, end: int, budget: int
    ) -> Iterator[Share]:
        bands: dict[int, list[Band]] = {}
        sizes = {}
        for row, _, nbytes, *band in excerpts:
            bands.setdefault(row, []).append(tuple.__new__(Band, band))
            sizes[row] = nbytes
        bounds = self._work.bounds
        for index in range(bisect_right(bounds, start) - 1, bisect_left(bounds, end)):
            given = self._inputs[index]
            own = range(max(bounds[index], start), min(bounds[index + 1], end))
            if given.sending:
                for row in own:
                    is_direct = given.is_pinned and all(band.period for band in bands[row])
                    yield Share(row, row + 1, Parcel(bands[row], sizes[row], [0], is_direct))
            elif own and given.planes[0].device != HOST:
                yield Share(own.start, own.stop, None)
            elif own:
                yield from self._as_it_lies(given, own, entries, budget)

    def _as_it_lies(
        self, given: _Input, own: range, entries: Array, budget: int
    ) -> Iterator[Share]:
        """Small images travel many at a time. Of one that goes alone, only the rows read do."""
        images = self._work.rows.table[own.start : own.stop, Row.IMAGE].tolist()
        each, start = _image_bytes(given.planes), own.start
        together = 1 if each > _SMALL_IMAGE else max(budget // each, 1)
        for _, group in groupby(images, lambda image: image // together):
            first, *others = group
            end, count = start + 1 + len(others), (others[-1] if others else first) - first + 1
            planes = [plane.rows(first, count) for plane in given.planes]
            rows = _rows_read(entries_of(entries, start, end)) if count == 1 else None
            yield Share(start, end, staging.whole(planes, given.is_pinned, rows))
            start = end


def entries_of(entries: Array, start: int, end: int) -> Array:
    """Return those of these rows."""
    first, last = entries[:, Entry.ROW].searchsorted((start, end))
    return entries[first:last]


def _image_bytes(planes: Planes) -> int:
    nbytes = planes[0].nbytes if len(planes) == 1 else sum([plane.nbytes for plane in planes])
    return nbytes // planes[0].shape[0]


def _rows_read(entries: Array) -> range:
    readers = entries[entries[:, Entry.READS_BETWEEN] == 0]
    return range(readers[:, Entry.TOP].min(), readers[:, Entry.BOTTOM].max())
