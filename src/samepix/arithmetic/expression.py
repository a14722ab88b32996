"""The operators and functions in which a rule is written once, to be evaluated or compiled.

An operator has Python's meaning in every back end (NumPy, `Expr`, ONNX and `Symbol`), or it raises.
So ``//`` and ``>>`` round down, and ``%`` has the divisor's sign. Rules must avoid integer
overflow, division by zero, shifts by more than a type's width, and NaN in ``minimum`` and
``maximum``.
"""

from typing import Any, Protocol

# A NumPy array or a value in generated code. Both have Python's operators, and both keep their
# type when combined with a Python number: a float32 times 0.5 is a float32.
Number = Any


def trunc_div(a: Number, b: Number) -> Number:
    """Divide integers, rounding toward zero. In generated code this is cheaper than ``//``."""
    if hasattr(a, "trunc_div"):
        return a.trunc_div(b)
    quotient = a // b
    return quotient + ((quotient < 0) & (quotient * b != a))


class PixelMath(Protocol):
    """The functions that colour rules need. The ``numpy`` module implements them."""

    def minimum(self, a: Number, b: Number, /) -> Number: ...
    def maximum(self, a: Number, b: Number, /) -> Number: ...
    def clip(self, x: Number, low: Number, high: Number, /) -> Number: ...
    def where(self, condition: Number, then: Number, otherwise: Number, /) -> Number: ...


class FloatMath(PixelMath, Protocol):
    """The functions that `libm` needs. The ``numpy`` module implements them."""

    def floor(self, x: Number, /) -> Number: ...
    def abs(self, x: Number, /) -> Number: ...
    def float32(self, x: Number, /) -> Number: ...
    def float64(self, x: Number, /) -> Number: ...


class TapMath(FloatMath, Protocol):
    """The functions that tap rules need. Arithmetic follows IEEE 754, and only `fma` is fused."""

    def ceil(self, x: Number, /) -> Number: ...
    def trunc(self, x: Number, /) -> Number: ...
    def rint(self, x: Number, /) -> Number: ...
    def sin(self, x: Number, /) -> Number: ...
    def cos(self, x: Number, /) -> Number: ...

    def fma(self, a: Number, b: Number, c: Number, /) -> Number:
        """Return the float32 ``a * b + c`` with one rounding."""

    def running_sum(self, start: Number, step: Number, /) -> Number:
        """Return ``start`` at output index 0, and add ``step`` once more for each later index."""
