"""Size rules that only a class or two have, which are not worth a public name.

Each takes an image's size and then its settings. `Sized` makes an op of one. The size may be
symbols, so a rule uses `math.trunc` and `symbolic.sqrt`: `int` and `math.sqrt` would pin it.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from samepix.arithmetic.sizes import aspect, grids, patches
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import minimum, sqrt
from samepix.errors import PipelineError
from samepix.ops import CenterCrop, Op, Pad, Resize
from samepix.ops.steps import Step

Rule = Callable[..., Size]

_YOLOS_STEP = 16
# ViLT caps the longer side in DETR's proportion to the shorter.
_VILT_ASPECT = 1333 / 800
_GLM_IMAGE_MOST_ASPECT = 4


@dataclass(frozen=True)
class Sized(Op):
    """``op``, with the size that ``rule`` gives for each image. It cannot be saved or exported."""

    op: Resize | Pad | CenterCrop
    rule: Rule
    settings: tuple[Hashable, ...] = ()

    def _checked(self) -> dict[str, object]:
        return {}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        height, width = self.rule(spec.size, *self.settings)
        if minimum(height, width) < 1:
            raise PipelineError(
                f"{spec.height}x{spec.width} would become {height}x{width}, which has no pixels"
            )
        return self.op._unchecked(size=(height, width))._steps(spec)


def up_to(size: Size, step: int) -> Size:
    return size[0] + -size[0] % step, size[1] + -size[1] % step


def down_to(size: Size, step: int) -> Size:
    return size[0] - size[0] % step, size[1] - size[1] % step


def square(size: Size) -> Size:
    return max(size), max(size)


def _whole(lengths: aspect.Lengths) -> Size:
    return math.trunc(lengths[0]), math.trunc(lengths[1])


def capped_then_up(size: Size, shorter: int, longer: int, step: int) -> Size:
    rule = aspect.SIZE_RULES["transformers"]
    return up_to(_whole(aspect.fit_sides(size, min(shorter, longer), longer, rule)), step)


def within_then_up(size: Size, frame: Size, step: int) -> Size:
    rule = aspect.SIZE_RULES["transformers"]
    return up_to(_whole(aspect.fit_frame(size, frame, "inside", rule)), step)


def shorter_then_up(size: Size, shorter: int, step: int) -> Size:
    rule = aspect.SIZE_RULES["torchvision"]
    return up_to(_whole(aspect.fit_sides(size, shorter, None, rule)), step)


def yolos(size: Size, shorter: int, longer: int) -> Size:
    """DETR's rule, except that a portrait image is scaled even if its width is already right."""
    height, width = size
    if width >= height:
        return down_to(capped_then_up(size, shorter, longer, 1), _YOLOS_STEP)
    exact = longer * width / height if height / width * shorter > longer else shorter
    return down_to((math.trunc(exact * height / width), round(exact)), _YOLOS_STEP)


def vilt(size: Size, shorter: int, step: int) -> Size:
    short, long = sorted(size)
    lengths = [shorter, long * (shorter / short)]
    if (cap := math.trunc(_VILT_ASPECT * shorter)) < max(lengths):
        lengths = [length * (cap / max(lengths)) for length in lengths]
    low, high = (math.trunc(length + 0.5) for length in lengths)
    return down_to((low, high) if size[0] < size[1] else (high, low), step)


def janus(size: Size, longer: int, least: int) -> Size:
    height, width = (max(round(side * (longer / max(size))), least) for side in size)
    return height, width


def perceiver(size: Size, kept: Size, out_of: Size) -> Size:
    return math.trunc(kept[0] / out_of[0] * min(size)), math.trunc(kept[1] / out_of[1] * min(size))


def idefics2(size: Size, least: int, longer: int) -> Size:
    height, width = size
    if width > longer and width >= height:
        height, width = math.trunc(longer / (width / height)), longer
    elif height > longer:
        height, width = longer, math.trunc(longer * (width / height))
    return max(height, least), max(width, least)


def qwen(size: Size, step: int, least: int, most: int, frames: int = 1) -> Size:
    patches.check_aspect(size)
    return patches.within_area(size, (least, most), step, frames)


def glm4v(size: Size, step: int, least: int, most: int, frames: int) -> Size:
    """Qwen3-VL's rule for a clip, with the image counted once for each frame of a patch."""
    if min(size) < step:
        size = math.trunc(size[0] * (step / min(size))), math.trunc(size[1] * (step / min(size)))
    return qwen(size, step, least, most, frames)


def paddleocr_vl(size: Size, step: int, least: int, most: int) -> Size:
    height, width = size
    if height < step:
        height, width = step, round(width * step / height)
    if width < step:
        height, width = round(height * step / width), step
    return qwen((height, width), step, least, most)


def ovis(size: Size, step: int, least: int, most: int) -> Size:
    short, long = sorted(size)
    if short < step:
        short, long = step, round(step / short * long)
    else:
        long = min(long, patches.QWEN_MOST_ASPECT * short)
    size = (short, long) if size[0] < size[1] else (long, short)
    return patches.within_area(size, (least, most), step)


def glm_image(size: Size, step: int, least: int, most: int) -> Size:
    if min(size) < step:
        raise PipelineError(f"a side is under {step}, which this processor refuses")
    patches.check_aspect(size, _GLM_IMAGE_MOST_ASPECT)
    shortest, longest = round(math.sqrt(least)), round(math.sqrt(most))
    scale = max(shortest / min(size), 1.0)
    if max(size) * scale > longest:
        scale = longest / max(size)
    sides = [max(round(side // 2 * scale / step), 1) * step for side in size]
    if max(sides) > longest:
        sides = [max(math.floor(side / (max(sides) / longest) / step), 1) * step for side in sides]
    return sides[0], sides[1]


def kimi(size: Size, patch: int, most_patches: int, longest: int) -> Size:
    patches = max(size[0] // patch, 1) * max(size[1] // patch, 1)
    scale = min(1.0, sqrt(most_patches / patches), longest * patch / max(size))
    height, width = (min(max(math.trunc(side * scale), 1), longest * patch) for side in size)
    return height, width


def gemma4(size: Size, step: int, tokens: int) -> Size:
    """The largest size of this aspect with at most ``tokens`` squares of side ``step``."""
    scale = sqrt(tokens * step**2 / (size[0] * size[1]))
    rows, columns = (math.floor(scale * side / step) for side in size)
    if not rows:
        rows, columns = 1, min(size[1] // size[0], tokens)
    elif not columns:
        rows, columns = min(size[0] // size[1], tokens), 1
    return rows * step, columns * step


def ultravbert(size: Size, longer: int, tile: int, most_tiles: int) -> Size:
    """Idefics3's rule, with the longer side cut by a tile at a time until they are few enough."""
    formula, tiling = patches.FORMULAS["idefics3"].size, grids.GRID_RULES["idefics3"].tiling
    while True:
        resized = formula(size, patches.Wanted((0, 0), longer, 1, 1))
        if longer <= tile or math.prod(tiling(resized, (tile, tile)).grid) <= most_tiles:
            return resized
        longer -= tile
