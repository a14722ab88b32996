"""Validation of op arguments. Each function returns the canonical value, or raises."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

from samepix.arithmetic.sizes.formulas import PixelRange
from samepix.arithmetic.sizes.grids import MAX_TILES, CanvasSizes, TileCount, WholeCanvasSizes
from samepix.core.dtypes import STORAGE
from samepix.core.geometry import Size
from samepix.errors import PipelineError, brief, one_of
from samepix.ops.base import PerChannel

_MAX_INTEGER = (1 << 31) - 1


def choice(name: str, value: object, choices: Collection[object]) -> Any:
    for candidate in choices:
        if isinstance(value, type(candidate)) and value == candidate:
            return candidate
    raise PipelineError(f"{name} must be {one_of(choices)}, not {brief(value)}")


def integer(name: str, value: object, low: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise PipelineError(f"{name} must be an integer, not {brief(value)}")
    if not low <= int(value) <= _MAX_INTEGER:
        raise PipelineError(f"{name} must be from {low} to {_MAX_INTEGER:,}, not {brief(value)}")
    return int(value)


def optional_integer(name: str, value: object) -> int | None:
    return None if value is None else integer(name, value)


def element_type(dtype: object) -> Any:
    """Return the name of a type that is given by name, or as NumPy's or torch's."""
    return choice("dtype", getattr(dtype, "__name__", str(dtype).removeprefix("torch.")), STORAGE)


def items(value: Any) -> list[Any] | None:
    """Return the items of a list, tuple or array, or None for anything else."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else None


def pair(name: str, value: object) -> tuple[Any, Any]:
    sides = items(value)
    if sides is None:
        return value, value
    if len(sides) != 2:
        raise PipelineError(f"{name} must be an integer or (height, width), not {brief(value)}")
    return sides[0], sides[1]


def size(name: str, value: object) -> Size:
    height, width = pair(name, value)
    return integer(name, height), integer(name, width)


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise PipelineError(f"{name} must be a number, not {brief(value)}")
    if not abs(value) <= 3.4e38 or math.isnan(value):  # type: ignore[operator]
        raise PipelineError(f"{name} must be finite as a float32, not {brief(value)}")
    return float(value) + 0.0  # -0.0 compares equal to 0.0, so it must also act as 0.0


def per_channel(name: str, value: object) -> float | tuple[float, ...]:
    """Validate one number for all channels, or one for each channel."""
    values = items(value)
    if values is None:
        return number(name, value)
    if not values:
        raise PipelineError(f"{name} is empty", hint="give one number, or one for each channel")
    numbers = tuple(number(name, item) for item in values)
    return numbers[0] if len(numbers) == 1 else numbers


def spread(name: str, value: PerChannel, channels: int) -> tuple[float, ...]:
    """Broadcast a value that `per_channel` returned to one number for each channel."""
    if not isinstance(value, Sequence):
        return (value,) * channels
    if len(value) != channels:
        raise PipelineError(
            f"{name} has {len(value)} values, but the image has {channels} channel(s) here",
            hint="give one value for each, or put a Convert first",
        )
    return tuple(value)


@cache
def settings_of(rule: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Return the settings of a size or grid rule, which are its keyword-only parameters."""
    parameters = inspect.signature(rule).parameters.values()
    return {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}


def rule_settings(
    name: str, rule: Callable[..., object], given: Mapping[str, Any], tile: Size = (1, 1)
) -> dict[str, Any]:
    """Return every setting of the named rule, validated by its annotation or set to its default."""
    known, checked = settings_of(rule), {}
    if unknown := given.keys() - known.keys():
        others = f"use {one_of(known)}" if known else "it has none"
        raise PipelineError(f"{name} has no setting {min(unknown, key=str)!r}", hint=others)
    for key, setting in known.items():
        if (value := given.get(key, setting.default)) is setting.empty:
            raise PipelineError(f"{name} needs {key}")
        checked[key] = _setting(key, value, setting.annotation, tile)
    return checked


def _setting(name: str, value: Any, annotation: Any, tile: Size) -> Any:
    if annotation is bool or get_origin(annotation) is Literal:
        return choice(name, value, get_args(annotation) or (False, True))
    if annotation in (CanvasSizes, WholeCanvasSizes):
        return _canvas_sizes(name, value, tile, whole=annotation == WholeCanvasSizes)
    if annotation == TileCount and integer(name, value) > MAX_TILES:
        raise PipelineError(f"{name}={value} is past the limit of {MAX_TILES:,} tiles")
    check: dict[object, Callable[[str, object], object]]
    check = {int: integer, TileCount: integer, float: number, Size: size, PixelRange: _pixel_range}
    return check[annotation](name, value)


def _pixel_range(name: str, value: object) -> PixelRange:
    given = items(value)
    if given is None or len(given) != 2:
        raise PipelineError(f"{name} must be (minimum, maximum), not {brief(value)}")
    return integer(name, given[0] or 0, low=0), integer(name, given[1])


def _canvas_sizes(name: str, value: object, tile: Size, whole: bool) -> tuple[Size, ...]:
    listed = items(value)
    if not listed or None in map(items, listed):
        raise PipelineError(f"{name} must be a list of (height, width), not {value!r}")
    canvases = tuple([size(name, canvas) for canvas in listed])
    for height, width in canvases:
        if whole and (height % tile[0] or width % tile[1]):
            raise PipelineError(f"{name} has {height}x{width}, not a whole number of tiles")
        if height * width > MAX_TILES * tile[0] * tile[1]:
            raise PipelineError(f"{name} has {height}x{width}, past {MAX_TILES:,} tiles")
    return canvases
