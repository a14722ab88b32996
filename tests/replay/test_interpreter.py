"""Each operation of the interpreter gives what Python gives."""

import math
import operator
import random
import struct
from array import array
from itertools import product

import pytest

from samepix.core import symbolic
from samepix.core.symbolic import Recording
from samepix.replay.interpreter import interpreter
from samepix.replay.layout import OPERATIONS, Register, Replay, Row, Status
from samepix.replay.rows import Rows
from samepix.replay.runs import Purpose, new_run
from samepix.replay.tape import Tape

_chance = random.Random(0)


def _both_signs(*numbers):
    return [sign * x for x in numbers for sign in (1, -1)]


def _integers(bits, *edges):
    some = [_chance.getrandbits(_chance.randint(1, bits)) for _ in range(12)]
    return _both_signs(0, 1, 2, 3, 7, 64, 2**31 - 1, 2**31, 2**32, 2**bits - 1, *edges, *some)


OPERANDS = {
    "i": _integers(63, 2**53 + 1, 2**62),
    "e": _integers(53),  # a float64 holds these exactly
    "s": [*range(64)],
    "b": [False, True],
    "f": _both_signs(
        *(0.0, 0.5, 1.0, 1.5, 2.5, 0.49999999999999994, 0.1, 5e-324, 1e-40, 3e38, 1e308),
        *(1 + 2.0**-24, 1 + 3 * 2.0**-24, 2.0**51 + 0.5, 2.0**53, 2.0**62, math.inf, math.nan),
        *[10 ** _chance.uniform(-6, 12) for _ in range(12)],
    ),
}
_ORDINARY = {"i": 5, "e": 5, "s": 3, "b": True, "f": 2.25}
_ON_ALL_TYPES = [
    *[
        getattr(operator, name)
        for name in ("add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne")
    ],
    *(symbolic.minimum, symbolic.maximum),
]
CASES = [
    *product(_ON_ALL_TYPES, ["ii", "ff"]),
    *product([operator.add, operator.mul, operator.lt, operator.eq], ["ef", "fe", "bf", "bi"]),
    *product([operator.truediv], ["ee", "ff", "ef", "fe"]),
    *product([operator.floordiv, operator.mod, operator.and_, operator.or_], ["ii"]),
    *product([operator.and_, operator.or_], ["bb"]),
    *product([operator.lshift, operator.rshift], ["is"]),
    *product([abs, operator.neg, math.trunc, math.floor, math.ceil, round], "if"),
    *product([symbolic.sqrt, symbolic.float32, symbolic.as_float], "if"),
    *product([symbolic.where], ["bii", "bff", "iss"]),
    (lambda x: x.bit_length(), "i"),
]


def bits(x):
    return struct.unpack("q", struct.pack("d", x))[0] if isinstance(x, float) else int(x)


def recorded(function, types, constants):
    """Record an operation. ``constants`` maps positions to the operands that are not symbols."""
    recording = Recording()
    operands = [
        constants.get(place, recording.input(Register.ROW + Row.NUMBERS + place, _ORDINARY[kind]))
        for place, kind in enumerate(types)
    ]
    return recording, function(*operands)


def replayed(function, types, constants, each):
    """Record with ordinary operands, and return the word that each of these gives."""
    (recording, result), purpose, tape = recorded(function, types, constants), Purpose(None), Tape()
    int(recording.input(Register.PURPOSE, purpose.serial))
    recording.perform("launch", result)
    width = Row.NUMBERS + len(types)
    tape.add(recording, Register.ROW + width)
    words, head = array("q"), [tape.address, *[0] * (Row.NUMBERS - 1)]
    for operands in each:
        words.extend([*head, *map(bits, operands)])
    run, output = new_run(Rows(words, len(each), {}), purpose, 0, len(each)), array("q", [0, 0])
    output *= len(each)
    run[Replay.OUTPUT], run[Replay.OUTPUT + 1] = output.buffer_info()[0], 8 * len(output)
    interpreter()(run.buffer_info()[0])
    assert run[Replay.STATUS] == Status.DONE, "the operation pinned an operand"
    return output[1::2]


def in_python(function, operands):
    """Return Python's result, or None if Python raises or the result overflows an int64."""
    try:
        result = function(*operands)
    except (ArithmeticError, ValueError):
        return None
    return result if isinstance(result, float) or -(2**63) <= result < 2**63 else None


def assert_like_python(function, types, constants):
    choices = [[constants[i]] if i in constants else OPERANDS[x] for i, x in enumerate(types)]
    each = [operands for operands in product(*choices) if in_python(function, operands) is not None]
    if each and in_python(lambda: recorded(function, types, constants) and 0, ()) is not None:
        words = replayed(function, types, constants, each)
        for operands, word in zip(each, words, strict=True):
            expected = function(*operands)
            if isinstance(expected, float) and math.isnan(expected):
                assert math.isnan(struct.unpack("d", struct.pack("q", word))[0]), operands
            else:
                assert word == bits(expected), (operands, expected)
    return len(each)


def _name(value):
    return getattr(value, "__name__", value)


@pytest.mark.parametrize(("function", "types"), CASES, ids=_name)
def test_an_operation_on_symbols(function, types):
    recorded(function, types, {})
    assert assert_like_python(function, types, {}) >= 4


@pytest.mark.parametrize(("function", "types"), [x for x in CASES if len(x[1]) == 2], ids=_name)
def test_an_operation_with_a_constant(function, types):
    """Constants are part of the instruction, and some make it needless."""
    for place, kind in enumerate(types):
        for constant in OPERANDS[kind][:14]:
            assert_like_python(function, types, {place: constant})


def test_the_cases_cover_every_operation():
    covered = {recorded(function, types, {})[1].operation for function, types in CASES}
    assert covered >= set(OPERATIONS[: OPERATIONS.index("load")])
