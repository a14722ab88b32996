"""Counts the calls of an accelerated object that samepix ran, and those that the original ran."""

import logging
import threading
import weakref
from collections import Counter
from dataclasses import dataclass

from samepix.errors import PipelineError
from samepix.runtime.fork_safety import in_each_child

_log = logging.getLogger("samepix")
# Reasons can quote a caller's values, so the distinct ones need a bound.
_MAX_REASONS = 100
_OTHER_REASONS = "other reasons"


@dataclass(frozen=True)
class Usage:
    """How an accelerated object has been used in this process.

    Attributes:
        accelerated: The number of calls that samepix ran whole.
        passed_on: The number of calls of which the original ran all or a part.
        reasons: Why calls were passed on, with the number of calls for each reason.
    """

    accelerated: int
    passed_on: int
    reasons: dict[str, int]


class UsageCounter:
    """The counts of one accelerated object, which `counter_of` returns."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._accelerated = self._passed_on = 0
        self._reasons: Counter[str] = Counter()

    def count(self, *reasons: str) -> None:
        """Count one call, as passed on if there is a reason. Each new reason is logged."""
        new = []
        with _lock:
            self._accelerated += not reasons
            self._passed_on += bool(reasons)
            for reason in reasons:
                is_full = reason not in self._reasons and len(self._reasons) >= _MAX_REASONS
                key = _OTHER_REASONS if is_full else reason
                if key not in self._reasons:
                    new.append(reason)
                self._reasons[key] += 1
        for reason in new:
            _log.warning("%s: the original runs where samepix cannot: %s", self._name, reason)

    def snapshot(self) -> Usage:
        with _lock:
            return Usage(self._accelerated, self._passed_on, dict(self._reasons))


# By id, because a processor saves its attributes, and an object may define its own equality.
_counters: dict[int, UsageCounter] = {}
_lock = threading.Lock()


def track(accelerated: object, name: str) -> UsageCounter:
    """Start counting an object's calls. ``name`` begins each line that is logged."""
    counter = _counters[id(accelerated)] = UsageCounter(name)
    weakref.finalize(accelerated, _counters.pop, id(accelerated), None)
    return counter


def counter_of(accelerated: object) -> UsageCounter:
    """Return the counter of an object that was given to `track`."""
    if id(accelerated) not in _counters:
        raise PipelineError(
            f"usage takes a result of accelerate, not a {type(accelerated).__name__}"
        )
    return _counters[id(accelerated)]


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


in_each_child(_renew_lock)
