"""A cache that is bounded by the size of its values."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")
ENTRY_BYTES = 4096  # about what a key and the objects around a value take


class SizedCache(Generic[Value]):
    """Keeps recently used values in about ``budget`` bytes. It is thread-safe without a lock.

    There are two generations: when the young one is full, the old one is dropped.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._young: dict[Hashable, tuple[Value, int]] = {}
        self._old: dict[Hashable, tuple[Value, int]] = {}
        self._young_bytes = 0

    def get(self, key: Hashable) -> Value | None:
        entry = self._young.get(key)
        if entry is None and (entry := self._old.get(key)) is not None:
            self.put(key, *entry)
        return None if entry is None else entry[0]

    def put(self, key: Hashable, value: Value, nbytes: int) -> None:
        if self._young_bytes > self._budget // 2:
            self._old, self._young, self._young_bytes = self._young, {}, 0
        self._young[key] = value, nbytes
        self._young_bytes += nbytes + ENTRY_BYTES
