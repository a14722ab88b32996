"""The vectorised table builder against a plain evaluation of the rules, one output at a time."""

import ctypes
import math
import random
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from samepix.arithmetic import libm
from samepix.arithmetic.resize import opencv, pillow, torchvision
from samepix.arithmetic.resize.taps import OPENCV_BITS, PILLOW_BITS, Encoding
from samepix.kernels.bind import tap_builder
from samepix.kernels.bind.tap_builder import COLUMN_MULTIPLE, FIRST, LENGTH, SUMMARY_OFFSET, WEIGHTS
from samepix.kernels.lang import jit
from samepix.kernels.lang.isa import ISAS
from tests.support.isas import fully_tested_isas

JUNK = 0x5A
MARGIN = 4096
RULES = {
    "normalized": (pillow.Windowed(Encoding.PILLOW, "bicubic"), False),
    "sine and cosine": (pillow.Windowed(Encoding.FLOAT, "hamming"), False),
    "bits of the axis": (pillow.Windowed(Encoding.TORCH, "lanczos"), False),
    "float32 sum": (torchvision.WindowedFloat32(Encoding.FLOAT, "bicubic"), False),
    "folded": (torchvision.Interpolated(Encoding.TORCH, "bicubic"), False),
    "merged": (opencv.Cubic(Encoding.OPENCV), True),
    "clamped": (opencv.Cubic(Encoding.FLOAT), False),
    "varying length": (opencv.Area(Encoding.FLOAT), False),
    "running sum": (pillow.Nearest(Encoding.WHOLE), False),
}


class ScalarMath:
    """The `TapMath` of one output."""

    def __init__(self, output):
        self._output = output

    def __getattr__(self, name):
        return getattr(np, name)

    def sin(self, x):
        return np.float64(math.sin(x))

    def cos(self, x):
        return np.float64(math.cos(x))

    def fma(self, a, b, c):
        return libm.fma_in_float64(np, a, b, c)

    def running_sum(self, start, step):
        return np.cumsum([start] + [step] * self._output)[-1]


def folded(first, weights, n):
    sums = {}
    for tap, weight in enumerate(weights):
        pixel = min(max(first + tap, 0), n - 1)
        sums[pixel] = sums.get(pixel, 0) + weight
    return min(sums), list(sums.values())


def plain_column(rule, n, size, output):
    with np.errstate(invalid="ignore"):  # sinc divides 0 by 0, and does not use the result
        found = rule.taps(ScalarMath(output), *np.float64([n, size, output]))
        weights = [float(found.weight(np.float64(tap))) + 0.0 for tap in range(int(found.length))]
    first = min(int(found.first), n - 1)
    if rule.normalized:
        total = np.cumsum(weights, dtype="f4" if rule.normalized_in_float32 else "f8")[-1]
        weights = [weight / float(total) for weight in weights]
    return folded(first, weights, n) if rule.folded else (first, weights)


def plain_bits(encoding, columns):
    if encoding is not Encoding.TORCH:
        return {Encoding.PILLOW: PILLOW_BITS, Encoding.OPENCV: OPENCV_BITS}.get(encoding, 0)
    largest = max(max(weights) for _, weights in columns)
    return max(bits for bits in range(PILLOW_BITS + 1) if largest * 2**bits + 0.5 < 2**15)


def plain_word(encoding, weight, bits):
    if encoding is Encoding.FLOAT:
        return int(np.float32(weight).view(np.int32))
    if encoding is Encoding.OPENCV:
        return round(weight * 2**bits)
    return int(weight * 2**bits + math.copysign(0.5, weight))


def pitch_of(outputs):
    return math.ceil(outputs / COLUMN_MULTIPLE) * COLUMN_MULTIPLE


def plain_table(rule, merge, n, size, start, outputs):
    axis = [plain_column(rule, n, size, output) for output in range(size)]
    bits, columns = plain_bits(rule.encoding, axis), []
    for first, weights in axis[start : start + outputs]:
        words = [plain_word(rule.encoding, weight, bits) for weight in weights]
        columns.append(folded(first, words, n) if merge else (first, words))
    low, high = columns[0][0], max(first + len(words) for first, words in columns)
    used_from, longest = max(low, 0), max(len(words) for _, words in columns)
    table = np.zeros((WEIGHTS + longest, pitch_of(outputs)), np.int32)
    for column, (first, words) in enumerate(columns):
        table[FIRST, column:] = first - used_from
        table[LENGTH, column] = len(words)
        table[WEIGHTS : WEIGHTS + len(words), column] = words
    return table, [used_from, min(high, n) - used_from, longest, bits, low < 0 or high > n]


def axes():
    """Yield ``n, size, start, outputs``."""
    yield from [(1, 1, 0, 1), (1, 5, 0, 5), (2, 19, 0, 19), (3, 2, 1, 1)]
    # Around the most taps that wait on the stack.
    yield from [(n, 5, 1, 3) for n in (38, 40, 42, 400)]
    # With `Interpolated`, only a late output has a weight of 1, which costs every column a bit.
    yield from [(45, 41, 0, 41), (45, 41, 1, 17), (45, 41, 30, 11)]
    chance = random.Random(0)
    for outputs in (3, 4, 5, 7, 8, 9, 15, 16, 17, 33):
        start = chance.choice([0, 1, 17])
        yield chance.randint(1, 90), start + outputs + chance.choice([0, 1, 17]), start, outputs


@pytest.fixture(params=fully_tested_isas())
def build(request, monkeypatch):
    """Build a table in junk memory, check the bytes around it, and return its rows and summary."""
    isa = ISAS[request.param]
    monkeypatch.setattr(tap_builder, "chosen_isa", lambda: isa)

    def build(rule, merge, n, size, start, outputs):
        generate = partial(tap_builder.generate, rule=rule, merge=merge)
        address = jit.compiled(("taps of each width", rule, merge), isa, generate)
        entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)
        most, pitch = rule.max_taps(n, size), pitch_of(outputs)
        nbytes = 4 * (WEIGHTS + most) * pitch
        arguments = np.array([nbytes, n, size, start, outputs, most, pitch], np.int64)
        memory = np.full(MARGIN + nbytes + tap_builder.scratch_bytes(most) + MARGIN, JUNK, np.uint8)
        entry(memory.ctypes.data + MARGIN, arguments.ctypes.data)
        summary_words = memory[MARGIN - SUMMARY_OFFSET :][:40].view(np.int64)
        summary = summary_words.tolist()
        summary_words.view(np.uint8)[:] = JUNK
        assert (memory[:MARGIN] == JUNK).all()
        assert (memory[-MARGIN:] == JUNK).all()
        rows = memory[MARGIN : MARGIN + nbytes].view(np.int32).reshape(-1, pitch)
        return rows[: WEIGHTS + summary[2]], summary

    return build


@pytest.mark.parametrize("name", RULES)
def test_tables_equal_the_rule(build, name):
    for axis in axes():
        table, summary = build(*RULES[name], *axis)
        plain, plain_summary = plain_table(*RULES[name], *axis)
        assert summary == plain_summary, axis
        assert_array_equal(table, plain, str(axis))


def test_negative_lengths_write_no_weights(build):
    rule = torchvision.WindowedFloat32(Encoding.FLOAT, "bilinear")
    table, _ = build(rule, False, 338481337, 569638722, 569638668, 54)
    assert table[LENGTH].min() < 0
    assert len(table) == WEIGHTS
