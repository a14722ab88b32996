"""The IR builder of the JPEG decoder: records, subroutines and a few integer operations."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from samepix.kernels.jpeg.layout import DecodeStatus
from samepix.kernels.lang.expr import BOOL, I64, POINTER, Expr, Operand, Type, Variable
from samepix.kernels.lang.llvm import type_name, typed
from samepix.kernels.lang.vectors import VectorFunction

_UNSIGNED = (ctypes.c_uint8, ctypes.c_uint16)


class Routine(VectorFunction):
    """A function of the decoder. Scalar arithmetic is done in int64."""

    def invoke(self, name: str, *arguments: Operand, convention: str = "") -> None:
        """Call another function of this module."""
        listed = ", ".join(typed(self.index(argument)) for argument in arguments)
        self.perform(f"call {convention} void @{name}({listed})")

    def leave(self) -> None:
        self.perform(f"ret void\n{self._fresh('unreachable')}:")

    def give_up_if(self, condition: Expr, job: "Record") -> None:
        """Mark the job as irregular, and return."""
        with self.when(condition, rarely=True):
            job["status"] = DecodeStatus.IRREGULAR
            self.leave()

    @contextmanager
    def if_else(self, condition: Expr) -> Iterator[Callable[[], None]]:
        """Open the branch for a true condition. Calling the result opens the other branch."""
        then, otherwise, end = self._fresh("then"), self._fresh("else"), self._fresh("end")
        self.perform(f"br {typed(condition)}, label %{then}, label %{otherwise}\n{then}:")
        yield lambda: self.perform(f"br label %{end}\n{otherwise}:")
        self.perform(f"br label %{end}\n{end}:")

    def counter(self, initial: Operand = 0) -> Variable:
        """Return an int64 variable."""
        return self.variable(self.index(initial))

    def fetch_add(self, address: Expr, amount: int) -> Expr:
        """Add to an int64 atomically, and return its previous value."""
        return self.emit(f"atomicrmw add {typed(address)}, i64 {amount} monotonic", I64)

    def shift_right(self, x: Expr, count: Operand) -> Expr:
        """Shift in zeros, where ``>>`` repeats the sign."""
        x, count = self._unified(x, count)
        return self.emit(f"lshr {typed(x)}, {count.text}", x.type)

    def trailing_zeros(self, x: Expr) -> Expr:
        """Count the trailing zeros of an int64 that is not zero."""
        return self.call("llvm.cttz.i64", I64, x, self.constant(1, BOOL))

    def load_big_endian(self, address: Expr) -> Expr:
        return self.generic("bswap", self.load(address, I64))

    def load_byte(self, address: Expr) -> Expr:
        return self.zero_extend(self.load(address, Type("i8")), "i64")

    def lane_bits(self, condition: Expr) -> Expr:
        """Return a vector of conditions as the low bits of an int64."""
        bits = Type(f"i{condition.type.lanes}")
        packed = self.emit(f"bitcast {typed(condition)} to {type_name(bits)}", bits)
        return self.zero_extend(packed, "i64")

    def reduce(self, operation: str, x: Expr) -> Expr:
        name = f"llvm.vector.reduce.{operation}.v{x.type.lanes}{x.type.element}"
        return self.call(name, Type(x.type.element), x)

    def fill(self, address: Expr, byte: int, nbytes: Operand) -> None:
        value, volatile = self.constant(byte, Type("i8")), self.constant(0, BOOL)
        self.call("llvm.memset.p0.i64", None, address, value, self.index(nbytes), volatile)

    def in_quad_order(self, parts: Sequence[Expr]) -> list[Expr]:
        """Undo the order that interleaving leaves: return the first quad of each, then the next."""
        parts = [self.bitcast(part, "i64") for part in parts]
        count = 2 * self.quads
        order = [
            part * count + 2 * quad + half
            for quad in range(self.quads)
            for part in range(len(parts))
            for half in range(2)
        ]
        return [self.shuffle(parts, order[i : i + count]) for i in range(0, len(order), count)]


class Record:
    """A ctypes structure or array at an address, whose members generated code reads and writes.

    Indexing gives an integer member as an int64, and a pointer as a pointer.
    """

    def __init__(self, f: Routine, layout: Any, address: Expr) -> None:
        self._f, self._layout, self.address = f, layout, address

    def part(self, key: str | Operand) -> "Record":
        """Return a structure's field or an array's item."""
        if isinstance(key, str):
            offset = getattr(self._layout, key).offset
            return Record(self._f, _fields(self._layout)[key], self.address + offset)
        item = self._layout._type_
        return Record(self._f, item, self.address + key * ctypes.sizeof(item))

    def follow(self, field: str, layout: Any, index: Operand = 0) -> "Record":
        """Return one of the records that a pointer field points to."""
        return Record(self._f, layout, self[field] + index * ctypes.sizeof(layout))

    @property
    def _type(self) -> Type:
        is_pointer = self._layout in (ctypes.c_void_p, ctypes.c_char_p)
        return POINTER if is_pointer else Type(f"i{8 * ctypes.sizeof(self._layout)}")

    def __getitem__(self, key: str | Operand) -> Expr:
        f, member = self._f, self.part(key)
        value = f.load(member.address, member._type)  # noqa: SLF001
        if value.type == POINTER:
            return value
        return (f.zero_extend if member._layout in _UNSIGNED else f.convert)(value, "i64")  # noqa: SLF001

    def __setitem__(self, key: str | Operand, value: Operand) -> None:
        f, member = self._f, self.part(key)
        number = f.index(value)
        if member._type != POINTER:  # noqa: SLF001
            number = f.convert(number, member._type.element)  # noqa: SLF001
        f.store(member.address, number)


@cache
def _fields(layout: Any) -> dict[str, Any]:
    return dict(layout._fields_)
