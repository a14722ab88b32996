"""The tap rule of RapidOCRLite's bilinear resize of bytes: float32, without fused multiply-add."""

from dataclasses import dataclass

from samepix.arithmetic.expression import Number, TapMath
from samepix.arithmetic.resize.taps import Encoding, Method, Pass, Sums, TapRule, Taps
from samepix.arithmetic.versions import ALWAYS
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec

NAME = "rapidocr-lite"
VERSIONS = {ALWAYS: NAME}
FILTERS = ("bilinear",)


@dataclass(frozen=True)
class Linear(TapRule):
    """The first tap is clamped but its weight is not, so the border blends pixels 0 and 1."""

    def max_taps(self, n: int, size: int) -> int:
        return 2

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        position = m.float32(index + 0.5) * m.float32(n) / m.float32(size) - 0.5
        before = m.floor(position)
        t = position - before
        weights = [m.float64(1 - t), m.float64(t)]
        return Taps.listed(m, m.maximum(m.float64(before), 0.0), weights)


def passes(method: Method, spec: ImageSpec, size: Size) -> list[Pass]:
    rule = Linear(Encoding.FLOAT)
    return [Pass(Sums.FLOAT, rule, rule, size, ties_away=True)]
