"""Colour adjustments of one pixel. Values are float32, also where they stand for bytes."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from samepix.arithmetic import color
from samepix.arithmetic.augment import PILLOW, V1, V2, AugmentMath, Channels
from samepix.arithmetic.expression import Number

MAX_ADJUSTMENTS = 6  # in one step: enough for a colour jitter, gray and one more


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
            whole = [m.int32(value) for value in pixel]
            return m.float32(color.gray(m, whole, color.GRAY_WEIGHTS[PILLOW])[0])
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


class _Hsv(NamedTuple):
    """A colour's hue is ``(sector + ahead - behind) / 6`` of a turn."""

    sector: Number
    ahead: Number
    behind: Number
    saturation: Number
    value: Number


def _hsv(m: AugmentMath, pixel: Channels) -> _Hsv:
    red, green, blue = pixel
    highest = m.maximum(m.maximum(red, green), blue)
    spread = highest - m.minimum(m.minimum(red, green), blue)

    def by_highest(of_red: Number, of_green: Number, of_blue: Number) -> Number:
        return m.where(red >= highest, of_red, m.where(green >= highest, of_green, of_blue))

    divisor, zero = m.where(spread > 0.0, spread, 1.0), spread * 0.0
    return _Hsv(
        sector=by_highest(zero, zero + 2.0, 4.0),
        ahead=(highest - by_highest(blue, red, green)) / divisor,
        behind=(highest - by_highest(green, blue, red)) / divisor,
        saturation=spread / m.where(spread > 0.0, highest, 1.0),
        value=highest,
    )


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


def _pillow_hue(m: AugmentMath, pixel: Channels, shift: Number) -> Channels:
    hue, saturation, value = pillow_hsv_of_rgb(m, pixel)
    return pillow_rgb_of_hsv(m, m.float32((m.int32(hue) + m.int32(shift)) & 255), saturation, value)


def pillow_hsv_of_rgb(m: AugmentMath, pixel: Channels) -> Channels:
    """Convert in float32, which gives the bytes of Pillow's float64 for all 2**24 colours."""
    sector, ahead, behind, saturation, value = _hsv(m, pixel)
    # The larger of the two is a whole number, so only one sum is rounded.
    turns = m.where(ahead >= behind, sector + ahead - behind, sector - behind + ahead) / 6.0
    turns = m.where(turns < 0.0, turns + 1.0, turns)
    return m.floor(turns * 255.0), m.floor(saturation * 255.0), value


def pillow_rgb_of_hsv(m: AugmentMath, hue: Number, saturation: Number, value: Number) -> Channels:
    """Convert in whole numbers, which gives the bytes of Pillow's floats for all 2**24 inputs."""
    sixth = m.floor((hue + 0.25) * (6 / 255))
    # The middle level is the value, less so many 255ths of its saturation.
    even_sixth = m.floor((hue + 0.25) * (3 / 255)) * 2.0
    past_middle = hue * 6.0 - 255.0 - even_sixth * 255.0
    part, spread = m.maximum(past_middle, 0.0 - past_middle), value * saturation
    low, middle = value - m.rint(spread * (1 / 255)), value - m.rint(spread * part * (1 / 65025))
    return _rgb(m, sixth, value, low, middle, middle)


def _hue(c: Colors, pixel: Channels, shift: Number, _: Number) -> Channels:
    m, is_v1 = c.m, c.library == V1
    if c.library == PILLOW:
        return _pillow_hue(m, pixel, shift)
    if c.in_bytes:
        pixel = [value / 255.0 if is_v1 else value * (1 / 255) for value in pixel]
    sector, ahead, behind, saturation, value = _hsv(m, pixel)
    sixths = sector + ahead - behind
    turns = (sixths / 6.0 if is_v1 else sixths * (1 / 6)) + 1.0
    turns = (turns - m.floor(turns)) + shift
    sixths = (turns - m.floor(turns)) * 6.0
    sixth = m.floor(sixths)
    fraction = sixths - sixth
    lost, kept = saturation * fraction, 1.0 - saturation
    rising = 1.0 - saturation * (1.0 - fraction) if is_v1 else lost + kept
    levels = [c.clamped(share * value, 1.0) for share in (kept, 1.0 - lost, rising)]
    pixel = _rgb(m, sixth, value, *levels)
    return [m.floor(value * 255.999) for value in pixel] if c.in_bytes else pixel


RULES: dict[Adjustment, Callable[[Colors, Channels, Number, Number], Channels]] = {
    Adjustment.BRIGHTNESS: _brightness,
    Adjustment.SOLARIZE: _solarize,
    Adjustment.SOLARIZE_ADD: _solarize_add,
    Adjustment.POSTERIZE: _posterize,
    Adjustment.SATURATION: _saturation,
    Adjustment.HUE: _hue,
    Adjustment.GRAY: _gray,
    Adjustment.PERMUTE: _permute,
}
