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
Window = Sequence[Sequence[Channels]]  # the rows of pixels that are blended
FIXED_BITS = 16  # the fraction bits of a position in Pillow's nearest filter
MAX_POSITION = (1 << (31 - FIXED_BITS)) - 1
# Pillow's nearest filter steps along each axis if the matrix only scales and shifts, and otherwise
# works in fixed point. The borders extend an image, by a matrix that shifts it by whole pixels.
BORDERS = ("edge", "reflect", "symmetric")
PICKING_RULES = ("stepped", "fixed", *BORDERS)
PILLOW_FILTERS = ("bilinear", "bicubic")
# A weight is off by under 3 * 2**-24, and a sum rounds four times: under 50 * 2**-24 for two axes.
ESTIMATE_ERROR = 2.0**-18
GRID_BILINEAR = "grid bilinear"
# torch finds positions by a matrix product, which MKL computes with fused multiply-adds on Intel.
GRID_FILTERS = ("grid nearest", "grid nearest fma", GRID_BILINEAR)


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


class Position(NamedTuple):
    """Where an interpolated pixel lies in the source."""

    top: Number  # the row and the column from which its `tap_offsets` count
    left: Number
    lower: Number  # the fractions of a pixel past those
    right: Number
    is_inside: Number  # if not, the pixel is the fill


def tap_offsets(filter: str, axes: str = "xy") -> tuple[range, range]:
    """Return the rows and the columns that are blended.

    For Pillow, an axis on which the matrix maps each pixel to itself may be left out of ``axes``,
    with the same result.
    """
    offsets = range(-1, 3) if filter == "bicubic" else range(2)
    return offsets if "y" in axes else range(1), offsets if "x" in axes else range(1)


def taps(canvas: Canvas, filter: str, at: Position, axes: str = "xy") -> Window:
    rows, columns = tap_offsets(filter, axes)
    return [[canvas.nearest_pixel(at.top + i, at.left + j) for j in columns] for i in rows]


def pillow_position(
    canvas: Canvas, matrix: Matrix, y: Number, x: Number, axes: str = "xy"
) -> Position:
    m, (a, b, c, d, e, f) = canvas.m, matrix
    across, down = m.float64(x) + 0.5, m.float64(y) + 0.5
    across, down = a * across + b * down + c, d * across + e * down + f

    def split(axis: str, position: Number, pixels: Number, own: Number) -> Channels:
        if axis not in axes:
            index = m.int32(own)
            return index, index, index < pixels
        centred, nearest = position - 0.5, m.int32(m.floor(position))
        before = m.floor(centred)
        return m.int32(before), centred - before, (nearest >= 0) & (nearest < pixels)

    left, right, has_column = split("x", across, canvas.width, x)
    top, lower, has_row = split("y", down, canvas.height, y)
    return Position(top, left, lower, right, has_row & has_column)


def pillow_blend(m: AugmentMath, window: Window, at: Position) -> Channels:
    """Interpolate bytes in float64, and truncate the result."""

    def blended(pixels: Sequence[Channels], fraction: Number) -> Channels:
        return [_interpolated(m, values, fraction) for values in zip(*pixels, strict=True)]

    lines = [blended(pixels, at.right) for pixels in window]
    return [m.clip(m.int32(value), 0, 255) for value in blended(lines, at.lower)]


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


def cubic_estimate(m: AugmentMath, window: Window, at: Position) -> Channels:
    """Return Pillow's cubic in float32, within `ESTIMATE_ERROR` times the largest of the taps."""

    def blended(pixels: Sequence[Channels], fraction: Number) -> Channels:
        if len(pixels) == 1:
            return pixels[0]
        t = m.float32(fraction)
        u = 1.0 - t
        before, after = t * u * u, t * u * t
        weights = 0.0 - before, u + before, t + after, 0.0 - after
        totals = [m.float32(value) * weights[0] for value in pixels[0]]
        for pixel, weight in zip(pixels[1:], weights[1:], strict=True):
            totals = [
                m.fma(m.float32(v), weight, total) for v, total in zip(pixel, totals, strict=True)
            ]
        return totals

    return blended([blended(pixels, at.right) for pixels in window], at.lower)


def _grid_coordinates(
    canvas: Canvas, filter: str, matrix: Matrix, y: Number, x: Number
) -> tuple[Number, Number]:
    """Map a float32 position from the result's centre to the source, as torchvision does."""
    m = canvas.m

    def position(row: Matrix, length: Number) -> Number:
        half = m.float32(length) * 0.5
        of_x, of_y, shift = (m.float32(entry) / half for entry in row)
        total = m.fma(y, of_y, x * of_x) if filter.endswith("fma") else x * of_x + y * of_y
        return m.clip(m.fma(total + shift + 1.0, half, -0.5), -2.0, half * 2.0 + 1.0)

    return position(matrix[3:], canvas.height), position(matrix[:3], canvas.width)


def grid_nearest(canvas: Canvas, filter: str, matrix: Matrix, y: Number, x: Number) -> Channels:
    m, (down, across) = canvas.m, _grid_coordinates(canvas, filter, matrix, y, x)
    return canvas.picked(m.int32(m.rint(down)), m.int32(m.rint(across)))


def grid_position(canvas: Canvas, matrix: Matrix, y: Number, x: Number) -> Position:
    m, (down, across) = canvas.m, _grid_coordinates(canvas, GRID_BILINEAR, matrix, y, x)
    above, before = m.floor(down), m.floor(across)
    top, left = m.int32(above), m.int32(before)
    is_inside = (top >= -1) & (top < canvas.height) & (left >= -1) & (left < canvas.width)
    return Position(top, left, down - above, across - before, is_inside)


def grid_blend(canvas: Canvas, window: Window, at: Position, has_fill: Number) -> Channels:
    """Interpolate float32 values as torchvision does.

    Taps outside the image are 0. With ``has_fill``, the result is then blended with the fill, by
    the share of the taps that are inside.
    """
    m, zero = canvas.m, at.right * 0.0
    share, totals = zero, [zero] * len(canvas.fill)
    for i, row_weight in enumerate((1.0 - at.lower, at.lower)):
        for j, column_weight in enumerate((1.0 - at.right, at.right)):
            is_inside = canvas.contains(at.top + i, at.left + j)
            weight = m.where(is_inside, row_weight * column_weight, 0.0)
            values = zip(window[i][j], totals, strict=True)
            share, totals = share + weight, [m.fma(v, weight, total) for v, total in values]
    pairs = zip(totals, canvas.fill, strict=True)
    return [m.where(has_fill, (total - fill) * share + fill, total) for total, fill in pairs]
