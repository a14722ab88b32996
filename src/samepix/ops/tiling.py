"""Ops that split an image into several rows of the result: tiles and patches."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, cast

from samepix.arithmetic.resize.taps import Method
from samepix.arithmetic.sizes.grids import Canvas, canvas_size
from samepix.arithmetic.sizes.rules import SIZE_RULES, rules_with
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError
from samepix.ops import checks
from samepix.ops.base import Category, Op
from samepix.ops.checks import choice, integer
from samepix.ops.contracts import COPIES
from samepix.ops.crop_pad import padded_to
from samepix.ops.per_image import PerImage
from samepix.ops.resampling import ResamplingOp, checked_method, resampling
from samepix.ops.steps import Reframe, Step


class CanvasSteps(NamedTuple):
    """The steps that make one canvas, and the grid of tiles into which it is split."""

    steps: Sequence[Step]
    grid: Size


class TileSteps(NamedTuple):
    grid: Size  # without the thumbnail
    first: Sequence[Step]  # run before the steps of every canvas
    canvases: Sequence[CanvasSteps]


@dataclass(frozen=True, init=False)
class Tile(ResamplingOp):
    """Split the image into tiles as a vision-language model does. Each is a row of the result.

    Later ops act on each tile. `Batch.grid` has the rows and columns, without the thumbnail.

    Args:
        size: A tile's side, or for ``internvl`` and ``gemma3`` also ``(height, width)``.
        rule: ``llava``, ``internvl``, ``idefics3``, ``mllama``, ``gemma3`` or another that the
            manual lists. It decides the grid, how the image is fitted to it, and the thumbnail.
        filter: As for `Resize`.
        like: As for `Resize`.
        antialias: As for `Resize`.
        **settings: The rule's settings, by transformers' names, such as ``image_grid_pinpoints``
            for ``llava`` and ``max_patches`` for ``internvl``. The manual lists them all.

    Examples:
        >>> pipe = sp.Pipeline(sp.Tile(224, rule="mllama", filter="bilinear", like="pillow"))
        >>> pipe("cat.jpg").shape
        (4, 224, 224, 3)
    """

    size: int | Size
    rule: str
    filter: str
    like: str
    antialias: bool | None
    settings: tuple[tuple[str, Any], ...]

    _category = Category.SPLIT

    def __init__(
        self,
        size: int | Size,
        *,
        rule: str,
        filter: str,
        like: str,
        antialias: bool | None = None,
        **settings: Any,
    ) -> None:
        vars(self).update(size=size, rule=rule, filter=filter, like=like, antialias=antialias)
        vars(self).update(settings=tuple(settings.items()))
        self.__post_init__()

    def _arguments(self) -> dict[str, Any]:
        arguments = super()._arguments()
        return arguments | dict(arguments.pop("settings"))

    def _checked_each(self, varying: dict[str, PerImage]) -> dict[str, object]:
        raise PipelineError(f"{min(varying)} must be the same for every image")

    def _checked(self) -> dict[str, object]:
        size = checks.size("size", self.size)
        rule: Any = SIZE_RULES[choice("rule", self.rule, rules_with("grid"))]
        if rule.square_tiles and size[0] != size[1]:
            raise PipelineError(f"{self.rule} has square tiles, so give size as one integer")
        method = checked_method(self.like, self.filter, self.antialias)
        settings = checks.rule_settings(self.rule, rule.grid, dict(self.settings), size)
        if settings.get("min_patches", 0) > settings.get("max_patches", 0):
            raise PipelineError("min_patches must be at most max_patches")
        return {"size": size, "settings": tuple(settings.items()), **method}

    def _method(self, spec: ImageSpec) -> Method:
        return Method(self.like, self.filter, bool(self.antialias))


def tile_steps(op: Tile, spec: ImageSpec) -> TileSteps:
    """Lower a `Tile` for such an image."""
    if spec.axes.replace("C", "") not in ("HW", "WH"):
        raise PipelineError(
            f"it takes single images, and the axes are {spec.axes}", hint="pass frames as a batch"
        )
    rule: Any = SIZE_RULES[op.rule].grid
    tiling = rule(spec.size, op.size, **dict(op.settings))
    first = [] if tiling.resized is None else resampling(spec, op._method(spec), tiling.resized)
    spec = spec.sized(tiling.resized or spec.size)
    return TileSteps(tiling.grid, first, [_canvas_steps(op, spec, x) for x in tiling.canvases])


def _canvas_steps(op: Tile, spec: ImageSpec, canvas: Canvas) -> CanvasSteps:
    steps: list[Step] = []
    if canvas.part is not None:
        steps, spec = [Reframe(canvas.part)], spec.sized(canvas.part.size)
    steps += resampling(spec, op._method(spec), canvas.fitted)
    size = canvas.size or canvas_size(canvas.grid, cast(Size, op.size))
    fill = (float(canvas.fill),) * spec.channels
    steps.append(Reframe(padded_to(size, canvas.fitted, canvas.align), fill))
    if canvas.window is not None:
        steps.append(Reframe(canvas.window))
    return CanvasSteps(steps, canvas.grid)


@dataclass(frozen=True)
class Patchify(Op):
    """Split the image into patches. Each is a row of the result, flattened to one vector.

    Only `Normalize` and `Cast` can follow it. `Batch.grid` has the frames, rows and columns.

    Args:
        size: A patch's ``(height, width)``, or an integer for a square.
        order: How a patch's channels, frames, rows and columns are flattened, outermost first.
            F can be left out if ``frames`` is 1.
        merge: Order the patches in squares with this many on a side, rather than row by row.
        frames: How many frames of a clip go into a patch. The last frame is repeated to fill one,
            and an image is a clip of one frame.

    Examples:
        >>> sp.Pipeline(sp.CenterCrop(224), sp.Patchify(16))("cat.jpg").shape
        (196, 768)
    """

    size: int | Size
    _: KW_ONLY
    order: str = "CFHW"
    merge: int = 1
    frames: int = 1

    _category, _promises = Category.SPLIT, COPIES

    def _checked(self) -> dict[str, object]:
        frames = integer("frames", self.frames)
        orders = ["CFHW", "CHW"] if frames == 1 else ["CFHW"]
        if not isinstance(self.order, str) or "".join(sorted(self.order)) not in orders:
            raise PipelineError(
                "order must have C, H and W once each, and F too if frames is over 1, as in "
                f"'CFHW' or 'HWC', not {self.order!r}"
            )
        size, merge = checks.size("size", self.size), integer("merge", self.merge)
        return {"size": size, "merge": merge, "frames": frames}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        if spec.spatial_axes != "HW":
            raise PipelineError(f"it takes images and clips, and the axes are {spec.axes}")
        height, width = (side * self.merge for side in cast(Size, self.size))
        if spec.height % height or spec.width % width:
            raise PipelineError(
                f"the image is {spec.height}x{spec.width} here, which is not a multiple of "
                f"{height}x{width}",
                hint="give Resize or Pad a multiple_of",
            )
        return []
