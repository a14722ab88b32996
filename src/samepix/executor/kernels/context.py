"""The arguments of a network's kernel, and how it loads tensors and stores its result."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from samepix.core.dtypes import ITEMSIZE
from samepix.executor.kernels.functions import FUNCTIONS, cast
from samepix.executor.tensors import FLOATS
from samepix.kernels.lang import float16
from samepix.kernels.lang.expr import Expr
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH, Kernel

THREADS = BLOCK_WIDTH * BLOCK_HEIGHT
Point = Sequence[Expr]
Layout = tuple[tuple[str, int], ...]  # each field's name and length


class Instruction(NamedTuple):
    function: str  # one of FUNCTIONS, or core, read, number or cast
    dtype: str
    arguments: tuple[int, ...]  # earlier instructions; for read and number, which one


class NetworkKernelContext:
    """Reads the records. Sizes are fields, and an operand's field has its offset and strides."""

    def __init__(
        self, k: Kernel, layout: Layout, program: Sequence[Instruction], shared: bool
    ) -> None:
        self.k, self._program = k, program
        self._slots = {operand.name: index for index, operand in enumerate(k.buffers)}
        # The first field is the grid's width, or for shared launches, the words per run.
        stride = k.record(k.index(2 * len(k.buffers)))
        first = k.block_y * stride if shared else k.index(0)
        self._starts = [k.pointer(first + 2 * index) for index in range(len(k.buffers))]
        indices = count(2 * len(k.buffers))
        self._fields = {
            name: [k.record(first + next(indices)) for _ in range(length)]
            for name, length in layout
        }
        self._table = first + next(indices)
        self.block = k.block_x if shared else k.block_y * stride + k.block_x
        self.thread = k.thread_y * BLOCK_WIDTH + k.thread_x

    def __getitem__(self, name: str) -> list[Expr]:
        return self._fields[name]

    def table(self, index: Expr) -> Expr:
        return self.k.record(index + self._table)

    def is_float(self, name: str) -> bool:
        return self.k.buffers[self._slots[name]].dtype in FLOATS

    def product(self, lengths: Point) -> Expr:
        total = self.k.index(1)
        for length in lengths:
            total = total * length
        return total

    def unravel(self, index: Expr, lengths: Point) -> list[Expr]:
        """Convert an index to coordinates. Past the end, the first one is too large."""
        point = []
        for length in reversed(lengths[1:]):
            rest = index.trunc_div(length)
            point.append(index - rest * length)
            index = rest
        return [index, *reversed(point)] if lengths else []

    def dot(self, point: Point, strides: Point) -> Expr:
        return sum((x * s for x, s in zip(point, strides, strict=True)), self.k.index(0))

    def index_of(self, name: str, point: Point) -> Expr:
        """Return the index of an element. Omitted trailing coordinates are 0."""
        offset, *strides = self[name]
        return offset + self.dot(point, strides[: len(point)])

    def load(self, name: str, position: Expr, wanted: Expr | None = None) -> Expr:
        """Load an element. If it is not ``wanted``, return 0 without using ``position``."""
        k, slot = self.k, self._slots[name]
        dtype = k.buffers[slot].dtype
        position = position if wanted is None else k.where(wanted, position, 0)
        bits = k.load(self._starts[slot] + position * ITEMSIZE[dtype], slot)
        bits = bits if wanted is None else k.where(wanted, bits, 0)
        if dtype == "float16":
            return k.from_float16(bits)
        return k.bitcast(bits, "f32") if dtype == "float32" else bits

    def select(self, index: Expr, options: Sequence[Expr]) -> Expr:
        """Return ``options[index]``, so that a loop can pick among values kept in registers."""
        value = options[0]
        for position, option in enumerate(options[1:], 1):
            value = self.k.where(index.equals(position), option, value)
        return value

    def finish(self, point: Point, core: Expr | None = None) -> None:
        """Run the fused elementwise program on a core's result, and store the outcome."""
        values: list[Expr] = []
        for function, dtype, arguments in self._program:
            if function == "core":
                assert core is not None
                value = core
            elif function == "read":
                name = f"read {arguments[0]}"
                value = self.load(name, self.index_of(name, point))
            elif function == "number":
                element = "f32" if dtype in FLOATS else "i32"
                value = self.k.bitcast(self["numbers"][arguments[0]], element)
            elif function == "cast":
                value = cast(self.k, values[arguments[0]], dtype)
            else:
                value = FUNCTIONS[function](self.k, *[values[index] for index in arguments])
            values.append(value & 0xFF if dtype == "uint8" else value)
        self._store(self.index_of("target", point), values[-1])

    def _store(self, position: Expr, value: Expr) -> None:
        k, dtype = self.k, self.k.buffers[0].dtype
        address = self._starts[0] + position * ITEMSIZE[dtype]
        bits = float16.to_float16_bits(k, value) if dtype == "float16" else k.bitcast(value, "i32")
        k.store(address, bits)
        if dtype == "int64":
            k.store(address + 4, bits >> 31)
