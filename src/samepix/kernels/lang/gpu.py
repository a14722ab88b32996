"""The GPU kernel language: int32, float32 and byte pointers, for blocks of 32 by 8 threads.

A kernel writes one buffer and reads others. Their addresses, and all sizes, are in its *records*.
A stage's kernel also reads tables, as int32 *words*.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from samepix.core.dtypes import ITEMSIZE
from samepix.kernels.lang import float16
from samepix.kernels.lang.expr import (
    BOOL,
    COMPARISONS,
    F32,
    F64,
    I32,
    POINTER,
    Builder,
    Expr,
    Operand,
    Type,
    Variable,
)

BLOCK_WIDTH, BLOCK_HEIGHT = 32, 8
ENTRY = "stage"
_COMMON_SPELLINGS = {"rounded": "{0}", "min": "min({0}, {1})", "max": "max({0}, {1})"}


class BufferSpec(NamedTuple):
    name: str
    dtype: str  # as it is stored
    pages: int = 1  # without pointers, the number of bindings that it spans

    @property
    def access_bytes(self) -> int:
        return min(ITEMSIZE[self.dtype], 4)


class KernelInterface(NamedTuple):
    """What a dialect and a device need to know about a kernel, apart from its statements.

    Attributes:
        buffers: The buffer that it writes, followed by those that it reads.
        is_stage: Whether it runs a pipeline's stage rather than a network's layer. A stage has
            tables and int64 records, and each of its float operations is rounded separately.
        page_bytes: The size of a page, if a buffer may span several.
        max_registers: A limit for each thread, where the dialect can ask for one.
    """

    buffers: tuple[BufferSpec, ...]
    is_stage: bool
    page_bytes: int | None = None
    max_registers: int | None = None


class Byte(NamedTuple):
    word: Expr
    position: int  # 0 is the lowest


class KernelSource(Hashable, Protocol):
    """A kernel in no particular dialect. Equal objects must generate the same code."""

    @property
    def interface(self) -> KernelInterface: ...

    def generate(self, kernel: "Kernel") -> None:
        """Emit the kernel's statements."""


class Kernel(Builder):
    """Emits one kernel's statements. A dialect is a subclass with a table of spellings."""

    index_type = I32
    spellings: ClassVar[Mapping[str, str]]
    stage_spellings: ClassVar[Mapping[str, str]] = {}  # these take precedence in a stage

    def __init__(self, interface: KernelInterface, has_float64: bool) -> None:
        self.interface, self.buffers, self.has_float64 = interface, interface.buffers, has_float64
        overrides = self.stage_spellings if interface.is_stage else {}
        self._spellings = {**_COMMON_SPELLINGS, **self.spellings, **overrides}
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self._scopes: list[dict[str, str]] = [{}]  # for each open block, the names of `_once`
        self._names = 0
        self.thread_x, self.thread_y, self.block_x, self.block_y, self.block_z = (
            self._primitive(name, I32)
            for name in ("thread_x", "thread_y", "block_x", "block_y", "block_z")
        )

    def source(self) -> str:
        raise NotImplementedError

    def _spell(self, name: str, *operands: Expr | str | int) -> str:
        texts = [x.text if isinstance(x, Expr) else x for x in operands]
        return self._spellings[name].format(*texts)

    def _statement(self, text: str) -> None:
        self.lines.append("    " * len(self._scopes) + text)

    def _declare(self, kind: str, type: Type, text: str) -> str:
        self._names += 1
        name = f"v{self._names}"
        self._statement(self._spell(kind, self.spellings[type.element], name, text))
        return name

    def _let(self, text: str, type: Type) -> Expr:
        return Expr(self, self._declare("let", type, text), type)

    def _once(self, text: str, type: Type) -> str:
        """Return the name of a constant with this value, declaring it if none is in scope."""
        known = next((scope[text] for scope in self._scopes if text in scope), None)
        return known or self._scopes[-1].setdefault(text, self._declare("let", type, text))

    def _primitive(self, name: str, type: Type, *operands: Expr | str | int) -> Expr:
        return self._let(self._spell(name, *operands), type)

    def _unified(self, *operands: Operand) -> list[Expr]:
        types = {x.type for x in operands if isinstance(x, Expr)} or {I32}
        assert len(types) == 1, f"mixed types: {types}"
        (type,) = types
        return [x if isinstance(x, Expr) else self.constant(x, type) for x in operands]

    def constant(self, value: float, type: Type) -> Expr:
        if type == F64:
            return Expr(self, f"({float(value)!r})", type)
        if type == F32:
            return Expr(self, f"({float(np.float32(value))!r}f)", type)
        assert value == int(value), "an integer expression was given a fraction"
        return Expr(self, self._spell("integer", int(value)), type)

    def binary(self, symbol: str, a: Operand, b: Operand) -> Expr:
        if isinstance(a, Expr) and a.type == POINTER:
            return self._let(f"{a.text} + {self.index(b).text}", POINTER)
        a, b = self._unified(a, b)
        if symbol in ("<<", ">>"):
            return self._primitive(symbol, I32, a, b)
        text = f"{a.text} {symbol} {b.text}"
        if symbol in COMPARISONS:
            return self._let(text, BOOL)
        return self._primitive("rounded", F32, text) if a.type == F32 else self._let(text, a.type)

    def where(self, condition: Expr, then: Operand, otherwise: Operand, /) -> Expr:
        a, b = self._unified(then, otherwise)
        return self._primitive("where", a.type, condition, a, b)

    def minimum(self, a: Operand, b: Operand, /) -> Expr:
        a, b = self._unified(a, b)
        return self._primitive("min", I32, a, b) if a.type == I32 else super().minimum(a, b)

    def maximum(self, a: Operand, b: Operand, /) -> Expr:
        a, b = self._unified(a, b)
        return self._primitive("max", I32, a, b) if a.type == I32 else super().maximum(a, b)

    def clip(self, x: Expr, low: Operand, high: Operand, /) -> Expr:
        if x.type == I32 and isinstance(low, int) and isinstance(high, int):
            return self.maximum(self.minimum(x, high), low)  # one instruction on recent GPUs
        return super().clip(x, low, high)

    def convert(self, x: Expr, element: str) -> Expr:
        return (
            x if x.type.element == element else self._primitive(f"to {element}", Type(element), x)
        )

    def bitcast(self, x: Expr, element: str) -> Expr:
        return (
            x if x.type.element == element else self._primitive(f"as {element}", Type(element), x)
        )

    def rint(self, x: Expr, /) -> Expr:
        return self._primitive(f"rint {x.type.element}", x.type, x)

    def floor(self, x: Expr, /) -> Expr:
        return self._primitive(f"floor {x.type.element}", x.type, x)

    def fma(self, a: Expr, b: Operand, c: Operand, /) -> Expr:
        return self._primitive("fma", F32, *self._unified(a, b, c))

    def call(self, function: str, *arguments: Expr) -> Expr:
        """Call one of the GPU's own float functions, whose last bits differ between GPUs."""
        return self._primitive(function, F32, *arguments)

    def from_float16(self, bits: Expr) -> Expr:
        return float16.from_float16_bits(self, bits)

    def variable(self, initial: Expr) -> Variable:
        name = self._declare("variable", initial.type, initial.text)

        def write(value: Operand) -> None:
            self._statement(f"{name} = {self._unified(initial, value)[1].text};")

        return Variable(lambda: self._let(name, initial.type), write)

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._statement(head + " {")
        self._scopes.append({})
        yield
        self._scopes.pop()
        self._statement("}")

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._block(f"if ({condition.text})"):
            yield

    @contextmanager
    def unless(self, condition: Expr) -> Iterator[None]:
        with self._block(f"if (!{condition.text})"):
            yield

    @contextmanager
    def loop(
        self, start: Operand, stop: Operand, step: Operand = 1, unroll: bool = True
    ) -> Iterator[Expr]:
        """Loop over a range. Without ``unroll``, the compiler is told to keep the body single."""
        counter = self.variable(self.index(start))
        hint = "" if unroll else self.spellings["no unrolling"]
        with self._block(hint + self.spellings["forever"]):
            self._statement(f"if (!{(counter.value < stop).text}) {{ break; }}")
            current = counter.value
            yield current
            counter.value = current + step

    @contextmanager
    def repeat_while(self, condition: Callable[[], Expr]) -> Iterator[None]:
        with self._block(self.spellings["forever"]):
            self._statement(f"if (!{condition().text}) {{ break; }}")
            yield

    def word(self, index: Expr, offset: int = 0) -> Expr:
        """Read word ``index + offset`` of the tables. Given apart, the offset costs nothing."""
        return self._primitive("word", I32, f"{index.text} + {offset}")

    def field(self, table: Expr, index: int) -> Expr:
        """Read a word of the table that starts at word ``table``, which is a multiple of 4."""
        return Expr(self, self._once(self._spell("word", f"{table.text} + {index}"), I32), I32)

    def record(self, index: Expr, offset: int = 0) -> Expr:
        return self._primitive("record", I32, f"{index.text} + {offset}")

    def pointer(self, index: Expr, offset: int = 0) -> Expr:
        """Read an address from two words of the records, the low one first."""
        return self._primitive("pointer", POINTER, f"{index.text} + {offset}")

    def load(self, address: Expr, buffer: int = 1) -> Expr:
        """Read an element of a buffer into the low bits of an int32."""
        return self._primitive(f"load {self.buffers[buffer].access_bytes}", I32, address, buffer)

    def store(self, address: Expr, bits: Expr) -> None:
        self._statement(self._spell(f"store {self.buffers[0].access_bytes}", address, bits))

    def advance(self, address: Expr, index: Expr, stride: Expr | int) -> Expr:
        """Return ``address + index * stride``, which may only be loaded from."""
        if isinstance(stride, int):
            return address + index * stride
        return self._primitive("advance", POINTER, address, index, stride)

    def low_bits(self, address: Expr) -> Expr:
        """Return an int32 whose low byte is that of an address, to test its alignment."""
        return self._primitive("low bits", I32, address)

    def word_address(self, address: Expr) -> Expr:
        """Return the address of the aligned word that holds a byte."""
        return self._primitive("word address", POINTER, address)

    def load_word(self, address: Expr, index: int) -> Expr:
        """Read word ``index`` from an aligned address in the first buffer that is read."""
        return self._primitive("load 4", I32, address + 4 * index, 1)

    def store_words(self, address: Expr, words: Sequence[Expr]) -> None:
        """Write 1, 2 or 4 words to an address that is a multiple of their total size."""
        self._statement(self._spell(f"store {len(words)} words", address, *words))

    def byte_of(self, word: Expr, index: Expr | int) -> Expr:
        return self._primitive("byte", I32, word, index)

    def word_at(self, low: Expr, high: Expr, offset: Expr | int) -> Expr:
        """Return the 4 bytes that start 0 to 4 bytes into a pair of words."""
        return self._primitive("word at", I32, low, high, offset)

    def weighted_bytes(self, low: Expr, high: Expr, indices: int, weights: Expr) -> Expr:
        """Return the weighted sum of two of the 8 bytes in a pair of words.

        ``indices`` holds their two 4-bit indices, and ``weights`` two unsigned 16-bit weights.
        """
        return self._primitive("weighted bytes", I32, low, high, indices, weights)

    def quad_weights(self, weights: Sequence[Expr]) -> list[Expr]:
        """Return four signed 24-bit weights as the four words that `quad_sum` takes."""
        return list(weights)

    def quad_sum(self, total: Expr, quad: Sequence[Byte], weights: Sequence[Expr]) -> Expr:
        """Return ``total`` plus the weighted sum of four bytes."""
        pairs = zip(quad, weights, strict=True)
        return sum([self.byte_of(*byte) * weight for byte, weight in pairs], total)

    def shared(self, words: int) -> Callable[[Expr], Variable]:
        """Declare an array that a block's threads share. Return a function from index to cell."""
        return self._array("shared", words)

    def private(self, words: int) -> Callable[[Expr], Variable]:
        """Declare an array for each thread. Return a function from index to cell."""
        return self._array("private", words)

    def _array(self, kind: str, words: int) -> Callable[[Expr], Variable]:
        name = f"{kind}{len(self.declarations)}"
        self.declarations.append(self._spell(kind, name, words))

        def cell(index: Expr) -> Variable:
            text = f"{name}[{index.text}]"
            return Variable(
                lambda: self._let(text, I32),
                lambda value: self._statement(f"{text} = {self.index(value).text};"),
                text,
            )

        return cell

    def increment(self, cell: Variable) -> None:
        """Add 1 to a cell of a shared array, atomically. Only CUDA has this."""
        self._statement(self._spell("increment", cell.text))

    def barrier(self) -> None:
        self._statement(self.spellings["barrier"])
