"""Numbers that record the operations on them, so that a plan can be replayed for other sizes.

A `Symbol` has the value of the row that is being planned. Arithmetic on it makes new symbols. Code
that needs the value itself, such as an ``if`` or a ``range``, *pins* it: the recording is then
valid only for rows with that value. So any code is correct on symbols, and code that pins few
values is also fast. `where`, `minimum` and `maximum` choose without pinning.

The functions here also take plain numbers, so that each rule is written once.
"""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar, cast

Value = TypeVar("Value")
Number = Any  # an int, a float or a `Symbol`


class Effect(NamedTuple):
    """An action that a replay performs, in order. A ``pin`` has a symbol and its value."""

    operation: str
    operands: Sequence[Number]


class Recording:
    """The effects of planning one row. Equal expressions are one symbol."""

    def __init__(self) -> None:
        self.effects: list[Effect] = []
        self.kept: list[object] = []  # memory whose address is among the numbers
        self._symbols: dict[tuple[object, ...], Symbol] = {}

    def input(self, register: int, value: float) -> Number:
        return Symbol(self, "input", (register,), value)

    def symbol(self, operation: str, operands: Sequence[Number], value: float) -> "Symbol":
        operands = [*map(_current, operands)]
        key = operation, *[id(x) if type(x) is Symbol else repr(x) for x in operands]
        if (symbol := self._symbols.get(key)) is None:
            symbol = self._symbols[key] = Symbol(self, operation, operands, value)
        return symbol

    def perform(self, operation: str, *operands: Number) -> None:
        self.effects.append(Effect(operation, [*map(_current, operands)]))


def _current(x: Number) -> Number:
    """Replace a pinned symbol with its value, which is a constant from then on."""
    return x.value if type(x) is Symbol and x.is_pinned else x


def _is_float(x: Number) -> bool:
    return isinstance(value_of(x), float)


def value_of(x: Number) -> Any:
    """Return the value without pinning it. Use this only where it cannot affect a replay."""
    return x.value if type(x) is Symbol else x


def _apply(operation: str, function: Callable[..., Any], *operands: Number) -> Number:
    current = [*map(_current, operands)]
    value = function(*map(value_of, current))
    recording = next((x.recording for x in current if type(x) is Symbol), None)
    return value if recording is None else recording.symbol(operation, current, value)


def as_float(x: Number) -> Number:
    return x if _is_float(x) else _apply("to float", float, x)


# For each integer operation: its right identity, and whether it is commutative.
_NEUTRAL = {"add": (0, True), "sub": (0, False), "mul": (1, True), "floordiv": (1, False)}
_NEUTRAL |= {"lshift": (0, False), "rshift": (0, False), "or": (0, True)}
_ON_FLOATS = ("add", "sub", "mul", "truediv", "lt", "le", "eq", "ne", "min", "max")


def _binary(name: str, function: Callable[[Any, Any], Any], a: Number, b: Number) -> Number:
    a, b = _current(a), _current(b)
    if name == "truediv" or _is_float(a) or _is_float(b):
        if name not in _ON_FLOATS:
            return function(_pinned(a), _pinned(b))
        return _apply(f"float {name}", function, as_float(a), as_float(b))
    if a is b and name in ("min", "max"):
        return a
    if a is b and name in ("sub", "lt", "le", "eq", "ne"):
        return function(0, 0)
    neutral, commutes = _NEUTRAL.get(name, (None, name == "and"))
    if commutes and type(a) is not Symbol:
        a, b = b, a
    if type(b) is not Symbol:
        if b == neutral:
            return a
        if (b == 0 and name in ("mul", "and")) or (b == 1 and name == "mod"):
            return 0
    return _apply(name, function, a, b)


def _operator(name: str, function: Callable[[Any, Any], Any], swapped: bool = False) -> Any:
    def apply(self: "Symbol", other: object) -> Number:
        if not isinstance(other, Symbol | int | float):
            if hasattr(other, "__float__"):  # otherwise `==` would be False without pinning
                raise TypeError(f"a symbol takes only ints and floats, not {type(other).__name__}")
            return NotImplemented
        return _binary(name, function, *((other, self) if swapped else (self, other)))

    return apply


def _operators(name: str, function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _operator(name, function), _operator(name, function, swapped=True)


def _to_integer(name: str, function: Callable[[Any], int]) -> Callable[["Symbol"], Number]:
    return lambda self: _apply(name, function, self) if _is_float(self) else self


class Symbol:
    """An int or a float, with Python's arithmetic.

    It is not a subclass of either and has no hash, so it cannot reach NumPy or a cache unnoticed.
    """

    __slots__ = ("is_pinned", "operands", "operation", "recording", "value")
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, recording: Recording, operation: str, operands: Sequence[Number], value: float
    ) -> None:
        self.recording, self.operation, self.operands = recording, operation, operands
        self.value, self.is_pinned = value, False

    __add__, __radd__ = _operators("add", operator.add)
    __sub__, __rsub__ = _operators("sub", operator.sub)
    __mul__, __rmul__ = _operators("mul", operator.mul)
    __truediv__, __rtruediv__ = _operators("truediv", operator.truediv)
    __floordiv__, __rfloordiv__ = _operators("floordiv", operator.floordiv)
    __mod__, __rmod__ = _operators("mod", operator.mod)
    __lshift__, __rlshift__ = _operators("lshift", operator.lshift)
    __rshift__, __rrshift__ = _operators("rshift", operator.rshift)
    __and__, __rand__ = _operators("and", operator.and_)
    __or__, __ror__ = _operators("or", operator.or_)
    __lt__, __gt__ = _operators("lt", operator.lt)
    __le__, __ge__ = _operators("le", operator.le)
    __eq__, __ne__ = _operator("eq", operator.eq), _operator("ne", operator.ne)
    __trunc__, __round__ = _to_integer("trunc", math.trunc), _to_integer("round", round)
    __floor__, __ceil__ = _to_integer("floor", math.floor), _to_integer("ceil", math.ceil)

    def __neg__(self) -> Number:
        return self * -1

    def __abs__(self) -> Number:
        return _apply("float abs" if _is_float(self) else "abs", abs, self)

    def __divmod__(self, other: Number) -> tuple[Number, Number]:
        return self // other, self % other

    def __rdivmod__(self, other: Number) -> tuple[Number, Number]:
        return other // self, other % self

    def bit_length(self) -> Number:
        return _apply("bit length", int.bit_length, abs(self))

    def __bool__(self) -> bool:
        return bool(_pinned(self if isinstance(self.value, bool) else self != 0))

    def __index__(self) -> int:
        return operator.index(_pinned(self)) + 0

    def __int__(self) -> int:
        return operator.index(math.trunc(self))

    def __float__(self) -> float:
        return float(_pinned(self))

    def __format__(self, specification: str) -> str:
        """Format the value without pinning it. Only errors need text, and none is replayed."""
        return format(self.value, specification)

    def __repr__(self) -> str:
        return repr(self.value)


def _pinned(x: Number) -> Any:
    if type(x) is not Symbol:
        return x
    if not x.is_pinned:
        x.recording.perform("pin", x, x.value)
        x.is_pinned = True
    return x.value


def where(condition: Number, then: Value, otherwise: Value) -> Value:
    """Return ``then if condition else otherwise``, for numbers and for tuples of them."""
    condition = _current(condition)
    if type(condition) is not Symbol or then is otherwise:
        return then if value_of(condition) else otherwise
    chosen: Any
    if isinstance(then, tuple) and isinstance(otherwise, tuple):
        chosen = tuple([where(condition, *pair) for pair in zip(then, otherwise, strict=True)])
    else:
        both = then, otherwise
        both = (*map(as_float, both),) if any(map(_is_float, both)) else both
        chosen = _apply("select", lambda is_true, a, b: a if is_true else b, condition, *both)
    return chosen  # type: ignore[no-any-return]


def _extreme(name: str, builtin: Callable[..., Any], numbers: Sequence[Number]) -> Number:
    if Symbol not in map(type, numbers):
        return builtin(numbers)
    return reduce(lambda a, b: _binary(name, builtin, a, b), numbers)


def minimum(*numbers: Value) -> Value:
    return cast(Value, _extreme("min", min, numbers))


def maximum(*numbers: Value) -> Value:
    return cast(Value, _extreme("max", max, numbers))


def equal(first: tuple[Number, ...], second: tuple[Number, ...]) -> bool:
    """Return ``first == second``, pinning only the result and not each comparison."""
    if Symbol not in map(type, first + second):
        return first == second
    return bool(reduce(operator.and_, map(operator.eq, first, second)))


def first_lowest(items: Sequence[Value], key_of: Callable[[Value], tuple[Number, ...]]) -> Value:
    """Return ``min(items, key=key_of)`` without pinning, for numbers and for tuples of them."""
    best, lowest = items[0], key_of(items[0])
    for item in items[1:]:
        key = key_of(item)
        is_lower: Number = False
        for own, other in zip(key[::-1], lowest[::-1], strict=True):
            is_lower = (own < other) | ((own == other) & is_lower)
        best, lowest = where(is_lower, (item, key), (best, lowest))
    return best


def sqrt(x: float) -> float:
    return cast(float, _apply("sqrt", math.sqrt, as_float(x)))


def float32(x: float) -> float:
    """Round to the nearest float32, which must be finite."""
    return cast(float, _apply("float32", _rounded_to_float32, as_float(x)))


def _rounded_to_float32(x: float) -> Any:
    return struct.unpack("f", struct.pack("f", x))[0]
