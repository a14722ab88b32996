"""Checks the arguments of `read_video`, and decides which frames they select."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

from samepix.errors import Hint, InputError, brief

# A frame at 0.3 s is "at" 0.1 + 0.2. Timestamps are far coarser than this many seconds.
_TIME_TOLERANCE = 1e-9
_MAX_NUMBER = 2.0**62


class Selection(NamedTuple):
    """The frames that a caller asks for. See `read_video`."""

    start: float | None = None
    end: float | None = None
    step: int = 1
    fps: float | None = None
    indices: tuple[int, ...] | None = None

    @property
    def skips_frames(self) -> bool:
        """Whether frames before the last selected one may be left out."""
        return bool(self.start or self.step > 1 or self.fps or self.indices is not None)

    def is_past_end(self, time: float | None) -> bool:
        return self.end is not None and time is not None and time >= self.end - _TIME_TOLERANCE


class Sampler:
    """Applies a selection to a clip's frames, which it is given in display order.

    Frames that come before `earliest_needed` may be omitted. Each of ``indices`` is taken once.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._indices = None if selection.indices is None else sorted(set(selection.indices))
        self._next_index: int | None = None  # for `step`, once `start` is reached
        self._ticks = 0  # for `fps`: how many sampling times have a frame
        self._last_index = -1
        self.is_finished = self._indices == []

    def take(self, index: int, time: float | None) -> int:
        """Return how many times this frame is selected."""
        start, end, step, fps, _ = self._selection
        self._last_index = index
        if time is None and (start or fps or end is not None):
            raise InputError(
                "the video has no timestamps, so frames cannot be selected by time",
                hint=Hint("use step or indices", command_line="use --step or --indices"),
            )
        self.is_finished |= self._selection.is_past_end(time)
        if self.is_finished:
            return 0
        elapsed = (time or 0) - (start or 0) + _TIME_TOLERANCE
        is_started = elapsed >= 0 or not start
        if self._indices is not None:
            self.is_finished = index >= self._indices[-1]
            return int(is_started and self._first_index_from(index) == index)
        if not is_started:
            return 0
        if fps is not None:
            count = max(math.floor(elapsed * fps) + 1 - self._ticks, 0)
            self._ticks += count
            return count
        if self._next_index is not None and index < self._next_index:
            return 0
        self._next_index = index + step
        return 1

    def earliest_needed(self) -> tuple[int, float]:
        """Return an index and a time. No frame before either of them will be selected."""
        start, fps = self._selection.start or 0, self._selection.fps
        time = start + (self._ticks / fps if fps else 0) - _TIME_TOLERANCE
        if self._indices is not None:
            return self._first_index_from(self._last_index + 1), time
        return self._next_index or 0, time

    def _first_index_from(self, index: int) -> int:
        indices = self._indices or [0]
        return indices[min(bisect_left(indices, index), len(indices) - 1)]


def checked_selection(
    start: object, end: object, step: object, fps: object, indices: object
) -> Selection:
    selection = Selection(
        None if start is None else _number("start", start, may_be_zero=True),
        None if end is None or end == math.inf else _number("end", end, may_be_zero=True),
        _whole_number("step", step),
        None if fps is None else _number("fps", fps),
        None if indices is None else _indices(indices),
    )
    if selection.step < 1:
        raise InputError(f"step must be 1 or more, not {selection.step}")
    if selection.end is not None and selection.end < (selection.start or 0):
        raise InputError(f"end={selection.end:g} is before start={selection.start:g}")
    given = {"step": selection.step > 1, "fps": fps is not None, "indices": indices is not None}
    if sum(given.values()) > 1:
        names = " and ".join(name for name, is_given in given.items() if is_given)
        raise InputError(f"{names} cannot be combined", hint="give only one of them")
    return selection


def checked_timeout(timeout: object) -> float | None:
    return None if timeout is None or timeout == math.inf else _number("timeout", timeout)


def skips_damage(on_error: object) -> bool:
    if not isinstance(on_error, str) or on_error not in ("raise", "skip"):
        raise InputError(f"on_error must be 'raise' or 'skip', not {brief(on_error)}")
    return on_error == "skip"


def _finite(value: Any) -> float | None:
    """Return a number, or an array's or tensor's scalar, as a float. Anything else is None."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    number: Any = value
    return float(number) if abs(number) < _MAX_NUMBER else None


def _number(name: str, value: object, may_be_zero: bool = False) -> float:
    number = _finite(value)
    if number is None or number < 0 or (number == 0 and not may_be_zero):
        rule = "a number, 0 or more" if may_be_zero else "a positive number"
        raise InputError(f"{name} must be {rule}, not {brief(value)}")
    return number


def _whole_number(name: str, value: object) -> int:
    """Floats are accepted, because samplers are often written as ``linspace(...).round()``."""
    number = _finite(value)
    if number is None or not number.is_integer():
        raise InputError(f"{name} must be a whole number, not {brief(value)}")
    return int(number)


def _indices(indices: Any) -> tuple[int, ...]:
    values = indices.tolist() if hasattr(indices, "tolist") else indices
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"indices must be a list of whole numbers, not {brief(indices)}")
    return tuple(_whole_number("each index", value) for value in values)
