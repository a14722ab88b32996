"""Elementwise operators, which fuse into the kernel that computes their input."""

import math
from collections.abc import Callable

import numpy as np
from onnx import helper

from samepix.executor.fusion import LaunchRecorder
from samepix.executor.nodes import Node
from samepix.executor.tensors import FLOATS, Value, type_of

_GELU_CUBIC = 0.044715


def function(name: str, dtype: str | None = None) -> Callable[..., Value]:
    def lower(rec: LaunchRecorder, node: Node, *inputs: Value) -> Value:
        _check_same_type(*inputs)
        return rec.apply(name, *inputs, dtype=dtype)

    return lower


def of_floats(name: str) -> Callable[..., Value]:
    return lambda rec, node, x: rec.apply(name, floats(x))


def floats(x: Value) -> Value:
    if type_of(x) not in FLOATS:
        raise ValueError(f"it takes {' or '.join(FLOATS)} here, not {type_of(x)}")
    return x


def _check_same_type(*inputs: Value) -> None:
    types = sorted({type_of(value) for value in inputs})
    if len(types) > 1:
        raise ValueError(f"its inputs must have one type, not {' and '.join(types)}")


def cast(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    return rec.apply("cast", x, dtype=helper.tensor_dtype_to_np_dtype(node.attributes["to"]).name)


def where(rec: LaunchRecorder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    _check_same_type(x, y)
    return rec.apply("where", condition, x, y, dtype=type_of(x))


def power(rec: LaunchRecorder, node: Node, x: Value, exponent: Value) -> Value:
    if isinstance(exponent, np.ndarray) and exponent.tolist() == 2:
        return rec.apply("multiply", x, x)
    return rec.apply("power", x, exponent)


def negate(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    return rec.apply("multiply", x, -1)


def relu(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    return rec.apply("at least", x, 0)


def leaky_relu(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    return rec.apply("leak", floats(x), node.get("alpha", 0.01))


def clip(
    rec: LaunchRecorder, node: Node, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    for name, bound in (("at least", low), ("at most", high)):
        if bound is not None:
            _check_same_type(x, bound)
            x = rec.apply(name, x, bound)
    return x


def _ramp(rec: LaunchRecorder, x: Value, slope: float, shift: float) -> Value:
    line = rec.apply("add", rec.apply("multiply", floats(x), slope), shift)
    return rec.apply("at most", rec.apply("at least", line, 0), 1)


def hard_sigmoid(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    return _ramp(rec, x, node.get("alpha", 0.2), node.get("beta", 0.5))


def hard_swish(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    return rec.apply("multiply", x, _ramp(rec, x, 1 / 6, 0.5))


def gelu(rec: LaunchRecorder, node: Node, x: Value) -> Value:
    if node.get("approximate") == "tanh":
        cube = rec.apply("multiply", rec.apply("multiply", floats(x), x), x)
        inner = rec.apply("add", x, rec.apply("multiply", cube, _GELU_CUBIC))
        curve = rec.apply("tanh", rec.apply("multiply", inner, math.sqrt(2 / math.pi)))
    else:
        curve = rec.apply("erf", rec.apply("multiply", floats(x), math.sqrt(0.5)))
    return rec.apply("multiply", rec.apply("multiply", x, 0.5), rec.apply("add", curve, 1))
