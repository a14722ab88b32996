"""OpenCV's bilinear resize of bytes, in float32, whose operators are a runtime's fastest.

OpenCV shifts each horizontal sum right by 4, and each product of a sum and a vertical weight by 16.
Here, a shift is a multiplication and a conversion to an integer.
"""

from functools import cache
from itertools import count

import numpy as np

from samepix.arithmetic.resize.taps import OPENCV_BITS
from samepix.core.dtypes import Array
from samepix.export.graph import Value
from samepix.export.pixels import Interval, Pixels
from samepix.export.tables import GraphTable

_SUM_UNIT, _PRODUCT_UNIT = 1 << 4, 1 << 16
MAX_WEIGHT = 1 << OPENCV_BITS
MAX_SUM = 255 * (MAX_WEIGHT + 1) // _SUM_UNIT  # two weights may both be rounded up
_PART_BYTES = 3 << 19  # of a strip's source rows and sums, so that they stay in the cache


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
    per_part = rows.ceil_div(nbytes.ceil_div(_PART_BYTES))
    offsets, last = g.range(per_part), rows - 1
    column_taps = [
        (across.sources.take(tap), g.float32(across.weights.take(tap)) / _SUM_UNIT)
        for tap in (0, 1)
    ]
    column_taps = [(sources, weights.reshaped(-1, 1, 1)) for sources, weights in column_taps]
    # Only the heavier of a row's two taps needs both factors.
    upper, lower = (down.weights.take(tap) for tap in (0, 1))
    heavy_tap, heavy = (lower > upper).astype("int64"), g.maximum(upper, lower)
    firsts, seconds = map(g.constant, exact_factors())
    factors = [firsts.take(heavy), seconds.take(heavy), seconds.take(g.minimum(upper, lower))]
    factors = [x.reshaped(-1, *[1] * (2 - at)) for x in factors]

    def filtered(needed: Value) -> Value:
        # MatMul is no faster, and OpenVINO would run it in bfloat16.
        columns = pixels.take("H", needed).with_first_axis("W").value
        left, right = (g.float32(columns.take(x)) * weights for x, weights in column_taps)
        return g.float32(Pixels((left + right).astype("int16"), "WCH").transposed(axes))

    def part(number: Value) -> Value:
        chosen = g.minimum(number * per_part + offsets, last)
        needed, places = _needed_rows(down.sources.take(chosen, axis=1))
        sums, above, below = filtered(needed), places.take(0), places.take(1)
        swap = (below - above) * heavy_tap.take(chosen)
        first, second, light = (x.take(chosen) for x in factors)
        products = sums.take(above + swap, at) * first * second, sums.take(below - swap, at) * light
        total = products[0].astype("int32") + products[1].astype("int32")
        return (g.float32(total) * 0.25 + 0.5).astype("uint8")

    parts = g.stacked(rows.ceil_div(per_part), part)
    if at:
        whole = g.node("Transpose", parts, perm=(1, 0, 2, 3)).reshaped(0, -1, across.outputs)
    else:
        whole = parts.reshaped(-1, across.outputs, channels)
    return Pixels(whole, axes).cropped({"H": Interval(0, rows)})


def _needed_rows(sources: Value) -> tuple[Value, Value]:
    """Return the rows to filter, and each tap's place in them. Rows that taps share come once."""
    g, listed = sources.graph, sources.reshaped(-1)
    first, taps = listed.take(0), listed.length(0)
    span = listed.take(-1) - first + 1
    places, are_shared = g.range(g.minimum(span, taps)), span < taps
    needed = g.where(are_shared, places + first, listed.take(places))
    return needed, g.where(are_shared, listed - first, g.range(taps)).reshaped(2, -1)
