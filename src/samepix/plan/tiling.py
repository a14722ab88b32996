"""The plan of an image that `Tile` or `Patchify` splits into several rows.

It consists of a few ordinary plans, whose stores write each block of their result to its own row.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, cast

from samepix.core.geometry import Blocks, Size, ceil_div
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import equal
from samepix.core.trace import Geometry, Run
from samepix.errors import PipelineError
from samepix.ops import Op, Patchify, Tile
from samepix.ops.base import Category, Region
from samepix.ops.interface import category_of, is_pointwise, name_of
from samepix.ops.lowering import GivenSteps, Lowering
from samepix.ops.steps import Mix, Reframe, Relabel, Reorient, Select, Step
from samepix.ops.tiling import CanvasSteps, tile_steps
from samepix.plan import Plan


class _Given(GivenSteps):
    """The steps that replace a `Tile`."""

    _name = "Tile"


def cuts_images(ops: Sequence[Op]) -> bool:
    """Return whether the ops split images into tiles or patches. Refuse an invalid order."""
    tiled = patched = False
    for number, op in enumerate(ops, 1):
        if patched and category_of(op) is not Category.ELEMENTWISE:
            raise PipelineError(
                "patches are flat, so only Normalize and Cast can follow Patchify",
                hint="put this step before it",
                step=number,
                op=name_of(op),
            )
        if tiled and isinstance(op, Tile):
            raise PipelineError("a pipeline can have only one", step=number, op="Tile")
        tiled, patched = tiled or isinstance(op, Tile), patched or isinstance(op, Patchify)
    return tiled or patched


class Piece(NamedTuple):
    """Consecutive rows that one plan makes."""

    plan: Plan
    grid: Size  # of its blocks
    ops: Sequence[Op]  # that lead from the input image to its whole result


class CutPlan:
    """The counterpart of `Plan` that gives `rows` rows for each image.

    If it has a `shared` plan, that runs first, and the pieces read its result.
    """

    stacked = False

    def __init__(
        self, ops: Sequence[Op], source: ImageSpec, region: Region | None, limited: bool = True
    ) -> None:
        self.source, self._region, self._limited = source, region, limited
        self.patches = next((op for op in ops if isinstance(op, Patchify)), None)
        self.shared: Plan | None = None
        place = next((index for index, op in enumerate(ops) if isinstance(op, Tile)), None)
        if place is None:
            self.pieces = [self._piece(ops, source, region, ops, None)]
            self.grid = (1, 1, 1)
        else:
            self._tile(ops, place)
        first = self.pieces[0]
        spec = first.plan.result
        self.block = spec.sized((spec.height // first.grid[0], spec.width // first.grid[1]))
        self.result, self.groups = self.block, 1  # of frames
        if self.patches is not None:
            frames = self.patches.frames
            self.groups = ceil_div(source.frames, frames)
            self.grid = (self.groups * len(self.pieces), *first.grid)
            self.block = self.block._replace(axes=self.patches.order, frames=frames)
            self.result = ImageSpec(1, math.prod(self.block.shape), 1, spec.dtype, axes="W")
        self.starts = [0, *accumulate(self.groups * math.prod(p.grid) for p in self.pieces)]
        self.rows = self.starts[-1]
        self.shape, self.size, self.dtype = self.result.shape, self.block.size, spec.dtype
        self.reduces_depth = any(plan.reduces_depth for plan in self.cases)

    def _tile(self, ops: Sequence[Op], place: int) -> None:
        before, tile, after = ops[:place], cast(Tile, ops[place]), ops[place + 1 :]
        start = Lowering(before, self.source, self._region, self._limited)
        try:
            grid, first, canvases = tile_steps(tile, start.result)
        except PipelineError as error:
            raise error._replace(step=place + 1, op="Tile") from None
        size = cast(Size, tile.size)
        if not all(map(is_pointwise, after)):
            canvases = [single for canvas in canvases for single in _tile_by_tile(canvas, size)]
        common = [*[applied.step for applied in start.steps], *first]
        if len(canvases) > 1 and not all(map(_is_done_in_loading, common)):
            shared = [*before, _Given(first)]
            self.shared = Plan(shared, self.source, self._region, None, self._limited)
        self.grid, self.pieces = (1, *grid), []
        for steps, own_grid in canvases:
            whole = [*before, _Given([*first, *steps]), *after]
            block = None if equal(own_grid, (1, 1)) else size
            if self.shared is None:
                piece = self._piece(whole, self.source, self._region, whole, block)
            else:
                rest = [*[_Given()] * place, _Given(steps), *after]
                piece = self._piece(rest, self.shared.result, None, whole, block)
            self.pieces.append(piece)
        singles = zip(self.pieces, canvases, strict=True)
        sizes = [piece.plan.result.size for piece, canvas in singles if equal(canvas.grid, (1, 1))]
        if not all(equal(other, sizes[0]) for other in sizes[1:]):
            raise PipelineError(
                "its tiles would differ in size",
                hint="resize or crop them to one size, or use a size that divides the canvases",
                step=place + 1,
                op="Tile",
            )

    def _piece(
        self,
        ops: Sequence[Op],
        source: ImageSpec,
        region: Region | None,
        whole: Sequence[Op],
        tile: Size | None,
    ) -> Piece:
        blocks = None if tile is None else Blocks(tile)
        if self.patches is not None:
            copies = 1 if source.frames > 1 else self.patches.frames
            blocks = Blocks(cast(Size, self.patches.size), self.patches.merge, copies)
        plan = Plan(ops, source, region, blocks, self._limited)
        height, width = plan.result.size if blocks is None else blocks.size
        return Piece(plan, (plan.result.height // height, plan.result.width // width), whole)

    @property
    def cases(self) -> list[Plan]:
        """The plans that run."""
        return [*filter(None, [self.shared]), *[piece.plan for piece in self.pieces]]

    def runs(self) -> list[Run]:
        runs = []
        for piece, start, end in zip(self.pieces, self.starts, self.starts[1:], strict=False):
            geometry = piece.plan.geometry
            if self.shared is not None:
                source, moves = self.shared.geometry
                geometry = Geometry(source, moves + geometry.moves)
            runs.append(Run(geometry, end - start, piece.plan.blocks))
        return runs

    def row(self, index: int) -> Lowering:
        """Return how a row came from its image. Rows of later images repeat the pattern."""
        index %= self.rows
        place = bisect_right(self.starts, index) - 1
        plan, grid, ops = self.pieces[place]
        blocks = plan.blocks or Blocks(plan.result.size)
        rect = blocks.rect((index - self.starts[place]) % math.prod(grid), grid)
        lowering = Lowering(
            [*ops, _Given([Reframe(rect)])], self.source, self._region, self._limited
        )
        lowering.result = self.result
        return lowering


ImagePlan = Plan | CutPlan


def _tile_by_tile(canvas: CanvasSteps, size: Size) -> list[CanvasSteps]:
    """Return one sheet for each tile. A crop slices the tap tables, so no work is repeated."""
    if canvas.grid == (1, 1):
        return [canvas]
    blocks = Blocks(size)
    rects = [blocks.rect(index, canvas.grid) for index in range(math.prod(canvas.grid))]
    return [CanvasSteps([*canvas.steps, Reframe(rect)], (1, 1)) for rect in rects]


def _is_done_in_loading(step: Step) -> bool:
    crops = isinstance(step, Reframe) and not step.fill
    return crops or isinstance(step, Select | Mix | Relabel | Reorient)
