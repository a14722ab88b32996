"""The part of a host image that a job reads, which is all that has to travel to the GPU.

The job is rewritten to read that part as it is packed: its strides change, and where rows are left
out, so do its tap table's indices. Here a row runs along whichever axis is the closer in memory.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.taps import Sums
from samepix.dtypes import ITEMSIZE, Array
from samepix.kernels.job import Job
from samepix.kernels.tables import FIRST, LENGTH, WEIGHTS

ALIGNMENT = 16
ONE_ROW = np.zeros(1, np.int64)
_WORTH_LEAVING_OUT = 1 / 8  # of the bytes; for less, one long copy is better than many short ones
_WORTH_STAGING = 3 / 4  # likewise, where the card could otherwise fetch the bytes by itself
_LONGEST_PERIOD = 4
_LONGEST_PITCH = (1 << 31) - 1

# For each plane: the first plane that it is interleaved with, and its distance from that one.
Neighbours = tuple[tuple[int, int], ...]


class Band(NamedTuple):
    """Rows of host memory, which follow each other when packed."""

    plane: int
    start: int  # from the plane's address
    rows: Array  # int64 offsets from the start
    row_bytes: int
    period: int = 1  # rows this far apart in the band are evenly spaced in memory; 0 if none are
    offset: int = 0  # in the excerpt


class Excerpt(NamedTuple):
    bands: list[Band]
    nbytes: int

    @property
    def regular(self) -> bool:
        """Whether a few strided copies can fetch it."""
        return all(band.period for band in self.bands)


class _Axis(NamedTuple):
    """The names of an axis's fields."""

    letter: str
    length: str
    table: str
    outputs: str


_AXES = _Axis("y", "height", "row", "rows"), _Axis("x", "width", "column", "columns")


class _Strand(NamedTuple):
    """One channel, or one of Y, U and V."""

    plane: int
    start: int  # of the first pixel that is read, from the plane's address
    low: int  # this and the next bound its first row likewise
    high: int
    name: str  # of its stride fields
    stride: int  # from row to row, where row n is read at (n + phase) >> shift
    phase: int
    shift: int


def excerpted(job: Job, neighbours: Neighbours, pinned: bool) -> tuple[Job, Excerpt]:
    """What the job reads, and the job whose planes are all at the start of that."""
    slow, fast = _AXES
    if abs(job.fields["source_x"]) > abs(job.fields["source_y"]):
        slow, fast = fast, slow
    strands = _strands(job, neighbours, slow, fast)
    window = _packed(job, strands, slow, None)
    rows = _rows_read(job, slow)
    if rows is None:
        return window
    sparse = _packed(job, strands, slow, rows)
    saving = 1 - sparse[1].nbytes / window[1].nbytes
    wanted = _WORTH_STAGING if pinned and not sparse[1].regular else _WORTH_LEAVING_OUT
    return sparse if saving >= wanted else window


def _strands(job: Job, neighbours: Neighbours, slow: _Axis, fast: _Axis) -> list[_Strand]:
    fields, variant = job.fields, job.variant
    starts = [
        (plane, distance + offset)
        for (plane, distance), offset in zip(neighbours, job.plane_offsets, strict=False)
    ]
    names = ["source", "u", "v"]
    if not variant.yuv:
        channels = [fields.get(f"channel_{index}", 0) for index in range(variant.channels)]
        starts, names = [(0, starts[0][1] + each) for each in channels], ["source"] * len(channels)
    strands = []
    for (plane, start), name in zip(starts, names, strict=True):
        phase, shift, fast_phase, fast_shift = (
            0 if name == "source" else fields[f"{kind}_{axis.letter}"]
            for axis in (slow, fast)
            for kind in ("phase", "shift")
        )
        last = (fields[fast.length] - 1 + fast_phase) >> fast_shift
        end = start + last * fields[f"{name}_{fast.letter}"]
        low, high = min(start, end), max(start, end) + ITEMSIZE[variant.source_dtype]
        stride = fields[f"{name}_{slow.letter}"]
        strands.append(_Strand(plane, start, low, high, name, stride, phase, shift))
    return strands


def _rows_read(job: Job, axis: _Axis) -> Array | None:
    """None unless a resize may step over some."""
    fields, sums = job.fields, job.variant.sums
    outputs, length = fields[axis.outputs], fields[axis.length]
    if sums is None or outputs * fields[f"{axis.table}_taps"] >= length:
        return None
    table = _table(job, axis)[:, :outputs]
    taps = np.arange(len(table) - WEIGHTS)[:, None]
    read = taps < table[LENGTH]
    if sums is Sums.LINEAR:
        read[1:] &= table[WEIGHTS + 1 :] != 0
    wanted = np.zeros(length, bool)
    wanted[(table[FIRST] + taps)[read].clip(0, length - 1)] = True
    return np.flatnonzero(wanted)


def _table(job: Job, axis: _Axis) -> Array:
    pitch = job.fields[f"{axis.table}_pitch"] // 4
    return job.sampling.arrays[f"{axis.table}_table"].reshape(-1, pitch)


def _packed(
    job: Job, strands: Sequence[_Strand], axis: _Axis, rows: Array | None
) -> tuple[Job, Excerpt]:
    fields, bands, nbytes = dict(job.fields), [], 0
    starts = {}
    for group in _side_by_side(strands):
        band, stride = _band(group, fields[axis.length], rows)
        bands.append(band._replace(offset=nbytes))
        for strand in group:
            starts[strand] = nbytes + strand.start - band.start
            fields[f"{strand.name}_{axis.letter}"] = stride
        nbytes += -(-len(band.rows) * band.row_bytes // ALIGNMENT) * ALIGNMENT
    offsets = tuple([starts[strand] for strand in strands])
    if not job.variant.yuv:
        fields |= {f"channel_{i}": offset - offsets[0] for i, offset in enumerate(offsets)}
        offsets = offsets[:1]
    sampling = job.sampling
    if rows is not None:
        # Each packed row has a row of chroma to itself.
        fields |= {axis.length: len(rows), f"phase_{axis.letter}": 0, f"shift_{axis.letter}": 0}
        table = _table(job, axis).copy()
        table[FIRST] = np.where(table[FIRST] < 0, table[FIRST], rows.searchsorted(table[FIRST]))
        sampling = sampling._replace(arrays={**sampling.arrays, f"{axis.table}_table": table})
    packed = replace(job, fields=fields, plane_offsets=offsets, sampling=sampling)
    return packed, Excerpt(bands, nbytes)


def _side_by_side(strands: Sequence[_Strand]) -> list[list[_Strand]]:
    """Strands in groups that share their rows of memory."""
    starts = [strand.start for strand in strands]
    # Channels have one stride between them, so either all of them are in a group or none is.
    planar = strands[-1].name == "source" and max(starts) - min(starts) > max(
        strands[0].high - strands[0].low, ALIGNMENT
    )
    groups: dict[tuple[int, ...], list[_Strand]] = {}
    for strand in strands:
        key = strand.plane, strand.stride, strand.phase, strand.shift, strand.start * planar
        groups.setdefault(key, []).append(strand)
    return list(groups.values())


def _band(group: Sequence[_Strand], length: int, rows: Array | None) -> tuple[Band, int]:
    """The group's band, and its stride from row to row once packed."""
    plane, *_, stride, phase, shift = group[0]
    low = min([strand.low for strand in group])
    row_bytes = max([strand.high for strand in group]) - low
    if rows is not None:
        offsets = ((rows + phase) >> shift) * stride
        return Band(plane, low, offsets, row_bytes, _period(offsets, row_bytes)), row_bytes
    last = (length - 1 + phase) >> shift
    if row_bytes > (1 - _WORTH_LEAVING_OUT) * abs(stride) or not last:
        whole = row_bytes + last * abs(stride)
        return Band(plane, low + min(last * stride, 0), ONE_ROW, whole), stride * bool(last)
    offsets = np.arange(last + 1) * stride
    return Band(plane, low, offsets, row_bytes, int(0 < stride <= _LONGEST_PITCH)), row_bytes


def _period(offsets: Array, row_bytes: int) -> int:
    for period in range(1, min(_LONGEST_PERIOD + 1, len(offsets))):
        steps = offsets[period:] - offsets[:-period]
        if row_bytes <= steps[0] <= _LONGEST_PITCH and (steps == steps[0]).all():
            return period
    return 0
