"""Compares arrays, and keeps what a person needs to see of the difference."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.errors import InputError, brief
from samepix.testing.host_arrays import AXIS_NAMES, Held, HostArray, listed, unstacked

_BLOCK = 1 << 17  # values at a time, so that float64 copies stay small
_SPELLING_ORDER = ("image", "row", *AXIS_NAMES.values())


class Tolerance(NamedTuple):
    atol: float = 0.0
    rtol: float = 0.0
    outliers: float = 0.0

    def __str__(self) -> str:
        terms = [f"{name}={value:.3g}" for name, value in self._asdict().items() if value]
        return ", ".join(terms) or "exact"


def checked_tolerance(atol: Any, rtol: Any, outliers: Any) -> Tolerance:
    for name, value in ("atol", atol), ("rtol", rtol), ("outliers", outliers):
        if isinstance(value, bool) or not (
            isinstance(value, Real) and 0 <= float(value) < math.inf
        ):
            raise InputError(f"{name} must be a finite number, 0 or more, not {brief(value)}")
    if outliers >= 1:
        raise InputError(f"outliers is a share of the values, below 1, not {brief(outliers)}")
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
        parts = [f"{'several shapes of' if self.shape is None else self.shape} {self.dtype}"]
        parts += [] if self.low is None else [f"{self.low:.6g} to {self.high:.6g}"]
        parts += [f"{self.nans:,} NaN"] * bool(self.nans)
        parts += [f"{self.infinities:,} infinite"] * bool(self.infinities)
        return ", ".join(parts)


@dataclass(frozen=True)
class Spot:
    """A value that differs. An image's is at (image, channel, y, x), whatever the layout."""

    index: tuple[int, ...]
    axes: tuple[str, ...]  # the names of the index's parts; the last parts may have none
    actual: float
    expected: float

    @property
    def place(self) -> str:
        words = [f"{axis} {at}" for axis, at in zip(self.axes, self.index, strict=False)]
        rest = list(self.index[len(self.axes) :])
        return ", ".join(words + [f"index {rest}"] * bool(rest or not words))

    def __str__(self) -> str:
        actual, expected = spelt_apart(self.actual, self.expected)
        return f"{self.place}: {actual}, expected {expected}"


def spelt_apart(first: float, second: float) -> tuple[str, str]:
    """Two numbers, with as many digits as it takes to tell them apart."""
    if isinstance(first, float) or isinstance(second, float):
        for digits in (6, 9):
            texts = f"{first:.{digits}g}", f"{second:.{digits}g}"
            if texts[0] != texts[1] or first == second:
                return texts
    return str(first), str(second)


@dataclass(frozen=True)
class Evidence:
    """What a comparison found. It is true if the two sides agree."""

    actual: Summary
    expected: Summary
    tolerance: Tolerance  # the widest, where it depends on the image
    compared: int
    differing: int  # at all
    failing: int  # by more than atol and rtol
    too_many: bool  # whether those are more than the share of outliers, in any one image
    non_finite: int  # of the failing ones; no share of outliers covers these
    max_error: float  # infinite if there are any of those
    first: Spot | None  # of the failing values, or else of the differing ones
    worst: Spot | None
    fault: str | None  # why some values could not be compared

    def __bool__(self) -> bool:
        return self.compared > 0 and not (self.fault or self.non_finite or self.too_many)

    @property
    def headline(self) -> str:
        if self.fault or not self.compared:
            return self.fault or "no values were compared"
        if not self.differing:
            return f"all {self.compared:,} values are equal"
        share = f"{100 * self.differing / self.compared:.3g}%"
        text = f"{self.differing:,} of {self.compared:,} values differ ({share})"
        if self.non_finite:
            text += f", {self.non_finite:,} with a NaN or an infinity"
        else:
            text += f", by up to {self.max_error:.3g}"
        if self.tolerance.atol or self.tolerance.rtol:
            text += f"; {self.failing or 'none':{',' * bool(self.failing)}} beyond the tolerance"
        return text

    @property
    def details(self) -> dict[str, str]:
        names = "actual", "expected", "tolerance", "first", "worst"
        return {name: str(part) for name in names if (part := getattr(self, name)) is not None}

    def __str__(self) -> str:
        lines = [f"  {name:<9}  {text}" for name, text in self.details.items()]
        return "\n".join([self.headline, *lines])


class Exhibit(NamedTuple):
    """The pair of arrays that shows the difference best."""

    place: Mapping[str, int]
    actual: HostArray
    expected: HostArray
    worst: tuple[int, ...] | None  # an index of those arrays


class Comparison:
    """Adds up the comparisons of any number of pairs of arrays."""

    def __init__(self, skip_expected_nan: bool = False) -> None:
        self.exhibit: Exhibit | None = None
        self._skip_expected_nan = skip_expected_nan
        self._actual, self._expected = _Side(), _Side()
        self._tolerance = Tolerance()
        self._compared = self._differing = self._failing = self._non_finite = 0
        self._max_error, self._too_many = 0.0, False
        # A failing value ranks above a tolerated one, and then the larger error does.
        self._worst_rank = False, 0.0
        self._first: Spot | None = None
        self._worst: Spot | None = None
        self._fault: str | None = None

    def add(self, actual: Held, expected: Held, tolerance: Tolerance, **place: int) -> None:
        """Compare a pair. ``place`` says where it lies in the whole, such as ``image=3``."""
        self._tolerance = Tolerance(*map(max, self._tolerance, tolerance))
        self._actual.add(actual, stacked=bool(place))
        self._expected.add(expected, stacked=bool(place))
        compared, failing = self._compared, self._failing
        self._compare_rows(actual, expected, tolerance, place)
        share = (self._failing - failing) / max(self._compared - compared, 1)
        self._too_many |= share > tolerance.outliers

    def _compare_rows(
        self, actual: Held, expected: Held, tolerance: Tolerance, place: dict[str, int]
    ) -> None:
        if not (isinstance(actual, list) or isinstance(expected, list)):
            self._compare(actual, expected, tolerance, place)
            return
        ours, theirs = unstacked(actual), unstacked(expected)
        if len(ours) != len(theirs):
            self.refuse(f"{_lead(place)}there are {len(ours)} rows, expected {len(theirs)}")
            return
        for row, pair in enumerate(zip(ours, theirs, strict=True)):
            self._compare(*pair, tolerance, place | {"row" if place else "image": row})

    def refuse(self, fault: str) -> None:
        """Record that something could not be compared, which is a failure."""
        self._fault = self._fault or fault

    def evidence(self) -> Evidence:
        return Evidence(
            self._actual.summary(),
            self._expected.summary(),
            self._tolerance,
            self._compared,
            self._differing,
            self._failing,
            self._too_many,
            self._non_finite,
            self._max_error,
            self._first,
            self._worst,
            self._fault,
        )

    def _compare(
        self, actual: HostArray, expected: HostArray, tolerance: Tolerance, place: dict[str, int]
    ) -> None:
        pair = Exhibit(place, actual, expected, None)
        shape = actual.array.shape
        if shape != expected.array.shape:
            self.exhibit = self.exhibit if self._fault else pair
            self.refuse(f"{_lead(place)}the shape is {shape}, expected {expected.array.shape}")
            return
        self.exhibit, start = self.exhibit or pair, 0
        for ours, theirs in _blocks(actual.array, expected.array):
            differs = ours != theirs
            self._compared += len(ours)
            if self._skip_expected_nan:
                skipped = np.isnan(theirs)
                self._compared -= int(skipped.sum())
                differs &= ~skipped
            if differs.any():
                self._weigh(
                    pair, start + np.flatnonzero(differs), ours[differs], theirs[differs], tolerance
                )
            start += len(ours)

    def _weigh(
        self, pair: Exhibit, places: Array, ours: Array, theirs: Array, tolerance: Tolerance
    ) -> None:
        """Count values that differ, given with their flat places in the pair."""
        finite = np.isfinite(ours) & np.isfinite(theirs)
        with np.errstate(all="ignore"):
            errors = np.where(finite, _distance(ours, theirs), np.inf)
            allowed = tolerance.atol + tolerance.rtol * np.abs(theirs.astype(np.float64))
        fails = ~(finite & (errors <= allowed))
        any_fail = bool(fails.any())
        if self._first is None or (any_fail and not self._failing):
            self._first = _spot(_at(pair, places[fails.argmax()]))
        worst = (np.where(fails, errors, -1) if any_fail else errors).argmax()
        if self._worst is None or (any_fail, errors[worst]) > self._worst_rank:
            self._worst_rank, found = (any_fail, float(errors[worst])), _at(pair, places[worst])
            self._worst, self.exhibit = _spot(found), self.exhibit if self._fault else found
        self._differing += len(places)
        self._failing += int(fails.sum())
        self._non_finite += int((~finite).sum())
        self._max_error = max(self._max_error, float(errors.max()))


def compared(actual: Held, expected: Held, tolerance: Tolerance) -> Evidence:
    tally = Comparison()
    tally.add(actual, expected, tolerance)
    return tally.evidence()


class _Side:
    def __init__(self) -> None:
        self._summary = Summary((0,), "", None, None, 0, 0)
        self._count = 0
        self._dtypes: dict[str, None] = {}
        self._shapes: set[tuple[int, ...] | None] = set()
        self._stacked = True

    def add(self, held: Held, stacked: bool) -> None:
        self._count, self._stacked = self._count + 1, stacked
        self._shapes.add(None if isinstance(held, list) else held.array.shape)
        for values in listed(held):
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
    """Runs of two arrays' values, in the order of their indices, whatever their strides."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    blocks: Any = np.nditer([first, second], flags, order="C", buffersize=_BLOCK)
    yield from blocks


def _distance(first: Array, second: Array) -> Array:
    distance: Array = np.abs(first.astype(np.float64) - second.astype(np.float64))
    if all(each.dtype.kind in "iu" for each in (first, second)) and (
        8 in (first.itemsize, second.itemsize)
    ):
        # float64 cannot tell large neighbours apart, and their wrapped difference can.
        wrapped = (first.astype(np.uint64) - second.astype(np.uint64)).view(np.int64)
        return np.where(distance < 2.0**62, np.abs(wrapped), distance)
    return distance


def _at(pair: Exhibit, flat_index: int) -> Exhibit:
    index = np.unravel_index(flat_index, pair.actual.array.shape)
    return pair._replace(worst=tuple(map(int, index)))


def _spot(pair: Exhibit) -> Spot:
    place, actual, expected, index = pair
    assert index is not None
    axes = max(actual.axes or (), expected.axes or (), key=len)
    named = dict(place) | dict(zip(axes, index, strict=False))
    order = tuple(axis for axis in _SPELLING_ORDER if axis in named)
    parts = (*[named[axis] for axis in order], *index[len(axes) :])
    return Spot(parts, order, actual.array[index].item(), expected.array[index].item())


def _lead(place: Mapping[str, int]) -> str:
    return ", ".join(f"{axis} {at}" for axis, at in place.items()) + ": " * bool(place)
