"""The arrays that kernels read. A tape looks each up in a store, and builds it if it is missing."""

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import count
from struct import pack
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.resize.taps import TapRule
from samepix.core.dtypes import Array
from samepix.core.symbolic import Number, Recording, Symbol, as_float, value_of
from samepix.core.views import address_of
from samepix.errors import DeviceError
from samepix.kernels.bind import table_builders, tap_builder
from samepix.kernels.bind.table_builders import TableBuilder
from samepix.kernels.bind.tap_builder import COLUMN_MULTIPLE, SUMMARY_OFFSET, WEIGHTS
from samepix.kernels.lang import jit
from samepix.kernels.lang.isa import chosen_isa

_Build = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_char_p)
_serials = count()


class Table(NamedTuple):
    address: Number  # in the store
    summary: list[Number]  # the words that its builder reports


class Axis(NamedTuple):
    """A range of ``outputs`` pixels from ``start`` on, in an axis that is resampled to ``size``."""

    rule: TapRule
    size: int
    start: int
    outputs: int
    merge: bool  # whether to add up the encoded weights of taps that clamp to the same pixel

    @property
    def pitch(self) -> int:
        return whole_vectors(self.outputs)


class TapTable(NamedTuple):
    address: int  # of int32 words; first indices count from `start`
    start: int  # of the source pixels that the table uses
    length: int
    max_taps: int
    bits: int  # fractional bits of integer weights
    clamps: bool  # whether some tap lies outside the source


def whole_vectors(columns: int) -> int:
    return (columns + COLUMN_MULTIPLE - 1) & -COLUMN_MULTIPLE


class Tables:
    """Provides the addresses of a recording's tables. It also builds each now, for its summary."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._built: list[Array] = []  # a later table may be built from an earlier one

    def built(self, builder: TableBuilder, nbytes: int, *arguments: Number) -> Table:
        function = jit.compiled(builder.key, chosen_isa(), builder.generate)
        kinds = zip(builder.layout, arguments, strict=True)
        numbers = [as_float(x) if kind == "d" else x for kind, x in kinds]
        memory = self._memory(SUMMARY_OFFSET + value_of(nbytes))
        address = address_of(memory) + SUMMARY_OFFSET
        _Build(function)(address, pack(builder.layout, *map(value_of, numbers)))
        table = self._recording.symbol("table", [function, nbytes, *numbers], address)
        summary = memory[: 8 * builder.summary].view(np.int64).tolist()
        if Symbol in map(type, numbers):
            load = partial(self._recording.symbol, "load")
            summary = [load([table, 8 * i - SUMMARY_OFFSET], x) for i, x in enumerate(summary)]
        return Table(table, summary)

    def _memory(self, nbytes: int) -> Array:
        try:
            self._built.append(np.empty(nbytes, np.uint8))
        except MemoryError:
            raise DeviceError(f"the host is out of memory for {nbytes:,} bytes") from None
        return self._built[-1]

    def constant(self, words: Array) -> Number:
        """Return the address of a copy of the array."""
        serial, copy = _interned(words.tobytes())
        self._recording.kept.append(copy)
        nbytes = len(copy)
        return self.built(table_builders.copy, nbytes, address_of(copy), nbytes, serial).address

    def words(self, numbers: Sequence[Number]) -> Number:
        """Return the address of these numbers, with ints as int32 and floats as float32."""
        layout = "".join("d" if isinstance(value_of(x), float) else "q" for x in numbers)
        if Symbol in map(type, numbers) or "d" in layout:
            return self.built(table_builders.words(layout), 4 * len(numbers), *numbers).address
        return self.constant(np.array(numbers, np.int32))

    def taps(self, axis: Axis, n: int) -> TapTable:
        """Return the taps of an axis whose source has ``n`` pixels."""
        max_taps = axis.rule.max_taps(n, axis.size)
        nbytes = 4 * (WEIGHTS + max_taps) * axis.pitch
        arguments = nbytes, n, axis.size, axis.start, axis.outputs, max_taps, axis.pitch
        builder = tap_table_builder(axis.rule, axis.merge)
        table = self.built(builder, nbytes + tap_builder.scratch_bytes(max_taps), *arguments)
        return TapTable(table.address, *table.summary)


@cache
def tap_table_builder(rule: TapRule, merge: bool) -> TableBuilder:
    generate = partial(tap_builder.generate, rule=rule, merge=merge)
    return TableBuilder(("taps", rule, merge), generate, layout="q" * 7, summary=5)


@lru_cache(maxsize=256)
def _interned(content: bytes) -> tuple[int, Array]:
    """Return a copy and a serial number that identifies it, since an address may be reused."""
    return next(_serials), np.frombuffer(content, np.uint8)
