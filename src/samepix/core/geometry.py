"""Rectangles, blocks, and the eight combinations of rotation and mirroring."""

from typing import NamedTuple

from samepix.core.symbolic import maximum, minimum

Size = tuple[int, int]


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


class Rect(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def size(self) -> Size:
        return self.height, self.width

    @property
    def empty(self) -> bool:
        return self.height <= 0 or self.width <= 0

    @property
    def slices(self) -> tuple[slice, slice]:
        """The index of its rows and columns in an array."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def moved(self, down: int, right: int) -> "Rect":
        return Rect(self.top + down, self.left + right, self.height, self.width)

    def overlap(self, other: "Rect") -> "Rect":
        top, left = maximum(self.top, other.top), maximum(self.left, other.left)
        bottom = minimum(self.top + self.height, other.top + other.height)
        right = minimum(self.left + self.width, other.left + other.width)
        return Rect(top, left, maximum(bottom - top, 0), maximum(right - left, 0))


class Blocks(NamedTuple):
    """A split of a result into equal blocks, each of which becomes one row of the batch."""

    size: Size
    merge: int = 1  # blocks are numbered in groups of merge x merge, as Qwen2-VL merges patches
    copies: int = 1  # of each value, as frames

    def rect(self, index: int, grid: Size) -> Rect:
        square, within = divmod(index, self.merge**2)
        corner, offset = divmod(square, grid[1] // self.merge), divmod(within, self.merge)
        row, column = (self.merge * a + b for a, b in zip(corner, offset, strict=True))
        return Rect(row * self.size[0], column * self.size[1], *self.size)


class Orientation(NamedTuple):
    """Swap rows with columns if ``transpose``, and then mirror the result."""

    transpose: bool = False
    flip_y: bool = False
    flip_x: bool = False

    def then(self, later: "Orientation") -> "Orientation":
        flip_y, flip_x = (self.flip_x, self.flip_y) if later.transpose else self[1:]
        return Orientation(
            self.transpose != later.transpose, flip_y != later.flip_y, flip_x != later.flip_x
        )

    def inverse(self) -> "Orientation":
        return Orientation(True, self.flip_x, self.flip_y) if self.transpose else self

    def size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transpose else size

    def rect(self, rect: Rect, within: Size) -> Rect:
        """Return where ``rect`` lands when an image of size ``within`` is reoriented."""
        top, left, height, width = rect
        if self.transpose:
            top, left, height, width = left, top, width, height
        full_height, full_width = self.size(within)
        return Rect(
            full_height - top - height if self.flip_y else top,
            full_width - left - width if self.flip_x else left,
            height,
            width,
        )


UPRIGHT = Orientation()
TRANSPOSED = Orientation(transpose=True)
# Indexed by the number of anticlockwise rotations by 90 degrees.
ROTATIONS = (
    UPRIGHT,
    Orientation(transpose=True, flip_y=True),
    Orientation(flip_y=True, flip_x=True),
    Orientation(transpose=True, flip_x=True),
)
