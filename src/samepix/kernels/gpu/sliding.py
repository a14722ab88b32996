"""The kernel of small integer filters on bytes, such as a Laplacian or a Sobel filter.

A thread slides down a column of groups. It loads each source row once, as whole words, and adds the
row's horizontal sums to the partial results of all the output rows that need them. The sums are
exact integers, so their order does not matter, and where they fit 16 bits a word holds two of them.
The window's size is part of the kernel's code.
"""

from collections.abc import Sequence
from typing import NamedTuple

from samepix.core.geometry import ceil_div
from samepix.kernels import pixel
from samepix.kernels.bind.job import Job
from samepix.kernels.bind.sampling import COLUMN, ROW
from samepix.kernels.gpu.context import GpuKernelContext, loads_plain_bytes
from samepix.kernels.gpu.stencil import term_scale, term_taps
from samepix.kernels.gpu.store import GROUP, GroupStore, shift_down, zero_cells
from samepix.kernels.lang.expr import Expr
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH

ROWS_PER_THREAD = 48
TILE_ROWS, TILE_COLUMNS = ROWS_PER_THREAD * BLOCK_HEIGHT, GROUP * BLOCK_WIDTH
_MAX_TAPS, _MAX_TERMS, _MAX_DILATION = 5, 2, 4  # more would not fit in registers


class Window(NamedTuple):
    terms: int
    rows: int
    columns: int
    dilation: int  # the distance between a row's taps, which is the number of interleaved channels

    @property
    def nbytes(self) -> int:
        """The bytes of a source row that a group reads."""
        return GROUP + (self.columns - 1) * self.dilation


def window_of(job: Job) -> Window | None:
    """Return the job's window, if this kernel can run the job."""
    variant, fields, code = job.variant, job.fields, job.variant.stencil
    if code is None or code.volumetric or variant.blocked or "fill_0" in fields:
        return None
    window = Window(*[fields[name] for name in ("terms", "row_taps", "column_taps", "dilation")])
    is_small = max(window.rows, window.columns) <= _MAX_TAPS and window.terms <= _MAX_TERMS
    is_exact = code.short or (code.exact and window.terms == 1)
    is_flat = variant.channels == 1 and window.dilation <= _MAX_DILATION
    return window if is_small and is_exact and is_flat and loads_plain_bytes(variant) else None


def sliding(ctx: GpuKernelContext, window: Window) -> None:
    k, store, code = ctx.k, GroupStore(ctx), ctx.variant.stencil
    assert code is not None
    x = ctx.block_x * TILE_COLUMNS + k.thread_x * GROUP
    top = ctx.block_y * TILE_ROWS + k.thread_y * ROWS_PER_THREAD
    with k.when((x < ctx["columns"]) & (top < ctx["rows"])):
        across = _weights(ctx, window.terms, COLUMN, window.columns, code.folded)
        down = _weights(ctx, window.terms, ROW, window.rows, code.folded)
        # The partial results of each word of sums, for the output row that ends first and the next.
        halo, count = window.rows - 1, GROUP // 2 if code.short else GROUP
        partials = zero_cells(k, count, halo)
        end = k.minimum(top + ROWS_PER_THREAD, ctx["rows"]) + halo
        with k.loop(top, end, unroll=False) as position:
            values = _row_values(ctx, window, k.word(ctx.section("row_table") + position), x)
            results = []
            for index, own in enumerate(partials):
                taps = values[index :: window.dilation][: window.columns]
                sums = [_dot(taps, weights, code.folded) for weights in across]
                result, *rest = (
                    _dot(sums, [weights[halo - row] for weights in down]) + earlier
                    for row, earlier in enumerate([*[each.value for each in own], k.index(0)])
                )
                for each, total in zip(own, rest, strict=True):
                    each.value = total
                results.append(result)
            with k.when(position >= top + halo):
                integers = _halves(results) if code.short else results
                floats = [k.convert(result, "f32") for result in integers]
                if not code.short:  # adding zero turns -0 into 0, as a sum of terms does
                    floats = [0.0 + term_scale(ctx, 0) * value for value in floats]
                store.write_unpadded(position - halo, x, [[value] for value in floats])


def _weights(
    ctx: GpuKernelContext, terms: int, axis: int, length: int, is_symmetric: bool
) -> list[list[Expr]]:
    """Return each term's integer weights, padded with zeros to the window's length."""
    k, weights = ctx.k, []
    for term in range(terms):
        taps, own = term_taps(ctx, term, axis), []
        for index in range(length // 2 + 1 if is_symmetric else length):
            tap = index - taps.inset
            nearest = k.clip(tap, 0, taps.length - 1)
            own.append(k.where(nearest.equals(tap), k.convert(taps.weight(nearest), "i32"), 0))
        weights.append(own + own[: length - len(own)][::-1])
    return weights


def _dot(values: Sequence[Expr], weights: Sequence[Expr], is_symmetric: bool = False) -> Expr:
    if is_symmetric:
        half = len(values) // 2
        values = [*[values[i] + values[-1 - i] for i in range(half)], values[half]]
    first, *rest = (value * weight for value, weight in zip(values, weights, strict=False))
    return sum(rest, first)


def _halves(words: Sequence[Expr]) -> list[Expr]:
    """Return the low halves and then the high ones. A negative low half has borrowed 1."""
    return [(word << 16) >> 16 for word in words] + [(word + 0x8000) >> 16 for word in words]


def _row_values(ctx: GpuKernelContext, window: Window, y: Expr, x: Expr) -> list[Expr]:
    """Return the values of source row ``y`` under the windows of the group at column ``x``.

    If the sums are short, the high half of each word holds the value two places on.
    """
    k, first, nbytes = ctx.k, ctx["first_column"] + x, window.nbytes
    cells = zero_cells(k, ceil_div(nbytes, 4), 1)
    is_dense = ctx["source_x"].equals(1) & (first >= 0) & (first + nbytes <= ctx["width"])
    with k.when(is_dense):
        loaded = ctx.words_at(ctx.row_address(y) + first, nbytes)
        for (cell,), word in zip(cells, loaded, strict=True):
            cell.value = word
    with k.unless(is_dense):  # the column table mirrors the borders
        row, table = ctx.row(y), ctx.section("column_table")
        last = ctx["columns"] + (nbytes - GROUP - 1)
        with k.loop(x, x + nbytes, 4, unroll=False) as position:
            columns = [k.word(table + k.minimum(position + index, last)) for index in range(4)]
            shift_down(cells)
            cells[-1][0].value = pixel.packed_word([row(column)[0] for column in columns])
    words = [*[cell.value for (cell,) in cells], k.index(0)]
    if ctx.variant.stencil is not None and ctx.variant.stencil.short:
        starts = [divmod(index, 4) for index in range(nbytes - 2)]
        return [k.word_at(words[i], words[i + 1], offset) & 0x00FF00FF for i, offset in starts]
    return [k.byte_of(words[index // 4], index % 4) for index in range(nbytes)]
