"""The table of size and grid rules, by the names that ops and saved pipelines use.

A rule may be run on symbols, so it uses `math.trunc` and `symbolic.sqrt`. With `int` or
`math.sqrt`, every new size would be planned again.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from samepix.arithmetic.sizes import aspect, budgets, canvases, formulas, grids
from samepix.arithmetic.sizes.aspect import Rounding, at_least_one, truncated
from samepix.core.geometry import Size


class SizeRule(NamedTuple):
    """How one tool chooses an output size, a grid of tiles, or both.

    The keyword arguments of ``formula`` and ``grid`` are the rule's settings. Their annotations
    say how the values are validated: ``int`` (positive), ``float``, ``bool``, a ``Literal``,
    `Size`, `PixelRange`, `TileCount`, `CanvasSizes` or `WholeCanvasSizes`. Saved pipelines store
    the names of rules and of their settings, so neither can change.

    Attributes:
        rounding: How the tool rounds the usual arguments of `Resize`.
        formula: A function from the image's spec to the size. `Resize` offers it if its required
            settings are arguments of `Resize`; `WithSizeRule` offers every formula.
        grid: A function from the image's size and the tile's size to the tiling, for `Tile`.
        square_tiles: Whether ``grid`` requires square tiles.
        exportable: Whether the ONNX export can trace ``formula``, as it can every rounding.
    """

    rounding: Rounding | None = None
    formula: Callable[..., Size] | None = None
    grid: Callable[..., grids.Tiling] | None = None
    square_tiles: bool = True
    exportable: bool = False


SIZE_RULES = {
    "torchvision": SizeRule(Rounding(aspect.product_first, at_least_one(round), rounds_twice=True)),
    "mmcv": SizeRule(
        Rounding(lambda side, old, new: math.trunc(side * (new / old) + 0.5), math.ceil)
    ),
    "ultralytics": SizeRule(Rounding(lambda side, old, new: round(side * (new / old)), math.ceil)),
    "paddleocr": SizeRule(Rounding(truncated, at_least_one(round))),
    "paddlex": SizeRule(Rounding(truncated, at_least_one(round), max_side=4000, pad_to=32)),
    "rapidocr": SizeRule(Rounding(truncated, round)),
    "rapidocr-lite": SizeRule(Rounding(truncated, at_least_one(math.floor))),
    "transformers": SizeRule(Rounding(truncated, round, capped=aspect.capped_as_detr)),
    "dpt": SizeRule(Rounding(lambda side, old, new: side * (new / old), round, always_scales=True)),
    "timm": SizeRule(
        Rounding(lambda side, old, new: round(side / (old / new)), at_least_one(round))
    ),
    "maskformer": SizeRule(Rounding(truncated, math.ceil, capped=aspect.capped_as_detr)),
    "eomt": SizeRule(
        Rounding(truncated, round, capped=partial(aspect.capped_as_detr, whole=round))
    ),
    "textnet": SizeRule(Rounding(aspect.product_first, math.ceil, rounds_twice=True)),
    "paddleocr-line": SizeRule(formula=formulas.paddleocr_line, exportable=True),
    "paddlex-line": SizeRule(formula=formulas.paddlex_line, exportable=True),
    "square": SizeRule(formula=formulas.square, exportable=True),
    "qwen2-vl": SizeRule(formula=formulas.qwen2_vl),
    "qwen3-vl-video": SizeRule(formula=formulas.qwen3_vl_video),
    "qwen3-vl-video-unpadded": SizeRule(formula=formulas.qwen3_vl_video_unpadded),
    "qwen3-vl-video-mixed": SizeRule(formula=formulas.qwen3_vl_video_mixed),
    "glm4v": SizeRule(formula=formulas.glm4v),
    "glm-image": SizeRule(formula=formulas.glm_image),
    "paddleocr-vl": SizeRule(formula=formulas.paddleocr_vl),
    "ovis": SizeRule(formula=formulas.ovis),
    "siglip2": SizeRule(formula=formulas.siglip2),
    "gemma4": SizeRule(formula=formulas.gemma4),
    "kimi": SizeRule(formula=formulas.kimi),
    "pixtral": SizeRule(formula=formulas.pixtral),
    "yolos": SizeRule(formula=formulas.yolos),
    "vilt": SizeRule(formula=formulas.vilt),
    "janus": SizeRule(formula=formulas.janus),
    "janus-truncated": SizeRule(formula=formulas.janus_truncated),
    "perceiver": SizeRule(formula=formulas.perceiver),
    "idefics2": SizeRule(formula=formulas.idefics2),
    "idefics3": SizeRule(formula=formulas.idefics3, grid=grids.idefics3),
    "ultravbert": SizeRule(formula=formulas.ultravbert),
    "donut": SizeRule(formula=budgets.donut),
    "tvp": SizeRule(formula=budgets.tvp),
    "aria": SizeRule(formula=budgets.aria),
    "lfm2": SizeRule(formula=budgets.lfm2),
    "muse": SizeRule(formula=budgets.muse),
    "nemotron": SizeRule(formula=budgets.nemotron),
    "step3": SizeRule(formula=budgets.step3, grid=canvases.step3),
    "granite": SizeRule(grid=canvases.granite, square_tiles=False),
    "ovis2": SizeRule(grid=canvases.ovis2),
    "perception-lm": SizeRule(grid=canvases.perception_lm),
    "llama4": SizeRule(grid=canvases.llama4),
    "phi4": SizeRule(grid=canvases.phi4),
    "molmo2": SizeRule(grid=canvases.molmo2),
    "glm5": SizeRule(grid=canvases.glm5),
    "llava": SizeRule(grid=grids.llava),
    "llava-uneven": SizeRule(grid=grids.llava_uneven),
    "internvl": SizeRule(grid=grids.internvl, square_tiles=False),
    "mllama": SizeRule(grid=grids.mllama),
    "cohere2": SizeRule(grid=grids.cohere2),
    "cohere2-transposed": SizeRule(grid=grids.cohere2_transposed),
    "gemma3": SizeRule(grid=grids.gemma3, square_tiles=False),
}


def rules_with(part: str) -> list[str]:
    """Return the names of the rules that have a ``rounding``, a ``formula`` or a ``grid``."""
    return [name for name, rule in SIZE_RULES.items() if getattr(rule, part)]
