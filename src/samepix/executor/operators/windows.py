"""Convolutions and pools, over any number of spatial axes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from samepix.core.geometry import ceil_div
from samepix.executor.fusion import LaunchRecorder, blocks_for
from samepix.executor.kernels.products import TILE_DEPTH
from samepix.executor.kernels.windows import COLUMN_RUN, ROW_RUN, Column
from samepix.executor.nodes import Node
from samepix.executor.operators.elementwise import floats
from samepix.executor.operators.products import best_height, tiling
from samepix.executor.operators.reductions import per_channel
from samepix.executor.tensors import (
    Computation,
    Fields,
    Shape,
    ShapeError,
    TensorView,
    Value,
    packed_strides,
    with_item,
)

# With fewer output channels in a group, most of a product's tile would be empty.
_MIN_ROWS = 4
_MAX_THIN_TERMS = 4096
_MAX_UNROLLED_TAPS = 13


class _Axis(NamedTuple):
    extent: int
    window: int
    step: int
    dilation: int
    before: int
    after: int
    result: int = 0

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    def padded(self, total: int, mode: str) -> "_Axis":
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def _declared_axes(node: Node, x: Value, window: Sequence[int]) -> list[_Axis]:
    rank = len(window)
    if len(x.shape) != rank + 2 or not rank:
        raise ShapeError(f"a window of {tuple(window)} needs {rank + 2} axes, not {x.shape}")
    steps, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    if min(*steps, *dilations, *window) < 1:
        raise ValueError("its window, strides and dilations must be positive")
    mode, pads = node.get("auto_pad", "NOTSET"), node.get("pads", [0] * 2 * rank)
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"there is no auto_pad {mode!r}")
    columns = x.shape[2:], window, steps, dilations, pads[:rank], pads[rank:]
    return [_Axis(*numbers) for numbers in zip(*columns, strict=True)]


def _sliding_axes(node: Node, x: Value, window: Sequence[int]) -> list[_Axis]:
    axes, mode = [], node.get("auto_pad", "NOTSET")
    for axis in _declared_axes(node, x, window):
        if mode.startswith("SAME"):
            needed = (ceil_div(axis.extent, axis.step) - 1) * axis.step + axis.span
            axis = axis.padded(max(needed - axis.extent, 0), mode)
        slack = axis.before + axis.extent + axis.after - axis.span
        last = slack // axis.step
        if node.get("ceil_mode") and not mode.startswith("SAME"):
            last = ceil_div(slack, axis.step)
            last -= last * axis.step >= axis.before + axis.extent  # no window starts in the padding
        if last < 0:
            raise ShapeError(f"its input {x.shape} is smaller than its window {tuple(window)}")
        axes.append(axis._replace(result=last + 1))
    return axes


def _transposed_axes(node: Node, x: Value, window: Sequence[int]) -> list[_Axis]:
    axes, mode = [], node.get("auto_pad", "NOTSET")
    wanted = node.get("output_shape", [])[-len(window) :]
    for index, axis in enumerate(_declared_axes(node, x, window)):
        extra = node.get("output_padding", [0] * len(window))[index]
        full = (axis.extent - 1) * axis.step + axis.span + extra
        result = full - axis.before - axis.after
        if wanted or mode.startswith("SAME"):
            result = wanted[index] if wanted else min(axis.extent * axis.step, full)
            axis = axis.padded(max(full - result, 0), mode)
        if result < 1:
            raise ShapeError(f"its padding leaves nothing of the input {x.shape}")
        axes.append(axis._replace(result=result))
    return axes


def _fields(axes: Sequence[_Axis]) -> dict[str, Sequence[int]]:
    names = "extent", "window", "step", "dilation", "before"
    return {name: [getattr(axis, name) for axis in axes] for name in names}


def _column(axes: Sequence[_Axis]) -> Column | None:
    """Return the second-to-last axis, if its windows overlap."""
    if len(axes) < 2 or not axes[-2].step < axes[-2].window <= _MAX_UNROLLED_TAPS:
        return None
    return Column(axes[-2].window, axes[-2].step, axes[-2].dilation)


def _iterations(axes: Sequence[_Axis], inner: int) -> int:
    """Return the total iterations of the loops over a window, and of one loop inside them."""
    for axis in reversed(axes):
        inner = axis.window * (inner + 1) + 1
    return inner


def _run_blocks(result: Shape, column: Column | None) -> int:
    axis, run = (len(result) - 2, COLUMN_RUN) if column else (len(result) - 1, ROW_RUN)
    return blocks_for(with_item(result, axis, ceil_div(result[axis], run)))


def conv(rec: LaunchRecorder, node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    groups, (outputs, channels, *window) = node.get("group", 1), w.shape
    weights = _grouped(rec, w, (groups, outputs // groups, channels, *window))
    return _convolved(rec, x, weights, bias, _sliding_axes(node, x, window), transposed=False)


def conv_transpose(
    rec: LaunchRecorder, node: Node, x: Value, w: Value, bias: Value | None = None
) -> Value:
    groups, (inputs, rows, *window) = node.get("group", 1), w.shape
    weights = _grouped(rec, w, (groups, inputs // groups, rows, *window))
    weights = weights.permuted([0, 2, 1, *range(3, len(weights.shape))])
    return _convolved(rec, x, weights, bias, _transposed_axes(node, x, window), transposed=True)


def _grouped(rec: LaunchRecorder, w: Value, shape: Shape) -> TensorView:
    return rec.dense(rec.weights(floats(w))).reshaped(shape)


def _convolved(
    rec: LaunchRecorder,
    x: Value,
    weights: TensorView,
    bias: Value | None,
    axes: list[_Axis],
    transposed: bool,
) -> Value:
    groups, rows, channels, *window = weights.shape
    if x.shape[1] != groups * channels:
        raise ShapeError(f"it takes {groups * channels} channels, but its input is {x.shape}")
    result = (x.shape[0], groups * rows, *[axis.result for axis in axes])
    source, fields = rec.tensor(floats(x)), {**_fields(axes), "group": (rows, channels)}
    operands, taps = {"source": source, "weights": weights}, math.prod(window)
    if transposed and all(map(_tiles_result, axes)):
        sizes = rows * taps, x.shape[0] * math.prod(x.shape[2:]), channels
        height = best_height(sizes[0])
        work = tiling(height, groups, *sizes)
        core = Computation(
            "upsampling convolution", (height,), operands, {**fields, "product": sizes}, *work
        )
    elif rows < _MIN_ROWS and channels * taps <= _MAX_THIN_TERMS:
        column = None if transposed else _column(axes)
        work = _run_blocks(result, column), _iterations(axes, channels + 1)
        core = Computation("thin convolution", (column, transposed), operands, fields, *work)
    else:
        height, by_taps = best_height(rows), channels >= TILE_DEPTH
        sizes = rows, result[0] * math.prod(result[2:]), channels if by_taps else channels * taps
        blocks, slabs = tiling(height, groups, *sizes)
        work = blocks, _iterations(axes, slabs + 1) if by_taps else slabs
        options = height, transposed, by_taps
        core = Computation("convolution", options, operands, {**fields, "product": sizes}, *work)
    sums = rec.computed(core, result, source.dtype)
    return sums if bias is None else rec.apply("add", sums, per_channel(rec, bias, len(result)))


def _tiles_result(axis: _Axis) -> bool:
    side_by_side = axis.window == axis.span == axis.step
    return side_by_side and not axis.before and axis.result == axis.extent * axis.step


def _pooled(
    rec: LaunchRecorder, x: Value, axes: list[_Axis], kind: str, fields: Fields, *options: bool
) -> Value:
    source, result = rec.tensor(x), (*x.shape[:2], *[axis.result for axis in axes])
    gives_index = any(options)  # the first of equal maxima wins, so taps must stay in order
    column = None if gives_index else _column(axes)
    work = _run_blocks(result, column), _iterations(axes, 0)
    fields = {**_fields(axes), **fields}
    core = Computation(kind, (column, *options), {"source": source}, fields, *work)
    return rec.computed(core, result, "int64" if gives_index else source.dtype)


def max_pool(rec: LaunchRecorder, node: Node, x: Value) -> list[Value]:
    axes = _sliding_axes(node, x, node.attributes["kernel_shape"])
    numbering = packed_strides(x.shape)
    if node.get("storage_order"):
        numbering = (*numbering[:2], *packed_strides(x.shape[:1:-1])[::-1])
    fields = {"numbering": numbering}
    return [_pooled(rec, x, axes, "max pool", fields, gives_index) for gives_index in (False, True)]


def average_pool(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    axes = _sliding_axes(node, x, node.attributes["kernel_shape"])
    padding = node.get("count_include_pad", 0)
    fields = {
        "counted from": [-axis.before * padding for axis in axes],
        "counted to": [axis.extent + axis.after * padding for axis in axes],
    }
    return _pooled(rec, floats(x), axes, "average pool", fields)
