"""Operators that are formulas, and so fuse into whatever feeds them."""

import math
from collections.abc import Callable

import numpy as np
from onnx import helper

from samepix.executor.fusion import LaunchRecorder
from samepix.executor.nodes import Node
from samepix.executor.tensors import FLOATS, Value, type_of

_GELU_CUBIC = 0.044715


def function(name: str, dtype: str | None = None) -> Callable[..., Value]:
    def lower(t: LaunchRecorder, node: Node, *inputs: Value) -> Value:
        _check_alike(*inputs)
        return t.apply(name, *inputs, dtype=dtype)

    return lower


def of_floats(name: str) -> Callable[..., Value]:
    return lambda t, node, x: t.apply(name, floats(x))


def floats(x: Value) -> Value:
    if type_of(x) not in FLOATS:
        raise ValueError(f"it takes {' or '.join(FLOATS)} here, not {type_of(x)}")
    return x


def _check_alike(*inputs: Value) -> None:
    types = sorted({type_of(value) for value in inputs})
    if len(types) > 1:
        raise ValueError(f"its inputs must have one type, not {' and '.join(types)}")


def cast(t: LaunchRecorder, node: Node, x: Value) -> Value:
    return t.apply("cast", x, dtype=helper.tensor_dtype_to_np_dtype(node.attributes["to"]).name)


def where(t: LaunchRecorder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    _check_alike(x, y)
    return t.apply("where", condition, x, y, dtype=type_of(x))


def power(t: LaunchRecorder, node: Node, x: Value, exponent: Value) -> Value:
    if isinstance(exponent, np.ndarray) and exponent.tolist() == 2:
        return t.apply("multiply", x, x)
    return t.apply("power", x, exponent)


def negate(t: LaunchRecorder, node: Node, x: Value) -> Value:
    return t.apply("multiply", x, -1)


def relu(t: LaunchRecorder, node: Node, x: Value) -> Value:
    return t.apply("at least", x, 0)


def leaky_relu(t: LaunchRecorder, node: Node, x: Value) -> Value:
    return t.apply("leak", floats(x), node.get("alpha", 0.01))


def clip(
    t: LaunchRecorder, node: Node, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    for name, bound in (("at least", low), ("at most", high)):
        if bound is not None:
            _check_alike(x, bound)
            x = t.apply(name, x, bound)
    return x


def _ramp(t: LaunchRecorder, x: Value, slope: float, shift: float) -> Value:
    line = t.apply("add", t.apply("multiply", floats(x), slope), shift)
    return t.apply("at most", t.apply("at least", line, 0), 1)


def hard_sigmoid(t: LaunchRecorder, node: Node, x: Value) -> Value:
    return _ramp(t, x, node.get("alpha", 0.2), node.get("beta", 0.5))


def hard_swish(t: LaunchRecorder, node: Node, x: Value) -> Value:
    return t.apply("multiply", x, _ramp(t, x, 1 / 6, 0.5))


def gelu(t: LaunchRecorder, node: Node, x: Value) -> Value:
    if node.get("approximate") == "tanh":
        cube = t.apply("multiply", t.apply("multiply", floats(x), x), x)
        inner = t.apply("add", x, t.apply("multiply", cube, _GELU_CUBIC))
        curve = t.apply("tanh", t.apply("multiply", inner, math.sqrt(2 / math.pi)))
    else:
        curve = t.apply("erf", t.apply("multiply", floats(x), math.sqrt(0.5)))
    return t.apply("multiply", t.apply("multiply", x, 0.5), t.apply("add", curve, 1))
