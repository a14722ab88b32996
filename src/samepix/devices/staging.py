"""Packs host arrays into one run of bytes, to be sent to a GPU together."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from samepix.dtypes import ITEMSIZE
from samepix.kernels.gather import RECORD, gatherer
from samepix.kernels.gpu.excerpt import ALIGNMENT, ONE_ROW, Band, Excerpt, Neighbours
from samepix.memory import HOST, View, address_of, host_view
from samepix.planes import Planes
from samepix.threads import parallel_map, thread_count

MOST_WASTE = 1.5  # bytes sent for each one of an array; beyond that, a dense copy is made first
_LEAST_SHARE = 1 << 20  # waking a thread takes about half as long as copying this
_MOST_THREADS = 8  # they fill the bus
_ALONE = ((0, 0),)


class Segment(NamedTuple):
    address: int  # of the band's start
    offset: int  # where the band goes
    band: Band


class Parcel(NamedTuple):
    """What travels of one array."""

    segments: list[Segment]
    nbytes: int
    views: Planes  # as they will lie, with addresses from the parcel's start
    direct: bool  # whether the card can fetch it from where it is


def is_aligned(view: View) -> bool:
    itemsize = ITEMSIZE[view.dtype]
    return itemsize == 1 or not any(value % itemsize for value in (view.address, *view.strides))


def neighbours(planes: Planes) -> Neighbours:
    if len(planes) == 1:
        return _ALONE
    addresses = [plane.address for plane in planes]
    return tuple(
        next((i, own - other) for i, other in enumerate(addresses) if abs(own - other) < ALIGNMENT)
        for own in addresses
    )


def excerpt_of(planes: Planes, excerpt: Excerpt, direct: bool) -> Parcel:
    """The same part of each image."""
    bands, nbytes = excerpt
    images, segments = planes[0].shape[0], []
    for image in range(images):
        for band in bands:
            plane = planes[band.plane]
            address = plane.address + image * plane.strides[0] + band.start
            segments.append(Segment(address, image * nbytes + band.offset, band))
    packed = View(0, (images, nbytes), (nbytes, 1), "uint8", HOST, planes)
    return Parcel(segments, images * nbytes, (packed,) * len(planes), direct)


def whole(views: Sequence[View], direct: bool, rows: range | None = None) -> Parcel:
    """The memory as it lies, unless it is sparse. Of an image's planes, it may be only ``rows``."""
    covered = sum(high - low for low, high in _spans(views))
    if covered > MOST_WASTE * sum(view.nbytes for view in views) or not all(map(is_aligned, views)):
        views, direct = [host_view(view.as_array().copy(), view.dtype) for view in views], False
    sent = views if rows is None else [_cropped(view, rows, views[0].shape[1]) for view in views]
    segments, nbytes = [], 0
    for low, high in _spans(sent):
        segments.append(Segment(low, nbytes, Band(0, 0, ONE_ROW, high - low)))
        nbytes += -(-(high - low) // ALIGNMENT) * ALIGNMENT
    placed = []
    for view, part in zip(views, sent, strict=True):
        home = max(segment for segment in segments if segment.address <= part.address)
        placed.append(view._replace(address=home.offset + view.address - home.address))
    return Parcel(segments, nbytes, tuple(placed), direct)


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
    segment = Segment(source, 0, Band(0, 0, ONE_ROW, nbytes))
    Packing([Parcel([segment], nbytes, (), False)]).gather(target, 0, nbytes)


class Packing:
    """Parcels end to end. The first ``staged`` bytes need gathering, and the rest are direct."""

    def __init__(self, parcels: Iterable[Parcel]) -> None:
        self.offsets: dict[int, int] = {}  # by each parcel's identity
        self.direct: list[Segment] = []
        self.nbytes = self.staged = 0
        self._parcels = sorted(parcels, key=lambda parcel: parcel.direct)
        records: list[int] = []
        for parcel in self._parcels:
            start = self.offsets[id(parcel)] = self.nbytes
            self.nbytes += parcel.nbytes
            for address, offset, band in parcel.segments:
                rows = band.rows
                records += address, address_of(rows), len(rows), band.row_bytes, start + offset
            if parcel.direct:
                self.direct += [Segment(at, start + to, band) for at, to, band in parcel.segments]
            else:
                self.staged = self.nbytes
        self._records = array("q", records)

    def stage_all(self) -> None:
        self.direct, self.staged = [], self.nbytes

    def gather(self, target: int, start: int, nbytes: int) -> None:
        """Copy part of the run to ``target``. One thread is several times slower than the bus."""
        gather, (records, words) = gatherer(), self._records.buffer_info()
        count, threads = words // len(RECORD), min(nbytes // _LEAST_SHARE, _MOST_THREADS)
        if threads < 2 or (threads := min(threads, thread_count())) < 2:
            gather(records, count, target, start, start + nbytes)
            return

        def gather_share(share: int) -> None:
            low, high = nbytes * share // threads, nbytes * (share + 1) // threads
            gather(records, count, target + low, start + low, start + high)

        parallel_map(gather_share, range(threads))
