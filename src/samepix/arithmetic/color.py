"""Rules that compute a pixel's new channels from its old ones.

Each takes the channels and its constants, which are run-time data in a kernel. All values are
int32, except in torchvision's gray, where they are float32. Pickles and `explain` name the rules.
"""

from collections.abc import Callable, Sequence

import numpy as np

from samepix.arithmetic import libm
from samepix.arithmetic.expression import Number, PixelMath, trunc_div
from samepix.core.spec import YuvFormat

Channels = Sequence[Number]

_YUV_BITS = 20
_SWSCALE_BITS = 13
GRAY_BITS = 16
# OpenCV's weights have 15 bits; doubling them and the rounding term changes no result.
GRAY_WEIGHTS = {"opencv": (2 * 9798, 2 * 19235, 2 * 3735), "pillow": (19595, 38470, 7471)}
TORCHVISION_GRAY = [float(np.float32(weight)) for weight in (0.2989, 0.587, 0.114)]
_OPENCV_YUV = (1220542, 1673527, 409993, 852492, 2116026)
_RED_AND_BLUE_WEIGHTS = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
}


def yuv_constants(format: YuvFormat, matrix: str | None, range: str | None) -> tuple[int, ...]:
    """Return the constants of `yuv_to_rgb`. Without a matrix they are OpenCV's."""
    step = 1 << (format.bits - 8)
    black, neutral = 16 * step, 128 * step
    if matrix is None:
        return black, black, neutral, *[round(gain / step) for gain in _OPENCV_YUV]
    gains = [round(gain * (1 << _YUV_BITS)) for gain in _yuv_gains(matrix, range, step)]
    return 0, 0 if range == "full" else black, neutral, *gains


def swscale_constants(matrix: str | None, range: str | None) -> tuple[int, ...]:
    """Return the constants of `swscale_yuv_to_rgb`. FFmpeg assumes limited-range BT.601."""
    gains = _yuv_gains(matrix or "bt601", range, 1)
    luma, red_v, green_u, green_v, blue_u = [round(gain * (1 << _SWSCALE_BITS)) for gain in gains]
    return 0 if range == "full" else 16, luma, red_v, -green_u, -green_v, blue_u


def _yuv_gains(matrix: str, range: str | None, step: int) -> tuple[float, ...]:
    """Return the gains of Y, V in red, U and V in green, and U in blue. ``step`` is one level."""
    luma_span, chroma_span = (256 * step - 1,) * 2 if range == "full" else (219 * step, 224 * step)
    red, blue = _RED_AND_BLUE_WEIGHTS[matrix]
    green = 1 - red - blue
    red_v, blue_u = 510 * (1 - red) / chroma_span, 510 * (1 - blue) / chroma_span
    return 255 / luma_span, red_v, blue_u * blue / green, red_v * red / green, blue_u


def _high_half(a: Number, b: Number) -> Number:
    return (a * b) >> 16


def swscale_yuv_to_rgb(
    m: PixelMath,
    channels: Channels,
    constants: Channels,
    high_half: Callable[[Number, Number], Number] = _high_half,
) -> Channels:
    """Convert as FFmpeg's swscale does on x86-64, which rounds each product down on its own.

    All values fit int16, given a ``high_half`` that computes ``(a * b) >> 16`` for that type.
    """
    black, gain, red_v, green_u, green_v, blue_u = constants
    offsets = zip(channels, (black, 128, 128), strict=True)
    luma, u, v = ((value - offset) << (16 - _SWSCALE_BITS) for value, offset in offsets)
    y = high_half(luma, gain)
    sums = (
        y + high_half(v, red_v),
        y + high_half(u, green_u) + high_half(v, green_v),
        y + high_half(u, blue_u),
    )
    return [m.clip(total, 0, 255) for total in sums]


def yuv_to_rgb(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Convert as OpenCV's ``cvtColor`` does, which rounds each sum once."""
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
    """Extract 10-bit samples from their 16-bit words."""
    (unused_low_bits,) = constants
    return [m.minimum(channel >> unused_low_bits, 1023) for channel in channels]


def ten_bits_to_eight(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    return [m.minimum((channel + 2) >> 2, 255) for channel in channels]


def eight_bits(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Drop the low bits of deep samples. Only alpha can exceed the stated depth."""
    (low_bits,) = constants
    return [m.minimum(channel >> low_bits, 255) for channel in channels]


def whole_levels(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Pass floats from 0 to 255 through, to be truncated as by Pillow's ``convert``."""
    return channels


def gray(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    red, green, blue = (value * weight for value, weight in zip(channels, constants, strict=True))
    return [(red + green + blue + (1 << (GRAY_BITS - 1))) >> GRAY_BITS]


def torchvision_v1_gray(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    red, green, blue = (x * weight for x, weight in zip(channels, TORCHVISION_GRAY, strict=True))
    return [red + green + blue]


def torchvision_gray(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Add green and blue with fused multiply-adds, as the v2 transforms do."""
    (red, green, blue), (of_red, of_green, of_blue) = channels, TORCHVISION_GRAY
    total = libm.fma_in_float32(m, green, of_green, red * of_red)
    return [libm.fma_in_float32(m, blue, of_blue, total)]


def torchvision_byte_gray(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Compute `torchvision_gray` of bytes faster: a byte times half a weight's bits is exact."""
    total = channels[0] * TORCHVISION_GRAY[0]
    for byte, weight in zip(channels[1:], TORCHVISION_GRAY[1:], strict=True):
        high, low = map(float, libm.split(np.float32(weight), 12))
        total, error = libm.two_sum(total, byte * high)
        total = total + (error + byte * low)
    return [total]


def add_alpha(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    return [*channels, channels[0] * 0 + 255]


def blend(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    """Blend the pixel over a background colour, as Pillow's ``alpha_composite`` does."""
    *colors, alpha = channels
    return [
        trunc_div(color * alpha + background * (255 - alpha) + 127, 255)
        for color, background in zip(colors, constants, strict=True)
    ]


def premultiply(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    *colors, alpha = channels
    products = [color * alpha + 128 for color in colors]
    return [*[(product + (product >> 8)) >> 8 for product in products], alpha]


def unpremultiply(m: PixelMath, channels: Channels, constants: Channels) -> Channels:
    *colors, alpha = channels
    divisor = m.where(alpha > 0, alpha, 255)
    return [*[m.minimum(trunc_div(color * 255, divisor), 255) for color in colors], alpha]


MixRule = Callable[[PixelMath, Channels, Channels], Channels]
