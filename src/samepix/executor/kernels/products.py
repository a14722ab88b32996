"""Matrix products, and convolutions as products with a matrix of patches that is never stored.

A block computes a tile of the result from slabs of both factors in shared memory. Each thread
keeps ``height`` rows and 4 columns of the tile in registers.
"""

from collections.abc import Callable, Sequence

from samepix.core.geometry import ceil_div
from samepix.executor.kernels.context import NetworkKernelContext, Point
from samepix.executor.kernels.windows import each_tap, under_tap
from samepix.kernels.lang.expr import F32, Expr
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH

_WIDTH = 4
TILE_COLUMNS, TILE_DEPTH = BLOCK_WIDTH * _WIDTH, BLOCK_HEIGHT
# Given a depth and whether it is in range, this loads the left factor at each of a thread's rows
# and the right factor at each of its columns.
Fetch = Callable[[Expr, Expr], tuple[Sequence[Expr], Sequence[Expr]]]


class _Tile:
    def __init__(self, ctx: NetworkKernelContext, height: int) -> None:
        k, tile_rows = ctx.k, height * BLOCK_HEIGHT
        self._ctx, self._height = ctx, height
        self._rows, self._columns, self._depth = ctx["product"]
        down = (self._rows + (tile_rows - 1)).trunc_div(tile_rows)
        across = (self._columns + (TILE_COLUMNS - 1)).trunc_div(TILE_COLUMNS)
        # Blocks that read the same columns are consecutive, so that those stay in the cache.
        self.matrix, x, y = ctx.unravel(ctx.block, [ctx["grid"][1], across, down])
        self._top, self._left = y * tile_rows, x * TILE_COLUMNS + k.thread_x
        # A thread fetches these. Past an edge it repeats the last one, and stores no sum.
        self.rows = [
            k.minimum(self._top + k.thread_x + BLOCK_WIDTH * i, self._rows - 1)
            for i in range(ceil_div(tile_rows, BLOCK_WIDTH))
        ]
        self.columns = [
            k.minimum(self._left + BLOCK_WIDTH * j, self._columns - 1) for j in range(_WIDTH)
        ]
        self._sums = [[k.variable(k.constant(0, F32)) for _ in range(height)] for _ in self.columns]

    def add(self, fetch: Fetch) -> None:
        """Add the products over the whole depth."""
        k, pitch = self._ctx.k, BLOCK_WIDTH * len(self.rows)
        left, right = k.shared(TILE_DEPTH * pitch), k.shared(TILE_DEPTH * TILE_COLUMNS)
        with k.loop(0, self._depth, TILE_DEPTH) as start:
            depth = start + k.thread_y
            for slab, values in zip((left, right), fetch(depth, depth < self._depth), strict=True):
                first = k.thread_y * (BLOCK_WIDTH * len(values)) + k.thread_x
                for index, value in enumerate(values):
                    slab(first + BLOCK_WIDTH * index).value = k.bitcast(value, "i32")
            k.barrier()
            for level in range(TILE_DEPTH):
                first = k.thread_y * self._height + level * pitch
                factors = [k.bitcast(left(first + i).value, "f32") for i in range(self._height)]
                for j, column in enumerate(self._sums):
                    cell = right(k.thread_x + (level * TILE_COLUMNS + BLOCK_WIDTH * j))
                    other = k.bitcast(cell.value, "f32")
                    for total, factor in zip(column, factors, strict=True):
                        total.value = k.call("fma", factor, other, total.value)
            k.barrier()

    def finish(self, points: Callable[[Expr], Callable[[Expr], Point]]) -> None:
        """Store each sum at the coordinates ``points(column)(row)``."""
        ctx, k = self._ctx, self._ctx.k
        sums = [[total.value for total in column] for column in self._sums]
        with k.loop(0, _WIDTH) as j:
            column = self._left + BLOCK_WIDTH * j
            own = [ctx.select(j, across) for across in zip(*sums, strict=True)]
            point_of = points(column)
            with k.loop(0, self._height) as i:
                row = self._top + k.thread_y * self._height + i
                with k.when((row < self._rows) & (column < self._columns)):
                    ctx.finish(point_of(row), ctx.select(i, own))


def _along(
    ctx: NetworkKernelContext, name: str, axis: int, points: Sequence[Point]
) -> Callable[..., list[Expr]]:
    """Return a loader for the points moved along one axis. Other addressing is done once, here."""
    starts, stride = [ctx.index_of(name, point) for point in points], ctx[name][1:][axis]

    def read(distance: Expr, wanted: Sequence[Expr]) -> list[Expr]:
        skip = distance * stride
        return [ctx.load(name, start + skip, ok) for start, ok in zip(starts, wanted, strict=False)]

    return read


def matrix_product(ctx: NetworkKernelContext, height: int) -> None:
    """Multiply two factors that both have the result's leading axes."""
    tile, zero = _Tile(ctx, height), ctx.k.index(0)
    lead = ctx.unravel(tile.matrix, ctx["shape"][:-2])
    left = _along(ctx, "left", -1, [[*lead, row] for row in tile.rows])
    right = _along(ctx, "right", -2, [[*lead, zero, column] for column in tile.columns])
    tile.add(lambda at, exists: (left(at, [exists] * _WIDTH), right(at, [exists] * _WIDTH)))
    tile.finish(lambda column: lambda row: [*lead, row, column])


def convolution(ctx: NetworkKernelContext, height: int, transposed: bool, by_taps: bool) -> None:
    """Convolve each group as a matrix with a row per output channel and a column per pixel.

    With ``by_taps`` the depth is the channels alone, and is summed once for each tap. That takes
    divisions and the tests of the border out of the inner loop, but wastes part of a slab.
    """
    tile, (rows, channels) = _Tile(ctx, height), ctx["group"]
    group, pixels = tile.matrix, [ctx["shape"][0], *ctx["shape"][2:]]
    outputs = [ctx.unravel(column, pixels) for column in tile.columns]

    def at_tap(tap: Point) -> Fetch:
        under = [(image, *under_tap(ctx, output, tap, transposed)) for image, *output in outputs]
        return _channels(ctx, group, [[row, *tap] for row in tile.rows], under)

    def at_any(depth: Expr, exists: Expr) -> tuple[Sequence[Expr], Sequence[Expr]]:
        channel, *tap = ctx.unravel(depth, [channels, *ctx["window"]])
        return at_tap(tap)(channel, exists)

    def points(column: Expr) -> Callable[[Expr], Point]:
        image, *output = ctx.unravel(column, pixels)
        return lambda row: [image, group * rows + row, *output]

    if by_taps:
        with each_tap(ctx) as tap:
            tile.add(at_tap(tap))
    else:
        tile.add(at_any)
    tile.finish(points)


def upsampling_convolution(ctx: NetworkKernelContext, height: int) -> None:
    """Compute a transposed convolution whose windows tile the result, with one tap per output.

    The matrix has a row for each output channel and tap, and a column for each source pixel.
    """
    tile, rows = _Tile(ctx, height), ctx["group"][0]
    group, pixels, taps = tile.matrix, [ctx["shape"][0], *ctx["extent"]], [rows, *ctx["window"]]
    sources = [ctx.unravel(column, pixels) for column in tile.columns]
    under = [(image, position, image >= 0) for image, *position in sources]
    tile.add(_channels(ctx, group, [ctx.unravel(row, taps) for row in tile.rows], under))

    def points(column: Expr) -> Callable[[Expr], Point]:
        image, *position = ctx.unravel(column, pixels)

        def point(row: Expr) -> Point:
            channel, *tap = ctx.unravel(row, taps)
            output = [x * n + t for x, n, t in zip(position, ctx["window"], tap, strict=True)]
            return [image, group * rows + channel, *output]

        return point

    tile.finish(points)


def _channels(
    ctx: NetworkKernelContext,
    group: Expr,
    rows: Sequence[Point],
    under: Sequence[tuple[Expr, Point, Expr]],
) -> Fetch:
    """Return a `Fetch` along a group's input channels.

    Args:
        rows: For each row, an output channel and a tap.
        under: For each column, an image, a position and whether that is inside.
    """
    first, zero = group * ctx["group"][1], ctx.k.index(0)
    weights = _along(ctx, "weights", 2, [[group, row, zero, *tap] for row, *tap in rows])
    source = _along(ctx, "source", 1, [[image, first, *position] for image, position, _ in under])
    return lambda channel, exists: (
        weights(channel, [exists] * len(rows)),
        source(channel, [exists & inside for _, _, inside in under]),
    )
