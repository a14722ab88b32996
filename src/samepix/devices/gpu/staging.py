"""Packs host arrays into one run of bytes, to be sent to a GPU together."""

from array import array
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import attrgetter, or_
from typing import NamedTuple

from samepix.core.dtypes import ITEMSIZE
from samepix.core.views import View, host_view
from samepix.core.yuv import Planes
from samepix.kernels.cpu.copy_rows import ALIGNMENT, Band, gatherer, run_of_bytes
from samepix.runtime.threads import parallel_map, thread_count

MAX_WASTE = 1.5  # bytes sent for each one of an array; beyond that, a dense copy is made first
_MIN_SHARE = 1 << 20  # waking a thread takes about half as long as copying this
_MAX_THREADS = 8  # they fill the bus
_is_direct = attrgetter("direct")


class Parcel(NamedTuple):
    """What travels of one array. The caller keeps that alive."""

    bands: list[Band]
    nbytes: int
    shifts: Sequence[int]  # for each view, its place in the parcel less its address
    direct: bool  # whether the card can fetch it from where it is


def is_aligned(view: View) -> bool:
    itemsize = ITEMSIZE[view.dtype]
    return itemsize == 1 or not reduce(or_, view.strides, view.address) & (itemsize - 1)


def dense(views: Sequence[View]) -> Planes | None:
    """Return copies of the views, if their memory is too sparse to be sent as it lies."""
    covered = sum(high - low for low, high in _spans(views))
    if covered > MAX_WASTE * sum(view.nbytes for view in views) or not all(map(is_aligned, views)):
        return tuple([host_view(view.as_array().copy(), view.dtype) for view in views])
    return None


def whole(views: Sequence[View], direct: bool, rows: range | None = None) -> Parcel:
    """The memory as it lies. Of an image's planes, it may be only ``rows``."""
    sent = views if rows is None else [_cropped(view, rows, views[0].shape[1]) for view in views]
    bands, nbytes = [], 0
    for low, high in _spans(sent):
        bands.append(run_of_bytes(low, high - low, nbytes))
        nbytes += -(-(high - low) // ALIGNMENT) * ALIGNMENT
    homes = [max(band for band in bands if band.address <= part.address) for part in sent]
    return Parcel(bands, nbytes, [home.offset - home.address for home in homes], direct)


def _spans(views: Sequence[View]) -> list[tuple[int, int]]:
    """The ranges of addresses that the views cover, with overlapping ones merged."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(view.extent() for view in views):
        if merged and low < merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged


def _cropped(plane: View, rows: range, height: int) -> View:
    shift = plane.shape[1] < height  # as chroma may be
    top, last = rows[0] >> shift, rows[-1] >> shift
    shape = (plane.shape[0], last + 1 - top, *plane.shape[2:])
    return plane.restrided(top * plane.strides[1], shape, plane.strides)


def copy(target: int, source: int, nbytes: int) -> None:
    """On several threads, if that pays."""
    Packing([Parcel([run_of_bytes(source, nbytes)], nbytes, (), False)]).gather(target, 0, nbytes)


class Packing:
    """Parcels end to end. The first ``staged`` bytes need gathering, and the rest are direct."""

    def __init__(self, parcels: Iterable[Parcel]) -> None:
        self.offsets: dict[int, int] = {}  # by each parcel's identity
        self.direct: list[Band] = []
        self.nbytes = self.staged = 0
        words: list[int] = []
        for parcel in sorted(parcels, key=_is_direct):
            start = self.offsets[id(parcel)] = self.nbytes
            self.nbytes += parcel.nbytes
            for address, rows, length, row_bytes, offset, period in parcel.bands:
                words += (band := (address, rows, length, row_bytes, start + offset, period))
                if parcel.direct:
                    self.direct.append(Band(*band))
            if not parcel.direct:
                self.staged = self.nbytes
        self._records = array("q", words)

    def stage_all(self) -> None:
        self.direct, self.staged = [], self.nbytes

    def gather(self, target: int, start: int, nbytes: int) -> None:
        """Copy part of the run to ``target``. One thread is several times slower than the bus."""
        gather, (records, words) = gatherer(), self._records.buffer_info()
        count, threads = words // len(Band._fields), min(nbytes // _MIN_SHARE, _MAX_THREADS)
        if threads < 2 or (threads := min(threads, thread_count())) < 2:
            gather(records, count, target, start, start + nbytes)
            return

        def gather_share(share: int) -> None:
            low, high = nbytes * share // threads, nbytes * (share + 1) // threads
            gather(records, count, target + low, start + low, start + high)

        parallel_map(gather_share, range(threads))
