"""ONNX nodes, written with Python's operators. A `Graph` is the `TapMath` for ONNX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import onnx
from onnx import helper, numpy_helper

from samepix.arithmetic.expression import Number
from samepix.arithmetic.libm import fma_in_float64

# Only operators whose inputs and attributes are the same in every opset from this one are used.
OLDEST_OPSET = 11
_INTEGER_LIMITS_OPSET = 12  # the first in which Min, Max and Clip take every type
_SCALES_BY_AXIS_OPSET = 13  # the first in which DequantizeLinear takes more than one scale
_JUST_UNDER_ONE = 1 - 2**-13  # a divisor so much smaller moves ties up, and no other result
_PREDICATES = ("Less", "Equal")
_NEUTRAL = {"Mul": 1, "Div": 1, "Sub": 0}
_LOGICAL, _ROUNDING = ("And", "Or", "Not"), ("Floor", "Ceil", "Round")
# The results of these are not negative, or are whole numbers, if the same holds for all inputs.
_KEEP_NONNEGATIVE = ("Add", "Mul", "Min", "Max", "Cast", "Gather", "Where")
_KEEP_WHOLE = (*_KEEP_NONNEGATIVE, "Sub", "Neg", "Abs")


class NotRenderableError(Exception):
    """A rule used an operation that cannot be expressed in ONNX."""


def element_type(dtype: str) -> int:
    if dtype == "bfloat16":
        return onnx.TensorProto.BFLOAT16
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _operator(op: str, reflected: bool = False) -> "Callable[[Value, Number], Value]":
    def apply(self: "Value", other: Number) -> "Value":
        return self.graph.binary(op, *((other, self) if reflected else (self, other)))

    return apply


def _unary(op: str) -> "Callable[[Value], Value]":
    return lambda x: x if op in _ROUNDING and x.is_whole else x.graph.node(op, x)


class Value:
    """A tensor in a graph. As in NumPy, a Python number does not widen its type."""

    __array_ufunc__ = None

    def __init__(self, graph: "Graph", name: str, dtype: str) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype
        # What is known about all its elements. Division is cheaper if they are not negative.
        self.is_whole, self.is_nonnegative = "float" not in dtype, dtype in ("uint8", "bool")

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __lt__, __gt__ = _operator("Less"), _operator("Less", reflected=True)
    __and__, __or__, __truediv__ = _operator("And"), _operator("Or"), _operator("Div")
    __invert__, __neg__, __abs__ = map(_unary, ("Not", "Neg", "Abs"))
    __floor__, __ceil__, __round__ = map(_unary, _ROUNDING)
    __eq__ = _operator("Equal")  # type: ignore[assignment]

    def __ne__(self, other: Number) -> "Value":  # type: ignore[override]
        return ~self.graph.binary("Equal", self, other)

    def __le__(self, other: Number) -> "Value":
        return self.graph.binary("Less", self, other) | self.graph.binary("Equal", self, other)

    def __ge__(self, other: Number) -> "Value":
        return self.graph.binary("Less", other, self) | self.graph.binary("Equal", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        # ONNX Runtime rewrites y * (1 / x) as y / x, which rounds differently. Doubling is exact.
        top, bottom = (2, self + self) if other == 1 else (other, self)
        return self.graph.binary("Div", top, bottom)

    def trunc_div(self, other: Number) -> "Value":
        """Divide integers, rounding toward zero, which takes one node."""
        return self.graph.node("Div", *self.graph.promoted(self, other))

    def ceil_div(self, other: Number) -> "Value":
        """Divide positive integers, rounding up."""
        return self.graph.binary("Add", self, other - 1).trunc_div(other)

    def __floordiv__(self, other: Number) -> "Value":
        a, b = self.graph.promoted(self, other)
        if not (a.is_whole and b.is_whole):  # for fractions, Python's result is not floor(a / b)
            raise NotRenderableError("it applies // or % to numbers that may have fractions")
        if "float" in a.dtype:
            return (a / b).__floor__()
        if a.is_nonnegative and b.is_nonnegative:
            return a.trunc_div(b)
        return (a - self.graph.node("Mod", a, b)).trunc_div(b)

    def __rfloordiv__(self, other: float) -> "Value":
        return self.graph.promoted(other, self)[0] // self

    def __mod__(self, other: Number) -> "Value":
        return self.graph.binary("Sub", self, self // other * other)

    def __rshift__(self, bits: int) -> "Value":
        return self // (1 << bits) if "int" in self.dtype else NotImplemented

    def __trunc__(self) -> "Value":
        return self.graph.trunc(self)

    def __bool__(self) -> bool:
        return self.graph.decide(self if self.dtype == "bool" else self != 0)

    def __float__(self) -> NoReturn:
        raise NotRenderableError("its size rule needs the image's size in advance")

    __int__ = __index__ = __float__

    def __str__(self) -> str:
        return "?"

    def astype(self, dtype: Any) -> "Value":
        name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        if name == self.dtype:
            return self
        return self.graph.node("Cast", self, dtype=name, to=element_type(name))

    def reshaped(self, *shape: Number) -> "Value":
        return self.graph.node("Reshape", self, self.graph.indices(*shape))

    def length(self, axis: int) -> "Value":
        return self.graph.node("Shape", self, dtype="int64").take(axis)

    def take(self, index: Number, axis: int = 0) -> "Value":
        return self.graph.node("Gather", self, self.graph.typed(index, "int64"), axis=axis)

    def declared(self, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, element_type(self.dtype), shape)


def _undecided(condition: Value) -> bool:
    raise NotRenderableError("it branches on a value that is only known when the graph runs")


class Graph:
    """Collects nodes, reusing identical ones. Every name that it makes starts with ``prefix``."""

    def __init__(self, prefix: str, opset: int) -> None:
        self.prefix, self.opset = prefix, opset
        # Decides the outcome of `if value:`. See `paths.explore`.
        self.decide: Callable[[Value], bool] = _undecided
        self._count = 0
        self._constants: dict[object, tuple[Value, onnx.TensorProto]] = {}
        # The nodes of the graph, and of each body that is being written inside it.
        self._scopes: list[dict[object, tuple[Value, onnx.NodeProto]]] = [{}]

    def _fresh(self, dtype: str) -> Value:
        self._count += 1
        return Value(self, f"{self.prefix}{self._count}", dtype)

    def constant(self, values: Any, dtype: str | None = None) -> Value:
        array = np.asarray(values, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            value = self._fresh(array.dtype.name)
            value.is_whole = bool(np.all(array == np.floor(array.astype(float))))
            value.is_nonnegative = bool(np.all(array >= 0))
            self._constants[key] = value, numpy_helper.from_array(array, value.name)
        return self._constants[key][0]

    def typed(self, x: Number, dtype: str) -> Value:
        return x.astype(dtype) if isinstance(x, Value) else self.constant(x, dtype)

    def indices(self, *numbers: Number) -> Value:
        """Return an int64 vector of scalars, such as a shape."""
        if not any(isinstance(number, Value) for number in numbers):
            return self.constant(numbers, "int64")
        parts = [
            x.astype("int64").reshaped(1) if isinstance(x, Value) else self.indices(x)
            for x in numbers
        ]
        return self.node("Concat", *parts, axis=0)

    def node(self, op: str, *inputs: Value, dtype: str | None = None, **attributes: Any) -> Value:
        """Add a node and return its output. The default ``dtype`` is that of the first input."""
        if op in _LOGICAL and inputs[0].dtype != "bool":
            raise NotRenderableError("it applies &, | or ~ to values that are not bool")
        names = [value.name for value in inputs]
        has_body = any(isinstance(value, onnx.GraphProto) for value in attributes.values())
        key = object() if has_body else (op, *names, *attributes.items())
        for scope in self._scopes:
            if key in scope:
                return scope[key][0]
        value = self._fresh(dtype or inputs[0].dtype)
        value.is_whole |= op in _ROUNDING or (op in _KEEP_WHOLE and all(x.is_whole for x in inputs))
        value.is_nonnegative |= op in _KEEP_NONNEGATIVE and all(x.is_nonnegative for x in inputs)
        name = value.name + attributes.pop("note", "")
        self._scopes[-1][key] = value, helper.make_node(op, names, [value.name], name, **attributes)
        return value

    def promoted(self, *operands: Number) -> list[Value]:
        """Convert the operands to one type, as NumPy does."""
        types = {str(x.dtype) for x in operands if hasattr(x, "dtype")} or {"float64"}
        dtype = types.pop() if len(types) == 1 else np.result_type(*types).name
        if "float" not in dtype and any(type(x) is float for x in operands):
            dtype = "float64"
        return [self.typed(x, dtype) for x in operands]

    def binary(self, op: str, a: Number, b: Number) -> Value:
        left, right = self.promoted(a, b)
        counts_bools = left.dtype == "bool" and op not in _LOGICAL  # as 0 and 1, as Python does
        if counts_bools or (op == "Div" and "float" not in left.dtype):
            left, right = self.float64(a), self.float64(b)
        if op in _NEUTRAL and not isinstance(b, Value) and np.all(b == _NEUTRAL[op]):
            return left
        return self.node(op, left, right, dtype="bool" if op in _PREDICATES else None)

    def _limit(self, op: str, *operands: Number) -> Value:
        values = self.promoted(*operands)
        if self.opset >= _INTEGER_LIMITS_OPSET or "float" in values[0].dtype:
            return self.node(op, *values)
        return self.node(op, *map(self.float64, values)).astype(values[0].dtype)

    def minimum(self, a: Number, b: Number, /) -> Value:
        return self._limit("Min", a, b)

    def maximum(self, a: Number, b: Number, /) -> Value:
        return self._limit("Max", a, b)

    def clip(self, x: Number, low: Number, high: Number, /) -> Value:
        return self.minimum(self.maximum(x, low), high)

    def rounded_bytes(self, x: Value, divisor: int) -> Value:
        """Divide whole numbers by 2 or 4, round halves up, and clamp to bytes, in one pass."""
        scale = self.float32(divisor * _JUST_UNDER_ONE)
        return self.node("QuantizeLinear", self.float32(x), scale, dtype="uint8")

    def scaled(self, x: Value, factors: Value, axis: int) -> Value:
        """Multiply uint8 or int32 of rank 3 by a float32 for each index along an axis."""
        if self.opset < _SCALES_BY_AXIS_OPSET:
            return self.float32(x) * factors.reshaped(-1, *[1] * (2 - axis))
        return self.node("DequantizeLinear", x, factors, dtype="float32", axis=axis)  # one pass

    def where(self, condition: Value, then: Number, otherwise: Number, /) -> Value:
        choices = self.promoted(then, otherwise)
        return self.node("Where", condition, *choices, dtype=choices[0].dtype)

    floor, ceil = staticmethod(_unary("Floor")), staticmethod(_unary("Ceil"))
    rint, abs, sin = (staticmethod(_unary(op)) for op in ("Round", "Abs", "Sin"))

    def trunc(self, x: Value, /) -> Value:
        return self.where(x < 0, self.ceil(x), self.floor(x))

    def cos(self, x: Value, /) -> Value:
        half = self.sin(x * 0.5)  # older ONNX Runtimes have a float64 Sin, but no such Cos
        return 1 - 2 * half * half

    def fma(self, a: Number, b: Number, c: Number, /) -> Value:
        result: Value = fma_in_float64(self, a, b, c)
        return result

    def float32(self, x: Number, /) -> Value:
        return self.typed(x, "float32")

    def float64(self, x: Number, /) -> Value:
        return self.typed(x, "float64")

    def range(self, length: Number) -> Value:
        return self.node("Range", *[self.typed(x, "int64") for x in (0, length, 1)])

    def groups(self, length: Value, size: Value) -> Value:
        """Return ``arange(length)`` in rows of ``size``. The last index fills up the last row."""
        return self.minimum(self.range(length.ceil_div(size) * size), length - 1).reshaped(-1, size)

    def count(self, length: Number) -> Value:
        """Return ``arange(length)`` in float64."""
        return self.range(length).astype(float)

    def cumulative(self, x: Value) -> Value:
        """Return the cumulative sums along the first axis. Unlike ReduceSum, it adds in order."""
        return self.node("CumSum", x, self.constant(0, "int64"))

    def largest(self, x: Value) -> Value:
        return self.node("ReduceMax", x, keepdims=0)

    def checked(self, x: Value, condition: Value, message: str) -> Value:
        """Return ``x``, but stop the run if ``condition`` holds, in a node named ``message``."""
        # ONNX has no assertion, but an index out of range is an error in every runtime.
        zero = self.node("Gather", self.indices(0), condition.astype("int64"), note=f" {message}")
        return self.node("Reshape", x, self.node("Shape", x, dtype="int64") + zero)

    def choose(
        self, condition: Value | bool, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """Compute only one of two results, which have the same type and rank 3."""
        if not isinstance(condition, Value):
            return then() if condition else otherwise()
        branches = {}
        for name, compute in ("then_branch", then), ("else_branch", otherwise):
            with self._scope():
                result = compute()
                branches[name] = self._body([], [(result, 3)])
        return self.node("If", condition, dtype=result.dtype, **branches)

    def stacked(self, times: Value, part: Callable[[Value], Value]) -> Value:
        """Stack ``part(0)``, ``part(1)`` and so on, which have the same shape and rank 3."""
        iteration, keep_going = map(self._fresh, ("int64", "bool"))
        with self._scope():
            result = part(iteration)
            body = self._body([(iteration, 0), (keep_going, 0)], [(keep_going, 0), (result, 3)])
        return self.node("Loop", times, self.constant(True), dtype=result.dtype, body=body)

    def repeat(self, times: Number, x: Value, change: Callable[[Value, Number], Value]) -> Value:
        """Apply ``x = change(x, iteration)`` repeatedly, counting from 0. ``x`` has rank 3."""
        if not isinstance(times, Value):
            for number in range(times):
                x = change(x, number)
            return x
        iteration, keep_going, current = map(self._fresh, ("int64", "bool", x.dtype))
        with self._scope():
            inputs = [(iteration, 0), (keep_going, 0), (current, 3)]
            body = self._body(inputs, [(keep_going, 0), (change(current, iteration), 3)])
        trips, always = times.astype("int64"), self.constant(True)
        return self.node("Loop", trips, always, x, dtype=x.dtype, body=body)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.append({})
        try:
            yield
        finally:
            self._scopes.pop()

    def _body(
        self, inputs: list[tuple[Value, int]], outputs: list[tuple[Value, int]]
    ) -> onnx.GraphProto:
        """Return the innermost scope as a graph. Each input and output comes with its rank."""
        own = {value.name for value, _ in self._scopes[-1].values()}
        outputs = [(x if x.name in own else self.node("Identity", x), rank) for x, rank in outputs]
        declared_inputs, declared_outputs = [
            [x.declared([None] * rank) for x, rank in side] for side in (inputs, outputs)
        ]
        nodes, _ = self._needed([value for value, _ in outputs])
        return helper.make_graph(nodes, self._fresh("").name, declared_inputs, declared_outputs)

    def _needed(self, results: Sequence[Value]) -> tuple[list[onnx.NodeProto], set[str]]:
        names, nodes = {value.name for value in results}, []
        for value, node in reversed(self._scopes[-1].values()):
            if value.name in names:
                nodes.append(node)
                names.update(node.input)
                names.update(x for body in bodies(node) for inner in body.node for x in inner.input)
        return nodes[::-1], names

    def finish(self, results: list[Value]) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """Return the nodes and the constants that these values depend on."""
        nodes, names = self._needed(results)
        return nodes, [tensor for value, tensor in self._constants.values() if value.name in names]


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """Yield the subgraphs of a node, at any depth."""
    for body in subgraphs(node):
        yield body
        for inner in body.node:
            yield from bodies(inner)
