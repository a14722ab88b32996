"""Where a call's results go: fresh memory, or the caller's ``out``."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import ITEMSIZE
from samepix.core.limits import LIMITS, limit_error
from samepix.core.views import View
from samepix.devices.base import Device
from samepix.errors import InputError, about
from samepix.io.source import Source
from samepix.pipeline.planning import Planned
from samepix.replay.layout import Row
from samepix.tensor import array_view

_ALIGNMENT = 64
# The whole batch if it is one array, or else each row's part; the address that the rows' targets
# count from; and the owners of that memory, one in all or one for each row.
Outputs = tuple[View | list[View], int, Sequence[Any]]


class Reserved(NamedTuple):
    """An ``out`` that needs no checks: dense memory of our own, which starts with the results."""

    view: View

    def outputs(self) -> Outputs:
        return self.view, self.view.address, (self.view.owner,)


def allocate(device: Device, planned: Planned, stream: object) -> Outputs:
    rows = planned.rows
    nbytes, count, _, _, differences = rows.totals if planned.bounds[-1] else (0,) * 5
    if differences:
        sizes = rows.column(Row.BYTES)
        *offsets, nbytes = accumulate([size + -size % _ALIGNMENT for size in sizes], initial=0)
        rows.words[Row.TARGET :: rows.width] = array("q", offsets)
    if nbytes > LIMITS.output_bytes:
        raise limit_error("output_bytes", f"a result of {nbytes:,} bytes")
    address, owner = device.allocate(nbytes or 1, stream)
    place = device.place
    if differences:
        views = [rows.target(index, address, place, owner) for index in range(rows.count)]
        return views, address, (owner,)
    return rows.target(0, address, place, owner, count), address, (owner,)


def adopt(out: Any, device: Device, sources: Sequence[Source], planned: Planned) -> Outputs:
    """Check ``out``, and make it the rows' target. A list has one array for each row."""
    rows, count = planned.rows, planned.bounds[-1]
    if isinstance(out, list | tuple):
        if len(out) != count:
            raise InputError(f"out has {len(out)} arrays, but there are {count} images")
        views = [
            _rows_of_one_image(array, index, planned, device) for index, array in enumerate(out)
        ]
        _check_no_overlap(views, sources)
        for index, view in enumerate(views):
            rows.set_target(index, view)
        return views, 0, [view.owner for view in views]
    if rows.totals.differences:
        raise InputError(
            "the results differ in shape, so out must be a list with one array for each image",
            hint="pipe.shapes(images) gives their shapes",
        )
    dense = rows.target(0, 0, device.place, None, rows.totals.rows if count else 0)
    whole = _checked("out", out, dense.shape, dense.dtype, device)
    if count:
        _check_no_overlap([whole], sources)
    if count and whole.strides != dense.strides:
        targets = rows.table[:, Row.TARGET]
        targets[:] = targets // dense.strides[0] * whole.strides[0]
        rows.table[:, Row.TARGET_STRIDES : Row.TARGET_STRIDES + len(whole.shape)] = whole.strides
    return whole, whole.address, (whole.owner,)


def _rows_of_one_image(array: Any, index: int, planned: Planned, device: Device) -> View:
    name, dense = f"out[{index}]", planned.rows.target(index, 0, device.place, None)
    if planned.cuts:
        return _checked(name, array, dense.shape, dense.dtype, device)
    return _checked(name, array, dense.shape[1:], dense.dtype, device).batched()


def _checked(name: str, array: Any, shape: tuple[int, ...], dtype: str, device: Device) -> View:
    try:
        view = array_view(array)
    except InputError as error:
        raise about(error, name) from None
    if (view.shape, view.dtype) != (shape, dtype):
        raise InputError(f"{name} is {view.shape} {view.dtype}, but the result is {shape} {dtype}")
    if view.device != device.place:
        raise InputError(
            f"{name} is on {view.device}, but the pipeline runs on {device.name}",
            hint=f"pass device={view.device!r}, or an array on {device.place}",
        )
    if not view.writable:
        raise InputError(f"{name} is read-only")
    if 0 not in shape and _overlaps_itself(view):
        raise InputError(
            f"elements of {name} share memory, as in a broadcast", hint="pass a real array"
        )
    return view


def _overlaps_itself(view: View) -> bool:
    reach = ITEMSIZE[view.dtype]
    for stride, length in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += (length - 1) * stride
    return False


def _check_no_overlap(targets: Sequence[View], sources: Sequence[Source]) -> None:
    """Refuse outputs that overlap an input, which a fused kernel would read after writing.

    Each output is also compared with its neighbour in memory, which detects ``[array] * count``.
    """
    spans = sorted(((*target.extent(), target) for target in targets), key=lambda span: span[0])
    for (_, end, first), (start, _, second) in pairwise(spans):
        if start < end and _share_memory(first, second):
            raise InputError(
                "two arrays of out share memory", hint="give each image an array of its own"
            )
    starts = [low for low, _, _ in spans]
    reaches = list(accumulate((high for _, high, _ in spans), max))
    for source in sources:
        for plane in source.planes:
            low, high = plane.extent()
            for _, _, target in spans[bisect_left(reaches, low + 1) : bisect_left(starts, high)]:
                if _share_memory(plane, target):
                    raise InputError(
                        "out shares memory with an input", hint="pass a separate array"
                    )


def _share_memory(first: View, second: View) -> bool:
    if first.device != second.device:
        return False
    if not traits_of(first.device).has_pointers:  # addresses count within a buffer
        return first.owner is second.owner
    try:
        arrays = first.as_array(), second.as_array()  # only their addresses are compared
        return np.shares_memory(*arrays, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
