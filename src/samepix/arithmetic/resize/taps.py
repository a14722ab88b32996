"""The types that describe a library's resize: tap rules, and how their sums are computed."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from enum import Enum
from typing import ClassVar, NamedTuple

from samepix.arithmetic.expression import Number, PixelMath, TapMath
from samepix.arithmetic.versions import library_of

PILLOW_BITS = 22
OPENCV_BITS = 11


class Taps(NamedTuple):
    """The source pixels of one output index. Indices outside the image are clamped into it."""

    first: Number
    length: Number
    weight: Callable[[Number], Number]  # of the tap at this distance from the first

    @staticmethod
    def single(index: Number) -> "Taps":
        return Taps(index, 1, lambda tap: 1.0)

    @staticmethod
    def listed(m: TapMath, first: Number, weights: list[Number]) -> "Taps":
        """Return consecutive taps with these weights."""

        def weight(tap: Number) -> Number:
            chosen = weights[-1]
            for position, candidate in enumerate(weights[:-1]):
                chosen = m.where(m.abs(tap - position) < 0.5, candidate, chosen)
            return chosen

        return Taps(first, len(weights), weight)


class Encoding(Enum):
    """How a weight is stored in a table. Pickles contain the values, so they must not change."""

    FLOAT = "float32"
    WHOLE = "the integer that it is"
    OPENCV = "11 fractional bits, ties to even"
    PILLOW = "22 fractional bits, ties away from zero"
    TORCH = "as many fractional bits as let the largest weight of the axis fit int16"


@dataclass(frozen=True)
class TapRule:
    """How one axis is resampled from ``n`` pixels to ``size``."""

    encoding: Encoding

    # Whether the weights are divided by their sum, which is added from left to right.
    normalized: ClassVar[bool] = False
    normalized_in_float32: ClassVar[bool] = False  # whether that is in float32, and not float64

    def __init_subclass__(cls) -> None:
        # The repr is a key of the disk cache, and a dataclass's default repr omits the module.
        cls.__repr__ = TapRule.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"{type(self).__module__}.{type(self).__name__}{astuple(self)}"

    @property
    def folded(self) -> bool:
        """Whether taps that clamp to the same pixel are added up before they are encoded."""
        return False

    def max_taps(self, n: int, size: int) -> int:
        return 1

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        """Return the taps of output ``index``. All three arguments are float64."""
        raise NotImplementedError


@dataclass(frozen=True)
class Unchanged(TapRule):
    """The rule of an axis that keeps its length."""

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        return Taps.single(index)


def unchanged(rule: TapRule) -> TapRule:
    """Return the rule that replaces ``rule`` on an axis that is not resampled."""
    return Unchanged(rule.encoding)


class Sums(Enum):
    """How weighted pixels become an output value. Each is one core of the kernels."""

    PICK = "nearest"  # a copy of the only tap
    LINEAR = "linear"  # OpenCV's two-tap fixed point
    CUBIC = "cubic"  # OpenCV's four taps: integers horizontally, then float32 vertically
    FIXED = "fixed-point"  # Pillow's: each pass rounds to uint8
    INTEGER = "integer"  # int32 sums, left unrounded
    FLOAT = "float"  # float32 sums from the first tap on, left unrounded

    @property
    def dtype(self) -> str | None:
        """The type of the sums, or None if it is the image's type."""
        return {"INTEGER": "int32", "FLOAT": "float32"}.get(self.name)


class Fusion(Enum):
    """Which taps of a float sum are added by a fused multiply-add, which rounds once.

    A sum adds one tap at each step. The steps from `first_fused` on are fused.
    """

    NONE = "none"
    TAIL = "those left over after the first tap and whole groups of four"
    ALL = "all that are added to the product of the second tap, which is taken first"

    @property
    def start(self) -> float:
        """The initial sum. From -0.0, the first step gives the product with its sign intact."""
        return 0.0 if self is Fusion.NONE else -0.0

    def first_fused(self, length: Number) -> Number:
        """Return the first fused step of a sum of ``length`` taps, which is an integer."""
        if self is Fusion.TAIL:
            return ((length - 1) >> 2) * 4 + 1
        return length if self is Fusion.NONE else length * 0 + 1

    def tap(self, m: PixelMath, step: Number, length: Number) -> Number:
        """Return the tap that a sum of ``length`` taps takes at this step."""
        if self is Fusion.ALL:
            return m.where((step < 2) & (length > 1), 1 - step, step)
        return step


class Pass(NamedTuple):
    """One resampling of both axes."""

    sums: Sums
    rows: TapRule
    columns: TapRule
    size: tuple[int, int]
    vertical_first: bool = False
    divisor: int = 1  # of INTEGER sums
    ties_away: bool = False  # how FLOAT sums round to an integer type
    fusion: Fusion = Fusion.NONE  # of FLOAT sums


class Method(NamedTuple):
    """A resize method, as the user names it."""

    like: str
    filter: str
    antialias: bool

    @property
    def library(self) -> str:
        return library_of(self.like)
