"""The arithmetic of training augmentations in kernels, shared by every device."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from samepix.arithmetic.augment import affine
from samepix.arithmetic.augment.adjustments import RULES, Adjustment, Colors
from samepix.kernels.lang.expr import Builder, Expr, Operand
from samepix.kernels.lang.float64 import Float64Math

Channels = Sequence[Expr]
Words = Callable[[Operand], Expr]  # loads the int32 at an index of a table
# The words of a `Sample`: float32 bits, and then three of those for each entry of the matrix.
FILL, HAS_FILL, CENTER_Y, CENTER_X, MATRIX, SAMPLE_WORDS = 0, 3, 4, 5, 6, 24


def each_rule(
    colors: Colors, m: Builder, channels: int, word: Words
) -> Iterator[Callable[[Channels], Channels]]:
    """Yield each rule for float32 pixels, inside the loop and the branch that select it.

    The words of an `ops.steps.Adjust` are its count, and then three for each adjustment. They are
    interpreted, so their order is data.
    """
    with m.loop(0, m.convert(word(0), m.index_type.element)) as index:
        kind = word(3 * index + 1)
        first, second = (m.bitcast(word(3 * index + place), "f32") for place in (2, 3))
        for candidate, rules in RULES.items():
            if channels == 3 or candidate < Adjustment.SATURATION:
                with m.when(kind.equals(int(candidate))):
                    for rule in rules:
                        yield lambda pixel: rule(colors, pixel, first, second)  # noqa: B023


def adjusted(colors: Colors, m: Builder, pixel: Channels, word: Words) -> Channels:
    """Apply an `ops.steps.Adjust` to one pixel, or to one vector of them."""
    cells = [m.variable(m.float32(value)) for value in pixel]
    for rule in each_rule(colors, m, len(pixel), word):
        for cell, value in zip(cells, rule([cell.value for cell in cells]), strict=True):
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
        self.interpolates = kind in (*affine.PILLOW_FILTERS, affine.GRID_BILINEAR)
        self.floats = [m.bitcast(word(index), "f32") for index in range(SAMPLE_WORDS)]
        self.fill = [m.convert(value, element) for value in self.floats[FILL : FILL + channels]]
        self.canvas = affine.Canvas(m, *size, pixel, self.fill)
        self.matrix = []
        if kind != "pick":
            parts = [self.floats[first : first + 3] for first in range(MATRIX, SAMPLE_WORDS, 3)]
            self.matrix = [Float64Math(m).of_parts(each) for each in parts]

    def at(self, y: Expr, x: Expr, terms: Callable[[str, int], Expr]) -> Channels:
        """Return an output pixel. ``terms`` loads its x or y term for its ``row`` or ``column``."""
        m, canvas = self.m, self.canvas
        if self.kind == "pick":
            across, down = (
                (terms("column", i) + terms("row", i)) >> affine.FIXED_BITS for i in (0, 1)
            )
            return canvas.picked(down, across)
        if not self.interpolates:
            return affine.grid_nearest(canvas, self.kind, self.matrix, *self._from_center(y, x))
        cells = [m.variable(m.convert(x * 0, self.element)) for _ in self.fill]
        for axes in self.each_case():
            at = self.position(y, x, axes)
            values = self.blend(affine.taps(canvas, self.kind, at, axes), at)
            for cell, value in zip(cells, canvas.filled(at.is_inside, values), strict=True):
                cell.value = value
        return [cell.value for cell in cells]

    def each_case(self) -> Iterator[str]:
        """Yield the axes to interpolate along, each inside the branch that needs them.

        A shear or a shift needs only one, and so far fewer taps.
        """
        if self.kind == affine.GRID_BILINEAR:
            yield "xy"
            return
        m, (a, b, c, d, e, f) = self.m, self.matrix
        keeps_rows = d.equals(0.0) & e.equals(1.0) & f.equals(0.0)
        keeps_columns = a.equals(1.0) & b.equals(0.0) & c.equals(0.0)
        zero: Any = m.constant(0, self.fill[0].type)
        case = m.where(keeps_rows, zero, m.where(keeps_columns, zero + 1, 2))
        for index, axes in enumerate(("x", "y", "xy")):
            with m.when(case.equals(index)):
                yield axes

    def position(self, y: Expr, x: Expr, axes: str) -> affine.Position:
        if self.kind == affine.GRID_BILINEAR:
            return affine.grid_position(self.canvas, self.matrix, *self._from_center(y, x))
        return affine.pillow_position(self.canvas, self.matrix, y, x, axes)

    def blend(self, window: affine.Window, at: affine.Position) -> Channels:
        m = self.m
        if self.kind != affine.GRID_BILINEAR:
            return affine.pillow_blend(m, window, at)
        floats = [[[m.float32(value) for value in pixel] for pixel in row] for row in window]
        canvas = self.canvas._replace(fill=self.floats[FILL : FILL + len(self.fill)])
        values = affine.grid_blend(canvas, floats, at, self.floats[HAS_FILL] > 0.0)
        return values if self.element == "f32" else [m.nearest_integer(value) for value in values]

    def _from_center(self, y: Expr, x: Expr) -> tuple[Expr, Expr]:
        return self.m.float32(y) - self.floats[CENTER_Y], self.m.float32(x) - self.floats[CENTER_X]
