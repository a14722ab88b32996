"""torchvision's geometric functions, as steps of a layer. Each checks before it changes anything.

They have the names and the arguments of torchvision's own, after the layer and an `Api`.
"""

import inspect
import math
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import cycle, islice
from typing import Any, NamedTuple

import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import functional as v1_functional
from torchvision.transforms.v2.functional import _geometry as v2_geometry

from samepix.arithmetic.augment import affine as rules
from samepix.arithmetic.resize.taps import Method
from samepix.core.geometry import ROTATIONS, Orientation, Size
from samepix.dropin.torchvision.layer import Layer, NotFusable
from samepix.errors import PipelineError
from samepix.importers.torchvision.transforms import filter_name
from samepix.ops import drawn
from samepix.ops.resampling import FLOAT_FILTERED, checked_method

_FLIP_X, _FLIP_Y = Orientation(flip_x=True), Orientation(flip_y=True)
_MAX_SHIFTED_SIDE = 4096  # up to this, float32 positions are far nearer to a pixel than to a tie
_MAX_POINTS_WITHOUT_BLAS = 66  # torch computes a product of under 400 terms itself
_MASKS_HAVE_FILTERS = "interpolation" in inspect.signature(v2_geometry.resize_mask).parameters
UNORDERED_SUMS = "it sums floats in an order that torch does not fix; exact=False accepts that"


class Api(NamedTuple):
    """Whose function is reproduced, and whether it must be exact."""

    is_v2: bool
    exact: bool


def hflip(layer: Layer, api: Api) -> None:
    layer.reorient(_FLIP_X)


def vflip(layer: Layer, api: Api) -> None:
    layer.reorient(_FLIP_Y)


def crop(layer: Layer, api: Api, top: int, left: int, height: int, width: int) -> None:
    if 0 <= top < top + height <= layer.height and 0 <= left < left + width <= layer.width:
        layer.crop(top, left, height, width)
    else:
        _reframe(layer, top, left, height, width, (0.0,) * layer.channels)


def _overlaps(layer: Layer, top: int, left: int, height: int, width: int) -> bool:
    has_rows = max(top, 0) < min(top + height, layer.height)
    return has_rows and max(left, 0) < min(left + width, layer.width)


def _reframe(layer: Layer, top: int, left: int, height: int, width: int, fill: Any) -> None:
    if not _overlaps(layer, top, left, height, width):
        raise NotFusable("nothing of the image is left")
    layer.pad(top, left, height, width, fill)


def center_crop(layer: Layer, api: Api, output_size: Sequence[int]) -> None:
    height, width = output_size[0], output_size[-1]
    top, left = centered(layer.height, height), centered(layer.width, width)
    crop(layer, api, top, left, height, width)


def centered(length: int, kept: int) -> int:
    """Return where a centre crop starts on an axis. It is negative if the crop pads."""
    return round((length - kept) / 2) if kept <= length else -((kept - length) // 2)


def edges(padding: Any) -> tuple[int, ...]:
    """Return the left, top, right and bottom padding."""
    given = padding if isinstance(padding, list | tuple) else [padding]
    if len(given) not in (1, 2, 4) or any(type(edge) is not int for edge in given):
        raise NotFusable("the padding is not 1, 2 or 4 integers")
    return tuple(islice(cycle(given), 4))


def fill_values(layer: Layer, fill: Any) -> tuple[float, ...]:
    """Return a fill for each channel, if the libraries' rules for rounding it do not matter."""
    is_listed = isinstance(fill, list | tuple)
    values = tuple(map(float, fill)) if is_listed else (float(fill or 0),)
    if len(values) not in (1, layer.channels) or (is_listed and layer.is_mask):
        raise NotFusable("the fill does not suit the number of channels")
    is_byte = layer.dtype == "uint8" and all(x.is_integer() and 0 <= x <= 255 for x in values)
    if not (is_byte or layer.dtype == "float32" or not any(values)):
        raise NotFusable(f"the fill is not a value of {layer.dtype}")
    return values * (layer.channels // len(values))


def pad(
    layer: Layer, api: Api, padding: Any, fill: Any = 0, padding_mode: str = "constant"
) -> None:
    left, top, right, bottom = edges(padding)
    height, width = top + layer.height + bottom, left + layer.width + right
    if padding_mode == "constant":
        _reframe(layer, -top, -left, height, width, fill_values(layer, fill))
        return
    if padding_mode not in rules.BORDERS or min(left, top, right, bottom) < 0:
        raise NotFusable("it crops as well as pads, in a mode other than 'constant'")
    if not layer.is_pillow:
        is_wide = max(top, bottom) >= layer.height or max(left, right) >= layer.width
        if (is_wide and padding_mode != "edge") or layer.dtype not in ("uint8", "float32"):
            raise NotFusable("the tensor is smaller than its padding, or not uint8 or float32")
        if isinstance(fill, list | tuple):
            raise NotFusable("it has a fill for each channel, in a mode other than 'constant'")
    _sample(layer, padding_mode, (1, 0, -left, 0, 1, -top), (height, width), ())


def resized_size(size: Size, wanted: Any, max_size: int | None = None) -> Size:
    """Return the size after torchvision's ``resize``, by its own function."""
    wanted = [wanted] if isinstance(wanted, int) else wanted
    if wanted is not None and len(wanted) == 2 and max_size is None:
        return wanted[0], wanted[1]
    height, width = v2_geometry._compute_resized_output_size(size, wanted, max_size)
    return height, width


def resize(
    layer: Layer,
    api: Api,
    size: Any,
    interpolation: Any,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> None:
    size = resized_size((layer.height, layer.width), size, max_size)
    _resize(layer, api, _resizer(layer, api, size, interpolation, antialias), size)


def resized_crop(
    layer: Layer,
    api: Api,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any,
    antialias: bool | None = True,
) -> None:
    if len(size) != 2:
        size = resized_size((height, width), size)
    filter = interpolation if layer.mask_like is None else "nearest"
    action = _resizer(layer, api, size, filter, antialias)
    crop(layer, api, top, left, height, width)
    _resize(layer, api, action, size)


def _resize(layer: Layer, api: Api, action: drawn.Action, size: Size) -> None:
    if size[0] != layer.height or size[1] != layer.width:
        if layer.has_gaps or not api.is_v2:
            layer.is_interleaved = False
        layer.add_core(action, *size, by_rows=True)
        layer.height, layer.width = size


def _resizer(
    layer: Layer, api: Api, size: Size, interpolation: Any, antialias: Any
) -> drawn.Action:
    if size[0] < 1 or size[1] < 1:
        raise NotFusable("the result would be empty")
    return _resize_action(
        layer.kind, layer.dtype, api, interpolation, bool(antialias), size[1] == 1
    )


@lru_cache(maxsize=256)
def _resize_action(
    kind: type, dtype: str, api: Api, interpolation: Any, antialias: bool, is_column: bool
) -> drawn.Action:
    filter = filter_name(interpolation)
    if kind is tv_tensors.Mask and not (filter == "nearest-exact" and _MASKS_HAVE_FILTERS):
        filter = "nearest"
    is_nearest = filter.startswith("nearest")
    if kind is PIL.Image.Image:
        like, filter, antialias = (
            f"pillow-{PIL.__version__}",
            "nearest" if is_nearest else filter,
            True,
        )
    elif dtype not in ("uint8", "float32"):
        raise NotFusable(f"the tensor is {dtype}, and not uint8 or float32")
    else:
        in_bytes = api.is_v2 and not is_nearest and _v2_resizes_bytes(filter)
        like = "torchvision" if in_bytes else FLOAT_FILTERED
        in_floats = not is_nearest and (like == FLOAT_FILTERED or dtype == "float32")
        if in_floats and (is_column or (filter == "lanczos" and not api.is_v2)):
            raise NotFusable("torch has rules of its own for this filter or a width of 1")
        if in_floats and filter == "bilinear" and not antialias and api.exact:
            raise NotFusable(UNORDERED_SUMS)
    try:
        method: Any = checked_method(like, filter, antialias)
    except PipelineError as error:
        raise NotFusable(error.reason) from None
    return drawn.resize(Method(method["like"], filter, method["antialias"]))


def _v2_resizes_bytes(filter: str) -> bool:
    """Return whether v2 resizes uint8 in integers. On some CPUs, older versions use v1's floats."""
    if filter != "bilinear":
        return True
    levels = (torch.arange(3 * 19 * 19) ** 2 % 251).to(torch.uint8).view(3, 19, 19)
    in_floats = v1_functional.resize(levels, [12, 12], antialias=True)
    return not torch.equal(v2_geometry.resize(levels, [12, 12], antialias=True), in_floats)


def affine(
    layer: Layer,
    api: Api,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Sequence[float],
    interpolation: Any,
    fill: Any,
    center: Sequence[float] | None = None,
) -> None:
    size = layer.height, layer.width
    if not layer.is_pillow:
        center = _from_middle(layer, center)
    elif center is None:
        center = layer.width * 0.5, layer.height * 0.5
    matrix = _inverse_matrix(api, center, angle, translate, scale, shear)
    if layer.is_pillow:
        pillow_transform(layer, matrix, size, interpolation, fill)
    else:
        _grid_transform(layer, api, matrix, size, interpolation, fill)


def _from_middle(layer: Layer, center: Sequence[float] | None) -> Sequence[float]:
    if center is None:
        return 0.0, 0.0
    return center[0] - layer.width * 0.5, center[1] - layer.height * 0.5


def _inverse_matrix(api: Api, *arguments: Any) -> list[float]:
    """Return torchvision's own matrix, whose last bits differ between its two versions."""
    matrix: list[float] = (v2_geometry if api.is_v2 else v1_functional)._get_inverse_affine_matrix(
        *arguments
    )
    return matrix


def rotate(
    layer: Layer,
    api: Api,
    angle: float,
    interpolation: Any,
    fill: Any,
    expand: bool = False,
    center: Sequence[float] | None = None,
) -> None:
    size = layer.height, layer.width
    if layer.is_pillow or api.is_v2:
        turns, rest = divmod(angle % 360, 90)
        keeps_size = expand or turns % 2 == 0 or layer.height == layer.width
        if not rest and turns < 4 and keeps_size and center is None:
            layer.reorient(ROTATIONS[int(turns)])
            return
    if layer.is_pillow:
        pillow_transform(
            layer, *rules.pillow_rotation(angle, size, center, expand), interpolation, fill
        )
        return
    angle = angle % 360 if api.is_v2 else angle
    matrix = _inverse_matrix(api, _from_middle(layer, center), -angle, [0.0, 0.0], 1.0, [0.0, 0.0])
    if expand:
        module = v2_geometry if api.is_v2 else v1_functional.F_t
        size = module._compute_affine_output_size(matrix, layer.width, layer.height)[::-1]
    _grid_transform(layer, api, matrix, size, interpolation, fill)


def pillow_transform(
    layer: Layer, matrix: Sequence[float], size: Size, interpolation: Any, fill: Any
) -> None:
    """Add Pillow's ``transform`` with an affine matrix."""
    filter, values = filter_name(interpolation), fill_values(layer, fill)
    if filter not in ("nearest", "nearest-exact", *rules.PILLOW_FILTERS):
        raise NotFusable(f"Pillow cannot warp with {filter}")
    if _shifted(layer, matrix, size, values):
        return
    if filter in rules.PILLOW_FILTERS:
        _sample(layer, filter, matrix, size, values)
    else:
        _sample(layer, "fixed" if matrix[1] or matrix[3] else "stepped", matrix, size, values)


def _grid_transform(
    layer: Layer, api: Api, matrix: Sequence[float], size: Size, interpolation: Any, fill: Any
) -> None:
    filter = "nearest" if layer.is_mask else filter_name(interpolation)
    if filter not in ("nearest", "bilinear") or layer.dtype not in ("uint8", "float32"):
        raise NotFusable(f"it would warp {layer.dtype} with {filter}")
    values = fill_values(layer, fill)
    if (
        filter == "nearest"
        and max(size) <= _MAX_SHIFTED_SIDE
        and _shifted(layer, matrix, size, values)
    ):
        layer.is_interleaved = False
        return
    if api.exact:
        raise NotFusable(UNORDERED_SUMS)
    rule = rules.GRID_BILINEAR
    if filter == "nearest":
        rule = _nearest_rule(is_small=size[0] * size[1] <= _MAX_POINTS_WITHOUT_BLAS)
    _sample(layer, rule, matrix, size, values, has_fill=fill is not None)


@cache
def _nearest_rule(is_small: bool) -> str:
    """Return the rule that rounds positions as torch's matrix product does on this machine."""
    count = _MAX_POINTS_WITHOUT_BLAS if is_small else 1031
    numbers = torch.arange(3 * (count + 2), dtype=torch.float32).sin()
    points, weights = numbers[6:].view(1, -1, 3), numbers[:6].view(1, 2, 3).transpose(1, 2)
    points[..., 2] = 1
    x, y, one = (points[..., axis, None].double() * weights[:, axis] for axis in range(3))
    sums = {"grid nearest": x.float() + y.float(), "grid nearest fma": (x.float() + y).float()}
    for rule, total in sums.items():
        if torch.equal(points.bmm(weights), total + one.float()):
            return rule
    raise NotFusable("this build of torch rounds positions otherwise, and may pick other pixels")


def _shifted(layer: Layer, matrix: Sequence[float], size: Size, fill: tuple[float, ...]) -> bool:
    """Add a warp as a crop and a pad if it only shifts by whole pixels. Return whether it does."""
    a, b, left, d, e, top = matrix
    if (a, b, d, e) != (1, 0, 0, 1) or left % 1 or top % 1 or size != (layer.height, layer.width):
        return False
    if _overlaps(layer, int(top), int(left), *size):
        layer.pad(int(top), int(left), *size, fill)
    else:
        _sample(layer, "stepped", matrix, size, fill)
    return True


def _sample(
    layer: Layer,
    rule: str,
    matrix: Sequence[float],
    size: Size,
    fill: tuple[float, ...],
    has_fill: bool = True,
) -> None:
    (a, b, c, d, e, f), (height, width) = matrix, size
    reach = max(abs(a), abs(d)) * (width + 1) + max(abs(b), abs(e)) * (height + 1)
    farthest = reach + math.hypot(c, f)
    if not max(farthest, layer.height, layer.width) < rules.MAX_POSITION or min(size) < 1:
        raise NotFusable(f"it reaches past {rules.MAX_POSITION:,} pixels")
    layer.add_core(drawn.sample(rule), *size, has_fill, *(*fill, 0, 0, 0)[:3], *matrix)
    (layer.height, layer.width), layer.is_interleaved = size, False
