"""The arguments of a stage's GPU kernel, and how it loads and stores one pixel.

The words are a copy of a table store, which holds each job's fields too. A launch adds one
record for each image. Strides and channel order are among the fields, so RGB, BGR, gray and
rotated photos share one kernel.
"""

from collections.abc import Callable, Sequence
from itertools import count

from samepix.kernels import pixel
from samepix.kernels.bind.job import FIELDS
from samepix.kernels.bind.variant import Variant
from samepix.kernels.lang.expr import Expr
from samepix.kernels.lang.gpu import BLOCK_WIDTH, Kernel
from samepix.kernels.pixel import Channels

# A record is these int64 values. The first is the index of the word at which the fields start.
NUMBERS, POINTERS = ("fields", "slice"), ("plane_0", "plane_1", "plane_2", "target")
RECORD = (*NUMBERS, *POINTERS)


class GpuKernelContext:
    """One image's job. All its numbers are read here, and the compiler drops the unused ones."""

    def __init__(self, k: Kernel, variant: Variant) -> None:
        self.k, self.variant = k, variant
        record = k.block_z * (2 * len(RECORD))
        self._values = {
            name: (k.record if name in NUMBERS else k.pointer)(record + 2 * index)
            for index, name in enumerate(RECORD)
        }
        self._values |= {name: k.word(self["fields"] + i) for i, name in enumerate(FIELDS)}
        self._channels = [self["plane_0"] + self[f"channel_{c}"] for c in range(variant.channels)]
        constants, places = self.section("constants"), count()
        self._color, self._finish = (
            pixel.program(k, codes, lambda: k.word(constants + next(places)))
            for codes in (variant.load_color, variant.store_steps)
        )

    def __getitem__(self, name: str) -> Expr:
        return self._values[name]

    def section(self, name: str) -> Expr:
        """Return the index of the first word of one of the job's arrays."""
        return self[name] >> 2

    def content_row(self, canvas_row: Expr) -> Expr:
        """Return the row of the unpadded image that is nearest to a row of the canvas."""
        return self.k.clip(canvas_row - self["top"], 0, self["rows"] - 1)

    def content_column(self, canvas_column: Expr) -> Expr:
        return self.k.clip(canvas_column - self["left"], 0, self["columns"] - 1)

    def touches_content(self, top: Expr, rows: int, left: Expr) -> Expr:
        """Return whether a tile of the canvas holds anything but padding."""
        has_rows = (top + rows > self["top"]) & (top < self["top"] + self["rows"])
        return (
            has_rows & (left + BLOCK_WIDTH > self["left"]) & (left < self["left"] + self["columns"])
        )

    def taps(self, axis: str, output: Expr) -> Callable[[Expr | int], Expr]:
        """Return a reader of one output's entries in the ``row`` or ``column`` tap table."""
        cell, pitch = self.section(f"{axis}_table") + output, self[f"{axis}_pitch"] >> 2
        return lambda row: self.k.word(cell + pitch * row)

    def row(self, y: Expr, z: Expr | None = None) -> Callable[[Expr], Channels]:
        """Return source row ``y`` as a function from a column to its pixel."""
        k, dtype = self.k, self.variant.source_dtype
        # Offsets are summed in 32 bits, and added to a pointer last.
        first = y * self["source_y"] + (self["slice"] if z is None else z) * self["source_z"]
        if self.variant.yuv:
            chroma_y = (y + self["phase_y"]) >> self["shift_y"]
            u, v = chroma_y * self["u_y"], chroma_y * self["v_y"]

        def at(x: Expr) -> Channels:
            offset = first + x * self["source_x"]
            if self.variant.yuv:
                chroma_x = (x + self["phase_x"]) >> self["shift_x"]
                offsets = offset, u + chroma_x * self["u_x"], v + chroma_x * self["v_x"]
                addresses = [self[f"plane_{i}"] + place for i, place in enumerate(offsets)]
            else:
                addresses = [start + offset for start in self._channels]
            loaded = [k.load(address) for address in addresses]
            return self._color([pixel.from_bits(k, bits, dtype) for bits in loaded])

        return at

    def write(
        self, y: Expr, x: Expr, compute: Callable[[], Channels], z: Expr | None = None
    ) -> None:
        """Store canvas pixel (y, x): the fill in the padding, and ``compute()`` elsewhere."""
        k = self.k
        cells = [k.variable(self[f"fill_{c}"]) for c in range(self.variant.target_channels)]
        row, column = y - self["top"], x - self["left"]
        with k.when((row >= 0) & (row < self["rows"]) & (column >= 0) & (column < self["columns"])):
            for cell, bits in zip(cells, self._bits(compute()), strict=True):
                cell.value = bits

        def put(offset: Expr) -> None:
            address = self["target"] + offset
            for channel, cell in enumerate(cells):
                k.store(address + self["target_c"] * channel, cell.value)

        if self.variant.blocked:
            first = self._in_blocks("row", y, "target_y") + self._in_blocks("column", x, "target_x")
            with k.loop(0, self["copies"]) as copy:
                put(first + copy * self["target_copy"])
        else:
            slice_offset = (self["slice"] if z is None else z) * self["target_z"]
            put(slice_offset + y * self["target_y"] + x * self["target_x"])

    def _in_blocks(self, axis: str, index: Expr, stride: str) -> Expr:
        entry = self.section(f"{axis}_blocks") + 2 * index
        return self.k.word(entry) * self["target_block"] + self.k.word(entry + 1) * self[stride]

    def _bits(self, values: Channels) -> Sequence[Expr]:
        k, values = self.k, self._finish(values)
        if not self.variant.mapped:
            return [pixel.to_bits(k, value, self.variant.target_dtype) for value in values]
        table = self.section("byte_table")
        return [k.word(table + 256 * channel + value) for channel, value in enumerate(values)]
