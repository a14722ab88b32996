"""The part of a host image that a job reads, which is all that has to travel to the GPU.

The job is rewritten to read that part as it is packed: its strides change, and where rows are left
out, so do its tap table's indices. Here a row runs along whichever axis is the closer in memory.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from samepix.arithmetic.resize.taps import Sums
from samepix.core.dtypes import ITEMSIZE
from samepix.core.symbolic import maximum, minimum
from samepix.core.yuv import Planes
from samepix.kernels.bind import table_builders
from samepix.kernels.bind.job import Job
from samepix.kernels.bind.tables import Tables
from samepix.kernels.bind.tap_builder import WEIGHTS
from samepix.kernels.cpu.copy_rows import ALIGNMENT, Band, run_of_bytes

_WORTH_LEAVING_OUT = 1 / 8  # of the bytes; for less, one long copy is better than many short ones
_WORTH_STAGING = 3 / 4  # likewise, where the card could otherwise fetch the bytes by itself


class PartialUpload(NamedTuple):
    job: Job  # its planes are all at the start of the excerpt
    bands: list[Band]
    nbytes: int


class _RowsRead(NamedTuple):
    table: int  # the address of the tap table for just these rows
    indices: int  # the address of their int32 indices
    length: int


class _Axis(NamedTuple):
    """The names of an axis's fields."""

    letter: str
    length: str
    table: str
    outputs: str


_AXES = _Axis("y", "height", "row", "rows"), _Axis("x", "width", "column", "columns")


class _Strand(NamedTuple):
    """One channel, or one of Y, U and V."""

    plane: int  # the first that its own is interleaved with
    start: int  # the address of the first pixel that is read
    low: int  # this and the next bound its first row likewise
    high: int
    name: str  # of its stride fields
    stride: int  # from row to row, where row n is read at (n + phase) >> shift
    phase: int
    shift: int


def excerpted(job: Job, planes: Planes, pinned: bool, tables: Tables) -> PartialUpload:
    slow, fast = _AXES
    if abs(job.fields["source_x"]) > abs(job.fields["source_y"]):
        slow, fast = fast, slow
    strands = _strands(job, planes, slow, fast)
    window = _packed(job, strands, slow, None, tables)
    rows = _rows_read(job, slow, tables)
    if rows is None:
        return window
    sparse = _packed(job, strands, slow, rows, tables)
    is_staged = pinned and not all(band.period for band in sparse.bands)
    wanted = _WORTH_STAGING if is_staged else _WORTH_LEAVING_OUT
    return sparse if 1 - sparse.nbytes / window.nbytes >= wanted else window


def _strands(job: Job, planes: Planes, slow: _Axis, fast: _Axis) -> list[_Strand]:
    fields, variant = job.fields, job.variant
    addresses = [plane.address for plane in planes]
    starts = [
        (next(i for i, other in enumerate(addresses) if abs(own - other) < ALIGNMENT), own + offset)
        for own, offset in zip(addresses, job.plane_offsets, strict=False)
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
        low, high = minimum(start, end), maximum(start, end) + ITEMSIZE[variant.source_dtype]
        stride = fields[f"{name}_{slow.letter}"]
        strands.append(_Strand(plane, start, low, high, name, stride, phase, shift))
    return strands


def _rows_read(job: Job, axis: _Axis, tables: Tables) -> _RowsRead | None:
    """None unless a resize may step over some."""
    fields, sums = job.fields, job.variant.sums
    outputs, length = fields[axis.outputs], fields[axis.length]
    if sums is None or outputs * fields[f"{axis.table}_taps"] >= length:
        return None
    pitch = fields[f"{axis.table}_pitch"] >> 2
    words = (WEIGHTS + fields[f"{axis.table}_taps"]) * pitch
    arguments = fields[f"{axis.table}_table"], words, pitch, outputs, length, sums is Sums.LINEAR
    table, (count,) = tables.built(
        table_builders.without_unread, 4 * (words + 2 * length + 1), *arguments
    )
    return _RowsRead(table, table + 4 * words, count)


def _packed(
    job: Job, strands: Sequence[_Strand], axis: _Axis, rows: _RowsRead | None, tables: Tables
) -> PartialUpload:
    fields, bands, nbytes = dict(job.fields), [], 0
    offsets = [0] * len(strands)
    for group in _side_by_side(strands):
        band, stride = _band([strands[i] for i in group], fields[axis.length], rows, tables)
        bands.append(band._replace(offset=nbytes))
        for index in group:
            offsets[index] = nbytes + strands[index].start - band.address
            fields[f"{strands[index].name}_{axis.letter}"] = stride
        nbytes += (band.length * band.row_bytes + ALIGNMENT - 1) & -ALIGNMENT
    if not job.variant.yuv:
        fields |= {f"channel_{i}": offset - offsets[0] for i, offset in enumerate(offsets)}
        del offsets[1:]
    if rows is not None:
        # Each packed row has a row of chroma to itself.
        fields |= {axis.length: rows.length, f"phase_{axis.letter}": 0, f"shift_{axis.letter}": 0}
        fields[f"{axis.table}_table"] = rows.table
    return PartialUpload(replace(job, fields=fields, plane_offsets=tuple(offsets)), bands, nbytes)


def _side_by_side(strands: Sequence[_Strand]) -> list[list[int]]:
    """Return the strands' indices, in groups that share their rows of memory."""
    starts = [strand.start for strand in strands]
    # Channels have one stride between them, so either all of them are in a group or none is.
    planar = strands[-1].name == "source" and bool(
        maximum(*starts) - minimum(*starts) > maximum(strands[0].high - strands[0].low, ALIGNMENT)
    )
    keys = [(s.plane, s.stride, s.phase, s.shift, s.start * planar) for s in strands]
    groups: dict[int, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(keys.index(key), []).append(index)
    return list(groups.values())


def _band(
    group: Sequence[_Strand], length: int, rows: _RowsRead | None, tables: Tables
) -> tuple[Band, int]:
    """Return the group's band, and its stride from row to row once packed."""
    *_, stride, phase, shift = group[0]
    low = minimum(*[strand.low for strand in group])
    row_bytes = maximum(*[strand.high for strand in group]) - low
    last = (length - 1 + phase) >> shift
    if rows is None and (row_bytes > (1 - _WORTH_LEAVING_OUT) * abs(stride) or not last):
        whole = run_of_bytes(low + minimum(last * stride, 0), row_bytes + last * abs(stride))
        return whole, stride * (last > 0)
    chosen = (0, last + 1, 0, 0) if rows is None else (rows.indices, rows.length, phase, shift)
    offsets, (period,) = tables.built(
        table_builders.row_offsets, 8 * chosen[1], *chosen, stride, row_bytes
    )
    return Band(low, offsets, chosen[1], row_bytes, 0, period), row_bytes
