"""Tables of new levels that depend on the whole image: contrast, autocontrast and equalize."""

from enum import IntEnum
from typing import NamedTuple

from samepix.arithmetic.augment import PILLOW, V1
from samepix.arithmetic.augment.adjustments import Colors
from samepix.arithmetic.expression import Number, trunc_div


class Leveling(IntEnum):
    CONTRAST = 0
    AUTOCONTRAST = 1
    EQUALIZE = 2


class Statistics(NamedTuple):
    """What is known about one channel. Each rule needs only some; the rest may be any number."""

    pixels: Number
    luma_sum: Number  # float64, for contrast
    lowest: Number
    highest: Number
    at_highest: Number  # the number of pixels with the highest value
    below: Number  # the number of pixels below the level in question


def new_level(
    c: Colors, leveling: Number, level: Number, found: Statistics, factor: Number, rest: Number
) -> Number:
    """Return what a byte becomes. The factor, and one minus it, are for contrast."""
    m = c.m
    blended = contrasted(c, level, mean_luma(c, found.luma_sum, found.pixels), factor, rest)
    others = m.where(
        leveling < int(Leveling.EQUALIZE), _stretched(c, level, found), _equalized(c, level, found)
    )
    return m.where(leveling < int(Leveling.AUTOCONTRAST), blended, others)


def contrasted(c: Colors, level: Number, mean: Number, factor: Number, rest: Number) -> Number:
    return c.m.int32(c.blend(c.m.float32(level), mean, factor, rest))


def mean_luma(c: Colors, luma_sum: Number, pixels: Number) -> Number:
    m = c.m
    if c.library == PILLOW:
        return m.float32(m.floor(luma_sum / m.float64(pixels) + 0.5))
    return m.float32(luma_sum) / m.float32(pixels)


def _stretched(c: Colors, level: Number, found: Statistics) -> Number:
    m = c.m
    spread = m.maximum(found.highest - found.lowest, 1)
    if c.library == PILLOW:
        scale = 255.0 / m.float64(spread)
        stretched = m.float64(level) * scale - m.float64(found.lowest) * scale
    elif c.library == V1:
        stretched = m.float32(level - found.lowest) * (1.0 / m.float32(spread) * 255.0)
    else:
        stretched = m.float32(level - found.lowest) / (m.float32(spread) * (1 / 255))
    return m.where(found.highest > found.lowest, m.int32(c.clamped(stretched, 255.0)), level)


def _equalized(c: Colors, level: Number, found: Statistics) -> Number:
    m = c.m
    step = trunc_div(found.pixels - found.at_highest, 255)
    rank = trunc_div(found.below + (step >> 1), m.maximum(step, 1))
    return m.where(step > 0, m.minimum(rank, 255), level)
