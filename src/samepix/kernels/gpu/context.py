"""The arguments of a stage's GPU kernel, and how it loads pixels.

The words are a copy of a table store, which holds each job's fields too. A launch adds one
record for each layer of its grid. Strides and channel order are among the fields, so RGB, BGR, gray
and rotated photos can share one launch. Those that all its images share may be constants instead.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise

from samepix.core.geometry import ceil_div
from samepix.kernels import pixel
from samepix.kernels.bind.job import FIELDS
from samepix.kernels.bind.variant import Variant
from samepix.kernels.lang.expr import I32, Expr, Operand
from samepix.kernels.lang.gpu import BLOCK_WIDTH, Kernel
from samepix.kernels.pixel import Channels

# A record is these int64 values. The first is the index of the word at which the fields start. The
# high word of the second is the position of the layer's first block, as two 16-bit numbers.
NUMBERS, POINTERS = ("fields", "slice"), ("plane_0", "plane_1", "plane_2", "target")
RECORD = (*NUMBERS, *POINTERS)
# Fields are loaded four at a time, so those that are used together come first, in fours.
_GROUPED_FIELDS = (
    *("rows", "columns", "top", "left"),
    *("canvas_rows", "canvas_columns", "byte_table", "constants"),
    *("target_z", "target_y", "target_x", "target_c"),
    *("fill_0", "fill_1", "fill_2", "fill_3"),
    *("source_z", "source_y", "source_x", "height"),
    *("channel_0", "channel_1", "channel_2", "channel_3"),
    *("u_y", "u_x", "v_y", "v_x"),
    *("phase_y", "phase_x", "shift_y", "shift_x"),
    *("row_table", "row_pitch", "row_bits", "row_taps"),
    *("column_table", "column_pitch", "column_bits", "width"),
)
GPU_FIELDS = tuple(dict.fromkeys((*_GROUPED_FIELDS, *FIELDS)))


class GpuKernelContext:
    """One image's job. A number is loaded where it is used, so it need not stay in a register.

    Attributes:
        known: The fields that are constants of the kernel.
    """

    def __init__(self, k: Kernel, variant: Variant, known: Mapping[str, int]) -> None:
        self.k, self.variant, self.known = k, variant, known
        record = k.block_z * (2 * len(RECORD))
        self._record = {
            name: (k.record if name in NUMBERS else k.pointer)(record, 2 * index)
            for index, name in enumerate(RECORD)
        }
        self._zero, self._fields = k.record(record, 1), self._record["fields"]
        origin = k.record(record, 2 * RECORD.index("slice") + 1)
        self.block_x = k.block_x + (origin & 0xFFFF)
        self.block_y = k.block_y + ((origin >> 16) & 0xFFFF)
        constants = self.section("constants")

        def constant_at(index: Operand) -> Expr:
            return (
                k.field(constants, index) if isinstance(index, int) else k.word(constants + index)
            )

        self._color = pixel.program(k, variant.load_color, constant_at)
        self.finish = pixel.program(k, variant.store_steps, constant_at, variant.load_color)

    def __getitem__(self, name: str) -> Expr:
        if name in self._record:
            return self._record[name]
        if name in self.known:
            return self.k.index(self.known[name])
        return self.k.field(self._fields, GPU_FIELDS.index(name))

    @contextmanager
    def loop(self, start: Expr, stop: Expr, step: int = 1) -> Iterator[Expr]:
        """Loop over a range. The fields that the body uses are loaded anew, as by `unhoisted`."""
        with self.k.loop(start, stop, step, unroll=False) as counter:
            outer, self._fields = self._fields, self.unhoisted(self._record["fields"], counter)
            yield counter
            self._fields = outer

    def unhoisted(self, value: Expr, counter: Expr) -> Expr:
        """Return ``value``, which the compiler now believes to change with a loop's counter.

        Otherwise it computes all that derives from the value before the loop, even for branches
        that are never taken, and needs twice as many registers.
        """
        return value | (counter & self._zero)

    def section(self, name: str) -> Expr:
        """Return the index of the first word of one of the job's arrays."""
        return self[name] >> 2

    def content_row(self, canvas_row: Expr) -> Expr:
        """Return the row of the unpadded image that is nearest to a row of the canvas."""
        return self.k.clip(canvas_row - self["top"], 0, self["rows"] - 1)

    def content_column(self, canvas_column: Expr) -> Expr:
        return self.k.clip(canvas_column - self["left"], 0, self["columns"] - 1)

    def touches_content(self, top: Expr, rows: int, left: Expr, columns: int = BLOCK_WIDTH) -> Expr:
        """Return whether a rectangle of the canvas holds anything but padding."""
        has_rows = (top + rows > self["top"]) & (top < self["top"] + self["rows"])
        return has_rows & (left + columns > self["left"]) & (left < self["left"] + self["columns"])

    def taps(self, axis: str, output: Expr) -> Callable[[Expr | int], Expr]:
        """Return a reader of one output's entries in the ``row`` or ``column`` tap table."""
        cell, pitch = self.section(f"{axis}_table") + output, self[f"{axis}_pitch"] >> 2
        return lambda row: self.k.word(cell + pitch * row)

    @property
    def channel_offsets(self) -> list[int] | None:
        """Each channel's offset within its pixel, if the kernel knows them and the pixel's size."""
        names = [f"channel_{index}" for index in range(self.variant.channels)]
        is_known = self.known.keys() >= {"source_x", *names}
        return [self.known[name] for name in names] if is_known else None

    def row_address(self, y: Expr, z: Expr | None = None) -> Expr:
        offset = y * self["source_y"] + (self["slice"] if z is None else z) * self["source_z"]
        return self["plane_0"] + offset

    def row(self, y: Expr, z: Expr | None = None) -> Callable[[Expr], Channels]:
        """Return source row ``y`` as a function from a column to its pixel, for any strides."""
        k, variant, first = self.k, self.variant, self.row_address(y, z)
        if variant.yuv:
            chroma_y = (y + self["phase_y"]) >> self["shift_y"]
            u, v = (self[f"plane_{i}"] + chroma_y * self[f"{c}_y"] for i, c in enumerate("uv", 1))

        def advance(address: Expr, x: Expr, stride: str) -> Expr:
            return k.advance(address, x, self.known.get(stride) or self[stride])

        def at(x: Expr) -> Channels:
            own = advance(first, x, "source_x")
            if variant.yuv:
                chroma_x = (x + self["phase_x"]) >> self["shift_x"]
                chroma = advance(u, chroma_x, "u_x"), advance(v, chroma_x, "v_x")
                addresses = [own, *chroma]
            else:
                addresses = [own + self[f"channel_{index}"] for index in range(variant.channels)]
            return self._color(
                [pixel.from_bits(k, k.load(address), variant.source_dtype) for address in addresses]
            )

        return at

    def words_at(self, address: Expr, nbytes: int) -> list[Expr]:
        """Return the ``nbytes`` at any address, loaded as whole aligned words.

        A word is loaded only if it holds one of those bytes, so it is never in another page.
        """
        k, first, count = self.k, self.k.word_address(address), ceil_div(nbytes, 4)
        words, offset = [k.load_word(first, i) for i in range(count)], k.low_bits(address) & 3
        last = k.variable(k.constant(0, I32))
        with k.when(offset > 4 * count - nbytes):
            last.value = k.load_word(first, count)
        return [k.word_at(low, high, offset) for low, high in pairwise([*words, last.value])]


def loads_plain_bytes(variant: Variant) -> bool:
    """Return whether the core works on the source's bytes as they are, and so can load words."""
    return variant.source_dtype == "uint8" and not (variant.yuv or variant.load_color)
