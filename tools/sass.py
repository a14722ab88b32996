"""Runs sm_90 machine code (SASS) in NumPy, to count the instructions that its warps issue.

It knows the instructions that the headline kernels use, and raises for any other. All threads of
the grid advance together, those at the lowest address first. That is how a warp reconverges, and
it makes a barrier hold without further code.
"""

import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

WARP = 32
_PARAMETERS = 0x210  # where a kernel's arguments start in its bank of constants
_SHARED_BYTES, _STACK_BYTES = 48 << 10, 1 << 10
_EXITED = 1 << 30
_LINE = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@(!?U?P\w) )?([\w.]+) *(.*?) *;", re.MULTILINE)
_PREDICATE = re.compile(r"!?U?P[\dT]$")
_TESTS = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}
_TESTS |= {"EQ": np.equal, "NE": np.not_equal}
_COMBINE = {"AND": np.logical_and, "OR": np.logical_or, "XOR": np.logical_xor}
_WORD = 0xFFFFFFFF


class Instruction(NamedTuple):
    guard: str
    name: str
    flags: list[str]
    operands: list[str]

    @property
    def access_bytes(self):
        bits = [flag.lstrip("US") for flag in self.flags if re.fullmatch(r"[US]?\d+", flag)]
        return int(bits[0]) // 8 if bits else 4


class Program(NamedTuple):
    instructions: list[Instruction]
    registers: int
    stack_bytes: int


def disassemble(cubin, function):
    """Return a kernel's code, using NVIDIA's `cuobjdump` and `nvdisasm` from the PATH."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = ["cuobjdump", "--dump-sass", "--dump-resource-usage", "-fun", function, file.name]
        text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    instructions = []
    for guard, opcode, operands in _LINE.findall(text.replace(".reuse", "")):
        name, *flags = opcode.split(".")
        instructions.append(Instruction(guard or "PT", name, flags, operands.split(", ")))
    usage = re.search(rf"Function {function}:\s+REG:(\d+) STACK:(\d+)", text)
    return Program(instructions, *map(int, usage.groups()))


def _signed(x):
    return (x ^ 1 << 31) - (1 << 31)


def _lanes(word, type):
    """Split a word into integers of a type such as U8 or S16."""
    bits = int(type[1:])
    sign = (type[0] == "S") << bits - 1
    return [((word >> shift & (1 << bits) - 1) ^ sign) - sign for shift in range(0, 32, bits)]


def _as_float(x):
    return np.asarray(x).astype(np.uint32).view(np.float32)


def _as_bits(x):
    return np.asarray(x, np.float32).view(np.uint32).astype(np.int64)


def _truth_table(table, a, b, c):
    terms = [(a if i & 4 else ~a) & (b if i & 2 else ~b) & (c if i & 1 else ~c) for i in range(8)]
    return sum([term for i, term in enumerate(terms) if table >> i & 1], 0 * a)


class Grid:
    """One launch. ``memory`` is the GPU's memory as bytes, so an address is an index into it.

    Attributes:
        issued: For each instruction's index, the number of warps that reached it.
        executed: The same, but only where some thread's predicate was true.
    """

    def __init__(self, program, blocks, block_size, arguments, memory):
        self._program, self._memory = program, memory
        shape = (*blocks[::-1], *block_size[::-1])
        indices = np.indices(shape).reshape(len(shape), -1)
        names = "CTAID.Z", "CTAID.Y", "CTAID.X", "TID.Y", "TID.X"
        self._count = count = indices.shape[1]
        self._values = defaultdict(lambda: np.zeros(count, np.int64))
        self._values |= {f"SR_{name}": index for name, index in zip(names, indices, strict=True)}
        self._values |= {"PT": np.ones(count, np.int64), "UPT": np.ones(count, np.int64)}
        self._shared_start = np.arange(count) // np.prod(block_size) * _SHARED_BYTES
        self._shared = np.zeros(np.prod(blocks) * _SHARED_BYTES, np.uint8)
        self._stack = np.zeros(count * _STACK_BYTES, np.uint8)
        sizes = np.array([*block_size, 1, *blocks], np.uint32).tobytes()
        self._constants = np.frombuffer(sizes.ljust(_PARAMETERS, b"\0") + arguments, np.uint8)
        self._next = np.zeros(count, np.int64)
        self.issued, self.executed = Counter(), Counter()

    def run(self):
        while (index := int(self._next.min())) < _EXITED:
            instruction, arrived = self._program.instructions[index], self._next == index
            self._next += arrived
            active = arrived & (
                self._values[instruction.guard.lstrip("!")] != ("!" in instruction.guard)
            )
            self.issued[index] += int(arrived.reshape(-1, WARP).any(axis=1).sum())
            self.executed[index] += int(active.reshape(-1, WARP).any(axis=1).sum())
            self._lanes = slice(None) if active.all() else np.flatnonzero(active)
            if active.any():
                # An instruction on a warp's uniform registers starts with U.
                name = instruction.name.removeprefix("U").lower()
                getattr(self, f"_{name}")(instruction, *instruction.operands)
        return self

    # Operands. A value is an int64 array that holds an unsigned word for each active thread.

    def _get(self, text):
        if text[0] in "!~" or (text[0] == "-" and not text[1].isdigit()):
            value = self._get(text[1:])
            # A negated zero must carry, so it is left as 2**32.
            return {"!": 1, "~": _WORD, "-": 1 << 32}[text[0]] - value
        if text.startswith("c["):
            return self._read(self._constants, self._address(text), 4)[0]
        if re.fullmatch(r"-?(0x[0-9a-f]+|\d+)", text):
            return self._get("RZ") + (int(text, 0) & _WORD)
        return self._values[text][self._lanes].copy()

    def _int(self, instruction, text):
        value = self._get(text) & _WORD
        return value if "U32" in instruction.flags else _signed(value)

    def _float(self, text):
        if text[0] == "-":
            return -self._float(text[1:])
        return np.float32(text) if text[0].isdigit() else _as_float(self._get(text))

    def _pair(self, text):
        if text.startswith("c["):
            low, high = self._read(self._constants, self._address(text), 8)
        else:
            low, high = self._get(text), self._get(_after(text, 1))
        return low | high << 32

    def _set(self, target, *words):
        for index, word in enumerate(words):
            if target[-1] not in "ZT":
                self._values[_after(target, index)][self._lanes] = np.int64(_WORD) & word

    def _address(self, text):
        total = self._get("RZ")
        for term in text.rpartition("[")[2][:-1].split("+"):
            if term.endswith(".64"):
                total = total + self._pair(term[:-3])
            else:
                total = total + _signed(self._get(term))
        return total

    def _read(self, memory, address, nbytes):
        size = min(nbytes, 4)
        assert not (address % nbytes).any(), "a misaligned access"
        cells = memory.view(f"u{size}")
        return [cells[address // size + i].astype(np.int64) for i in range(nbytes // size)]

    def _write(self, memory, address, nbytes, source):
        size = min(nbytes, 4)
        assert not (address % nbytes).any(), "a misaligned access"
        for i in range(nbytes // size):
            memory.view(f"u{size}")[address // size + i] = self._get(_after(source, i))

    # Control and memory

    def _nop(self, instruction, *operands):
        pass

    _bar = _bssy = _bsync = _warpsync = _nop

    def _exit(self, instruction, _):
        self._next[self._lanes] = _EXITED

    def _bra(self, instruction, *operands):
        taken = self._get(operands[0] if len(operands) > 1 else "PT")
        target = int(operands[-1], 16) // 16
        self._next[self._lanes] = np.where(taken, target, self._next[self._lanes])

    def _mov(self, instruction, target, source, *mask):
        self._set(target, self._get(source))

    _s2r = _s2ur = _r2ur = _mov

    def _cs2r(self, instruction, target, source):
        self._set(target, 0, 0)

    def _ldc(self, instruction, target, source):
        nbytes = instruction.access_bytes
        self._set(target, *self._read(self._constants, self._address(source), nbytes))

    def _ldg(self, instruction, target, source):
        nbytes = instruction.access_bytes
        self._set(target, *self._read(self._memory, self._address(source), nbytes))

    def _stg(self, instruction, target, source):
        self._write(self._memory, self._address(target), instruction.access_bytes, source)

    def _lds(self, instruction, target, source):
        address = self._address(source) + self._shared_start[self._lanes]
        self._set(target, *self._read(self._shared, address, instruction.access_bytes))

    def _sts(self, instruction, target, source):
        address = self._address(target) + self._shared_start[self._lanes]
        self._write(self._shared, address, instruction.access_bytes, source)

    def _on_stack(self, text):
        return (
            self._address(text) % _STACK_BYTES + np.arange(self._count)[self._lanes] * _STACK_BYTES
        )

    def _ldl(self, instruction, target, source):
        self._set(
            target, *self._read(self._stack, self._on_stack(source), instruction.access_bytes)
        )

    def _stl(self, instruction, target, source):
        self._write(self._stack, self._on_stack(target), instruction.access_bytes, source)

    # Integers

    def _sum(self, target, operands, terms):
        """Add the terms. Predicates before the operands get the carry, and those after give one."""
        carries = [x for x in operands[:2] if _PREDICATE.match(x)]
        total = sum([*terms, *[self._get(x) for x in operands[2:] if _PREDICATE.match(x)]])
        self._set(target, total)
        for count, carry in enumerate(carries):
            self._set(carry, total >> 32 > count)

    def _iadd3(self, instruction, target, *operands):
        self._sum(target, operands, [self._get(x) for x in operands if not _PREDICATE.match(x)])

    _viadd = _iadd3

    def _lea(self, instruction, target, *operands):
        low, base, *high, shift = (self._get(x) for x in operands if not _PREDICATE.match(x))
        if "HI" in instruction.flags:
            upper = high[0] if high else _signed(low) >> 31
            low = (upper << 32 | low) >> (32 - shift)
        else:
            low = low << shift
        self._sum(target, operands, [low & _WORD, base])

    def _imad(self, instruction, target, *operands):
        a, b, c = (x for x in operands if not _PREDICATE.match(x))
        product = self._int(instruction, a) * self._int(instruction, b)
        if "WIDE" in instruction.flags or "HI" in instruction.flags:
            assert len(operands) == 3, "carries of wide products are not known"
            total = product + self._pair(c)
            self._set(target, *([total] if "WIDE" in instruction.flags else []), total >> 32)
        else:
            self._sum(target, operands, [product & _WORD, self._get(c)])

    def _idp(self, instruction, target, a, b, c):
        kind, *half, a_type, b_type = instruction.flags
        count, skipped = int(kind[0]), 2 * (half == ["HI"])
        pairs = zip(
            _lanes(self._get(a), a_type),
            _lanes(self._get(b), b_type)[skipped:][:count],
            strict=True,
        )
        self._set(target, sum([x * y for x, y in pairs], self._get(c)))

    def _iabs(self, instruction, target, a):
        self._set(target, abs(_signed(self._get(a))))

    def _shf(self, instruction, target, low, shift, high):
        flags, shift = instruction.flags, self._get(shift)
        shift = shift & 31 if "W" in flags else np.minimum(shift, 63 if "U64" in flags else 32)
        both = self._get(high) << 32 | self._get(low)
        if "L" in flags:
            both = both << shift
        elif "S32" in flags or "S64" in flags:
            both = both >> shift
        else:
            both = (both.view(np.uint64) >> shift.view(np.uint64)).view(np.int64)
        self._set(target, both >> 32 if "HI" in flags else both)

    def _lop3(self, instruction, *operands):
        *targets, a, b, c, table, _ = operands
        result = _truth_table(int(table, 0), *map(self._get, (a, b, c))) & _WORD
        for target in targets:
            self._set(target, result != 0 if _PREDICATE.match(target) else result)

    def _plop3(self, instruction, target, _, a, b, c, table, unused):
        self._set(target, _truth_table(int(table, 0), *map(self._get, (a, b, c))) & 1)

    def _prmt(self, instruction, target, low, selector, high):
        both, selector, result = self._get(high) << 32 | self._get(low), self._get(selector), 0
        for index in range(4):
            choice = selector >> 4 * index
            byte = both >> 8 * (choice & 7) & 255
            result = result | np.where(choice & 8, (byte >> 7) * 255, byte) << 8 * index
        self._set(target, result)

    def _sel(self, instruction, target, a, b, condition):
        self._set(target, np.where(self._get(condition), self._get(a), self._get(b)))

    def _isetp(self, instruction, target, _, a, b, other, low_words="PT"):
        flags = instruction.flags
        a, b = self._int(instruction, a), self._int(instruction, b)
        result = _TESTS[flags[0]](a, b)
        if "EX" in flags:  # the high words of a 64-bit comparison
            result = np.where(a == b, self._get(low_words), result)
        combine = next(_COMBINE[flag] for flag in flags if flag in _COMBINE)
        self._set(target, combine(result, self._get(other)))

    def _vimnmx(self, instruction, target, *operands):
        *terms, other, is_minimum = operands
        total = sum(map(self._get, terms)) & _WORD
        a, b = (
            total if "U32" in instruction.flags else _signed(total),
            self._int(instruction, other),
        )
        result = np.where(self._get(is_minimum), np.minimum(a, b), np.maximum(a, b))
        self._set(target, np.maximum(result, 0) if "RELU" in instruction.flags else result)

    _viaddmnmx = _vimnmx

    def _vimnmx3(self, instruction, target, *operands):
        values = np.stack([self._int(instruction, x) for x in operands[:3]])
        self._set(target, np.where(self._get(operands[3]), values.min(axis=0), values.max(axis=0)))

    def _voteu(self, instruction, target, condition):
        wanted = {"ANY": True, "ALL": False}[instruction.flags[0]]  # what decides the vote
        votes = np.zeros(self._count, bool)
        votes[self._lanes] = self._get(condition) == wanted
        self._set(target, votes.reshape(-1, WARP).any(axis=1).repeat(WARP)[self._lanes] == wanted)

    def _r2p(self, instruction, _, source, mask):
        register, _, byte = source.partition(".B")
        bits = self._get(register) >> 8 * int(byte or 0)
        for index in range(7):
            if int(mask, 0) >> index & 1:
                self._set(f"P{index}", bits >> index & 1)

    def _p2r(self, instruction, target, _, rest, mask):
        bits, mask = sum(self._get(f"P{i}") << i for i in range(7)), self._get(mask)
        self._set(target, self._get(rest) & ~mask | bits & mask)

    # Floats

    def _i2fp(self, instruction, target, source):
        self._set(target, _as_bits(self._int(instruction, source)))

    def _i2f(self, instruction, target, source):
        register, _, half = source.partition(".H")
        self._set(
            target, _as_bits(_lanes(self._get(register), instruction.flags[0])[int(half or 0)])
        )

    def _f2i(self, instruction, target, source):
        assert "TRUNC" in instruction.flags
        self._set(target, self._float(source).astype(np.int64))

    def _hfma2(self, instruction, target, a, b, high, low):
        assert (a, b) == ("-RZ", "RZ"), "only the compiler's way to load a constant is known"
        self._set(target, int(np.float16([float(low), float(high)]).view(np.uint32)[0]))

    def _fadd(self, instruction, target, a, b):
        self._set(target, _as_bits(self._float(a) + self._float(b)))

    def _fmul(self, instruction, target, a, b):
        self._set(target, _as_bits(self._float(a) * self._float(b)))


def _after(register, count):
    """Return the name of the register ``count`` places after this one."""
    match = re.fullmatch(r"(U?R)(\d+)", register)
    return f"{match[1]}{int(match[2]) + count}" if match else register
