"""The terms in which a library's resize is described: tap rules, and how their sums are made."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from enum import Enum
from typing import NamedTuple

from samepix.arithmetic.expression import Number, PixelMath, TapMath
from samepix.arithmetic.flavours import library_of

PILLOW_BITS = 22
OPENCV_BITS = 11


class Taps(NamedTuple):
    """The source pixels of one output index. Indices outside the image are clamped into it."""

    first: Number
    length: Number
    weight: Callable[[Number], Number]  # of the tap at this distance from the first


class Encoding(Enum):
    """How a weight is held in a table."""

    FLOAT = "float32"
    WHOLE = "the integer that it is"
    OPENCV = "11 fractional bits, ties to even"
    PILLOW = "22 fractional bits, ties away from zero"
    TORCH = "as many fractional bits as let the largest weight of the axis fit int16"


@dataclass(frozen=True)
class TapRule:
    """How one axis is resampled from ``n`` pixels to ``size``."""

    encoding: Encoding

    def __init_subclass__(cls) -> None:
        # A repr keys compiled code on disk, and a dataclass's own would not say whose rule it is.
        cls.__repr__ = TapRule.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"{type(self).__module__}.{type(self).__name__}{astuple(self)}"

    @property
    def normalized(self) -> bool:
        """Whether the weights are divided by their sum, taken from left to right."""
        return False

    @property
    def normalized_in_float32(self) -> bool:
        """Whether that sum and division are float32, and not float64."""
        return False

    @property
    def folded(self) -> bool:
        """Whether taps that clamp to the same pixel are added up before they are encoded."""
        return False

    def most_taps(self, n: int, size: int) -> int:
        return 1

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        """The taps of output ``index``. All three arguments are float64."""
        raise NotImplementedError


@dataclass(frozen=True)
class Unchanged(TapRule):
    """An axis that keeps its length."""

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        return single_tap(index)


def unchanged(rule: TapRule) -> TapRule:
    """The rule that can stand in for ``rule`` on an axis that is to stay as it is."""
    return Unchanged(Encoding.PILLOW if rule.encoding is Encoding.TORCH else rule.encoding)


def single_tap(index: Number) -> Taps:
    return Taps(index, 1, lambda tap: 1.0)


class Sums(Enum):
    """How weighted pixels become an output value. Each is one core of the kernels."""

    PICK = "nearest"  # the one tap, as it is
    LINEAR = "linear"  # OpenCV's two-tap fixed point
    CUBIC = "cubic"  # OpenCV's four taps: integers across, then float32 down
    FIXED = "fixed-point"  # Pillow's: each pass rounds to uint8
    INTEGER = "integer"  # int32 sums, left unrounded
    FLOAT = "float"  # float32 sums from the first tap on, left unrounded

    @property
    def dtype(self) -> str | None:
        """The type of the sums, unless they have the image's own."""
        return {"INTEGER": "int32", "FLOAT": "float32"}.get(self.name)


class Fusion(Enum):
    """Which taps of a float sum are added by a fused multiply-add, which rounds once.

    A sum takes its taps in steps. The steps from `first_fused` on are fused.
    """

    NONE = "none"
    TAIL = "those left over after the first tap and whole groups of four"
    ALL = "all that are added to the product of the second tap, which is taken first"

    @property
    def start(self) -> float:
        """The empty sum. From -0.0, the first step gives the bare product, with its sign."""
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
    """A way to resize, as the user names it."""

    like: str
    filter: str
    antialias: bool

    @property
    def library(self) -> str:
        return library_of(self.like)


def choose(m: TapMath, index: Number, choices: list[Number]) -> Number:
    """``choices[index]``."""
    chosen = choices[-1]
    for position in range(len(choices) - 1):
        chosen = m.where(m.abs(index - position) < 0.5, choices[position], chosen)
    return chosen
