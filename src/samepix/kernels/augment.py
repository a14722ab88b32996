"""The arithmetic of training augmentations in kernels, shared by every device."""

from collections.abc import Callable, Sequence
from typing import Any

from samepix.arithmetic.augment import affine
from samepix.arithmetic.augment.adjustments import RULES, Adjustment, Colors
from samepix.kernels.lang.expr import Builder, Expr, Operand
from samepix.kernels.lang.float64 import Float64Math

Channels = Sequence[Expr]
Words = Callable[[Operand], Expr]  # loads the int32 at an index of a table
# The words of a `Sample`: float32 bits, and then three of those for each entry of the matrix.
FILL, HAS_FILL, CENTER_Y, CENTER_X, MATRIX, SAMPLE_WORDS = 0, 3, 4, 5, 6, 24


def adjusted(colors: Colors, m: Builder, pixel: Channels, word: Words) -> Channels:
    """Apply an `ops.steps.Adjust`, whose words are its count and then three for each adjustment.

    The adjustments are interpreted, so their order is data.
    """
    cells = [m.variable(m.float32(value)) for value in pixel]
    with m.loop(0, m.convert(word(0), m.index_type.element)) as index:
        kind = word(3 * index + 1)
        first, second = (m.bitcast(word(3 * index + place), "f32") for place in (2, 3))
        for candidate, rule in RULES.items():
            if len(pixel) == 3 or candidate < Adjustment.SATURATION:
                with m.when(kind.equals(int(candidate))):
                    results = rule(colors, [cell.value for cell in cells], first, second)
                    for cell, value in zip(cells, results, strict=True):
                        cell.value = value
    return [m.convert(cell.value, pixel[0].type.element) for cell in cells]


def factors(m: Builder, word: Words) -> list[Expr]:
    """Return a `Relevel`'s or `Sharpen`'s factor and one minus it, which are its first words."""
    return [m.bitcast(word(index), "f32") for index in (0, 1)]


def leveling(word: Words) -> Expr:
    return word(2)


class Sampler:
    """Computes the pixels of an `ops.steps.Sample`. It loads the step's words when it is built.

    Args:
        kind: ``pick``, or the filter.
        pixel: Returns the source's pixel at a row and a column.
        element: The type of that pixel's values.
    """

    def __init__(
        self,
        m: Builder,
        kind: str,
        word: Words,
        size: tuple[Expr, Expr],
        pixel: Callable[[Expr, Expr], Channels],
        channels: int,
        element: str,
    ) -> None:
        self.m, self.kind, self.element = m, kind, element
        self.floats = [m.bitcast(word(index), "f32") for index in range(SAMPLE_WORDS)]
        summed = "f32" if kind in affine.GRID_FILTERS else element
        fill = [m.convert(value, summed) for value in self.floats[FILL : FILL + channels]]
        self.canvas = affine.Canvas(
            m, *size, lambda y, x: [m.convert(value, summed) for value in pixel(y, x)], fill
        )
        self.matrix = []
        if kind != "pick":
            parts = [self.floats[first : first + 3] for first in range(MATRIX, SAMPLE_WORDS, 3)]
            self.matrix = [Float64Math(m).of_parts(each) for each in parts]

    def at(self, y: Expr, x: Expr, terms: Callable[[str, int], Expr]) -> Channels:
        """Return an output pixel. ``terms`` loads its x or y term for its ``row`` or ``column``."""
        m = self.m
        if self.kind == "pick":
            across, down = (
                (terms("column", i) + terms("row", i)) >> affine.FIXED_BITS for i in (0, 1)
            )
            return self.canvas.picked(down, across)
        if self.kind in affine.PILLOW_FILTERS:
            return self._interpolated(y, x)
        down, across = m.float32(y) - self.floats[CENTER_Y], m.float32(x) - self.floats[CENTER_X]
        has_fill = self.floats[HAS_FILL] > 0.0
        values = affine.grid_sample(self.canvas, self.kind, self.matrix, down, across, has_fill)
        return values if self.element == "f32" else [m.nearest_integer(value) for value in values]

    def _interpolated(self, y: Expr, x: Expr) -> Channels:
        """Interpolate along only one axis for a shear or a shift, which takes far fewer taps."""
        m, (a, b, c, d, e, f) = self.m, self.matrix
        keeps_rows = d.equals(0.0) & e.equals(1.0) & f.equals(0.0)
        keeps_columns = a.equals(1.0) & b.equals(0.0) & c.equals(0.0)
        zero: Any = m.constant(0, self.canvas.fill[0].type)
        case = m.where(keeps_rows, zero, m.where(keeps_columns, zero + 1, 2))
        cells = [m.variable(x * 0) for _ in self.canvas.fill]
        for index, axes in enumerate(("x", "y", "xy")):
            with m.when(case.equals(index)):
                values = affine.pillow_sample(self.canvas, self.kind, self.matrix, y, x, axes)
                for cell, value in zip(cells, values, strict=True):
                    cell.value = value
        return [cell.value for cell in cells]
