"""Tap tables for every device, built by compiled code: NumPy would take longer than the kernel."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.taps import TapRule
from samepix.dtypes import Array
from samepix.kernels import taps
from samepix.kernels.cpu import jit
from samepix.kernels.cpu.isa import chosen_isa
from samepix.kernels.taps import COLUMN_MULTIPLE, FIRST, LENGTH, WEIGHTS
from samepix.memory import address_of

__all__ = ["COLUMN_MULTIPLE", "FIRST", "LENGTH", "WEIGHTS", "Axis", "TapTable", "tap_table"]

_Arguments = ctypes.c_int64 * 7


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
    nbytes = 4 * (WEIGHTS + most) * pitch
    memory = np.zeros((taps.SUMMARY_OFFSET + nbytes + taps.spare_bytes(most)) // 4, np.int32)
    table = memory[taps.SUMMARY_OFFSET // 4 :]
    arguments = _Arguments(nbytes, n, size, start, outputs, most, pitch)
    _builder(rule, merge)(address_of(table), arguments)
    first, length, longest, bits, clamps = memory.view(np.int64)[:5].tolist()
    words = table[: (WEIGHTS + longest) * pitch]
    return TapTable(words, first, length, longest, bits, bool(clamps))


@cache
def _builder(rule: TapRule, merge: bool) -> Callable[..., None]:
    generate = partial(taps.generate, rule=rule, merge=merge)
    address = jit.compiled(("taps", rule, merge), chosen_isa(), generate)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)
