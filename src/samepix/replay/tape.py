"""A tape: a tree of instructions, with one path for each way that a row has been planned."""

import struct
from array import array
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from samepix.core.symbolic import Number, Recording, Symbol
from samepix.replay.layout import CODES, IMMEDIATE, INSTRUCTION_WORDS, Register
from samepix.runtime.fork_safety import no_fork

_BLOCK_OPERATIONS = ("table", "measured", "launch")
_LINK = INSTRUCTION_WORDS - 1  # the word of a pin that says where to go otherwise


class _Pin(NamedTuple):
    place: int  # in the recording's instructions
    value: int


class _Assembly:
    """A recording's instructions. Only what an effect needs is computed, just before it.

    So two recordings have the same instructions up to the first pin that differs.
    """

    def __init__(self, recording: Recording, first_register: int) -> None:
        self.words: list[int] = []
        self.pins: list[_Pin] = []
        self.registers = first_register
        self._places: dict[int, int] = {}  # the register of each symbol, by its identity
        for operation, operands in recording.effects:
            self._compute(operands)
            if operation == "pin":
                self.pins.append(_Pin(len(self.words), _bits(operands[1])))
            self._write(operation, 0, operands)
        self._write("end", 0, ())

    def _compute(self, numbers: Sequence[Number]) -> None:
        waiting = [x for x in reversed(numbers) if type(x) is Symbol]
        while waiting:
            symbol = waiting[-1]
            if symbol.operation == "input":
                self._places[id(symbol)] = symbol.operands[0]
            if id(symbol) in self._places:
                waiting.pop()
            elif missing := [
                x for x in symbol.operands if type(x) is Symbol and id(x) not in self._places
            ]:
                waiting += missing
            else:
                self._places[id(symbol)] = self.registers
                self._write(symbol.operation, self.registers, symbol.operands)
                self.registers += 1

    def _write(self, operation: str, result: int, operands: Sequence[Number]) -> None:
        if operation in _BLOCK_OPERATIONS:
            self._write_block(operands)
            operands = [len(operands)]
        code, words = CODES[operation], [0, 0, 0]
        for index, x in enumerate(operands):
            if type(x) is Symbol:
                words[index] = 8 * self._places[id(x)]
            else:
                code, words[index] = code | IMMEDIATE << index, _bits(x)
        self.words += code, 8 * result, *words

    def _write_block(self, numbers: Sequence[Number]) -> None:
        assert len(numbers) <= Register.ROW - Register.BLOCK
        symbols = [(index, x) for index, x in enumerate(numbers) if type(x) is Symbol]
        self._write("block", 0, [len(numbers), len(symbols)])
        self.words += [0 if type(x) is Symbol else _bits(x) for x in numbers]
        for index, symbol in symbols:
            self.words += 8 * (Register.BLOCK + index), 8 * self._places[id(symbol)]


def _bits(x: float) -> int:
    """Return a number as a register holds it."""
    bits: int = struct.unpack("q", struct.pack("d", x))[0] if isinstance(x, float) else int(x)
    return bits


class _Branch:
    """A recording's instructions from one of its pins on."""

    def __init__(self, assembly: _Assembly, first: int, kept: object) -> None:
        self.pins, self._kept = assembly.pins[first:], kept
        self.others: dict[int, list[_Branch]] = {}  # for each pin, the branches for other values
        start = self.pins[0].place
        reserve = CODES["reserve"] | IMMEDIATE, 0, 8 * assembly.registers, 0, 0
        after = start + INSTRUCTION_WORDS
        self.words = array("q", [*assembly.words[start:after], *reserve, *assembly.words[after:]])
        self.address = self.words.buffer_info()[0]

    def link_others(self, pin: int) -> None:
        """Let the rows that fail this pin try each of its other branches in turn."""
        self.link(pin, self.others[pin][0])
        for earlier, later in pairwise(self.others[pin]):
            earlier.link(0, later)

    def link(self, pin: int, other: "_Branch") -> None:
        """Send the rows that fail this pin on to another branch. It is one atomic store."""
        place = self.pins[pin].place - self.pins[0].place + (INSTRUCTION_WORDS if pin else 0)
        self.words[place + _LINK] = other.address


@cache
def _no_purpose() -> _Assembly:
    """Return the root of every tape: a pin that always fails, so that branches can hang from it."""
    recording = Recording()
    int(recording.input(Register.PURPOSE, -1))
    return _Assembly(recording, Register.ROW)


class Tape:
    """A tape only grows, so threads may replay it while a branch is added."""

    def __init__(self) -> None:
        self._root = _Branch(_no_purpose(), 0, None)
        self.address = self._root.address
        self.leaves = self.nbytes = 0

    def add(self, recording: Recording, first_register: int) -> bool:
        """Add a recording that began by pinning the purpose. Return whether it is new."""
        assembly = _Assembly(recording, first_register)
        with no_fork:
            branch, start = self._root, 0
            for index, pin in enumerate(assembly.pins):
                own = index - start
                assert branch.pins[own].place == pin.place, "the planner is not deterministic"
                if branch.pins[own] == pin:
                    continue
                others = branch.others.setdefault(own, [])
                known = next((other for other in others if other.pins[0] == pin), None)
                if known is None:
                    others.append(leaf := _Branch(assembly, index, recording.kept))
                    self.leaves += 1
                    self.nbytes += 8 * len(leaf.words)
                branch.link_others(own)  # known ones too, in case Ctrl-C came before their links
                if known is None:
                    return True
                branch, start = known, index
            return False
