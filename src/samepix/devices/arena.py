"""Keeps the words that kernels read on the GPU, so that a size seen before sends only a record."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from samepix.dtypes import Array
from samepix.kernels.gpu.build import Item
from samepix.kernels.gpu.records import Records, records_of

_LEAST_WORDS, _MOST_WORDS = 16 << 10, 4 << 20
_ALIGNMENT = 64  # words; records are bound on their own, at an offset that any device accepts


class Home(Protocol):
    """The device that an arena is on."""

    records_in_launch: int  # so many can be given to a kernel as its argument

    def allocate(self, nbytes: int, stream: Any) -> tuple[int, Any]: ...

    def write(self, owner: Any, offset: int, words: Array, stream: Any) -> None:
        """Queue a copy of the words, which are read at once."""


class Bound(NamedTuple):
    """What a launch reads."""

    memory: Any  # the arena's owner
    records: Records
    place: int | None  # of the records in the arena, in bytes, unless they go with the launch


class Arena:
    """Device memory that is only appended to. When it is full, a new one takes its place.

    It serves one queue, and the caller holds a lock.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._clear()

    def _clear(self) -> None:
        self._memory: Any = None
        self._capacity = self._used = 0
        # Place and length by an array's identity. It is held, so that its identity stays its own.
        self._places: dict[int, tuple[int, int, Array]] = {}
        self._unsent: list[Array] = []

    def bind(self, items: Sequence[Item], stream: Any, bases: tuple[int, int] = (0, 0)) -> Bound:
        """Send what the items need. Their addresses count from ``bases``: source and target."""
        try:
            start = self._used
            records, place = self._append_all(items, bases)
            if self._used > self._capacity:
                in_use = sum([length for _, length, _ in self._places.values()])
                self._clear()
                start, (records, place) = 0, self._append_all(items, bases)
                self._allocate(in_use, stream)
            if self._unsent:
                words, self._unsent = np.concatenate(self._unsent), []
                self._home.write(self._memory, 4 * start, words, stream)
        except BaseException:
            self._clear()  # nothing may count as sent
            raise
        return Bound(self._memory, records, place)

    def _append_all(
        self, items: Sequence[Item], bases: tuple[int, int]
    ) -> tuple[Records, int | None]:
        records = records_of(items, self._place_of, *bases)
        if records.layers <= self._home.records_in_launch:
            return records, None
        self._append(np.zeros(-self._used % _ALIGNMENT, np.int32))
        return records, 4 * self._append(np.frombuffer(records.numbers, np.int32))

    def _place_of(self, words: Array, length: int) -> int:
        known = self._places.get(id(words))
        if known is None or known[1] < length:  # a bank has grown
            known = self._places[id(words)] = self._append(words[:length]), length, words
        return known[0]

    def _append(self, words: Array) -> int:
        self._unsent.append(words)
        self._used += len(words)
        return self._used - len(words)

    def _allocate(self, in_use: int, stream: Any) -> None:
        """With room for a few times what has been in use."""
        ample = min(1 << (4 * max(in_use, self._used)).bit_length(), _MOST_WORDS)
        self._capacity = max(ample, _LEAST_WORDS, self._used)
        _, self._memory = self._home.allocate(4 * self._capacity, stream)
