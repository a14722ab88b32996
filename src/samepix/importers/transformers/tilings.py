"""Ways to tile that only a class or two have, which are not worth a public name."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from samepix.arithmetic.sizes import grids
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import first_lowest, minimum, where
from samepix.errors import PipelineError
from samepix.ops import Crop, Op, Pad, Resize, Tile
from samepix.ops.steps import Step
from samepix.ops.tiling import MAX_TILES, Sheet, Sheets


class Canvas(NamedTuple):
    """The ops that turn the image into some whole tiles."""

    ops: Sequence[Op]
    grid: Size = (1, 1)


class Tiled(Tile):
    """Tiles of ``size``, from the canvases that ``tiling`` gives. It cannot be saved."""

    def __init__(
        self, size: Size, tiling: Callable[..., Sequence[Canvas]], *settings: Hashable
    ) -> None:
        method: dict[str, Any] = dict.fromkeys(("filter", "like", "antialias"))
        vars(self).update(size=size, rule=tiling, settings=settings, **method)

    def _arguments(self) -> dict[str, Any]:
        return {"size": self.size}

    def _sheets(self, spec: ImageSpec) -> Sheets:
        canvases = vars(self)["rule"](spec.size, *self.settings)
        sheets = [self._drawn(spec, canvas) for canvas in canvases]
        return Sheets(max(sheet.grid for sheet in sheets), [], sheets)

    def _drawn(self, spec: ImageSpec, canvas: Canvas) -> Sheet:
        steps: list[Step] = []
        for op in canvas.ops:
            for step in op._steps(spec):
                steps.append(step)
                spec = step.result(spec)
        if (spec.height / canvas.grid[0], spec.width / canvas.grid[1]) != self.size:
            raise PipelineError(
                f"its tiles would differ in size, one being {spec.height}x{spec.width}",
                hint="make size and crop_size divide image_grid_pinpoints",
            )
        return Sheet(steps, canvas.grid)


def cohere2(size: Size, tile: Resize, most: int) -> list[Canvas]:
    """The fewest tiles that enlarge the image least, or else shrink it least, and a thumbnail."""
    if most > MAX_TILES:
        raise PipelineError(f"max_patches={most} is past the limit of {MAX_TILES:,} tiles")
    side = tile._target(size)[0]

    def demerit(grid: Size) -> tuple[bool, float, int, int]:
        scale = minimum(grid[0] * side / size[0], grid[1] * side / size[1])
        return scale < 1, where(scale >= 1, scale, -scale), math.prod(grid), grid[1]

    candidates = grids.grids_up_to(most)
    grid = candidates[first_lowest(map(demerit, candidates))]
    whole = Canvas([tile._unchecked(size=(grid[0] * side, grid[1] * side))], grid)
    return [whole] if grid == (1, 1) else [whole, Canvas([tile])]


def llava(
    size: Size, thumbnail: Resize, listed: Sequence[Size], side: int, again: Sequence[Op]
) -> list[Canvas]:
    """LLaVA's rule where ``side`` need not divide the canvas, and ``again`` evens the tiles out."""
    if not listed or max(map(math.prod, listed)) > MAX_TILES * side**2:
        raise PipelineError(f"image_grid_pinpoints must list sizes of up to {MAX_TILES:,} tiles")
    # With tiles of one pixel, the grid is the canvas.
    _, cover = grids.GRID_RULES["llava"].tiling(size, (1, 1), image_grid_pinpoints=listed).covers
    height, width = cover.grid
    fit = [thumbnail._unchecked(size=cover.fitted), Pad(cover.grid, align="center")]
    crops = [
        Crop(top=top, left=left, height=min(side, height - top), width=min(side, width - left))
        for top in range(0, height, side)
        for left in range(0, width, side)
    ]
    return [Canvas([thumbnail, *again]), *[Canvas([*fit, crop, *again]) for crop in crops]]
