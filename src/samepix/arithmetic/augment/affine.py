"""Affine transforms, as Pillow's ``transform`` and torchvision's ``grid_sample`` compute them.

A matrix has six float64 entries, and maps an output position to a source position.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from samepix.arithmetic.augment import AugmentMath, Channels
from samepix.arithmetic.expression import Number
from samepix.core.geometry import Size

Matrix = Sequence[Number]
FIXED_BITS = 16  # the fraction bits of a position in Pillow's nearest filter
MAX_POSITION = (1 << (31 - FIXED_BITS)) - 1
# Pillow's nearest filter steps along each axis if the matrix only scales and shifts, and otherwise
# works in fixed point. The borders extend an image, by a matrix that shifts it by whole pixels.
BORDERS = ("edge", "reflect", "symmetric")
PICKING_RULES = ("stepped", "fixed", *BORDERS)
PILLOW_FILTERS = ("bilinear", "bicubic")
# torch finds positions by a matrix product, which MKL computes with fused multiply-adds on Intel.
GRID_FILTERS = ("grid nearest", "grid nearest fma", "grid bilinear")


class Canvas(NamedTuple):
    """A source image, and the colour outside it."""

    m: AugmentMath
    height: Number
    width: Number
    pixel: Callable[[Number, Number], Channels]  # at a row and a column inside the image
    fill: Channels  # of the same type as a pixel's values

    def nearest_pixel(self, y: Number, x: Number) -> Channels:
        return self.pixel(self.m.clip(y, 0, self.height - 1), self.m.clip(x, 0, self.width - 1))

    def contains(self, y: Number, x: Number) -> Number:
        return (y >= 0) & (y < self.height) & (x >= 0) & (x < self.width)

    def picked(self, y: Number, x: Number) -> Channels:
        return self.filled(self.contains(y, x), self.nearest_pixel(y, x))

    def filled(self, is_inside: Number, values: Channels) -> Channels:
        return [self.m.where(is_inside, *pair) for pair in zip(values, self.fill, strict=True)]


def fixed_point_matrix(matrix: Matrix) -> list[Number]:
    """Return the matrix of Pillow's nearest filter, which takes pixel indices to fixed point."""
    a, b, c, d, e, f = matrix
    entries = a, b, c + a * 0.5 + b * 0.5, d, e, f + d * 0.5 + e * 0.5
    return [math.floor(entry * (1 << FIXED_BITS) + 0.5) for entry in entries]


def border_index(m: AugmentMath, border: str, index: Number, length: Number) -> Number:
    """Return the pixel that ``numpy.pad`` repeats at an index outside an axis."""
    if border == "edge":
        return m.clip(index, 0, length - 1)
    repeats = int(border == "symmetric")  # whether the outermost pixel appears twice
    period = m.maximum(2 * (length - 1 + repeats), 1)
    phase = index % period
    return m.minimum(phase, period - repeats - phase)


def pillow_rotation(
    angle: float, size: Size, center: Sequence[float] | None, expand: bool
) -> tuple[list[float], Size]:
    """Return the matrix and the result's size for ``Image.rotate``, which turns anticlockwise."""
    height, width = size
    x, y = (width / 2, height / 2) if center is None else center
    radians = -math.radians(angle % 360.0)
    cos, sin = round(math.cos(radians), 15), round(math.sin(radians), 15)

    def mapped(x: float, y: float, shift: tuple[float, float]) -> tuple[float, float]:
        return cos * x + sin * y + shift[0], -sin * x + cos * y + shift[1]

    turned = mapped(-x, -y, (0.0, 0.0))
    shift = turned[0] + x, turned[1] + y
    if expand:
        corners = [mapped(x, y, shift) for x in (0, width) for y in (0, height)]
        across, down = (math.ceil(max(v)) - math.floor(min(v)) for v in zip(*corners, strict=True))
        shift, size = mapped((width - across) / 2, (height - down) / 2, shift), (down, across)
    return [cos, sin, shift[0], -sin, cos, shift[1]], size


def pillow_sample(
    canvas: Canvas, filter: str, matrix: Matrix, y: Number, x: Number, axes: str = "xy"
) -> Channels:
    """Interpolate bytes in float64, and truncate the result.

    An axis on which the matrix maps each pixel to itself may be left out of ``axes``, with the same
    result.
    """
    m, (a, b, c, d, e, f) = canvas.m, matrix
    across, down = m.float64(x) + 0.5, m.float64(y) + 0.5
    across, down = a * across + b * down + c, d * across + e * down + f
    width, height = m.float64(canvas.width), m.float64(canvas.height)
    is_inside = (across >= 0.0) & (across < width) & (down >= 0.0) & (down < height)

    def taps(axis: str, position: Number, length: Number, own: Number) -> tuple[Channels, Number]:
        if axis not in axes:
            return [own], None
        centred = m.clip(position, 0.0, length) - 0.5
        before = m.floor(centred)
        offsets = (0, 1) if filter == "bilinear" else (-1, 0, 1, 2)
        return [m.int32(before) + offset for offset in offsets], centred - before

    def blended(pixels: list[Channels], fraction: Number) -> Channels:
        return [_interpolated(m, values, fraction) for values in zip(*pixels, strict=True)]

    (columns, right), (rows, lower) = taps("x", across, width, x), taps("y", down, height, y)
    lines = [blended([canvas.nearest_pixel(i, j) for j in columns], right) for i in rows]
    return canvas.filled(is_inside, [m.clip(m.int32(v), 0, 255) for v in blended(lines, lower)])


def _interpolated(m: AugmentMath, values: Channels, t: Number) -> Number:
    if len(values) == 1:
        return values[0]
    if len(values) == 2:
        return m.float64(values[0]) + m.float64(values[1] - values[0]) * t
    first, second, third, fourth = values
    linear, square = third - first, 2 * (first - second) + third - fourth
    cube = second - first - third + fourth
    return m.float64(second) + t * (
        m.float64(linear) + t * (m.float64(square) + t * m.float64(cube))
    )


def grid_sample(
    canvas: Canvas, filter: str, matrix: Matrix, y: Number, x: Number, has_fill: Number
) -> Channels:
    """Sample float32 values as torchvision does, at a float32 position from the result's centre.

    Taps outside the image are 0. With ``has_fill``, the result is then blended with the fill, by
    the share of the taps that are inside.
    """
    m = canvas.m

    def position(row: Matrix, length: Number) -> Number:
        half = m.float32(length) * 0.5
        of_x, of_y, shift = (m.float32(entry) / half for entry in row)
        total = m.fma(y, of_y, x * of_x) if filter.endswith("fma") else x * of_x + y * of_y
        normalized = total + shift
        return m.clip(m.fma(normalized + 1.0, half, -0.5), -2.0, half * 2.0 + 1.0)

    across, down = position(matrix[:3], canvas.width), position(matrix[3:], canvas.height)
    if filter != "grid bilinear":
        return canvas.picked(m.int32(m.rint(down)), m.int32(m.rint(across)))
    left, top = m.floor(across), m.floor(down)
    right, lower = across - left, down - top
    zero = right * 0.0
    share, totals = zero, [zero] * len(canvas.fill)
    for row, row_weight in (m.int32(top), 1.0 - lower), (m.int32(top) + 1, lower):
        for column, column_weight in (m.int32(left), 1.0 - right), (m.int32(left) + 1, right):
            weight = m.where(canvas.contains(row, column), row_weight * column_weight, 0.0)
            values = zip(canvas.nearest_pixel(row, column), totals, strict=True)
            share, totals = share + weight, [m.fma(v, weight, total) for v, total in values]
    pairs = zip(totals, canvas.fill, strict=True)
    return [m.where(has_fill, (total - fill) * share + fill, total) for total, fill in pairs]
