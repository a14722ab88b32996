"""Copies the arrays of a comparison to the host, and names their axes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array, from_storage
from samepix.core.interop import container_of, is_array, view_of
from samepix.core.trace import Trace
from samepix.core.views import View, on_host
from samepix.errors import InputError, about, brief
from samepix.tensor import Batch, Tensor, result_view, trace_of, whole_view

# Positions are printed in this order, whatever the layout.
AXIS_NAMES = {"F": "frame", "D": "depth", "C": "channel", "H": "y", "W": "x"}


class HostArray(NamedTuple):
    """An array in host memory. bfloat16 values are stored as float32."""

    array: Array
    dtype: str
    axes: tuple[str, ...] | None = None  # the names of its first axes, or of all
    trace: Trace | None = None  # the trace of its first row, if a pipeline made it


Arrays = HostArray | list[HostArray]  # a list where rows differ in shape


def downloaded(data: Any, role: str) -> Arrays:
    """Return the data on the host. ``role`` names it in error messages."""
    try:
        if isinstance(data, Batch):
            return rows_of(data.to("cpu"), 0, len(data), "image")
        if isinstance(data, list | tuple) and data and all(map(is_array, data)):
            return stacked([_values(item) for item in data], "image")
        return _values(data)
    except InputError as error:
        raise about(error, role) from error.__cause__
    except (TypeError, ValueError, RuntimeError) as error:  # from NumPy or torch
        raise InputError(f"it cannot be compared: {error}", source=role) from error


def rows_of(batch: Batch, start: int, count: int, axis: str) -> Arrays:
    """Return consecutive rows of a batch that is on the host."""
    whole = whole_view(batch)
    if whole is None:
        return stacked([_values(batch[start + row]) for row in range(count)], axis)
    view = whole.rows(start, count)
    if not count:
        return of_view(view)
    _, _, axes, trace = _values(batch[start])
    return of_view(view)._replace(axes=(axis, *(axes or ())), trace=trace)


def stacked(rows: list[HostArray], axis: str) -> Arrays:
    """Return the rows as one array if they are alike, and otherwise as a list."""
    if len({(row.array.shape, row.dtype, row.axes) for row in rows}) != 1:
        return rows
    _, dtype, axes, trace = rows[0]
    return HostArray(np.stack([row.array for row in rows]), dtype, (axis, *(axes or ())), trace)


def listed(arrays: Arrays) -> list[HostArray]:
    return arrays if isinstance(arrays, list) else [arrays]


def unstacked(arrays: Arrays) -> list[HostArray]:
    if isinstance(arrays, list):
        return arrays
    array, dtype, axes, trace = arrays
    return [HostArray(row, dtype, axes and axes[1:], trace) for row in np.atleast_1d(array)]


def axes_of(tensor: Tensor) -> tuple[str, ...] | None:
    trace = trace_of(tensor)
    letters = "" if trace is None else trace.result.axes
    named = len(letters) == len(tensor.shape) > 0 and set(letters) <= set(AXIS_NAMES)
    return tuple(AXIS_NAMES[letter] for letter in letters) if named else None


def _values(data: Any) -> HostArray:
    if isinstance(data, Tensor):
        return of_view(result_view(data))._replace(axes=axes_of(data), trace=trace_of(data))
    if isinstance(data, Mapping):
        raise InputError(
            f"it is a mapping with the keys {brief(list(data))}", hint="pick one of its values"
        )
    if container_of(data) == "tensor":
        data = data.detach().resolve_neg().cpu()
        data = data if str(data.dtype) == "torch.bfloat16" else data.numpy()
    if is_array(data) and not isinstance(data, np.ndarray):
        return of_view(view_of(data))
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        what = f"an array of {array.dtype}" if array.ndim else f"a {type(data).__name__}"
        raise InputError(f"it is {what}, not an array of real numbers")
    return HostArray(array, array.dtype.name)


def of_view(view: View) -> HostArray:
    return HostArray(from_storage(on_host(view).as_array(), view.dtype), view.dtype)
