"""The cores of training augmentations. They need float64 and IEEE arithmetic, and so CUDA."""

from collections.abc import Callable, Sequence

from samepix.arithmetic.augment import levels
from samepix.arithmetic.augment.adjustments import Colors
from samepix.arithmetic.augment.levels import Leveling
from samepix.kernels import augment
from samepix.kernels.gpu.context import GpuKernelContext
from samepix.kernels.gpu.store import GROUP_ROWS, GroupStore
from samepix.kernels.lang.expr import F64, I32, Expr, Variable
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH
from samepix.kernels.pixel import Channels

_LEVELS = BLOCK_WIDTH * BLOCK_HEIGHT  # a block has one thread for each level of a byte
Cells = Callable[[Expr], Variable]


def _words(ctx: GpuKernelContext) -> augment.Words:
    return lambda index: ctx.k.word(ctx.section("weights") + index)


def _colors(ctx: GpuKernelContext) -> Colors:
    assert ctx.variant.augment is not None
    return Colors(ctx.k, ctx.variant.augment.library)


def sample(ctx: GpuKernelContext, column: Expr) -> Callable[[Expr], Channels]:
    variant, x = ctx.variant, column + ctx["first_column"]
    assert variant.augment is not None
    sampler = augment.Sampler(
        ctx.k,
        variant.augment.kind,
        _words(ctx),
        (ctx["height"], ctx["width"]),
        lambda y, x: ctx.row(y)(x),
        variant.core_channels,
        "f32" if "float" in variant.loaded_dtype else "i32",
    )

    def pixel_at(row: Expr) -> Channels:
        y = row + ctx["first_row"]
        return sampler.at(
            y, x, lambda axis, index: ctx.taps(axis, y if axis == "row" else x)(index)
        )

    return pixel_at


def sharpen(ctx: GpuKernelContext, column: Expr) -> Callable[[Expr], Channels]:
    k, x = ctx.k, column + ctx["first_column"]
    last_y, last_x, factors = ctx["height"] - 1, ctx["width"] - 1, augment.factors(k, _words(ctx))

    def pixel_at(row: Expr) -> Channels:
        y = row + ctx["first_row"]
        rows = [ctx.row(k.clip(y + offset, 0, last_y)) for offset in (-1, 0, 1)]
        window = [at(k.clip(x + offset, 0, last_x)) for at in rows for offset in (-1, 0, 1)]
        is_inner = (y > 0) & (y < last_y) & (x > 0) & (x < last_x)
        results = []
        for taps in zip(*window, strict=True):
            value, total = k.float32(taps[4]), k.float32(sum(taps[1:], taps[0]))
            results.append(k.int32(_colors(ctx).sharpened(value, total, is_inner, *factors)))
        return results

    return pixel_at


def relevel(ctx: GpuKernelContext) -> None:
    """Compute a whole image in one block: its histograms, then its tables, then its pixels."""
    k, channels = ctx.k, range(ctx.variant.core_channels)
    counts, tables = (k.shared(_LEVELS * len(channels)) for _ in range(2))
    level = k.thread_y * BLOCK_WIDTH + k.thread_x
    for channel in channels:
        counts(level + _LEVELS * channel).value = 0
    k.barrier()
    _count(ctx, counts)
    k.barrier()
    luma_sum, word = _luma_sum(ctx, counts), _words(ctx)
    for channel in channels:
        found = _statistics(ctx, counts, _LEVELS * channel, level, luma_sum)
        tables(level + _LEVELS * channel).value = levels.new_level(
            _colors(ctx), augment.leveling(word), level, found, *augment.factors(k, word)
        )
    k.barrier()
    store = GroupStore(ctx)

    def mapped(y: Expr, x: Expr) -> Sequence[Channels]:
        at = ctx.row(y - ctx["top"] + ctx["first_row"])
        group = [at(ctx.content_column(each) + ctx["first_column"]) for each in store.columns(x)]
        return [[tables(v + _LEVELS * c).value for c, v in enumerate(pixel)] for pixel in group]

    with k.loop(store.row, ctx["canvas_rows"], GROUP_ROWS, unroll=False) as y:
        with k.loop(store.column, ctx["canvas_columns"], BLOCK_WIDTH, unroll=False) as x:
            store.write(y, x, lambda: mapped(y, x))


def _count(ctx: GpuKernelContext, counts: Cells) -> None:
    """Fill a histogram for each channel. For contrast, the first is that of the luma."""
    k, is_contrast = ctx.k, augment.leveling(_words(ctx)).equals(int(Leveling.CONTRAST))
    with k.loop(k.thread_y, ctx["height"], BLOCK_HEIGHT, unroll=False) as y:
        with k.loop(k.thread_x, ctx["width"], BLOCK_WIDTH, unroll=False) as x:
            first, *others = pixel = ctx.row(y)(x)
            luma = k.int32(_colors(ctx).luma([k.float32(value) for value in pixel]))
            for channel, value in enumerate([k.where(is_contrast, luma, first), *others]):
                k.increment(counts(value + _LEVELS * channel))


def _luma_sum(ctx: GpuKernelContext, counts: Cells) -> Expr:
    k = ctx.k
    total = k.variable(k.constant(0, F64))
    with k.loop(0, _LEVELS, unroll=False) as level:
        total.value += k.float64(level) * k.float64(counts(level).value)
    return total.value


def _statistics(
    ctx: GpuKernelContext, counts: Cells, first: int, own: Expr, luma_sum: Expr
) -> levels.Statistics:
    k = ctx.k
    lowest, highest, below = (k.variable(k.constant(start, I32)) for start in (255, 0, 0))
    with k.loop(0, _LEVELS, unroll=False) as level:
        count = counts(level + first).value
        lowest.value = k.where(count > 0, k.minimum(lowest.value, level), lowest.value)
        highest.value = k.where(count > 0, level, highest.value)
        below.value += k.where(level < own, count, 0)
    pixels, at_highest = ctx["height"] * ctx["width"], counts(highest.value + first).value
    return levels.Statistics(pixels, luma_sum, lowest.value, highest.value, at_highest, below.value)
