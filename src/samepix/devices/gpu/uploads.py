"""Decides which bytes of host images are uploaded to a GPU, and groups them into uploads."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.views import HOST
from samepix.core.yuv import Planes
from samepix.devices.base import Work
from samepix.devices.gpu import staging
from samepix.devices.gpu.planning import GpuLimits, UploadMode
from samepix.devices.gpu.staging import PackedUpload, Payload
from samepix.kernels.bind.variant import MAX_CHANNELS
from samepix.kernels.cpu.copy_rows import Band
from samepix.kernels.gpu.records import NO_SHADER, PLANES, Entry
from samepix.replay.layout import Row

_SMALL_IMAGE = 64 << 10  # in bytes; an array of many such images is not split up
_BAND_WORDS = 3 + len(Band._fields)  # the columns in use in an `Entry` that holds a band


class RowGroup(NamedTuple):
    """Consecutive rows of a call, and their pixels if those must be uploaded."""

    start: int
    end: int
    payload: Payload | None


class _Input(NamedTuple):
    planes: Planes
    mode: UploadMode = UploadMode.UNCHANGED
    is_pinned: bool = False


class UploadPlanner:
    """Chooses each row's `UploadMode`, so it must be created before the rows are planned."""

    def __init__(self, work: Work, limits: GpuLimits, is_pinned: Callable[[Planes], bool]) -> None:
        self._work, self._limits, self._is_pinned = work, limits, is_pinned
        self._inputs = [
            self._choose_mode(planes, start, end)
            if planes[0].device == HOST and end > start
            else _Input(planes)
            for planes, (start, end) in zip(work.inputs, pairwise(work.bounds), strict=True)
        ]

    def _choose_mode(self, planes: Planes, start: int, end: int) -> _Input:
        rows, (images, height, width, channels, *stack) = self._work.rows, planes[0].shape
        image_bytes, signature = _image_bytes(planes), rows.signature(start)
        spanned_bytes = min(map(abs, planes[0].strides[1:3])) * height * width
        if (
            end - start == images  # no image has several regions
            and (images == 1 or image_bytes > _SMALL_IMAGE)
            and not signature.cuts
            # One job reads the planes, as one slice.
            and stack in ([], [1, 1])
            and channels <= (1 if "D" in signature.spec.axes else MAX_CHANNELS)
            and spanned_bytes <= staging.MAX_WASTE * image_bytes + _SMALL_IMAGE
            and all(map(staging.is_aligned, planes))
        ):
            is_pinned = self._is_pinned(planes)
            mode = UploadMode.PARTIAL_PINNED if is_pinned else UploadMode.PARTIAL
            for row in range(start, end):
                rows.words[row * rows.width + Row.UPLOAD_MODE] = mode
            return _Input(planes, mode, is_pinned)
        self._limits.check_size(image_bytes // (stack[1] if stack else 1))
        if (copies := staging.dense_copies(planes)) is None:
            return _Input(planes, is_pinned=self._is_pinned(planes))
        rows.place(start, end, copies)
        return _Input(copies)

    def uploads(
        self, entries: Array, start: int, end: int, budget: int
    ) -> Iterator[tuple[list[RowGroup], Array]]:
        """Split planned rows into uploads of up to ``budget`` bytes, each with its launches."""
        is_launch = entries[:, Entry.SHADER] != NO_SHADER
        launches = entries.compress(is_launch, 0)
        band_entries = entries[:, :_BAND_WORDS].compress(~is_launch, 0).tolist()
        groups: list[RowGroup] = []
        total = 0
        for group in self._groups(launches, band_entries, start, end, budget):
            nbytes = group.payload.nbytes if group.payload else 0
            if total and total + nbytes > budget:
                yield groups, entries_of(launches, groups[0].start, group.start)
                groups, total = [], 0
            groups.append(group)
            total += nbytes
        first = groups[0].start
        yield groups, launches if first == start else entries_of(launches, first, end)

    def _groups(
        self, entries: Array, band_entries: list[list[int]], start: int, end: int, budget: int
    ) -> Iterator[RowGroup]:
        bands: dict[int, list[Band]] = {}
        sizes = {}
        for row, _, nbytes, *band in band_entries:
            bands.setdefault(row, []).append(tuple.__new__(Band, band))
            sizes[row] = nbytes
        bounds = self._work.bounds
        for index in range(bisect_right(bounds, start) - 1, bisect_left(bounds, end)):
            given = self._inputs[index]
            rows = range(max(bounds[index], start), min(bounds[index + 1], end))
            if given.mode:
                for row in rows:
                    is_direct = given.is_pinned and all(band.period for band in bands[row])
                    yield RowGroup(row, row + 1, Payload(bands[row], sizes[row], [0], is_direct))
            elif rows and given.planes[0].device != HOST:
                yield RowGroup(rows.start, rows.stop, None)
            elif rows:
                yield from self._unchanged(given, rows, entries, budget)

    def _unchanged(
        self, given: _Input, rows: range, entries: Array, budget: int
    ) -> Iterator[RowGroup]:
        """Group small images into one payload. Crop a single image to the rows that are read."""
        images = self._work.rows.table[rows.start : rows.stop, Row.IMAGE].tolist()
        image_bytes, start = _image_bytes(given.planes), rows.start
        per_payload = 1 if image_bytes > _SMALL_IMAGE else max(budget // image_bytes, 1)
        for _, group in groupby(images, lambda image: image // per_payload):
            indices = list(group)
            end, count = start + len(indices), indices[-1] - indices[0] + 1
            planes = [plane.rows(indices[0], count) for plane in given.planes]
            read = _pixel_rows_read(entries_of(entries, start, end)) if count == 1 else None
            yield RowGroup(start, end, staging.payload_of(planes, given.is_pinned, read))
            start = end


def point_at_upload(
    entries: Array, groups: Sequence[RowGroup], packed: PackedUpload, base: int, limits: GpuLimits
) -> None:
    """Change the entries' host addresses to those of the payloads' copy at ``base``."""
    # For each group: its payload's number of views and range of addresses, and each plane's shift.
    table = [[0] * (3 + PLANES)] * len(groups)
    for index, (_, _, payload) in enumerate(groups):
        if payload is not None:
            start = base + packed.offsets[id(payload)]
            shifts = [start + shift for shift in payload.shifts]
            plane_shifts = shifts if len(shifts) == PLANES else shifts * PLANES
            table[index] = [len(shifts), start, start + payload.nbytes, *plane_shifts]
    moves = np.array(table)
    if len(entries) > len(groups):  # otherwise each group has one entry, which reads its payload
        ends = [group.end for group in groups]
        moves = moves[np.searchsorted(ends, entries[:, Entry.ROW], "right")]
        moves *= 1 - entries[:, Entry.READS_BETWEEN, None]
    planes = entries[:, Entry.PLANE_0 : Entry.TARGET]
    planes += moves[:, 3:]
    if not limits.has_pointers:
        views, payloads, shift = moves[:, :1], moves[:, 1:3], moves[:, 3:4]
        extents = entries[:, Entry.SOURCE_LOW : Entry.TARGET_LOW]
        moved = np.minimum(np.maximum(extents + shift, payloads[:, :1]), payloads[:, 1:])
        np.copyto(extents, np.where(views > 1, payloads, moved), where=views > 0)


def entries_of(entries: Array, start: int, end: int) -> Array:
    """Return the entries of the rows from ``start`` up to ``end``."""
    first, last = entries[:, Entry.ROW].searchsorted((start, end))
    return entries[first:last]


def _image_bytes(planes: Planes) -> int:
    nbytes = planes[0].nbytes if len(planes) == 1 else sum([plane.nbytes for plane in planes])
    return nbytes // planes[0].shape[0]


def _pixel_rows_read(entries: Array) -> range:
    readers = entries[entries[:, Entry.READS_BETWEEN] == 0]
    return range(readers[:, Entry.TOP].min(), readers[:, Entry.BOTTOM].max())
