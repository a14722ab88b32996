"""The sizes that vision-language models resize to, each by a formula of its own."""

import math
from collections.abc import Callable
from typing import NamedTuple

from samepix.core.geometry import Size
from samepix.core.symbolic import maximum, minimum, sqrt, where
from samepix.errors import PipelineError

QWEN_MOST_ASPECT = 200
_QWEN_FRAMES_IN_A_PATCH = 2
_SIGLIP_SCALES, _SIGLIP_PRECISION = (1e-5 / 10, 100.0), 1e-5
_IDEFICS_LONGEST = 4096


class Wanted(NamedTuple):
    """The arguments of a `Resize`, and the length of the clip."""

    pixels: tuple[int, int]
    longer: int
    multiple: int
    frames: int


def check_aspect(size: Size, most: int = QWEN_MOST_ASPECT) -> None:
    if maximum(*size) / minimum(*size) > most:
        raise PipelineError(
            f"{size[0]}x{size[1]} has an aspect ratio over {most}, which this model's rule refuses",
            hint="Crop or Pad the image first",
        )


def within_area(size: Size, pixels: tuple[int, int], step: int, frames: int = 1) -> Size:
    """The nearest multiples of ``step``, scaled if all frames together are outside ``pixels``."""
    least, most = pixels
    height, width = (round(side / step) * step for side in size)
    volume = frames * size[0] * size[1]
    if frames * height * width > most:
        excess = sqrt(volume / most)
        height, width = (maximum(math.floor(side / excess / step), 1) * step for side in size)
    elif frames * height * width < least:
        shortfall = sqrt(least / volume)
        height, width = (math.ceil(side * shortfall / step) * step for side in size)
    return height, width


def _qwen(size: Size, wanted: Wanted, frames: int = 1) -> Size:
    check_aspect(size)
    return within_area(size, wanted.pixels, wanted.multiple, frames)


def _qwen_video(size: Size, wanted: Wanted) -> Size:
    """The bounds are on all frames together."""
    if wanted.frames < _QWEN_FRAMES_IN_A_PATCH:
        raise PipelineError(
            "qwen3-vl-video takes a clip of 2 frames or more, as in Image(array, axes='FHWC')",
            hint="for an image, use rounding='qwen2-vl'",
        )
    if min(size) < wanted.multiple:
        scale = wanted.multiple / min(size)
        size = math.trunc(size[0] * scale), math.trunc(size[1] * scale)
    return _qwen(size, wanted, wanted.frames + -wanted.frames % _QWEN_FRAMES_IN_A_PATCH)


def _siglip2(size: Size, wanted: Wanted) -> Size:
    """The largest scale at which the patches are within the budget."""
    step = wanted.multiple

    def at(scale: float) -> Size:
        height, width = (maximum(math.ceil(side * scale / step), 1) * step for side in size)
        return height, width

    low, high = _SIGLIP_SCALES
    while high - low >= _SIGLIP_PRECISION:
        middle = (low + high) / 2
        low, high = where(math.prod(at(middle)) <= wanted.pixels[1], (middle, high), (low, middle))
    return at(low)


def _pixtral(size: Size, wanted: Wanted) -> Size:
    excess, step = max(size) / wanted.longer, wanted.multiple
    sides = [math.floor(side / excess) for side in size] if excess > 1 else size
    height, width = (-(-side // step) * step for side in sides)
    return height, width


def with_longer_side(size: Size, longer: int) -> Size:
    """As Idefics3 keeps the aspect: through the width over the height, and truncated."""
    aspect = size[1] / size[0]
    if size[1] >= size[0]:
        return math.trunc(longer / aspect), longer
    return longer, math.trunc(longer * aspect)


def _idefics3(size: Size, wanted: Wanted) -> Size:
    height, width = with_longer_side(size, wanted.longer)
    if size[1] >= size[0]:
        height = max(height + height % 2, 1)
    else:
        width = max(width + width % 2, 1)
    if max(height, width) > _IDEFICS_LONGEST:
        height, width = with_longer_side((height, width), _IDEFICS_LONGEST)
    return max(height, 1), max(width, 1)


class Formula(NamedTuple):
    size: Callable[[Size, Wanted], Size]
    needs: str  # the argument of `Resize` that it cannot do without
    takes: tuple[str, ...] = ("multiple_of",)


FORMULAS = {
    "qwen2-vl": Formula(_qwen, "pixels"),
    "qwen3-vl-video": Formula(_qwen_video, "pixels"),
    "siglip2": Formula(_siglip2, "pixels"),
    "pixtral": Formula(_pixtral, "longer", ("multiple_of", "only")),
    "idefics3": Formula(_idefics3, "longer", ()),
}
