"""Ops that cut an image into several rows of the result: tiles and patches."""

import inspect
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, cast

from samepix.arithmetic.resize.taps import Method
from samepix.arithmetic.sizes.grids import GRID_RULES, Cover
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError, one_of
from samepix.ops import base
from samepix.ops.base import Op, choice, integer
from samepix.ops.crop_pad import padded_to
from samepix.ops.per_image import PerImage
from samepix.ops.resize import checked_method, resampling
from samepix.ops.steps import Reframe, Step

MAX_TILES = 1024


class Sheet(NamedTuple):
    """The steps that make a canvas of whole tiles."""

    steps: Sequence[Step]
    grid: Size


class Sheets(NamedTuple):
    grid: Size  # not counting a thumbnail
    first: Sequence[Step]  # before those of every sheet
    each: Sequence[Sheet]


@dataclass(frozen=True, init=False)
class Tile(Op):
    """Cover the image with tiles as a vision-language model does. Each is a row of the result.

    Later ops act on each tile. `Batch.grid` has the rows and columns, without the thumbnail.

    Args:
        size: A tile's side, or for ``internvl`` and ``gemma3`` also ``(height, width)``.
        rule: ``llava``, ``internvl``, ``idefics3``, ``mllama`` or ``gemma3``. It fixes the grid,
            how the image is fitted to it, and the thumbnail.
        filter: As for `Resize`.
        like: As for `Resize`.
        antialias: As for `Resize`.
        **settings: The rule's own, by transformers' names. ``llava`` needs
            ``image_grid_pinpoints``. ``internvl`` has ``min_patches``, ``max_patches`` and
            ``use_thumbnail``; ``mllama`` has ``max_image_tiles``; ``gemma3`` has
            ``pan_and_scan_min_crop_size``, ``pan_and_scan_max_num_crops`` and
            ``pan_and_scan_min_ratio_to_activate``.
    """

    size: int | Size
    rule: str
    filter: str
    like: str
    antialias: bool | None
    settings: tuple[tuple[str, Any], ...]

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
        size = base.size("size", self.size)
        if GRID_RULES[choice("rule", self.rule, GRID_RULES)].square and size[0] != size[1]:
            raise PipelineError(f"{self.rule} has square tiles, so give size as one integer")
        method = checked_method(self.like, self.filter, self.antialias)
        return {"size": size, "settings": tuple(self._checked_settings(size).items()), **method}

    def _checked_settings(self, tile: Size) -> dict[str, Any]:
        given = dict(self.settings)
        _, _, *known = inspect.signature(GRID_RULES[self.rule].tiling).parameters.values()
        names = [setting.name for setting in known]
        if unknown := given.keys() - set(names):
            others = f"use {one_of(names)}" if names else "it has none"
            raise PipelineError(f"{self.rule} has no setting {min(unknown)!r}", hint=others)
        checked = {
            setting.name: _setting(setting, given.get(setting.name, setting.default), tile)
            for setting in known
        }
        if checked.get("min_patches", 0) > checked.get("max_patches", 0):
            raise PipelineError("min_patches must be at most max_patches")
        return checked

    def _sheets(self, spec: ImageSpec) -> Sheets:
        if spec.axes.replace("C", "") not in ("HW", "WH"):
            raise PipelineError(
                f"it takes single images, and the axes are {spec.axes}",
                hint="pass frames as a batch",
            )
        tiling = GRID_RULES[self.rule].tiling(spec.size, self.size, **dict(self.settings))
        first = [] if tiling.resized is None else self._resampling(spec, tiling.resized)
        spec = spec.sized(tiling.resized or spec.size)
        return Sheets(tiling.grid, first, [self._sheet(spec, cover) for cover in tiling.covers])

    def _sheet(self, spec: ImageSpec, cover: Cover) -> Sheet:
        fitted, grid, align, part = cover
        steps: list[Step] = [] if part is None else [Reframe(part)]
        steps += self._resampling(spec if part is None else spec.sized(part.size), fitted)
        height, width = cast(Size, self.size)
        canvas = padded_to((grid[0] * height, grid[1] * width), fitted, align)
        return Sheet([*steps, Reframe(canvas, (0.0,) * spec.channels)], grid)

    def _resampling(self, spec: ImageSpec, size: Size) -> list[Step]:
        return resampling(spec, Method(self.like, self.filter, bool(self.antialias)), size)


def _setting(setting: inspect.Parameter, value: Any, tile: Size) -> Any:
    name = setting.name
    if value is setting.empty:
        raise PipelineError(f"this rule needs {name}")
    if setting.annotation is bool:
        return choice(name, value, (False, True))
    if setting.annotation is float:
        return base.number(name, value)
    if setting.annotation is not int:
        return _canvases(name, value, tile)
    if integer(name, value) > MAX_TILES and not name.endswith("_size"):
        raise PipelineError(f"{name}={value} is past the limit of {MAX_TILES:,} tiles")
    return int(value)


def _canvases(name: str, value: object, tile: Size) -> tuple[Size, ...]:
    listed = base.items(value)
    if not listed or None in map(base.items, listed):
        raise PipelineError(f"{name} must be a list of (height, width), not {value!r}")
    canvases = tuple([base.size(name, canvas) for canvas in listed])
    for height, width in canvases:
        if height % tile[0] or width % tile[1]:
            raise PipelineError(f"{name} has {height}x{width}, which is no whole number of tiles")
        if height * width > MAX_TILES * tile[0] * tile[1]:
            raise PipelineError(f"{name} has {height}x{width}, past {MAX_TILES:,} tiles")
    return canvases


@dataclass(frozen=True)
class Patchify(Op):
    """Cut the image into patches. Each is a row of the result: its values as one flat vector.

    Only `Normalize` and `Cast` can follow it. `Batch.grid` has the frames, rows and columns.

    Args:
        size: A patch's ``(height, width)``, or an integer for a square.
        order: How a patch's channels, frames, rows and columns are flattened, outermost first.
            F can be left out if ``frames`` is 1.
        merge: Patches go row by row, or with this in squares of so many patches a side.
        frames: How many frames of a clip go into a patch. The last frame is repeated to fill one,
            and an image is a clip of one frame.
    """

    size: int | Size
    _: KW_ONLY
    order: str = "CFHW"
    merge: int = 1
    frames: int = 1

    def _checked(self) -> dict[str, object]:
        frames = integer("frames", self.frames)
        orders = ["CFHW", "CHW"] if frames == 1 else ["CFHW"]
        if not isinstance(self.order, str) or "".join(sorted(self.order)) not in orders:
            raise PipelineError(
                "order must have C, H and W once each, and F too if frames is over 1, as in "
                f"'CFHW' or 'HWC', not {self.order!r}"
            )
        size, merge = base.size("size", self.size), integer("merge", self.merge)
        return {"size": size, "merge": merge, "frames": frames}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        if spec.spatial_axes != "HW":
            raise PipelineError(f"it takes images and clips, and the axes are {spec.axes}")
        height, width = (side * self.merge for side in cast(Size, self.size))
        if spec.height % height or spec.width % width:
            raise PipelineError(
                f"the image is {spec.height}x{spec.width} here, which is no multiple of "
                f"{height}x{width}",
                hint="give Resize or Pad a multiple_of",
            )
        return []
