"""Elementwise functions. Floats are float32 here, and integers and booleans are int32."""

import operator
from collections.abc import Callable

from samepix.executor.tensors import FLOATS
from samepix.kernels.lang import float16
from samepix.kernels.lang.expr import F32, I32, Expr
from samepix.kernels.lang.gpu import Kernel

_NAN_BITS, _INFINITY_BITS, _ONE_BITS = 0x7FC00000, 0x7F800000, 0x3F800000
_HUGE_BITS = 0x4E800000  # of 2**30; a NaN's bits are larger
_MAX_SAFE_INT32 = 0.9999 * 2**31  # with a margin for the error of an estimate in floats
_TANH_IS_ONE = 10.0  # some drivers give NaN for arguments whose exponential overflows
# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
_ERF_SCALE = 0.3275911
_ERF_TERMS = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592


def from_bits(k: Kernel, bits: int) -> Expr:
    """Make a float through a variable, since WGSL rejects constant infinities and NaN."""
    return k.bitcast(k.variable(k.constant(bits, I32)).value, "f32")


def lowest(k: Kernel, is_float: bool) -> Expr:
    return from_bits(k, _INFINITY_BITS - (1 << 31)) if is_float else k.index(1 - (1 << 31)) - 1


def magnitude(k: Kernel, x: Expr) -> Expr:
    return k.bitcast(k.bitcast(x, "i32") & 0x7FFFFFFF, "f32")


def is_nan(k: Kernel, x: Expr) -> Expr:
    return float16.is_nan(k, x) if x.type == F32 else x.differs(x)


def _erf(k: Kernel, x: Expr) -> Expr:
    t = 1.0 / (1.0 + _ERF_SCALE * magnitude(k, x))
    series = k.constant(0, F32)
    for term in _ERF_TERMS:
        series = (series + term) * t
    size = 1.0 - series * k.call("exp", 0.0 - x * x)
    return k.where(x < 0, 0.0 - size, size)


def _at_least(k: Kernel, x: Expr, low: Expr) -> Expr:
    return k.where((x < low) & k.where(is_nan(k, x), 0, 1).equals(1), low, x)


def _at_most(k: Kernel, x: Expr, high: Expr) -> Expr:
    return k.where((x > high) & k.where(is_nan(k, x), 0, 1).equals(1), high, x)


def _tanh(k: Kernel, x: Expr) -> Expr:
    return k.where(is_nan(k, x), x, k.call("tanh", k.clip(x, -_TANH_IS_ONE, _TANH_IS_ONE)))


def _power(k: Kernel, base: Expr, exponent: Expr) -> Expr:
    """Multiply for integer exponents, since a logarithm is inexact and loses the base's sign."""
    x, y = k.convert(base, "f32"), k.convert(exponent, "f32")
    is_integer = k.floor(y).equals(y)
    multiplies = is_integer & (k.bitcast(magnitude(k, y), "i32") < _HUGE_BITS)
    left = k.variable(k.convert(k.where(multiplies, magnitude(k, y), 0), "i32"))
    product, square = k.variable(k.constant(1, base.type)), k.variable(base)
    with k.repeat_while(lambda: left.value > 0):
        product.value = product.value * k.where((left.value & 1).equals(1), square.value, 1)
        square.value = square.value * square.value
        left.value = left.value >> 1
    inverse = _divide(k, k.constant(1, base.type), k.where(y < 0, product.value, 1))
    whole = k.where(y < 0, inverse, product.value)
    return k.where(multiplies, whole, k.convert(_by_logarithm(k, x, y), base.type.element))


def _by_logarithm(k: Kernel, x: Expr, y: Expr) -> Expr:
    """Raise to a fractional or huge exponent. Drivers differ, so C's special cases are explicit."""
    size, exponent = (k.bitcast(magnitude(k, value), "i32") for value in (x, y))
    infinity, nan = from_bits(k, _INFINITY_BITS), from_bits(k, _NAN_BITS)
    extreme = size.equals(0) | size.equals(_INFINITY_BITS) | exponent.equals(_INFINITY_BITS)
    grows = ((size > _ONE_BITS) & (y > 0)) | ((size < _ONE_BITS) & (y < 0))
    result = k.call("exp2", y * k.call("log2", magnitude(k, x)))
    result = k.where(size.equals(_ONE_BITS), 1, result)
    result = k.where((x < 0) & k.floor(y).differs(y), nan, result)
    limit = k.where(size.equals(_ONE_BITS), 1, k.where(grows, infinity, 0))
    result = k.where(extreme, limit, result)
    result = k.where(is_nan(k, x) | is_nan(k, y), nan, result)
    return k.where(k.bitcast(x, "i32").equals(_ONE_BITS), 1, result)


def _overflows(k: Kernel, x: Expr) -> Expr:
    return k.where(is_nan(k, x) | (magnitude(k, x) > _MAX_SAFE_INT32), 1, 0)


def _divide(k: Kernel, x: Expr, y: Expr) -> Expr:
    return x / y if y.type == F32 else x.trunc_div(k.where(y.equals(0), 1, y))


def cast(k: Kernel, x: Expr, dtype: str) -> Expr:
    if dtype == "bool":
        return k.where(x.differs(0) | is_nan(k, x), 1, 0)
    x = k.convert(x, "f32" if dtype in FLOATS else "i32")
    return k.from_float16(float16.to_float16_bits(k, x)) if dtype == "float16" else x


def _plain(function: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    return lambda k, x, y: function(x, y)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "add": _plain(operator.add),
    "subtract": _plain(operator.sub),
    "multiply": _plain(operator.mul),
    "divide": _divide,
    "power": _power,
    "at least": _at_least,
    "at most": _at_most,
    "equal": lambda k, x, y: k.where(x.equals(y), 1, 0),
    "is nan": lambda k, x: k.where(is_nan(k, x), 1, 0),
    "overflows": _overflows,
    "needs high word": lambda k, low, high: k.where((low >> 31).differs(high), 1, 0),
    "where": lambda k, condition, x, y: k.where(condition.differs(0), x, y),
    "leak": lambda k, x, slope: k.where(x < 0, x * slope, x),
    "sigmoid": lambda k, x: 1.0 / (1.0 + k.call("exp", 0.0 - x)),
    "exp": lambda k, x: k.call("exp", x),
    "sqrt": lambda k, x: k.call("sqrt", x),
    "tanh": _tanh,
    "erf": _erf,
}
