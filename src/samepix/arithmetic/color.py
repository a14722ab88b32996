"""Rules that mix the channels of one pixel.

Each takes the channels and its constants, which are run-time data in a kernel, and gives the
new channels. All values are int32, except in torchvision's gray, where they are float32.
"""

from collections.abc import Callable, Sequence

import numpy as np

from samepix.arithmetic.expression import Number, PixelMath
from samepix.form import YuvFormat

Channels = Sequence[Number]

_YUV_BITS = 20
_GRAY_BITS = 16
# OpenCV's weights have 15 bits; doubling them and the rounding term changes no result.
GRAY_WEIGHTS = {"opencv": (2 * 9798, 2 * 19235, 2 * 3735), "pillow": (19595, 38470, 7471)}
_TORCHVISION_GRAY = [float(np.float32(weight)) for weight in (0.2989, 0.587, 0.114)]
_LARGEST_SPLIT = 2.0**114  # `_halves` does not overflow below this
_OPENCV_YUV = (1220542, 1673527, 409993, 852492, 2116026)
_RED_AND_BLUE_SHARE = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
}


def yuv_constants(format: YuvFormat, matrix: str | None, range: str | None) -> tuple[int, ...]:
    """The constants of `yuv_to_rgb`. Without a matrix they are OpenCV's."""
    step = 1 << (format.bits - 8)
    black, neutral = 16 * step, 128 * step
    if matrix is None:
        return black, black, neutral, *[round(gain / step) for gain in _OPENCV_YUV]
    luma_span, chroma_span = 219 * step, 224 * step
    if range == "full":
        black, luma_span, chroma_span = 0, 256 * step - 1, 256 * step - 1
    red, blue = _RED_AND_BLUE_SHARE[matrix]
    green = 1 - red - blue
    red_v, blue_u = 510 * (1 - red) / chroma_span, 510 * (1 - blue) / chroma_span
    gains = 255 / luma_span, red_v, blue_u * blue / green, red_v * red / green, blue_u
    return 0, black, neutral, *[round(gain * (1 << _YUV_BITS)) for gain in gains]


def yuv_to_rgb(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    darkest, black, neutral, gain, red_v, green_u, green_v, blue_u = constants
    luma, u, v = channels
    # The terms without a sample in them are grouped, so that a kernel computes them once.
    base = (1 << (_YUV_BITS - 1)) - gain * black
    y = gain * m.maximum(luma, darkest)
    sums = (
        y + (red_v * v + (base - red_v * neutral)),
        y + ((base + (green_u + green_v) * neutral) - (green_u * u + green_v * v)),
        y + (blue_u * u + (base - blue_u * neutral)),
    )
    return [m.clip(total >> _YUV_BITS, 0, 255) for total in sums]


def ten_bits(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Take 10-bit samples out of their 16-bit words."""
    (unused_low_bits,) = constants
    return [m.minimum(channel >> unused_low_bits, 1023) for channel in channels]


def ten_bits_to_eight(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    return [m.minimum((channel + 2) >> 2, 255) for channel in channels]


def eight_bits(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Drop the low bits of deep samples. Only alpha can exceed the stated depth."""
    (low_bits,) = constants
    return [m.minimum(channel >> low_bits, 255) for channel in channels]


def whole_levels(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Leave floats from 0 to 255 to be truncated, as Pillow's ``convert`` does."""
    return channels


def gray(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    red, green, blue = (value * weight for value, weight in zip(channels, constants, strict=True))
    return [(red + green + blue + (1 << (_GRAY_BITS - 1))) >> _GRAY_BITS]


def torchvision_v1_gray(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    red, green, blue = (x * weight for x, weight in zip(channels, _TORCHVISION_GRAY, strict=True))
    return [red + green + blue]


def torchvision_gray(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """v2 adds green and blue with fused multiply-adds."""
    (red, green, blue), (of_red, of_green, of_blue) = channels, _TORCHVISION_GRAY
    return [_fma(m, blue, of_blue, _fma(m, green, of_green, red * of_red))]


def torchvision_byte_gray(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """`torchvision_gray` in fewer operations: a byte times half a weight needs no rounding."""
    total = channels[0] * _TORCHVISION_GRAY[0]
    for byte, weight in zip(channels[1:], _TORCHVISION_GRAY[1:], strict=True):
        high, low = map(float, _halves(np.float32(weight)))
        total, error = _two_sum(total, byte * high)
        total = total + (error + byte * low)
    return [total]


def _halves(x: Number) -> tuple[Number, Number]:
    """Two float32 values of 12 bits each, whose sum is ``x``."""
    scaled = x * (2.0**12 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _two_sum(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded sum, and what it lacks."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _fma(m: PixelMath, x: Number, weight: float, addend: Number) -> Number:
    """``x * weight + addend`` with one rounding, out of float32 operations that each round.

    Neither WGSL nor ONNX has that operation. It is exact unless a term overflows or underflows.
    """
    (x_high, x_low), (high, low) = _halves(x), map(float, _halves(np.float32(weight)))
    product = x * weight
    product_error = x_high * high - product + x_high * low + x_low * high + x_low * low
    total, sum_error = _two_sum(addend, product)
    error, lost = _two_sum(product_error, sum_error)
    # Only an error of 1 or 3 times a power of two can make a tie, which `lost` must then break.
    excess = error * (2.0**22 + 1) - error * 2.0**22 - error
    push = m.maximum(error, error * -1.0) * 0.125
    untied = m.where(lost > 0, error + push, m.where(lost < 0, error - push, error))
    error = m.where(_is_nonzero(excess), error, untied)
    # An overflow makes the error NaN, and adding a zero would take the sign off a negative one.
    corrected = _is_moderate(x) & _is_moderate(addend) & _is_nonzero(error)
    return m.where(corrected, total + error, total)


def _is_nonzero(x: Number) -> Number:
    return (x < 0) | (x > 0)


def _is_moderate(x: Number) -> Number:
    return (x > -_LARGEST_SPLIT) & (x < _LARGEST_SPLIT)


def add_alpha(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    return [*channels, channels[0] * 0 + 255]


def blend(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Lay the pixel over a background colour, as Pillow's ``alpha_composite`` does."""
    *colors, alpha = channels
    return [
        (color * alpha + behind * (255 - alpha) + 127) // 255
        for color, behind in zip(colors, constants, strict=True)
    ]


def premultiply(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    *colors, alpha = channels
    products = [color * alpha + 128 for color in colors]
    return [*[(product + (product >> 8)) >> 8 for product in products], alpha]


def unpremultiply(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    *colors, alpha = channels
    divisor = m.where(alpha > 0, alpha, 255)
    return [*[m.minimum(color * 255 // divisor, 255) for color in colors], alpha]


MixRule = Callable[[PixelMath, Channels, Channels], Channels]
