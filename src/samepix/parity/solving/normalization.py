"""Solves for the map from resized pixels to a tensor's values.

The map is affine, so least squares gives its constants to about eight digits. It remains to find
the short numbers that somebody typed, and an order of operations that rounds in the same way.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.normalization import NORMALIZATIONS, cast
from samepix.core.dtypes import INTEGER_RANGE, Array
from samepix.importers.common import CLIP, IMAGENET
from samepix.ops import Cast, Normalize, Op
from samepix.ops.base import PerChannel

_WELL_KNOWN = [number for pair in (IMAGENET, CLIP) for numbers in pair for number in numbers]
# 127.5 is left out: it gives the bytes of 255 with half the mean and std.
_DIVISORS = (255, 1, 128, 256, 65535)
_DEEP_DIVISORS = (65535, 4095, 1023)
_UNIT_RARITIES: dict[float, float] = {255: 0, 1: 0.5}
_IN_FLOAT64 = "rapidocr"  # with a divisor of 1, this `like` is float64 throughout
_MAX_DIGITS = 13
_TRIAL_BYTES = 8  # constants are tried on this many bytes first

Accept = Callable[[Array, Array], Array]  # which values computed from these entries are acceptable


class LinearMap(NamedTuple):
    """``x * gain + bias`` for each channel."""

    gain: Array
    bias: Array
    misfit: float = 0.0  # the fraction of the values' contrast that it leaves unexplained


def fit(x: Array, y: Array) -> LinearMap:
    """Return the least-squares line through each row of samples."""
    x, y = x.astype(np.float64), y.astype(np.float64)
    x_mean, y_mean = x.mean(axis=1), y.mean(axis=1)
    x, y = x - x_mean[:, None], y - y_mean[:, None]
    xx, xy, yy = (np.einsum("ck,ck->c", a, b) for a, b in ((x, x), (x, y), (y, y)))
    varies = (xx > 0) & (xy != 0)
    if not (varies.any() and np.isfinite(xx + yy).all()):
        return LinearMap(np.ones_like(xx), y_mean - x_mean, math.inf)
    # A flat channel, such as an opaque alpha, does not determine its own gain.
    gain = np.full_like(xx, np.mean(xy[varies] / xx[varies]))
    gain[varies] = xy[varies] / xx[varies]
    y -= x * gain[:, None]
    left = np.einsum("ck,ck->c", y, y) / np.where(yy > 0, yy, yy.max())
    return LinearMap(gain, y_mean - gain * x_mean, math.sqrt(left.mean()))


def tabulate(x: Array, y: Array) -> list[tuple[Array, Array]] | None:
    """Return the bytes of each channel and their values, if each byte has just one value."""
    if x.dtype != np.uint8:
        return None
    tables = []
    for own_bytes, values in zip(x, y, strict=True):
        table = np.full(256, np.nan)
        table[own_bytes] = values
        if not np.array_equal(table[own_bytes], values):
            return None
        seen = np.flatnonzero(~np.isnan(table))
        tables.append((seen, table[seen]))
    return tables


class OperationOrder(NamedTuple):
    """One order of operations for ``(x / divisor - mean) / std``."""

    like: str
    divisor: float = 255
    scaled_by: str | None = None  # the `like` of a division by 255 that comes first
    rounds_to: str | None = None  # the type of each step's result, if the steps are separate ops

    @property
    def unit(self) -> float:
        """The number of 8-bit levels in one unit of its mean and std."""
        return self.divisor * (255 if self.scaled_by else 1)

    @property
    def rarity(self) -> float:
        """The penalty that is added to the digits of its constants when formulas are ranked."""
        extra_steps = (2 if self.scaled_by else 0) + (3 if self.rounds_to else 0)
        return _UNIT_RARITIES.get(self.unit, 2.5) + extra_steps

    def stages(self, mean: Array, std: Array) -> Iterator[tuple[str, Array, Array, float]]:
        zero, one = np.zeros(1), np.ones(1)
        if self.scaled_by:
            yield self.scaled_by, zero, one, 255
        if self.rounds_to == "float16":
            mean, std = (cast(x, "float16").astype(np.float64) for x in (mean, std))
        if self.rounds_to:
            yield self.like, mean, one, self.divisor
            yield self.like, zero, std, 1
        else:
            yield self.like, mean, std, self.divisor

    def values(self, x: Array, mean: Array, std: Array) -> Array:
        with np.errstate(all="ignore"):
            for like, own_mean, own_std, divisor in self.stages(mean, std):
                x = NORMALIZATIONS[like](own_mean, own_std, divisor)(x)
                x = x.astype(self.rounds_to or x.dtype)
        return x

    def ops(self, mean: Array, std: Array) -> Iterator[Op]:
        for like, own_mean, own_std, divisor in self.stages(mean, std):
            yield Normalize(per_channel(own_mean), per_channel(own_std), divisor=divisor, like=like)
            if self.rounds_to == "float16":
                yield Cast("float16")


class ValueMap(NamedTuple):
    """A formula with its constants."""

    formula: OperationOrder
    mean: Array
    std: Array
    rarity: float

    def ops(self, source: str, dtype: str) -> tuple[Op, ...]:
        """Return the fewest ops that apply it to pixels of type ``source`` and give ``dtype``."""
        if not self.mean.any() and np.allclose(self.std * self.formula.unit, 1, rtol=1e-9, atol=0):
            return () if source == dtype else (Cast(dtype),)
        ops = tuple(self.formula.ops(self.mean, self.std))
        return ops if dtype == "float32" or Cast(dtype) in ops else (*ops, Cast(dtype))


def per_channel(numbers: Array) -> PerChannel:
    listed = tuple(float(number) for number in numbers)
    return listed[0] if len(set(listed)) == 1 else listed


def solve(x: Array, y: Array, dtype: str, like: str = "totensor") -> list[ValueMap]:
    """Return the maps that give every sample, the most common first, or else approximations.

    Args:
        x: Resized pixels, a row for each channel.
        y: The values that they became.
        dtype: The type that those were rounded to.
        like: The library whose arithmetic is preferred.
    """
    found: list[ValueMap] = []
    if (tables := tabulate(x, y)) is not None:
        found = _exact(tables, fit(x, y), dtype)
    found = found or _approximate(x, y, like)
    return sorted(found, key=lambda values: (values.rarity, values.formula.like != like))


def _formulas(dtype: str) -> Iterator[OperationOrder]:
    for divisor in _DIVISORS:
        yield from (OperationOrder(like, divisor) for like in NORMALIZATIONS)
    for first in ("totensor", "torchvision"):
        yield from (OperationOrder(like, 1, first) for like in NORMALIZATIONS)
        yield OperationOrder(first, 255, first)
    for scaled_by in (None, "totensor", "torchvision"):
        yield OperationOrder(_IN_FLOAT64, 1, scaled_by, "float32")
        if dtype == "float16":
            yield OperationOrder("totensor", 1, scaled_by, "float16")


def _exact(tables: list[tuple[Array, Array]], line: LinearMap, dtype: str) -> list[ValueMap]:
    fits = [_table_lines(x, y, gain, dtype) for (x, y), gain in zip(tables, line.gain, strict=True)]
    precision = 1e-5 if dtype == "float32" else 2e-2

    def accept(wanted: Array) -> Accept:
        return lambda values, entries: cast(values, dtype) == wanted[entries]

    channels = [
        _Channel(seen, accept(wanted), lines, precision)
        for (seen, wanted), lines in zip(tables, fits, strict=True)
    ]
    return list(_solutions(list(_formulas(dtype)), channels))


def _approximate(x: Array, y: Array, like: str) -> list[ValueMap]:
    """Return short constants whose line is within the samples' scatter of the fitted line."""
    gains, biases, _ = fit(x, y)
    channels = []
    for own_x, own_y, gain, bias in zip(x, y, gains, biases, strict=True):
        ends = np.array([own_x.min(), own_x.max()], np.float64)
        wanted = ends * gain + bias
        scatter = np.std(own_y - (own_x.astype(np.float64) * gain + bias))
        slack = 0.25 * scatter + 1e-6 * np.abs(wanted).max()

        def accept(values: Array, entries: Array, y: Array = wanted, by: float = slack) -> Array:
            near: Array = np.abs(values - y[entries]) <= by
            return near

        channels.append(_Channel(ends, accept, [(gain, bias)], 0.05))
    divisors = (255, 1, *(_DEEP_DIVISORS if x.dtype != np.uint8 and x.max() > 255 else ()))
    return list(_solutions([OperationOrder(like, divisor) for divisor in divisors], channels))


def _table_lines(x: Array, y: Array, gain: float, dtype: str) -> list[tuple[float, float]]:
    """Estimate gain and bias, first for code that rounds often, then for code that rounds once."""
    if len(x) < 2 or np.ptp(y) == 0:
        return [(gain, y[0] - gain * x[0])]
    gains, biases, _ = fit(x[None], y[None])
    if dtype in INTEGER_RANGE:
        radius = np.full(len(y), 0.5)
    else:
        radius = np.spacing(np.abs(y).astype("float16" if dtype == "float16" else "float32")) / 2
        radius = radius.astype(np.float64) * (1 << 16 if dtype == "bfloat16" else 1)
    single = x.astype(np.float32)
    scaled = [single / np.float32(255), single * np.float32(1 / 255)]
    abscissas = [x.astype(np.float64), *[each.astype(np.float64) * 255 for each in scaled]]
    return [(gains[0], biases[0]), *[_max_margin_line(at, y, radius, gains[0]) for at in abscissas]]


def _max_margin_line(x: Array, y: Array, radius: Array, gain: float) -> tuple[float, float]:
    """Return the line near this gain with the largest margin inside every ``y ± radius``."""
    width = 4 * radius.max() / np.ptp(x)
    for _ in range(6):  # the margin is concave in the gain, so a grid search converges
        gains = gain + np.linspace(-width, width, 17)
        rest = y - gains[:, None] * x
        low, high = (rest - radius).max(axis=1), (rest + radius).min(axis=1)
        best = (high - low).argmax()
        gain, width = gains[best], width / 8
    return gain, (low[best] + high[best]) / 2


class _Channel:
    """The constants worth trying for one channel, and the test that they must pass."""

    def __init__(
        self, x: Array, accept: Accept, lines: list[tuple[float, float]], precision: float
    ) -> None:
        self._x, self._accept, self._lines, self._precision = x, accept, lines, precision
        self._constants = cache(self._constants_for)

    def shortest(self, formula: OperationOrder) -> tuple[float, float, float] | None:
        """Return the mean and std with the fewest digits that pass, and their number of digits."""
        constants = self._constants(formula.unit)
        spread_out = np.linspace(0, len(self._x) - 1, _TRIAL_BYTES).astype(int)
        for entries in (spread_out, np.arange(len(self._x))):
            values = formula.values(self._x[entries], constants[:, :1], constants[:, 1:2])
            constants = constants[self._accept(values, entries).all(axis=1)]
            if not len(constants):
                return None
        mean, std, digits = constants[constants[:, 2].argmin()]
        return mean, std, digits

    def _constants_for(self, unit: float) -> Array:
        """Return rows of mean, std and number of digits."""
        rows: list[tuple[float, float, float]] = []
        for index, (gain, bias) in enumerate(self._lines):
            mean, std = -bias / gain / unit, 1 / gain / unit
            if index:
                counts = range(4, _MAX_DIGITS)
                rows += [(_rounded(mean, n), _rounded(std, n), 2 * n) for n in counts]
                continue
            slack = self._precision * 255 / unit
            means = _typed(mean, slack) + _neighbours(mean, 255 / unit)
            stds = _typed(std, self._precision * abs(std)) + _neighbours(std, 0)
            # Typed numbers may have been stored as float32, and then used in float64.
            singles = (_as_float32(_typed(mean, slack)), _as_float32(stds))
            rows += [(m, s, a + b + 0.5) for (m, a), (s, b) in itertools.product(*singles)]
            # Some code multiplies by a typed scale, or adds a typed bias.
            stds += [(1 / scale, n + 1) for scale, n in _typed(1 / std, self._precision / abs(std))]
            for own_std, n in stds:
                biased = _typed(-bias, self._precision)[:2]
                own_means = means + [(shift * own_std, m + 1) for shift, m in biased]
                rows += [(own_mean, own_std, m + n) for own_mean, m in own_means]
        return np.array(rows)


def _solutions(formulas: list[OperationOrder], channels: list[_Channel]) -> Iterator[ValueMap]:
    for formula in formulas:
        found = []
        for channel in channels:
            if (constants := channel.shortest(formula)) is None:
                break
            found.append(constants)
        else:
            mean, std, digits = np.array(found).T
            if np.abs(std).min() > 1e-30 and max(np.abs(std).max(), np.abs(mean).max()) < 1e30:
                yield ValueMap(formula, mean, std, float(digits.mean()) + formula.rarity)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _typed(value: float, slack: float) -> list[tuple[float, float]]:
    """Return nearby numbers that somebody might have typed, with their digits, shortest first."""
    digits: dict[float, float] = {0.0: 0, 1.0: 0} | dict.fromkeys(_WELL_KNOWN, 1.5)
    for count in range(1, 10):
        digits.setdefault(_rounded(value, count), count)
    near = [(number, n) for number, n in digits.items() if abs(number - value) <= slack]
    return sorted(near, key=lambda pair: pair[1])


def _as_float32(numbers: list[tuple[float, float]]) -> list[tuple[float, float]]:
    with np.errstate(over="ignore"):
        return [(float(np.float32(number)), digits) for number, digits in numbers[:3]]


def _neighbours(value: float, scale: float) -> list[tuple[float, float]]:
    """Return the float32 and float16 numbers that an estimate at this scale may have missed."""
    step = max(abs(value), scale / 8) * 2.0**-25
    numbers = {np.float32(value + step * count) for count in range(-8, 9)}
    with np.errstate(over="ignore"):
        halves = {np.float16(value * (1 + count * 2.0**-11)) for count in range(-2, 3)}
    shortest = [float(str(number)) for number in (*sorted(numbers), *sorted(halves))]
    return [(number, 9) for number in shortest if 0 < abs(number) < math.inf]
