"""Typed expressions with Python's operators. Each operation emits code through a builder."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, NoReturn, Protocol


class Type(NamedTuple):
    element: str  # bool, i8, i16, i32, i64, f16, f32, f64 or ptr
    lanes: int = 0  # 0 is a scalar

    @property
    def is_float(self) -> bool:
        return self.element[0] == "f"

    @property
    def bits(self) -> int:
        return int(self.element[1:])

    @property
    def nbytes(self) -> int:
        return self.bits // 8 * max(self.lanes, 1)

    def of(self, element: str) -> "Type":
        return Type(element, self.lanes)


BOOL, I32, I64, F32, F64, POINTER = map(Type, ("bool", "i32", "i64", "f32", "f64", "ptr"))
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_ARITHMETIC = ("+", "-", "*", *COMPARISONS)
# The operators of each kind of element, by its first letter: bool, float, integer and pointer.
_DEFINED = {
    "b": ("&", "|", "==", "!="),
    "f": (*_ARITHMETIC, "/"),
    "i": (*_ARITHMETIC, "&", "|", "^", "<<", ">>", "trunc_div", "trunc_rem"),
    "p": ("+", *COMPARISONS),
}


def _operator(name: str, reflected: bool = False) -> "Callable[[Expr, Operand], Expr]":
    symbol = {"trunc_div": "/", "trunc_rem": "%"}.get(name, name)

    def apply(self: "Expr", other: "Operand") -> "Expr":
        if name not in _DEFINED[self.type.element[0]]:
            raise TypeError(f"{name} is not defined for {self.type.element} values in a kernel")
        a, b = (other, self) if reflected else (self, other)
        return self.builder.binary(symbol, a, b)

    return apply


class Expr:
    """A value in generated code. Integers are signed, and types are never converted implicitly.

    ``//`` and ``%`` round down, as in Python. `trunc_div` and `trunc_rem` round toward zero, as in
    C. They are cheaper, so use them where the operands cannot be negative.
    """

    def __init__(self, builder: "Builder", text: str, type: Type) -> None:
        self.builder, self.text, self.type = builder, text, type

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", reflected=True)
    __rshift__, __and__, __or__, __xor__ = map(_operator, (">>", "&", "|", "^"))
    __lt__, __le__, __gt__, __ge__, equals, differs = map(_operator, COMPARISONS)
    trunc_div, trunc_rem = _operator("trunc_div"), _operator("trunc_rem")
    __hash__ = object.__hash__

    def __floordiv__(self, other: "Operand") -> "Expr":
        quotient = self.trunc_div(other)
        rounded_up = _has_other_sign(self - quotient * other, other)
        return self.builder.where(rounded_up, quotient - 1, quotient)

    def __mod__(self, other: "Operand") -> "Expr":
        return self - self // other * other

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("compare values in a kernel with .equals or .differs, not == or !=")

    def __bool__(self) -> bool:
        raise TypeError("a value in a kernel is not known yet; branch with builder.when or .where")


Operand = Expr | int | float


def _has_other_sign(remainder: Expr, divisor: Operand) -> Expr:
    return remainder.differs(0) & ((remainder ^ divisor) < 0)


class Variable:
    """A mutable value, such as a loop counter."""

    def __init__(
        self, read: Callable[[], Expr], write: Callable[[Operand], None], text: str = ""
    ) -> None:
        self._read, self._write = read, write
        self.text = text  # of an array's cell in a GPU kernel

    @property
    def value(self) -> Expr:
        return self._read()

    @value.setter
    def value(self, new: Operand) -> None:
        self._write(new)


class Builder(Protocol):
    """The operations of every back end. None is reordered, and only `fma` is fused."""

    index_type: Type  # of loop counters
    has_float64: bool = True
    has_float16: bool = False  # whether `convert` takes "f16", with one instruction

    def constant(self, value: float, type: Type) -> Expr: ...
    def binary(self, symbol: str, a: Operand, b: Operand) -> Expr: ...
    def where(self, condition: Expr, then: Operand, otherwise: Operand, /) -> Expr: ...

    def convert(self, x: Expr, element: str) -> Expr:
        """Convert to another type. A float is truncated, and must be in the integer's range."""

    def float32(self, x: Expr, /) -> Expr:
        return self.convert(x, "f32")

    def float64(self, x: Expr, /) -> Expr:
        return self.convert(x, "f64")

    def int32(self, x: Expr, /) -> Expr:
        return self.convert(x, "i32")

    def bitcast(self, x: Expr, element: str) -> Expr: ...
    def rint(self, x: Expr, /) -> Expr: ...
    def floor(self, x: Expr, /) -> Expr: ...

    def fma(self, a: Expr, b: Operand, c: Operand, /) -> Expr:
        """Return the float32 ``a * b + c`` with one rounding."""

    def nearest_integer(self, x: Expr) -> Expr:
        """Round a float32 in the range of int32 to the nearest integer, with ties to even."""
        return self.convert(self.rint(x), "i32")

    def variable(self, initial: Expr) -> Variable: ...
    def when(self, condition: Expr) -> AbstractContextManager[None]: ...
    def repeat_while(self, condition: Callable[[], Expr]) -> AbstractContextManager[None]: ...

    def minimum(self, a: Operand, b: Operand, /) -> Expr:
        return self.where(self.binary("<", a, b), a, b)

    def maximum(self, a: Operand, b: Operand, /) -> Expr:
        return self.where(self.binary(">", a, b), a, b)

    def clip(self, x: Expr, low: Operand, high: Operand, /) -> Expr:
        return self.minimum(self.maximum(x, low), high)

    def index(self, value: Operand) -> Expr:
        return value if isinstance(value, Expr) else self.constant(value, self.index_type)

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Expr]:
        counter = self.variable(self.index(start))
        with self.repeat_while(lambda: counter.value < stop):
            current = counter.value
            yield current
            counter.value = current + step
