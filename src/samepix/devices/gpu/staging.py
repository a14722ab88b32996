"""Packs host arrays into one range of bytes, so that they are uploaded to a GPU together."""

from array import array
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import attrgetter, or_
from typing import NamedTuple

from samepix.core.dtypes import ITEMSIZE
from samepix.core.geometry import round_up
from samepix.core.views import View, host_view
from samepix.core.yuv import Planes
from samepix.kernels.cpu.copy_rows import ALIGNMENT, Band, gatherer, run_of_bytes
from samepix.runtime.threads import parallel_map, thread_count

MAX_WASTE = 1.5  # bytes uploaded for each byte of an array; above this, it is made dense first
_MIN_BYTES_PER_THREAD = 1 << 20  # waking a thread takes about half as long as copying this
_MAX_THREADS = 8  # this many saturate the bus
_is_direct = attrgetter("is_direct")


class Payload(NamedTuple):
    """The bytes of one array that are uploaded. The caller keeps the array alive."""

    bands: list[Band]
    nbytes: int
    shifts: Sequence[int]  # for each view, its offset in the payload minus its host address
    is_direct: bool  # whether the GPU can copy it without staging


def is_aligned(view: View) -> bool:
    itemsize = ITEMSIZE[view.dtype]
    return itemsize == 1 or not reduce(or_, view.strides, view.address) & (itemsize - 1)


def dense_copies(views: Sequence[View]) -> Planes | None:
    """Return copies of the views if they are misaligned, or too sparse to upload unchanged."""
    covered = sum(high - low for low, high in _merged_extents(views))
    if covered > MAX_WASTE * sum(view.nbytes for view in views) or not all(map(is_aligned, views)):
        return tuple([host_view(view.as_array().copy(), view.dtype) for view in views])
    return None


def payload_of(views: Sequence[View], is_direct: bool, rows: range | None = None) -> Payload:
    """Return the views' memory with its strides unchanged, or only some ``rows`` of an image."""
    parts = views if rows is None else [_cropped(view, rows, views[0].shape[1]) for view in views]
    bands, nbytes = [], 0
    for low, high in _merged_extents(parts):
        bands.append(run_of_bytes(low, high - low, nbytes))
        nbytes += round_up(high - low, ALIGNMENT)
    containing = [max(band for band in bands if band.address <= part.address) for part in parts]
    return Payload(bands, nbytes, [band.offset - band.address for band in containing], is_direct)


def _merged_extents(views: Sequence[View]) -> list[tuple[int, int]]:
    """Return the ranges of addresses that the views cover, with overlapping ones merged."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(view.extent() for view in views):
        if merged and low < merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged


def _cropped(plane: View, rows: range, height: int) -> View:
    shift = plane.shape[1] < height  # chroma may have half as many rows
    top, last = rows[0] >> shift, rows[-1] >> shift
    shape = (plane.shape[0], last + 1 - top, *plane.shape[2:])
    return plane.restrided(top * plane.strides[1], shape, plane.strides)


def copy(target: int, source: int, nbytes: int) -> None:
    """Copy host memory, on several threads if it is large."""
    payload = Payload([run_of_bytes(source, nbytes)], nbytes, (), is_direct=False)
    PackedUpload([payload]).gather(target, 0, nbytes)


class PackedUpload:
    """Payloads end to end. The first ``staged`` bytes need staging, and the rest are direct."""

    def __init__(self, payloads: Iterable[Payload]) -> None:
        self.offsets: dict[int, int] = {}  # by each payload's id
        self.direct: list[Band] = []
        self.nbytes = self.staged = 0
        words: list[int] = []
        for payload in sorted(payloads, key=_is_direct):
            start = self.offsets[id(payload)] = self.nbytes
            self.nbytes += payload.nbytes
            # This runs for each image, and plain tuples are several times faster than `_replace`.
            for address, rows, length, row_bytes, offset, period in payload.bands:
                band = address, rows, length, row_bytes, start + offset, period
                words += band
                if payload.is_direct:
                    self.direct.append(Band(*band))
            if not payload.is_direct:
                self.staged = self.nbytes
        self._records = array("q", words)

    def stage_all(self) -> None:
        self.direct, self.staged = [], self.nbytes

    def gather(self, target: int, start: int, nbytes: int) -> None:
        """Copy some of the bytes to ``target``. One thread is several times slower than the bus."""
        gather, (records, words) = gatherer(), self._records.buffer_info()
        count = words // len(Band._fields)
        threads = min(nbytes // _MIN_BYTES_PER_THREAD, _MAX_THREADS)
        if threads < 2 or (threads := min(threads, thread_count())) < 2:
            gather(records, count, target, start, start + nbytes)
            return

        def gather_part(part: int) -> None:
            low, high = nbytes * part // threads, nbytes * (part + 1) // threads
            gather(records, count, target + low, start + low, start + high)

        parallel_map(gather_part, range(threads))
