"""Finds the part of a host image that a job reads, so that only that part is uploaded.

The job is rewritten to read that part as it is packed: its strides change, and where rows are left
out, so do its tap table's indices. Here a row runs along the axis with the smaller stride.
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

_MIN_SAVING = 1 / 8  # of the bytes; for less, one long copy is faster than many short ones
_MIN_SAVING_IF_PINNED = 3 / 4  # to pay for staging bytes that the GPU could copy directly


class PartialUpload(NamedTuple):
    job: Job  # its plane offsets count from the start of the upload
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


class _Component(NamedTuple):
    """One channel, or one of Y, U and V."""

    plane: int  # the first plane that its own plane is interleaved with
    start: int  # the address of the first pixel that is read
    low: int  # low and high bound the addresses that are read in its first row
    high: int
    name: str  # of its stride fields
    stride: int  # from row to row, where row n is read at (n + phase) >> shift
    phase: int
    shift: int


def partial_upload(job: Job, planes: Planes, pinned: bool, tables: Tables) -> PartialUpload:
    slow, fast = _AXES
    if abs(job.fields["source_x"]) > abs(job.fields["source_y"]):
        slow, fast = fast, slow
    components = _components(job, planes, slow, fast)
    window = _packed(job, components, slow, None, tables)
    rows = _rows_read(job, slow, tables)
    if rows is None:
        return window
    sparse = _packed(job, components, slow, rows, tables)
    is_staged = pinned and not all(band.period for band in sparse.bands)
    wanted = _MIN_SAVING_IF_PINNED if is_staged else _MIN_SAVING
    return sparse if 1 - sparse.nbytes / window.nbytes >= wanted else window


def _components(job: Job, planes: Planes, slow: _Axis, fast: _Axis) -> list[_Component]:
    fields, variant = job.fields, job.variant
    addresses = [plane.address for plane in planes]
    starts = []
    for address, offset in zip(addresses, job.plane_offsets, strict=False):
        first = next(i for i, other in enumerate(addresses) if abs(address - other) < ALIGNMENT)
        starts.append((first, address + offset))
    names = ["source", "u", "v"]
    if not variant.yuv:
        channels = [fields.get(f"channel_{index}", 0) for index in range(variant.channels)]
        starts, names = [(0, starts[0][1] + each) for each in channels], ["source"] * len(channels)
    components = []
    for (plane, start), name in zip(starts, names, strict=True):
        phase = shift = fast_phase = fast_shift = 0
        if name != "source":
            phase, shift = fields[f"phase_{slow.letter}"], fields[f"shift_{slow.letter}"]
            fast_phase, fast_shift = fields[f"phase_{fast.letter}"], fields[f"shift_{fast.letter}"]
        last = (fields[fast.length] - 1 + fast_phase) >> fast_shift
        end = start + last * fields[f"{name}_{fast.letter}"]
        low, high = minimum(start, end), maximum(start, end) + ITEMSIZE[variant.source_dtype]
        stride = fields[f"{name}_{slow.letter}"]
        components.append(_Component(plane, start, low, high, name, stride, phase, shift))
    return components


def _rows_read(job: Job, axis: _Axis, tables: Tables) -> _RowsRead | None:
    """Return the rows that a resize reads, or None if it cannot skip any."""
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
    job: Job, components: Sequence[_Component], axis: _Axis, rows: _RowsRead | None, tables: Tables
) -> PartialUpload:
    fields, bands, nbytes = dict(job.fields), [], 0
    offsets = [0] * len(components)
    for group in _interleaved(components):
        band, stride = _band([components[i] for i in group], fields[axis.length], rows, tables)
        bands.append(band._replace(offset=nbytes))
        for index in group:
            offsets[index] = nbytes + components[index].start - band.address
            fields[f"{components[index].name}_{axis.letter}"] = stride
        nbytes += (band.length * band.row_bytes + ALIGNMENT - 1) & -ALIGNMENT
    if not job.variant.yuv:
        fields |= {f"channel_{i}": offset - offsets[0] for i, offset in enumerate(offsets)}
        del offsets[1:]
    if rows is not None:
        # Each packed row has its own row of chroma.
        fields |= {axis.length: rows.length, f"phase_{axis.letter}": 0, f"shift_{axis.letter}": 0}
        fields[f"{axis.table}_table"] = rows.table
    return PartialUpload(replace(job, fields=fields, plane_offsets=tuple(offsets)), bands, nbytes)


def _interleaved(components: Sequence[_Component]) -> list[list[int]]:
    """Return the components' indices, in groups that share their rows of memory."""
    starts = [component.start for component in components]
    # Channels are evenly spaced, so either all of them are in a group or none is.
    planar = components[-1].name == "source" and bool(
        maximum(*starts) - minimum(*starts)
        > maximum(components[0].high - components[0].low, ALIGNMENT)
    )
    keys = [(s.plane, s.stride, s.phase, s.shift, s.start if planar else 0) for s in components]
    groups: dict[int, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(keys.index(key), []).append(index)
    return list(groups.values())


def _band(
    group: Sequence[_Component], length: int, rows: _RowsRead | None, tables: Tables
) -> tuple[Band, int]:
    """Return the group's band, and its stride from row to row once packed."""
    stride, phase, shift = group[0].stride, group[0].phase, group[0].shift
    low = minimum(*[component.low for component in group])
    row_bytes = maximum(*[component.high for component in group]) - low
    last = (length - 1 + phase) >> shift
    if rows is None and (row_bytes > (1 - _MIN_SAVING) * abs(stride) or not last):
        whole = run_of_bytes(low + minimum(last * stride, 0), row_bytes + last * abs(stride))
        return whole, stride * (last > 0)
    count = last + 1 if rows is None else rows.length
    chosen = (0, count, 0, 0) if rows is None else (rows.indices, count, phase, shift)
    builder = table_builders.row_offsets
    offsets, (period,) = tables.built(builder, 8 * count, *chosen, stride, row_bytes)
    return Band(low, offsets, count, row_bytes, 0, period), row_bytes
