"""Colour adjustments of one pixel. Values are float32, also where they stand for bytes."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from samepix.arithmetic import color
from samepix.arithmetic.augment import PILLOW, V1, V2, AugmentMath, Channels
from samepix.arithmetic.expression import Number

MAX_ADJUSTMENTS = 6  # in one step: enough for a colour jitter, gray and one more
# Pillow's fixed-point sum has 24 bits, so it is exact in float32.
_PILLOW_GRAY = [weight / (1 << color.GRAY_BITS) for weight in color.GRAY_WEIGHTS[PILLOW]]


class Adjustment(IntEnum):
    """Each takes two float32 arguments, which the comments name."""

    BRIGHTNESS = 0  # the factor
    SOLARIZE = 1  # the threshold
    SOLARIZE_ADD = 2  # the threshold, and the amount to add below it
    POSTERIZE = 3  # the levels per unit of the values, and its reciprocal
    # The rest need three channels.
    SATURATION = 4  # the factor, and one minus the factor
    HUE = 5  # the shift: in 255ths of a turn for Pillow, and otherwise in turns
    GRAY = 6
    PERMUTE = 7  # the channels that become the first and the second


class Colors(NamedTuple):
    """A library's colour arithmetic, for bytes or for floats from 0 to 1."""

    m: AugmentMath
    library: str
    in_bytes: bool = True

    @property
    def white(self) -> float:
        return 255.0 if self.in_bytes else 1.0

    def clamped(self, x: Number, high: Number) -> Number:
        """Clamp to the range from 0 to ``high``. NaN stays NaN, as in torch."""
        return self.m.minimum(high, self.m.maximum(0.0, x))

    def stored(self, x: Number) -> Number:
        """Clamp a result to the range of the type, and truncate it if that is uint8."""
        inside = self.clamped(x, self.white)
        return self.m.floor(inside) if self.in_bytes else inside

    def luma(self, pixel: Channels) -> Number:
        m = self.m
        if len(pixel) == 1:
            return pixel[0]
        if self.library == PILLOW:
            terms = [value * weight for value, weight in zip(pixel, _PILLOW_GRAY, strict=True)]
            return m.floor(sum(terms, 0.5))
        if self.library == V1:
            (total,) = color.torchvision_v1_gray(m, pixel, ())
        else:
            (red, green, blue), (of_red, of_green, of_blue) = pixel, color.TORCHVISION_GRAY
            total = m.fma(blue, of_blue, m.fma(green, of_green, red * of_red))
        return m.floor(total) if self.in_bytes else total

    def blend(self, value: Number, other: Number, factor: Number, rest: Number) -> Number:
        """Return ``factor`` of the value and ``rest``, which is one minus that, of the other."""
        if self.library == PILLOW:
            return self.stored(other + factor * (value - other))
        if self.library == V1:
            return self.stored(factor * value + rest * other)
        return self.stored(self.m.fma(other, rest, value * factor))

    def sharpened(
        self, value: Number, window_sum: Number, is_inner: Number, factor: Number, rest: Number
    ) -> Number:
        """Blend a byte with its smoothed value, given the sum of its 3x3 window.

        The centre weighs 5 of 13. No thirteenth is near a tie, so the order of the libraries' float
        sums does not matter. The image's outermost pixels are not smoothed.
        """
        m = self.m
        smooth = m.where(is_inner, m.rint((window_sum + value * 4.0) * (1 / 13)), value)
        if self.library == V2:
            return self.stored(m.fma(smooth - value, rest, value))
        return self.blend(value, smooth, factor, rest)


def _brightness(c: Colors, pixel: Channels, factor: Number, _: Number) -> Channels:
    return [c.stored(value * factor) for value in pixel]


def _solarize(c: Colors, pixel: Channels, threshold: Number, _: Number) -> Channels:
    return [c.m.where(value >= threshold, c.white - value, value) for value in pixel]


def _solarize_add(c: Colors, pixel: Channels, threshold: Number, amount: Number) -> Channels:
    return [c.m.where(value < threshold, c.stored(value + amount), value) for value in pixel]


def _posterize(c: Colors, pixel: Channels, levels: Number, step: Number) -> Channels:
    indices = [c.m.floor(value * levels) for value in pixel]
    return [(index if c.in_bytes else c.clamped(index, levels - 1.0)) * step for index in indices]


def _saturation(c: Colors, pixel: Channels, factor: Number, rest: Number) -> Channels:
    luma = c.luma(pixel)
    return [c.blend(value, luma, factor, rest) for value in pixel]


def _gray(c: Colors, pixel: Channels, *_: Number) -> Channels:
    return [c.luma(pixel)] * 3


def _permute(c: Colors, pixel: Channels, first: Number, second: Number) -> Channels:
    red, green, blue = pixel
    indices = first, second, 3.0 - first - second
    return [c.m.where(i < 0.5, red, c.m.where(i < 1.5, green, blue)) for i in indices]


class _Levels:
    """The range of a colour's three levels, and the sector of the hue that the highest selects."""

    def __init__(self, m: AugmentMath, pixel: Channels) -> None:
        red, green, blue = pixel
        self._m, self._pixel = m, pixel
        self.highest = m.maximum(m.maximum(red, green), blue)
        self.spread = self.highest - m.minimum(m.minimum(red, green), blue)
        zero = self.spread * 0.0
        self.sector = self.by_highest(zero, zero + 2.0, 4.0)  # in sixths of a turn

    def by_highest(self, of_red: Number, of_green: Number, of_blue: Number) -> Number:
        m, (red, green, _) = self._m, self._pixel
        return m.where(
            red >= self.highest, of_red, m.where(green >= self.highest, of_green, of_blue)
        )


def pillow_hsv_of_rgb(m: AugmentMath, pixel: Channels) -> Channels:
    """Convert in float32, which gives the bytes of Pillow's float64 for all 2**24 colours."""
    (red, green, blue), levels = pixel, _Levels(m, pixel)
    lead = levels.by_highest(green - blue, blue - red, red - green)
    # Pillow subtracts two quotients. The larger is 1, or 0 for gray, so only one sum is rounded.
    larger = m.minimum(levels.spread, 1.0)
    smaller = (levels.spread - m.maximum(lead, 0.0 - lead)) / m.maximum(levels.spread, 1.0)
    sixths = m.where(lead < 0.0, levels.sector - larger + smaller, levels.sector + larger - smaller)
    turns = sixths / 6.0
    saturation = levels.spread / m.maximum(levels.highest, 1.0)
    return m.floor((turns - m.floor(turns)) * 255.0), m.floor(saturation * 255.0), levels.highest


def pillow_rgb_of_hsv(m: AugmentMath, hue: Number, saturation: Number, value: Number) -> Channels:
    """Convert in whole numbers, which gives the bytes of Pillow's floats for all 2**24 inputs."""
    at, spread = hue * 6.0, value * saturation  # a sixth of a turn is 255
    # A level is the value, less so many 255ths of the spread: none within a sixth of its own hue.
    parts = (
        m.minimum(at - 255.0, 1275.0 - at),
        m.maximum(255.0 - at, at - 765.0),
        m.maximum(765.0 - at, at - 1275.0),
    )
    return [value - m.rint(spread * m.clip(part, 0.0, 255.0) * (1 / 65025)) for part in parts]


def _shifted_hsv(c: Colors, pixel: Channels, shift: Number, _: Number) -> Channels:
    """Convert to hue, saturation and value, and add the shift to the hue without wrapping it."""
    m, is_v1 = c.m, c.library == V1
    if c.library == PILLOW:
        hue, saturation, value = pillow_hsv_of_rgb(m, pixel)
        return hue + m.float32(m.int32(shift)), saturation, value
    if c.in_bytes:
        pixel = [value / 255.0 if is_v1 else value * (1 / 255) for value in pixel]
    (red, green, blue), levels = pixel, _Levels(m, pixel)
    is_colored = levels.spread > 0.0
    divisor = m.where(is_colored, levels.spread, 1.0)
    ahead = (levels.highest - levels.by_highest(blue, red, green)) / divisor
    behind = (levels.highest - levels.by_highest(green, blue, red)) / divisor
    sixths = levels.sector + ahead - behind
    turns = (sixths / 6.0 if is_v1 else sixths * (1 / 6)) + 1.0
    saturation = levels.spread / m.where(is_colored, levels.highest, 1.0)
    return (turns - m.floor(turns)) + shift, saturation, levels.highest


def _rgb_of_hsv(c: Colors, pixel: Channels, *_: Number) -> Channels:
    m, (hue, saturation, value) = c.m, pixel
    if c.library == PILLOW:
        return pillow_rgb_of_hsv(m, m.float32(m.int32(hue) & 255), saturation, value)
    sixths = (hue - m.floor(hue)) * 6.0
    sixth = m.floor(sixths)
    fraction = sixths - sixth
    lost, kept = saturation * fraction, 1.0 - saturation
    rising = 1.0 - saturation * (1.0 - fraction) if c.library == V1 else lost + kept
    levels = [c.clamped(share * value, 1.0) for share in (kept, 1.0 - lost, rising)]
    pixel = _rgb(m, sixth, value, *levels)
    return [m.floor(value * 255.999) for value in pixel] if c.in_bytes else pixel


def _rgb(
    m: AugmentMath, sixth: Number, high: Number, low: Number, falling: Number, rising: Number
) -> Channels:
    """Arrange the four levels of a colour by the sixth of a turn, from 0 to 6, that it is in."""

    def level(*by_sixth: Number) -> Number:
        chosen = by_sixth[0]
        for index, (before, after) in enumerate(
            zip(by_sixth, by_sixth[1:] + by_sixth[:1], strict=True)
        ):
            if after is not before:
                chosen = m.where(sixth > float(index), after, chosen)
        return chosen

    return [
        level(high, falling, low, low, rising, high),
        level(rising, high, high, falling, low, low),
        level(low, low, rising, high, high, falling),
    ]


Rule = Callable[[Colors, Channels, Number, Number], Channels]
# An adjustment is these rules in order. A CPU runs two short loops faster than one long loop.
RULES: dict[Adjustment, tuple[Rule, ...]] = {
    Adjustment.BRIGHTNESS: (_brightness,),
    Adjustment.SOLARIZE: (_solarize,),
    Adjustment.SOLARIZE_ADD: (_solarize_add,),
    Adjustment.POSTERIZE: (_posterize,),
    Adjustment.SATURATION: (_saturation,),
    Adjustment.HUE: (_shifted_hsv, _rgb_of_hsv),
    Adjustment.GRAY: (_gray,),
    Adjustment.PERMUTE: (_permute,),
}
