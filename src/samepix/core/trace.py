"""The geometry that maps each row of a result back to its input image, as plain numbers."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import Blocks, Orientation, Rect, Size
from samepix.core.spec import ImageSpec


class Move(NamedTuple):
    """One geometric step, and the image's size after it.

    ``numbers`` holds the top and left of a ``frame`` (a crop or pad), the `Orientation` of a
    ``turn`` (a rotation or flip), nothing for a ``resize``, and the matrix from output to source
    for a ``warp`` or a ``padded warp``. Pickles store these names.
    """

    kind: str
    size: Size
    numbers: tuple[Any, ...] = ()


class Geometry(NamedTuple):
    """The moves from an upright image of the size ``source`` to a result."""

    source: Size
    moves: tuple[Move, ...]

    @property
    def size(self) -> Size:
        return self.moves[-1].size if self.moves else self.source

    def cropped(self, rect: Rect) -> "Geometry":
        return Geometry(self.source, (*self.moves, Move("frame", rect.size, rect[:2])))

    def _with_sizes(self) -> list[tuple[Size, Move]]:
        """Pair each move with the image's size before it."""
        return list(zip((self.source, *[m.size for m in self.moves]), self.moves, strict=False))

    def content(self) -> Rect:
        """Return the part of the result that is not padding. A warp's output counts as content."""
        rect = Rect(0, 0, *self.source)
        for before, (kind, size, numbers) in self._with_sizes():
            if kind == "turn":
                rect = Orientation(*numbers).rect(rect, before)
            elif kind == "frame":
                top, left = numbers
                rect = rect.overlap(Rect(top, left, *size)).moved(-top, -left)
            elif kind == "resize":
                top, height = _scaled_span(rect.top, rect.height, size[0] / before[0])
                left, width = _scaled_span(rect.left, rect.width, size[1] / before[1])
                rect = Rect(top, left, height, width)
            else:
                rect = Rect(0, 0, *size)
        return rect

    def mask(self) -> Array:
        """Return 1 where the result shows the image, and 0 on padding and constant borders."""
        if not any(move.kind.endswith("warp") for move in self.moves):
            mask = np.zeros(self.size, np.uint8)
            mask[self.content().slices] = 1
            return mask
        # Follow each pixel back to its nearest pixel, and see whether it ever leaves the image.
        y, x = np.ogrid[: self.size[0], : self.size[1]]
        x, y, inside = x + 0.5, y + 0.5, np.ones(self.size, bool)
        for (height, width), move in reversed(self._with_sizes()):
            x, y = _moved_back(move, (height, width), x, y)
            if move.kind == "warp":  # it repeats the pixels at the edge
                x, y = x.clip(0.5, width - 0.5), y.clip(0.5, height - 0.5)
            inside &= (x >= 0) & (x < width) & (y >= 0) & (y < height)
            x, y = np.floor(x) + 0.5, np.floor(y) + 0.5
        return inside.view(np.uint8)

    def to_source(self, points: Array) -> Array:
        """Map ``(..., 2)`` points of the result to the upright input."""
        x, y = points[..., 0], points[..., 1]
        for before, move in reversed(self._with_sizes()):
            x, y = _moved_back(move, before, x, y)
        return np.stack([x, y], axis=-1)


def _moved_back(move: Move, before: Size, x: Array, y: Array) -> tuple[Array, Array]:
    kind, (height, width), numbers = move
    if kind == "frame":
        return x + numbers[1], y + numbers[0]
    if kind == "resize":
        return x * before[1] / width, y * before[0] / height
    if kind == "turn":
        orientation = Orientation(*numbers)
        x, y = width - x if orientation.flip_x else x, height - y if orientation.flip_y else y
        return (y, x) if orientation.transpose else (x, y)
    # A matrix works on pixel centres, and the points are at pixel edges.
    rows = np.reshape((*numbers, 0, 0, 1)[:9], (3, 3))
    across, down, scale = (a * (x - 0.5) + b * (y - 0.5) + c for a, b, c in rows)
    with np.errstate(all="ignore"):
        return across / scale + 0.5, down / scale + 0.5


def _scaled_span(start: int, length: int, scale: float) -> tuple[int, int]:
    first = round(start * scale)
    return first, round((start + length) * scale) - first


class Run(NamedTuple):
    """Consecutive rows with one geometry. With ``blocks``, each row is one block of its result."""

    geometry: Geometry
    rows: int = 1
    blocks: Blocks | None = None

    def row(self, index: int) -> Geometry:
        if self.blocks is None:
            return self.geometry
        (height, width), (block_height, block_width) = self.geometry.size, self.blocks.size
        grid = height // block_height, width // block_width
        return self.geometry.cropped(self.blocks.rect(index % (grid[0] * grid[1]), grid))


class Trace(Protocol):
    """How a result came from its input image."""

    @property
    def result(self) -> ImageSpec: ...

    @property
    def geometry(self) -> Geometry:
        """The geometry. For a patch, it ends before the flattening."""


class Traces(Protocol):
    """How consecutive rows of a result came from their input images."""

    @property
    def result(self) -> ImageSpec: ...

    @property
    def size(self) -> Size:
        """The size of a row, or of a patch before it was flattened."""

    @property
    def rows(self) -> int:
        """The number of rows for each image."""

    @property
    def grid(self) -> tuple[int, int, int]: ...

    def row(self, index: int) -> Trace: ...

    def runs(self) -> Sequence[Run]:
        """Return the geometry of the rows. It repeats if there are more rows than it covers."""


class StoredTrace(NamedTuple):
    """A `Trace` without its plan."""

    result: ImageSpec
    geometry: Geometry


class StoredTraces:
    """`Traces` without their plan, as a pickle holds them."""

    def __init__(
        self, result: ImageSpec, rows: int, grid: tuple[int, int, int], runs: Sequence[Run]
    ) -> None:
        self.result, self.rows, self.grid, self._runs = result, rows, grid, runs
        self.size = runs[0].row(0).size
        self._starts = [0, *accumulate(run.rows for run in runs)]

    @classmethod
    def of_one(cls, trace: Trace) -> Self:
        return cls(trace.result, 1, (1, 1, 1), [Run(trace.geometry)])

    def row(self, index: int) -> StoredTrace:
        index %= self._starts[-1]
        place = bisect_right(self._starts, index) - 1
        return StoredTrace(self.result, self._runs[place].row(index - self._starts[place]))

    def runs(self) -> Sequence[Run]:
        return self._runs
