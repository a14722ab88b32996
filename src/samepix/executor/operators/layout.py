"""Operators that move or select elements. Most only make another view."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import ceil_div
from samepix.executor.fusion import LaunchRecorder, blocks_for
from samepix.executor.nodes import Node
from samepix.executor.tensors import (
    Computation,
    ShapeError,
    TensorView,
    Value,
    axis_of,
    bits_of,
    common_shape,
    type_of,
    with_item,
)


def shape(rec: LaunchRecorder, node: Node, x: Value) -> Array:
    return np.array(x.shape[node.get("start", 0) : node.get("end")], np.int64)


def reshape(rec: LaunchRecorder, node: Node, x: Value, wanted: Array) -> Value:
    copies = not node.get("allowzero")
    lengths = [x.shape[i] if n == 0 and copies else int(n) for i, n in enumerate(wanted)]
    if lengths.count(-1) == 1:
        lengths[lengths.index(-1)] = math.prod(x.shape) // -math.prod(lengths)
    return rec.dense(x).reshaped(lengths)


def flatten(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    axis = node.get("axis", 1)
    return rec.dense(x).reshaped([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def without_axes(x: TensorView, axes: Sequence[int]) -> TensorView:
    if any(x.shape[axis] != 1 for axis in axes):
        raise ShapeError(f"the axes {list(axes)} of {x.shape} are not all of length 1")
    return replace(x.permuted([a for a in range(len(x.shape)) if a not in axes]), dense=x.dense)


def with_axes(x: TensorView, axes: Sequence[int]) -> TensorView:
    lengths, strides = list(x.shape), list(x.strides)
    for axis in sorted(axis_of(axis, len(x.shape) + len(axes)) for axis in axes):
        lengths.insert(axis, 1)
        strides.insert(axis, 0)
    return replace(x.restrided(lengths, strides), dense=x.dense)


def squeeze(rec: LaunchRecorder, node: Node, x: Value, axes: Array | None = None) -> Value:
    chosen = [axis_of(axis, len(x.shape)) for axis in node.integers("axes", axes)]
    return without_axes(rec.tensor(x), chosen or [a for a, n in enumerate(x.shape) if n == 1])


def unsqueeze(rec: LaunchRecorder, node: Node, x: Value, axes: Array | None = None) -> Value:
    return with_axes(rec.tensor(x), node.integers("axes", axes))


def transpose(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    axes = list(range(len(x.shape)))
    order = node.get("perm", axes[::-1])
    if sorted(order) != axes:
        raise ValueError(f"{order} is not a permutation of the axes of {x.shape}")
    return rec.tensor(x).permuted(order)


def expand(rec: LaunchRecorder, node: Node, x: Value, wanted: Array) -> Value:
    return rec.tensor(x).broadcast(common_shape(x.shape, tuple(wanted.tolist())))


def slice_(
    rec: LaunchRecorder,
    node: Node,
    x: Value,
    starts: Array,
    ends: Array,
    axes: Array | None = None,
    steps: Array | None = None,
) -> Value:
    view = rec.tensor(x)
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = axis_of(index if axes is None else axes[index], len(x.shape))
        step, length = 1 if steps is None else int(steps[index]), x.shape[axis]
        # Going backwards from before the start, ONNX takes the first element and Python none.
        view = view.sliced(axis, range(length)[max(start, -length) : end : step])
    return view


def split(rec: LaunchRecorder, node: Node, x: Value, given: Array | None = None) -> list[Value]:
    axis, parts = axis_of(node.get("axis", 0), len(x.shape)), len(node.outputs)
    length = x.shape[axis]
    even = ceil_div(length, parts)
    sizes = node.integers("split", given) or [even] * (parts - 1) + [length - even * (parts - 1)]
    if sum(sizes) != length or min(sizes) < 0:
        raise ShapeError(f"a length of {length} cannot be split into {sizes}")
    ends = np.cumsum(sizes).tolist()
    return [rec.tensor(x).sliced(axis, range(e - n, e)) for n, e in zip(sizes, ends, strict=True)]


def concat(rec: LaunchRecorder, node: Node, *parts: Value) -> Value:
    return concatenated(rec, parts, axis_of(node.attributes["axis"], len(parts[0].shape)))


def concatenated(rec: LaunchRecorder, parts: Sequence[Value], axis: int) -> TensorView:
    if len({(with_item(part.shape, axis, 0), type_of(part)) for part in parts}) > 1:
        listed = ", ".join(f"{part.shape} {type_of(part)}" for part in parts)
        raise ShapeError(f"{listed} cannot be joined along axis {axis}")
    length, start = sum(part.shape[axis] for part in parts), 0
    whole = rec.empty(with_item(parts[0].shape, axis, length), type_of(parts[0]))
    for part in parts:
        rec.write(part, whole.sliced(axis, range(start, start + part.shape[axis])))
        start += part.shape[axis]
    return whole


def gather(rec: LaunchRecorder, node: Node, x: Value, indices: Value) -> Value:
    axis = axis_of(node.get("axis", 0), len(x.shape))
    length = x.shape[axis]
    if type_of(indices) not in ("int32", "int64"):
        raise ValueError(f"its indices must be int32 or int64, not {type_of(indices)}")
    if isinstance(indices, np.ndarray):
        if ((indices < -length) | (indices >= length)).any():
            raise ShapeError(f"an index is outside axis {axis} of {x.shape}")
        if indices.ndim == 0:
            index = int(indices) % length
            return without_axes(rec.tensor(x).sliced(axis, range(index, index + 1)), [axis])
    result = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    operands = {"source": rec.tensor(x), "indices": rec.tensor(indices)}
    core = Computation("gather", (axis,), operands, {"length": [length]}, blocks_for(result))
    return rec.computed(core, result, type_of(x))


def picked(
    rec: LaunchRecorder, x: Value, sources: Sequence[Array], fill: Value | float = 0
) -> Value:
    """Return ``x`` at the given coordinates of each axis, and the fill wherever one is -1."""
    result = tuple(map(len, sources))
    fields = {"tables": np.cumsum([0, *result[:-1]]).tolist()}
    table, operands = np.concatenate(sources).astype(np.int32), {"source": rec.tensor(x)}
    if isinstance(fill, np.ndarray | int | float):
        fields["fill"] = [bits_of(np.asarray(fill).item(), type_of(x))]
    else:
        operands["fill"] = rec.tensor(fill)
    reads_fill = "fill" in operands
    core = Computation("pick", (reads_fill,), operands, fields, blocks_for(result), table=table)
    return rec.computed(core, result, type_of(x))


def pad(
    rec: LaunchRecorder,
    node: Node,
    x: Value,
    pads: Array,
    fill: Value | None = None,
    axes: Array | None = None,
) -> Value:
    sources, mode = [np.arange(length) for length in x.shape], node.get("mode", "constant")
    chosen = range(len(x.shape)) if axes is None else axes.tolist()
    for axis, before, after in zip(chosen, *pads.reshape(2, -1).tolist(), strict=True):
        length = x.shape[axis]
        if before + length + after < 0:
            raise ShapeError(f"it removes more than the {length} elements of axis {axis}")
        if mode == "constant":
            shifted = np.arange(-before, length + after)
            sources[axis] = np.where((shifted >= 0) & (shifted < length), shifted, -1)
        else:
            kept = sources[axis][max(-before, 0) : max(length + min(after, 0), 0)]
            sources[axis] = np.pad(kept, (max(before, 0), max(after, 0)), mode)
    return picked(rec, x, sources, 0 if fill is None or 0 in fill.shape else fill)
