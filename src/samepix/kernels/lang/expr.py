"""Typed expressions with Python's operators. Using one emits code through its builder."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar, NamedTuple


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


def _operator(symbol: str, reflected: bool = False) -> "Callable[[Expr, Operand], Expr]":
    def apply(self: "Expr", other: "Operand") -> "Expr":
        a, b = (other, self) if reflected else (self, other)
        return self.builder.binary(symbol, a, b)

    return apply


class Expr:
    """A value in generated code. Integers are signed and wrap; ``//`` and ``%`` truncate."""

    def __init__(self, builder: "Builder", text: str, type: Type) -> None:
        self.builder, self.text, self.type = builder, text, type

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", reflected=True)
    __floordiv__, __mod__, __rshift__ = _operator("/"), _operator("%"), _operator(">>")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lt__, __le__, __gt__, __ge__ = map(_operator, COMPARISONS[:4])
    equals, differs = _operator("=="), _operator("!=")

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known yet; branch with builder.when or .where")


Operand = Expr | int | float


class Variable:
    """A value that changes, as in a loop."""

    def __init__(self, read: Callable[[], Expr], write: Callable[[Operand], None]) -> None:
        self._read, self._write = read, write

    @property
    def value(self) -> Expr:
        return self._read()

    @value.setter
    def value(self, new: Operand) -> None:
        self._write(new)


class Builder:
    """What every back end can emit. No float operation is reordered, and only `fma` is fused."""

    index_type: Type  # of loop counters
    has_float64: ClassVar[bool] = True

    def constant(self, value: float, type: Type) -> Expr:
        raise NotImplementedError

    def binary(self, symbol: str, a: Operand, b: Operand) -> Expr:
        raise NotImplementedError

    def where(self, condition: Expr, then: Operand, otherwise: Operand, /) -> Expr:
        raise NotImplementedError

    def convert(self, x: Expr, element: str) -> Expr:
        """The same number in another type. Floats truncate, and must be in the integer's range."""
        raise NotImplementedError

    def bitcast(self, x: Expr, element: str) -> Expr:
        raise NotImplementedError

    def rint(self, x: Expr, /) -> Expr:
        raise NotImplementedError

    def floor(self, x: Expr, /) -> Expr:
        raise NotImplementedError

    def fma(self, a: Expr, b: Operand, c: Operand, /) -> Expr:
        """Return the float32 ``a * b + c`` with one rounding."""
        raise NotImplementedError

    def nearest_integer(self, x: Expr) -> Expr:
        """A float32 in the range of int32, with ties to even."""
        return self.convert(self.rint(x), "i32")

    def variable(self, initial: Expr) -> Variable:
        raise NotImplementedError

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        raise NotImplementedError

    def repeat_while(self, condition: Callable[[], Expr]) -> AbstractContextManager[None]:
        raise NotImplementedError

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
