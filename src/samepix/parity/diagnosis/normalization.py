"""Describes how two normalisations differ: in their scale, their constants or their rounding."""

from collections.abc import Iterator

import numpy as np

from samepix.core.dtypes import Array
from samepix.ops import Normalize
from samepix.parity.solving.geometry_ops import Ops
from samepix.parity.solving.normalization import LinearMap, per_channel
from samepix.parity.solving.source_code import literal_code

_TWICE = 255.0 * 255
# What code divides pixels by, on purpose or by mistake.
DIVISORS = (255.0, 1.0, _TWICE, 256.0, 127.5, 128.0, 65535.0, 65536.0, 4095.0, 4096.0, 1023.0)
_OTHER_SCALE = 30  # stds differ by less than this factor, and a division by 255 by more
_TYPED_DIGITS = 6


def reasons(ours: Ops, theirs: Ops, white: float | None) -> Iterator[tuple[str, str]]:
    """Yield the kind and text of each cause. The ops' divisors must be numbers.

    ``white`` is 255 for 8-bit pixels, 1 for floats in 0..1, and otherwise None.
    """
    here, there = _linear_map_of(ours), _linear_map_of(theirs)
    own = _divisor_of(ours)
    mean, std = _mean_and_std(ours, own)
    has_constants = bool(mean.any() or (std != 1).any())
    if white == 255 and own == 1 and np.abs(std).min() > 2:  # a std in units of 0..255 divides too
        own = 255.0
    others = [each for each in (*DIVISORS, own * 255, own / 255) if each != own]
    other = next((each for each in others if _is_scaled(here, there, own / each)), own)
    if other == own:
        ratio = float(np.abs(there.gain).mean() / np.abs(here.gain).mean())
        if not 1 / _OTHER_SCALE < ratio < _OTHER_SCALE:
            other = own / 255 if ratio > 1 else own * 255
            other = 65535.0 if _divisor_of(theirs) == 65535 != own else other
    same_constants = _is_scaled(here, there, own / other)
    if other != own:
        yield "scale", _scale_text(own, other, white, has_constants and same_constants)
    if not same_constants:
        described = (_constants_text(ops, white) for ops in (theirs, ours))
        yield "mean-std", "the other side has {}; ours has {}".format(*described)
    elif other == own:
        yield "arithmetic", "the other side normalises in another order, which rounds differently"


def typed(numbers: Array) -> Array:
    """Return the short decimals that these numbers were before they were rounded to float32."""

    def shortest(number: float) -> float:
        short = float(f"{number:.{_TYPED_DIGITS}g}")
        is_close = abs(short - number) <= 2e-7 * abs(number)
        return short if is_close else float(str(np.float32(number)))

    return np.array([shortest(number) + 0.0 for number in np.atleast_1d(numbers)])


def _linear_map_of(ops: Ops) -> LinearMap:
    gain, bias = np.ones(1), np.zeros(1)
    for op in ops:
        if isinstance(op, Normalize):
            mean, std, divisor = np.array(op.mean), np.array(op.std), _divisor_of((op,))
            gain, bias = gain / divisor / std, (bias / divisor - mean) / std
    return LinearMap(gain, bias)


def _divisor_of(ops: Ops) -> float:
    return float(np.prod([float(op.divisor or 255) for op in ops if isinstance(op, Normalize)]))


def _is_scaled(here: LinearMap, there: LinearMap, factor: float) -> bool:
    """Return whether the second map is the first one applied to pixels times ``factor``."""
    comparable = 1 in (here.gain.size, there.gain.size) or here.gain.size == there.gain.size
    return (
        comparable
        and np.allclose(here.gain * factor, there.gain, rtol=1e-6, atol=0)
        and np.allclose(here.bias, there.bias, rtol=1e-6, atol=1e-7)
    )


def _mean_and_std(ops: Ops, divisor: float) -> tuple[Array, Array]:
    gain, bias, _ = _linear_map_of(ops)
    return typed(-bias / gain / divisor), typed(1 / gain / divisor)


def _scale_text(own: float, other: float, white: float | None, has_constants: bool) -> str:
    sides = sorted([(other, "the other side"), (own, "ours")], reverse=True)
    (larger, more), (smaller, fewer) = sides
    if smaller == 1:
        text = f"{more} {_division(larger)}, and {fewer} does not"
    elif (larger, smaller) == (_TWICE, 255):
        text = f"{more} divides by 255 twice, and {fewer} once"
    else:
        text = f"the other side {_division(other)}, and ours {_division(own)}"
    if white == 1 and larger == 255:
        return f"{text}; the input's floats are already scaled to 0..1"
    if has_constants and white == 255 and larger == _TWICE:
        return f"{text}; a mean and std in units of 0..255, on values in 0..1, do the same"
    if has_constants and white == 255 and (larger, smaller) == (255, 1):
        return f"{text}, so {fewer} applies a mean and std in units of 0..1 to values in 0..255"
    return text


def _division(divisor: float) -> str:
    if divisor <= 1:
        return "does not divide" if divisor == 1 else f"multiplies by {1 / divisor:g}"
    return "divides by 255 twice" if divisor == _TWICE else f"divides by {divisor:g}"


def _constants_text(ops: Ops, white: float | None) -> str:
    """Describe the constants of 8-bit pixels for x / 255, and also as written if those are long."""
    if not any(isinstance(op, Normalize) for op in ops):
        return "no normalisation"

    def for_divisor(divisor: float) -> str:
        mean, std = (literal_code(per_channel(x)) for x in _mean_and_std(ops, divisor))
        return f"mean {mean} and std {std}, of " + ("x" if divisor == 1 else f"x / {divisor:g}")

    own = _divisor_of(ops)
    if white != 255 or own == 255:
        return for_divisor(own)
    numbers = np.concatenate(_mean_and_std(ops, 255))
    if own < _TWICE and all(float(f"{number:.{_TYPED_DIGITS}g}") == number for number in numbers):
        return for_divisor(255)
    return f"{for_divisor(own)} (that is, {for_divisor(255)})"
