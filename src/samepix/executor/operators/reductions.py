"""Reductions, and the normalisations that are built from them."""

import math
from collections.abc import Sequence

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import ceil_div
from samepix.executor.fusion import LaunchRecorder
from samepix.executor.kernels.context import THREADS
from samepix.executor.nodes import Node
from samepix.executor.operators.elementwise import floats
from samepix.executor.operators.layout import with_axes
from samepix.executor.tensors import Computation, TensorView, Value, axis_of, type_of

_ELEMENTS_PER_LANE = 16
# One block computes each output, so beyond this it pays to reduce the last axis first.
_MAX_AT_ONCE = 1 << 23


def reduced(
    rec: LaunchRecorder,
    kind: str,
    x: Value,
    axes: Sequence[int],
    keep: bool = True,
    centre: TensorView | None = None,
) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    if count > _MAX_AT_ONCE and len(axes) > 1 and count > x.shape[axes[-1]] > 1:
        partial = rec.tensor(reduced(rec, kind, x, axes[-1:], centre=centre), wide=True)
        return reduced(rec, "max" if kind == "max" else "sum", partial, axes, keep)
    source = rec.tensor(x)
    kept = [axis for axis in range(len(x.shape)) if keep or axis not in axes]
    result = tuple(1 if axis in axes else x.shape[axis] for axis in kept)
    lengths = [x.shape[axis] for axis in axes]
    strides = [source.strides[axis] for axis in (*kept, *axes)]
    if source.dense and len(axes) > 1 and list(axes) == list(range(axes[0], len(x.shape))):
        lengths, strides = [count], [*strides[: len(kept)], 1]  # one axis needs no division
    operands = {"source": source.restrided([*result, *lengths], strides)}
    if centre is not None:
        operands["centre"] = centre.broadcast(result)
    lanes = min(1 << (count // _ELEMENTS_PER_LANE).bit_length(), THREADS)
    blocks = ceil_div(math.prod(result), THREADS // lanes)
    fields = {"lanes": [lanes], "reduced": lengths}
    core = Computation("reduce", (kind,), operands, fields, blocks, ceil_div(count, lanes))
    return rec.computed(core, result, "int64" if kind.endswith("argmax") else type_of(x))


def _mean(
    rec: LaunchRecorder,
    x: Value,
    axes: Sequence[int],
    keep: bool = True,
    around: TensorView | None = None,
) -> Value:
    """Return the mean, or with ``around``, the mean squared distance from that value."""
    total = reduced(rec, "sum" if around is None else "squares", x, axes, keep, around)
    exact = np.float32 if type_of(x).startswith("float") else np.int32
    return rec.apply("divide", total, np.array(math.prod(x.shape[axis] for axis in axes), exact))


def _chosen_axes(node: Node, x: Value, given: Array | None) -> list[int]:
    axes = sorted({axis_of(axis, len(x.shape)) for axis in node.integers("axes", given)})
    return axes if axes or node.get("noop_with_empty_axes") else list(range(len(x.shape)))


def reduce_mean(rec: LaunchRecorder, node: Node, x: Value, axes: Array | None = None) -> Value:
    return _mean(rec, x, _chosen_axes(node, x, axes), node.get("keepdims", 1))


def reduce_max(rec: LaunchRecorder, node: Node, x: Value, axes: Array | None = None) -> Value:
    return reduced(rec, "max", x, _chosen_axes(node, x, axes), node.get("keepdims", 1))


def arg_max(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    kind = "last argmax" if node.get("select_last_index") else "argmax"
    axis = axis_of(node.get("axis", 0), len(x.shape))
    return reduced(rec, kind, x, [axis], node.get("keepdims", 1))


def global_average_pool(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    return _mean(rec, floats(x), range(2, len(x.shape)))


def softmax(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    rank, flattens = len(x.shape), node.opset < 13
    axis = axis_of(node.get("axis", 1 if flattens else -1), rank)
    axes = range(axis, rank if flattens else axis + 1)
    peak = rec.tensor(reduced(rec, "max", floats(x), axes), wide=True)
    total = _wide(rec, reduced(rec, "exponentials", x, axes, centre=peak))
    return rec.apply("divide", rec.apply("exp", rec.apply("subtract", x, peak)), total)


def _wide(rec: LaunchRecorder, statistic: Value) -> TensorView:
    return rec.tensor(rec.apply("cast", statistic, dtype="float32"), wide=True)


def _inverse_deviation(rec: LaunchRecorder, node: Node, variance: Value) -> Value:
    epsilon = np.array(node.get("epsilon", 1e-5), np.float32)
    return rec.apply("divide", 1, rec.apply("sqrt", rec.apply("add", variance, epsilon)))


def layer_normalization(
    rec: LaunchRecorder, node: Node, x: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    axes = range(axis_of(node.get("axis", -1), len(x.shape)), len(x.shape))
    mean = _wide(rec, _mean(rec, floats(x), axes))
    inverse = _wide(rec, _inverse_deviation(rec, node, _mean(rec, x, axes, around=mean)))
    y = rec.apply("multiply", rec.apply("multiply", rec.apply("subtract", x, mean), inverse), scale)
    return [y if bias is None else rec.apply("add", y, bias), mean, inverse]


def per_channel(rec: LaunchRecorder, values: Value, rank: int) -> TensorView:
    return with_axes(rec.tensor(values), range(1, rank - 1))


def batch_normalization(rec: LaunchRecorder, node: Node, x: Value, *given: Value) -> list[Value]:
    """Normalise each channel. Constant statistics are already folded into the scale and bias."""
    rank, running = len(x.shape), []
    scale, bias, *statistics = (per_channel(rec, values, rank) for values in given)
    if node.get("training_mode"):
        x, others, momentum = rec.tensor(x), [0, *range(2, rank)], node.get("momentum", 0.9)
        mean = _wide(rec, _mean(rec, x, others))
        statistics = [mean, _wide(rec, _mean(rec, x, others, around=mean))]
        for old, new in zip(given[2:], statistics, strict=True):
            fresh = rec.apply("multiply", new.reshaped(old.shape), 1 - momentum)
            running.append(rec.apply("add", rec.apply("multiply", old, momentum), fresh))
    if statistics:
        inverse = _wide(rec, _inverse_deviation(rec, node, statistics[1]))
        x = rec.apply("multiply", rec.apply("subtract", x, statistics[0]), inverse)
    return [rec.apply("add", rec.apply("multiply", floats(x), scale), bias), *running]
