"""OpenCV's bilinear resize of bytes, in float32, whose operators are a runtime's fastest.

OpenCV shifts each horizontal sum right by 4, and each product of a sum and a vertical weight by 16.
Here, a shift is a multiplication and a conversion to an integer.
"""

from functools import cache
from itertools import count

import numpy as np

from samepix.arithmetic.resize.taps import OPENCV_BITS
from samepix.core.dtypes import Array
from samepix.export.graph import Graph, Value
from samepix.export.pixels import Interval, Pixels
from samepix.export.tables import GraphTable

_SUM_UNIT, _PRODUCT_UNIT = 1 << 4, 1 << 16
MAX_WEIGHT = 1 << OPENCV_BITS
MAX_SUM = 255 * (MAX_WEIGHT + 1) // _SUM_UNIT  # two weights may both be rounded up
_PART_BYTES = 3 << 18  # of a strip's source rows and sums, so that they stay in the cache


@cache
def exact_factors() -> tuple[Array, Array]:
    """Return two factors for each weight, such that ``int(sum * first * second)`` is OpenCV's.

    ``sum * weight`` has up to 26 bits, so float32 can round it up to the next multiple of 65536.
    The factors give a product that is smaller by just enough. The first is a small integer, whose
    product is exact. It is 1 for weights up to a half.
    """
    firsts, seconds = np.zeros((2, MAX_WEIGHT + 1), np.float32)
    firsts[0], weights = 1, np.arange(1, MAX_WEIGHT + 1, dtype=np.int32)[:, None]
    # Rounding keeps the order, so it is enough to check both sides of each step in the result.
    steps = np.arange(MAX_SUM * MAX_WEIGHT // _PRODUCT_UNIT + 2, dtype=np.int32) * _PRODUCT_UNIT
    for attempt in count():
        first, lowered = np.float32(attempt // 2 * 2 + 1), attempt % 2
        second = (weights / _PRODUCT_UNIT / first).astype(np.float32)
        second = np.nextafter(second, np.float32(0)) if lowered else second
        below = (steps - 1) // weights
        sums = np.clip(np.hstack([below, below + 1]), 0, MAX_SUM)
        ours = (sums.astype(np.float32) * first * second).astype(np.int32)
        is_exact = (ours == sums * weights // _PRODUCT_UNIT).all(axis=1)
        firsts[weights[is_exact]], seconds[weights[is_exact]] = first, second[is_exact]
        weights = weights[~is_exact]
        if not len(weights):
            break
    return firsts, seconds


def bilinear(pixels: Pixels, down: GraphTable, across: GraphTable, axes: str) -> Pixels:
    """Resize an HWC image in strips of output rows. The result's ``axes`` are HWC or CHW."""
    g, rows, at = pixels.value.graph, down.outputs, axes.index("H")
    height, width, channels = (pixels.value.length(axis) for axis in range(3))
    nbytes = (g.minimum(height, 2 * rows) * width + 4 * rows * across.outputs) * channels
    strips = g.groups(rows, rows.ceil_div(nbytes.ceil_div(_PART_BYTES)))
    column_taps = [
        (across.sources.take(tap), g.float32(across.weights.take(tap)) / _SUM_UNIT)
        for tap in (0, 1)
    ]
    # Only the heavier of a row's two taps needs both factors.
    upper, lower = (down.weights.take(tap) for tap in (0, 1))
    is_swapped, heavy = (lower > upper).astype("int64"), g.maximum(upper, lower)
    firsts, seconds = map(g.constant, exact_factors())
    factors = [firsts.take(heavy), seconds.take(heavy), seconds.take(g.minimum(upper, lower))]
    factors = [x.take(strips) for x in factors]
    upper, lower = (down.sources.take(tap) for tap in (0, 1))
    swap = (lower - upper) * is_swapped
    needed, places = _needed_rows(g, (upper + swap).take(strips), (lower - swap).take(strips))

    def filtered(needed: Value) -> Value:
        # MatMul is no faster, and OpenVINO would run it in bfloat16.
        columns = pixels.take("H", needed).with_first_axis("W").value
        left, right = (g.scaled(columns.take(x), weights, 0) for x, weights in column_taps)
        return Pixels((left + right).astype("int32"), "WCH").transposed(axes)

    def part(number: Value) -> Value:
        sums = filtered(needed.take(number))
        nearer, farther = (sums.take(x.take(number), at) for x in places)
        first, second, light = (x.take(number) for x in factors)
        nearer = g.scaled(nearer, first, at) * second.reshaped(-1, *[1] * (2 - at))
        total = nearer.astype("int32") + g.scaled(farther, light, at).astype("int32")
        return g.rounded_bytes(total, 4)

    parts = g.stacked(strips.length(0), part)
    if at:
        whole = g.node("Transpose", parts, perm=(1, 0, 2, 3)).reshaped(0, -1, across.outputs)
    else:
        whole = parts.reshaped(-1, across.outputs, channels)
    return Pixels(whole, axes).cropped({"H": Interval(0, rows)})


def _needed_rows(g: Graph, *taps: Value) -> tuple[Value, list[Value]]:
    """Return the source rows to filter for each strip, and the places of two taps among them.

    They are a run of rows if neighbouring outputs share some, and otherwise the list of the taps.
    """
    rows, listed = taps[0].length(1), g.node("Concat", *taps, axis=1)
    top, bottom = g.minimum(*taps).take([0], axis=1), g.maximum(*taps).take([-1], axis=1)
    span = g.largest(g.float64(bottom - top)).astype("int64") + 1
    are_shared, places = span < 2 * rows, g.range(g.minimum(span, 2 * rows))
    needed = g.where(are_shared, g.minimum(top + places, bottom), listed.take(places, axis=1))
    in_list = g.range(rows), g.range(rows) + rows
    return needed, [g.where(are_shared, x - top, y) for x, y in zip(taps, in_list, strict=True)]
