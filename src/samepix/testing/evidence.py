"""The one way to compare arrays. It counts the differences and records where they are."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.errors import InputError, brief
from samepix.testing.host_arrays import AXIS_NAMES, Arrays, HostArray, listed, unstacked

_BLOCK = 1 << 17  # values per block, so that float64 copies stay small
_AXIS_ORDER = ("image", "row", *AXIS_NAMES.values())


class Tolerance(NamedTuple):
    atol: float = 0.0
    rtol: float = 0.0
    outliers: float = 0.0

    def __str__(self) -> str:
        terms = [f"{name}={value:.3g}" for name, value in self._asdict().items() if value]
        return ", ".join(terms) or "exact"


EXACT = Tolerance()


def checked_tolerance(atol: Any, rtol: Any, outliers: Any) -> Tolerance:
    for name, value in ("atol", atol), ("rtol", rtol), ("outliers", outliers):
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (is_number and 0 <= float(value) < math.inf):
            raise InputError(f"{name} must be a finite number, 0 or more, not {brief(value)}")
    if outliers >= 1:
        raise InputError(f"outliers is a fraction, so it must be below 1, not {brief(outliers)}")
    return Tolerance(float(atol), float(rtol), float(outliers))


@dataclass(frozen=True)
class Summary:
    """One side of a comparison. The range is that of its finite values."""

    shape: tuple[int, ...] | None  # None where the images' results differ in shape
    dtype: str
    low: float | None
    high: float | None
    nans: int
    infinities: int

    @property
    def peak(self) -> float:
        """The largest finite magnitude."""
        return max(abs(self.low or 0), abs(self.high or 0))

    def __str__(self) -> str:
        text = f"{'several shapes of' if self.shape is None else self.shape} {self.dtype}"
        if self.low is not None:
            text += f", {self.low:.6g} to {self.high:.6g}"
        counts = {"NaN": self.nans, "infinite": self.infinities}
        return text + "".join(f", {count:,} {name}" for name, count in counts.items() if count)


@dataclass(frozen=True)
class Mismatch:
    """A value that differs. An image's index is (image, channel, y, x) in every layout."""

    index: tuple[int, ...]
    axes: tuple[str, ...]  # the names of the index's axes; the last axes may have none
    actual: float
    expected: float

    @property
    def location(self) -> str:
        words = [f"{axis} {at}" for axis, at in zip(self.axes, self.index, strict=False)]
        rest = list(self.index[len(self.axes) :])
        return ", ".join(words if words and not rest else [*words, f"index {rest}"])

    def __str__(self) -> str:
        actual, expected = format_distinct(self.actual, self.expected)
        return f"{self.location}: {actual}, expected {expected}"


def format_distinct(first: float, second: float) -> tuple[str, str]:
    """Format two numbers with enough digits to tell them apart."""
    if isinstance(first, float) or isinstance(second, float):
        for digits in (6, 9):
            texts = f"{first:.{digits}g}", f"{second:.{digits}g}"
            if texts[0] != texts[1] or first == second:
                return texts
    return str(first), str(second)


@dataclass(frozen=True)
class Evidence:
    """The result of a comparison. It is true if the two sides agree."""

    actual: Summary
    expected: Summary
    tolerance: Tolerance  # the widest one, if it depends on the image
    compared: int
    differing: int  # by any amount
    failing: int  # by more than atol and rtol
    too_many: bool  # whether the failing values exceed the fraction of outliers in any image
    non_finite: int  # failing values with a NaN or an infinity, which never count as outliers
    max_error: float  # infinite if `non_finite` is not 0
    first: Mismatch | None  # the first failing value, or else the first differing one
    worst: Mismatch | None
    fault: str | None  # why some values could not be compared

    def __bool__(self) -> bool:
        return self.compared > 0 and not (self.fault or self.non_finite or self.too_many)

    @property
    def headline(self) -> str:
        if self.fault or not self.compared:
            return self.fault or "no values were compared"
        if not self.differing:
            return f"all {self.compared:,} values are equal"
        fraction = f"{100 * self.differing / self.compared:.3g}%"
        text = f"{self.differing:,} of {self.compared:,} values differ ({fraction})"
        if self.non_finite:
            text += f", {self.non_finite:,} with a NaN or an infinity"
        else:
            text += f", by up to {self.max_error:.3g}"
        if self.tolerance.atol or self.tolerance.rtol:
            failing = f"{self.failing:,}" if self.failing else "none"
            text += f"; {failing} beyond the tolerance"
        return text

    @property
    def details(self) -> dict[str, str]:
        names = "actual", "expected", "tolerance", "first", "worst"
        return {name: str(part) for name in names if (part := getattr(self, name)) is not None}

    def __str__(self) -> str:
        lines = [f"  {name:<9}  {text}" for name, text in self.details.items()]
        return "\n".join([self.headline, *lines])


class WorstPair(NamedTuple):
    """The pair of arrays that shows the difference best."""

    position: Mapping[str, int]
    actual: HostArray
    expected: HostArray
    worst: tuple[int, ...] | None  # the index of the worst value in those arrays


Spot, Exhibit = Mismatch, WorstPair  # their names in pickled reports of format 1


class Comparison:
    """Accumulates the comparisons of any number of pairs of arrays.

    With ``bitwise``, the types and the bits must be equal: a NaN matches itself, and -0.0 differs
    from 0.0.
    """

    def __init__(self, skip_expected_nan: bool = False, bitwise: bool = False) -> None:
        self.worst_pair: WorstPair | None = None
        self._skip_expected_nan, self._bitwise = skip_expected_nan, bitwise
        self._actual, self._expected = _Summarizer(), _Summarizer()
        self._tolerance = EXACT
        self._compared = self._differing = self._failing = self._non_finite = 0
        self._max_error, self._too_many = 0.0, False
        # A failing value ranks above a tolerated one, and then the larger error does.
        self._worst_rank = False, 0.0
        self._first: Mismatch | None = None
        self._worst: Mismatch | None = None
        self._problem: str | None = None

    def add(
        self, actual: Arrays, expected: Arrays, tolerance: Tolerance = EXACT, **position: int
    ) -> None:
        """Compare a pair. ``position`` locates it in the whole, as in ``image=3``."""
        self._tolerance = Tolerance(*map(max, self._tolerance, tolerance))
        self._actual.add(actual, stacked=bool(position))
        self._expected.add(expected, stacked=bool(position))
        compared, failing = self._compared, self._failing
        self._compare_rows(actual, expected, tolerance, position)
        fraction = (self._failing - failing) / max(self._compared - compared, 1)
        self._too_many |= fraction > tolerance.outliers

    def _compare_rows(
        self, actual: Arrays, expected: Arrays, tolerance: Tolerance, position: dict[str, int]
    ) -> None:
        if not (isinstance(actual, list) or isinstance(expected, list)):
            self._compare(actual, expected, tolerance, position)
            return
        ours, theirs = unstacked(actual), unstacked(expected)
        if len(ours) != len(theirs):
            self.refuse(f"{_prefix(position)}there are {len(ours)} rows, expected {len(theirs)}")
            return
        for row, pair in enumerate(zip(ours, theirs, strict=True)):
            self._compare(*pair, tolerance, position | {"row" if position else "image": row})

    def refuse(self, reason: str) -> None:
        """Record that something could not be compared, which is a failure."""
        self._problem = self._problem or reason

    def evidence(self) -> Evidence:
        return Evidence(
            actual=self._actual.summary(),
            expected=self._expected.summary(),
            tolerance=self._tolerance,
            compared=self._compared,
            differing=self._differing,
            failing=self._failing,
            too_many=self._too_many,
            non_finite=self._non_finite,
            max_error=self._max_error,
            first=self._first,
            worst=self._worst,
            fault=self._problem,
        )

    def _compare(
        self, actual: HostArray, expected: HostArray, tolerance: Tolerance, position: dict[str, int]
    ) -> None:
        pair = WorstPair(position, actual, expected, None)
        shape = actual.array.shape
        if shape != expected.array.shape:
            self.worst_pair = self.worst_pair if self._problem else pair
            self.refuse(f"{_prefix(position)}the shape is {shape}, expected {expected.array.shape}")
            return
        if self._bitwise and actual.dtype != expected.dtype:
            self.refuse(f"{_prefix(position)}the type is {actual.dtype}, expected {expected.dtype}")
            return
        self.worst_pair, start = self.worst_pair or pair, 0
        for ours, theirs in _blocks(actual.array, expected.array):
            bits = f"u{ours.itemsize}"
            differs = ours.view(bits) != theirs.view(bits) if self._bitwise else ours != theirs
            self._compared += len(ours)
            if self._skip_expected_nan:
                skipped = np.isnan(theirs)
                self._compared -= int(skipped.sum())
                differs &= ~skipped
            if differs.any():
                indices = start + np.flatnonzero(differs)
                self._count(pair, indices, ours[differs], theirs[differs], tolerance)
            start += len(ours)

    def _count(
        self, pair: WorstPair, indices: Array, ours: Array, theirs: Array, tolerance: Tolerance
    ) -> None:
        """Count values that differ, given their flat indices in the pair."""
        finite = np.isfinite(ours) & np.isfinite(theirs)
        with np.errstate(all="ignore"):
            errors = np.where(finite, absolute_errors(ours, theirs), np.inf)
            allowed = tolerance.atol + tolerance.rtol * np.abs(theirs.astype(np.float64))
        fails = ~(finite & (errors <= allowed)) | self._bitwise
        any_fail = bool(fails.any())
        if self._first is None or (any_fail and not self._failing):
            self._first = _mismatch(_at(pair, indices[fails.argmax()]))
        worst = (np.where(fails, errors, -1) if any_fail else errors).argmax()
        if self._worst is None or (any_fail, errors[worst]) > self._worst_rank:
            self._worst_rank, found = (any_fail, float(errors[worst])), _at(pair, indices[worst])
            self._worst = _mismatch(found)
            self.worst_pair = self.worst_pair if self._problem else found
        self._differing += len(indices)
        self._failing += int(fails.sum())
        self._non_finite += int((~finite).sum())
        self._max_error = max(self._max_error, float(errors.max()))


def compared(
    actual: Arrays, expected: Arrays, tolerance: Tolerance = EXACT, bitwise: bool = False
) -> Evidence:
    comparison = Comparison(bitwise=bitwise)
    comparison.add(actual, expected, tolerance)
    return comparison.evidence()


class _Summarizer:
    def __init__(self) -> None:
        self._summary = Summary((0,), "", None, None, 0, 0)
        self._count = 0
        self._dtypes: dict[str, None] = {}
        self._shapes: set[tuple[int, ...] | None] = set()
        self._stacked = True

    def add(self, arrays: Arrays, stacked: bool) -> None:
        self._count, self._stacked = self._count + 1, stacked
        self._shapes.add(None if isinstance(arrays, list) else arrays.array.shape)
        for values in listed(arrays):
            self._dtypes[values.dtype] = None
            for block, _ in _blocks(values.array, values.array):
                self._summary = _widened(self._summary, block)

    def summary(self) -> Summary:
        shape = next(iter(self._shapes), ()) if len(self._shapes) <= 1 else None
        if shape is not None and self._stacked:
            shape = (self._count, *shape)
        return replace(self._summary, shape=shape, dtype=" and ".join(self._dtypes))


def _widened(summary: Summary, block: Array) -> Summary:
    finite = np.isfinite(block)
    if not finite.all():
        nans, block = int(np.isnan(block).sum()), block[finite]
        infinities = summary.infinities + len(finite) - len(block) - nans
        summary = replace(summary, nans=summary.nans + nans, infinities=infinities)
    if not len(block):
        return summary
    ends = [float(block.min()), float(block.max()), summary.low, summary.high]
    known = [end for end in ends if end is not None]
    return replace(summary, low=min(known), high=max(known))


def _blocks(first: Array, second: Array) -> Iterator[tuple[Array, Array]]:
    """Yield blocks of both arrays' values in index order, whatever their strides."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    blocks: Any = np.nditer([first, second], flags, order="C", buffersize=_BLOCK)
    yield from blocks


def absolute_errors(first: Array, second: Array) -> Array:
    distance: Array = np.abs(first.astype(np.float64) - second.astype(np.float64))
    are_integers = first.dtype.kind in "iu" and second.dtype.kind in "iu"
    if are_integers and 8 in (first.itemsize, second.itemsize):
        # float64 cannot tell adjacent large integers apart, but their wrapped difference can.
        wrapped = (first.astype(np.uint64) - second.astype(np.uint64)).view(np.int64)
        return np.where(distance < 2.0**62, np.abs(wrapped), distance)
    return distance


def _at(pair: WorstPair, flat_index: int) -> WorstPair:
    index = np.unravel_index(flat_index, pair.actual.array.shape)
    return pair._replace(worst=tuple(map(int, index)))


def _mismatch(pair: WorstPair) -> Mismatch:
    position, actual, expected, index = pair
    assert index is not None
    axes = max(actual.axes or (), expected.axes or (), key=len)
    named = dict(position) | dict(zip(axes, index, strict=False))
    order = tuple(axis for axis in _AXIS_ORDER if axis in named)
    parts = (*[named[axis] for axis in order], *index[len(axes) :])
    return Mismatch(parts, order, actual.array[index].item(), expected.array[index].item())


def _prefix(position: Mapping[str, int]) -> str:
    text = ", ".join(f"{axis} {at}" for axis, at in position.items())
    return f"{text}: " if text else ""
