"""How a stage's GPU kernel stores its results: a group of a row's pixels for each thread."""

from collections.abc import Callable, Sequence

from samepix.core.dtypes import ITEMSIZE
from samepix.kernels import pixel
from samepix.kernels.gpu.context import GpuKernelContext
from samepix.kernels.lang.expr import I32, Expr, Variable
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH, Kernel
from samepix.kernels.pixel import Channels

GROUP = 4  # so that a channel of float32 is one 16-byte store, and one of bytes is a whole word
GROUP_ROWS = GROUP * BLOCK_HEIGHT  # that a block's threads cover at once, in a tile of BLOCK_WIDTH

Cells = list[list[Variable]]  # by pixel of the group, and then by channel


class GroupStore:
    """Stores groups of ``size`` pixels, which are ``spacing`` columns apart.

    Attributes:
        row: The thread's row in a tile that is ``width`` pixels wide.
        column: The column of its group's first pixel in that tile.
    """

    def __init__(self, ctx: GpuKernelContext, size: int = GROUP, width: int = BLOCK_WIDTH) -> None:
        self._ctx, self._k, self.size = ctx, ctx.k, size
        k, across = ctx.k, width // size
        # A group may straddle two blocks of the target, so its pixels are stored singly there.
        # Then it is neighbouring threads that should write neighbouring pixels.
        self.spacing = across if ctx.variant.blocked else 1
        self.row = k.thread_y * (BLOCK_WIDTH // across) + (k.thread_x >> (across.bit_length() - 1))
        self.column = (k.thread_x & (across - 1)) * (1 if ctx.variant.blocked else size)

    def columns(self, first: Expr) -> list[Expr]:
        return [first + index * self.spacing for index in range(self.size)]

    def write(
        self, y: Expr, x: Expr, compute: Callable[[], Sequence[Channels]], z: Expr | None = None
    ) -> None:
        """Store the group at canvas pixel (y, x), which is ``compute()`` outside the padding."""
        ctx, k = self._ctx, self._k
        fills = [ctx[f"fill_{channel}"] for channel in range(ctx.variant.target_channels)]
        cells = [[*map(k.variable, fills)] for _ in range(self.size)]
        columns = self.columns(x - ctx["left"])
        with k.when(ctx.touches_content(y, 1, x, (self.size - 1) * self.spacing + 1)):
            _assign(cells, [self._bits(values) for values in compute()])
            with k.when((columns[0] < 0) | (columns[-1] >= ctx["columns"])):
                for own, column in zip(cells, columns, strict=True):
                    with k.when((column < 0) | (column >= ctx["columns"])):
                        _assign([own], [fills])
        self._store(y, x, z, cells)

    def write_unpadded(self, y: Expr, x: Expr, group: Sequence[Channels]) -> None:
        """Store a group of a canvas that has no padding."""
        cells = [[*map(self._k.variable, self._bits(values))] for values in group]
        self._store(y, x, None, cells)

    def _bits(self, values: Channels) -> Sequence[Expr]:
        ctx, k, values = self._ctx, self._k, self._ctx.finish(values)
        if not ctx.variant.mapped:
            return [pixel.to_bits(k, value, ctx.variant.target_dtype) for value in values]
        table = ctx.section("byte_table")
        return [k.word(table + value, 256 * channel) for channel, value in enumerate(values)]

    def _store(self, y: Expr, x: Expr, z: Expr | None, cells: Cells) -> None:
        ctx, k = self._ctx, self._k
        if ctx.variant.blocked:
            self._store_in_blocks(y, x, cells)
            return
        row = (ctx["slice"] if z is None else z) * ctx["target_z"] + y * ctx["target_y"]

        def store_pixel(column: Expr, own: Sequence[Variable]) -> None:
            self._store_pixel(row + column * ctx["target_x"], own)

        if self.size != GROUP:
            self._for_each_pixel(x, cells, store_pixel)
            return
        itemsize, channels = ITEMSIZE[ctx.variant.target_dtype], len(cells[0])
        is_flipped = ctx["target_x"] < 0
        stride = k.maximum(ctx["target_x"], 0 - ctx["target_x"])
        address = ctx["target"] + (row + k.where(is_flipped, x + (GROUP - 1), x) * ctx["target_x"])
        is_dense, misalignment = stride.equals(itemsize), k.low_bits(address)
        if channels > 1:
            is_interleaved = stride.equals(channels * itemsize) & ctx["target_c"].equals(itemsize)
            is_dense |= is_interleaved
            misalignment |= k.where(is_interleaved, 0, ctx["target_c"])
        is_aligned = (misalignment & (GROUP * itemsize - 1)).equals(0)
        in_vectors = is_dense & is_aligned & (x + GROUP <= ctx["canvas_columns"])
        with k.when(in_vectors):
            with k.when(is_flipped):
                _assign(cells, values_of(cells[::-1]))
            with k.when(stride.equals(itemsize)):
                for channel, plane in enumerate(zip(*cells, strict=True)):
                    self._store_vector(address + channel * ctx["target_c"], plane)
            if channels > 1:
                with k.when(is_interleaved):
                    values = [cell for own in cells for cell in own]
                    for first in range(0, len(values), GROUP):
                        self._store_vector(
                            address + first * itemsize, values[first : first + GROUP]
                        )
        with k.unless(in_vectors):
            self._for_each_pixel(x, cells, store_pixel)

    def _store_vector(self, address: Expr, cells: Sequence[Variable]) -> None:
        bits = 8 * ITEMSIZE[self._ctx.variant.target_dtype]
        values, per_word = [cell.value for cell in cells], 32 // bits
        words = [
            pixel.packed_word(values[first : first + per_word], bits)
            for first in range(0, GROUP, per_word)
        ]
        self._k.store_words(address, words)

    def _store_pixel(self, offset: Expr, own: Sequence[Variable]) -> None:
        ctx = self._ctx
        for channel, cell in enumerate(own):
            self._k.store(ctx["target"] + (offset + ctx["target_c"] * channel), cell.value)

    def _for_each_pixel(
        self, x: Expr, cells: Cells, store: Callable[[Expr, Sequence[Variable]], None]
    ) -> None:
        end = self._k.minimum(x + self.size * self.spacing, self._ctx["canvas_columns"])
        with self._k.loop(x, end, self.spacing, unroll=False) as column:
            store(column, cells[0])
            shift_down(cells)

    def _store_in_blocks(self, y: Expr, x: Expr, cells: Cells) -> None:
        ctx, k = self._ctx, self._k

        def offset(axis: str, index: Expr, stride: str) -> Expr:
            entry = ctx.section(f"{axis}_blocks") + 2 * index
            return k.word(entry) * ctx["target_block"] + k.word(entry + 1) * ctx[stride]

        def store_copies(column: Expr, own: Sequence[Variable]) -> None:
            first = row + offset("column", column, "target_x")
            with k.loop(0, ctx["copies"], unroll=False) as copy:
                self._store_pixel(first + copy * ctx["target_copy"], own)

        row = offset("row", y, "target_y")
        self._for_each_pixel(x, cells, store_copies)


def zero_cells(k: Kernel, pixels: int, channels: int) -> Cells:
    return [[k.variable(k.constant(0, I32)) for _ in range(channels)] for _ in range(pixels)]


def shift_down(cells: Cells) -> None:
    """Move each pixel's values to the previous pixel, since a loop cannot index registers."""
    _assign(cells[:-1], values_of(cells[1:]))


def _assign(cells: Cells, group: Sequence[Channels]) -> None:
    for own, values in zip(cells, group, strict=True):
        for cell, value in zip(own, values, strict=True):
            cell.value = value


def values_of(cells: Cells) -> list[Channels]:
    return [[cell.value for cell in own] for own in cells]
