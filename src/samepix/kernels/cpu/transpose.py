"""Reads a rotated source, whose rows run down its memory, by transposing blocks of rows.

A block takes a few pixels from each row in memory. Its rows are kept in scratch memory, where
a pixel's size is a power of two and they are read like the rows of any upright image.
"""

from samepix.core.dtypes import ITEMSIZE
from samepix.core.geometry import ceil_div
from samepix.kernels.cpu.context import CACHE_LINE, Fetch, KernelContext, KernelKey
from samepix.kernels.lang.expr import I64, Expr, Type
from samepix.kernels.lang.vectors import QUAD

_HELPER = "transpose_block"
_BLOCK_ROWS = 16  # more would be written to lines that have left the cache
_TAG_WORDS = 3  # a block's first row and first column, and its slice's offset
_OVERREAD_PIXELS = 32
_COLUMNS_AHEAD = 32  # for prefetching


def upright(fetch: Fetch) -> Fetch:
    """Return the layout of the rows that are read: a block's, if the source is rotated."""
    if fetch.direction != "down":
        return fetch
    return fetch._replace(step=1 << (fetch.step - 1).bit_length(), direction="right")


def _pixel_bytes(key: KernelKey) -> int:
    return upright(key.fetch).step * ITEMSIZE[key.variant.source_dtype]


def _planes(key: KernelKey) -> int:
    return key.variant.channels if key.fetch.kind == "planar" else 1


def scratch(fields: dict[str, int], key: KernelKey) -> dict[str, int]:
    if key.fetch.direction != "down":
        return {}
    row_bytes = (fields["width"] + _OVERREAD_PIXELS) * _pixel_bytes(key)
    fields["block_pitch"] = pitch = (ceil_div(row_bytes, CACHE_LINE) | 1) * CACHE_LINE
    return {"block_tag": 8 * _TAG_WORDS, "block_rows": _planes(key) * _BLOCK_ROWS * pitch}


def prepare(f: KernelContext) -> None:
    """Define the function that transposes, and mark the block as empty."""
    if f.key.fetch.direction == "down":
        _Transposer(KernelContext(f.module, _HELPER, f.isa, f.key, extra=4)).define()
        f.store(f.scratch("block_tag"), f.constant(-1, Type("i64", _TAG_WORDS)))


def block_row(f: KernelContext, y: Expr, columns: tuple[Expr, Expr], offset: Expr) -> list[Expr]:
    """Return the address of row ``y`` in each plane of the block, valid until the next call."""
    row = f.where(f["source_y"] < 0, f["height"] - 1 - y, y)  # in the order of memory
    first = row & -_BLOCK_ROWS
    tag = f.scratch("block_tag")
    wanted = f.from_lanes([first, columns[0], offset])
    changes = [f.load(tag + 8 * word, I64) ^ f.lane(wanted, word) for word in range(_TAG_WORDS)]
    with f.when((changes[0] | changes[1] | changes[2]).differs(0)):
        f.call_helper(_HELPER, first, *columns, offset)
        f.store(tag, wanted)
    return [_line(f, row, plane) for plane in range(_planes(f.key))]


def _line(f: KernelContext, row: Expr, plane: Expr | int) -> Expr:
    index = (row & (_BLOCK_ROWS - 1)) + plane * _BLOCK_ROWS
    return f.scratch("block_rows") + index * f["block_pitch"]


class _Transposer:
    """Fills a block by tiles. A tile is one quad from each of several rows in memory."""

    def __init__(self, f: KernelContext) -> None:
        self.f = f
        self.itemsize = ITEMSIZE[f.variant.source_dtype]
        self.source_bytes, self.pixel_bytes = f.key.fetch.step * self.itemsize, _pixel_bytes(f.key)
        self.tile_rows = QUAD // self.pixel_bytes
        self.tile_columns = self.tile_rows * f.quads

    def define(self) -> None:
        f = self.f
        first, start, end, offset = f.extra
        last = f.minimum(first + _BLOCK_ROWS, f["height"])
        lowest = f["plane_0"] + (offset + f.minimum((f["height"] - 1) * f["source_y"], 0))
        plane_end = f["plane_0"] + (offset + f["readable_0"])
        column_bytes = _BLOCK_ROWS * self.source_bytes
        highest_column = f.maximum(f["source_x"] * (self.tile_columns - 1), 0)
        with f.loop(0, _planes(f.key)) as plane, f.loop(start, end, self.tile_columns) as column:
            x = f.clip(end - self.tile_columns, start, column)  # the last tile overlaps
            count = f.minimum(end - x, self.tile_columns)
            pixels = lowest + (self._plane_offset(plane) + x * f["source_x"])
            with f.loop(0, count) as index:
                ahead = (index + _COLUMNS_AHEAD) * f["source_x"] + first * self.source_bytes
                for byte in (*range(0, column_bytes, CACHE_LINE), column_bytes - 1):
                    f.prefetch(pixels + (ahead + byte), level=1)
            with f.loop(first, last, self.tile_rows) as row:
                source = pixels + row * self.source_bytes
                target = _line(f, row, plane) + x * self.pixel_bytes
                is_whole = count.equals(self.tile_columns)
                is_whole &= source + (highest_column + QUAD) <= plane_end
                with f.when(is_whole):
                    self._tile(source, target)
                with f.when(is_whole.equals(0), rarely=True):
                    self._one_by_one(source, target, f.minimum(last - row, self.tile_rows), count)
        f.finish("noinline")

    def _plane_offset(self, plane: Expr) -> Expr:
        f, offset = self.f, self.f.index(0)
        for channel in range(f.variant.channels if f.key.fetch.kind == "planar" else 0):
            offset = f.where(plane.equals(channel), f[f"channel_{channel}"], offset)
        return offset

    def _tile(self, source: Expr, target: Expr) -> None:
        f, count = self.f, self.tile_rows
        vectors = []
        for index in range(count):
            columns = range(index, self.tile_columns, count)
            quads = [f.load(source + f["source_x"] * x, Type("i8", QUAD)) for x in columns]
            vectors.append(self._padded(f.shuffle(quads, range(f.vector_bytes))))
        for _ in range(count.bit_length() - 1):
            pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
            element = f"i{8 * self.pixel_bytes}"
            vectors = [half for pair in pairs for half in f.interleave(*pair, element)]
        for row, vector in enumerate(vectors):
            f.store(target + f["block_pitch"] * row, vector)

    def _padded(self, quads: Expr) -> Expr:
        """Spread the pixels of each quad to the size that they have in a block."""
        if self.source_bytes == self.pixel_bytes or self.tile_rows == 1:
            return quads
        places = (divmod(byte, self.pixel_bytes) for byte in range(QUAD))
        return self.f.pick_bytes(quads, [pixel * self.source_bytes + at for pixel, at in places])

    def _one_by_one(self, source: Expr, target: Expr, rows: Expr, columns: Expr) -> None:
        f = self.f
        pixel = Type(f"i{8 * self.itemsize}", max(f.key.fetch.offsets, default=0) + 1)
        with f.loop(0, rows) as row, f.loop(0, columns) as x:
            value = f.load(source + (row * self.source_bytes + x * f["source_x"]), pixel)
            f.store(target + (row * f["block_pitch"] + x * self.pixel_bytes), value)
