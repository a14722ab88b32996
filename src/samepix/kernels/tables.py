"""Tap tables for every device, built by compiled code: NumPy would take longer than the kernel."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.taps import OPENCV_BITS, PILLOW_BITS, Encoding, TapRule, Taps
from samepix.dtypes import Array
from samepix.kernels.cpu import jit
from samepix.kernels.cpu.isa import chosen_isa
from samepix.kernels.cpu.llvm import Function, Module
from samepix.kernels.expr import F32, F64, I32, I64, POINTER, Expr
from samepix.memory import address_of

# The rows of a table. A column is one output index; the weights follow from row WEIGHTS on.
FIRST, LENGTH, WEIGHTS = 0, 1, 2
# Columns come in whole vectors. The spare ones repeat the last first index, and have no taps.
COLUMN_MULTIPLE = 16
_SUMMARY_WORDS = 4


class Axis(NamedTuple):
    """So many outputs from ``start`` on, of an axis that is resampled to ``size``."""

    rule: TapRule
    size: int
    start: int
    outputs: int
    merge: bool  # whether to add up the encoded weights of taps that clamp to the same pixel

    @property
    def pitch(self) -> int:
        return -(-self.outputs // COLUMN_MULTIPLE) * COLUMN_MULTIPLE


class TapTable(NamedTuple):
    words: Array  # int32; first indices count from `start`
    start: int  # of the source pixels that the table uses
    length: int
    most_taps: int
    bits: int  # fractional bits of integer weights
    clamps: bool  # whether some tap lies outside the source


def tap_table(axis: Axis, n: int) -> TapTable:
    """The taps of an axis whose source has ``n`` pixels."""
    rule, size, start, outputs, merge = axis
    most, pitch = rule.most_taps(n, size), axis.pitch
    table_words = (WEIGHTS + most) * pitch
    memory = np.zeros(table_words + _SUMMARY_WORDS + 2 * most, np.int32)
    _builder(rule, merge)(address_of(memory), n, size, start, outputs, most, pitch)
    low, high, bits, longest = memory[table_words : table_words + _SUMMARY_WORDS].tolist()
    words, first = memory[: (WEIGHTS + longest) * pitch], max(low, 0)
    return TapTable(words, first, min(high, n) - first, longest, bits, low < 0 or high > n)


@cache
def _builder(rule: TapRule, merge: bool) -> Callable[..., None]:
    def generate(module: Module) -> None:
        _TableBuilder(module, rule, merge).build()

    address = jit.compiled(("taps", rule, merge), chosen_isa(), generate)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 6)(address)


class _TableBuilder(Function):
    """Renders a `TapRule`, for which it is the `TapMath`."""

    def __init__(self, module: Module, rule: TapRule, merge: bool) -> None:
        super().__init__(module, jit.ENTRY, [POINTER, *[I64] * 6])
        self.rule, self.merge = rule, merge
        self.table, self.n, self.size, self.start, self.count, self.most, self.pitch = (
            self.arguments
        )
        self.summary = self.table + (self.most + WEIGHTS) * self.pitch * 4
        self.weights = self.summary + 4 * _SUMMARY_WORDS  # one output's, as float64
        self.output = self.index(0)

    def running_sum(self, start: Expr, step: Expr, /) -> Expr:
        total = self.uninitialized(F64)
        total.value = self.where(self.output > 0, total.value + step, start)
        return total.value

    def build(self) -> None:
        bits = self._bits()
        low, high, longest = (self.variable(self.index(0)) for _ in range(3))
        with self.loop(0, self.start + self.count) as self.output:
            taps = self._taps()
            with self.when(self.output >= self.start):
                first, length = self._encode(*self._weigh(taps), bits)
                low.value = self.where(self.output > self.start, low.value, first)
                high.value = self.maximum(high.value, first + length)
                longest.value = self.maximum(longest.value, length)
                column = self.output - self.start
                self._put(FIRST, column, first - self.maximum(low.value, 0))
                self._put(LENGTH, column, length)
        with self.loop(self.count, self.pitch) as column:
            self._put(FIRST, column, self.load(self._cell(FIRST, self.count - 1), I32))
        for place, value in enumerate((low.value, high.value, bits, longest.value)):
            self.store(self.summary + 4 * place, self.convert(value, "i32"))
        self.finish()

    def _cell(self, row: Expr | int, column: Expr) -> Expr:
        return self.table + (self.pitch * row + column) * 4

    def _put(self, row: Expr | int, column: Expr, value: Expr) -> None:
        self.store(self._cell(row, column), self.convert(value, "i32"))

    def _taps(self) -> Taps:
        return self.rule.taps(self, *map(self.float64, (self.n, self.size, self.output)))

    def _bits(self) -> Expr:
        if self.rule.encoding is not Encoding.TORCH:
            known = {Encoding.PILLOW: PILLOW_BITS, Encoding.OPENCV: OPENCV_BITS}
            return self.index(known.get(self.rule.encoding, 0))
        largest = self.variable(self.constant(0, F64))
        with self.loop(0, self.size) as self.output:
            _, length = self._weigh(self._taps())
            with self.loop(0, length) as tap:
                largest.value = self.maximum(largest.value, self.load(self.weights + tap * 8, F64))
        bits = self.variable(self.index(0))

        def room_for_another() -> Expr:
            scaled = largest.value * self.float64(2 << bits.value)
            return (bits.value < PILLOW_BITS) & (scaled + 0.5 < 2**15)

        with self.repeat_while(room_for_another):
            bits.value += 1
        return bits.value

    def _weigh(self, taps: Taps) -> tuple[Expr, Expr]:
        """Leave one output's weights in `weights`; give its first index and its length."""
        first, length = (self.convert(self.index(x), "i64") for x in (taps.first, taps.length))
        first, length = self.minimum(first, self.n - 1), self.minimum(length, self.most)
        first = self.where(length > 1, first, self.maximum(first, 0))
        total = self.variable(self.constant(0, F32 if self.rule.normalized_in_float32 else F64))
        with self.loop(0, length) as tap:
            self.store(self.weights + tap * 8, self.constant(0, F64))
        with self.loop(0, length) as tap:
            weight = taps.weight(self.float64(tap))
            weight = (
                self.float64(weight) if isinstance(weight, Expr) else self.constant(weight, F64)
            )
            slot = self.weights + self._place(first, tap, self.rule.folded) * 8
            self.store(slot, self.load(slot, F64) + weight)
            total.value += self.convert(weight, total.value.type.element)
        if self.rule.normalized:
            with self.when(total.value.differs(0)), self.loop(0, length) as tap:
                slot = self.weights + tap * 8
                self.store(slot, self.load(slot, F64) / self.float64(total.value))
        return self._span(first, length, self.rule.folded)

    def _encode(self, first: Expr, length: Expr, bits: Expr) -> tuple[Expr, Expr]:
        with self.loop(0, length) as tap:
            weight = self.load(self.weights + tap * 8, F64)
            scaled = weight * self.float64(1 << bits)
            if self.rule.encoding is Encoding.FLOAT:
                word = self.bitcast(self.float32(weight), "i32")
            elif self.rule.encoding is Encoding.OPENCV:
                word = self.convert(self.rint(scaled), "i32")
            else:
                word = self.convert(self.where(weight < 0, scaled - 0.5, scaled + 0.5), "i32")
            row = self._place(first, tap, self.merge) + WEIGHTS
            cell = self._cell(row, self.output - self.start)
            self.store(cell, self.load(cell, I32) + word)
        return self._span(first, length, self.merge)

    def _place(self, first: Expr, tap: Expr, folded: bool) -> Expr:
        if not folded:
            return tap
        return self.clip(first + tap, 0, self.n - 1) - self.maximum(first, 0)

    def _span(self, first: Expr, length: Expr, folded: bool) -> tuple[Expr, Expr]:
        if not folded:
            return first, length
        return self.maximum(first, 0), self._place(first, length - 1, folded) + 1
