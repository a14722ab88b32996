"""torchvision's functions that change values, as steps of a layer. See `geometry` for the rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import PIL.Image
import torch

from samepix.arithmetic.augment import PILLOW
from samepix.arithmetic.augment.adjustments import Adjustment
from samepix.arithmetic.augment.levels import Leveling
from samepix.dropin.torchvision.geometry import UNORDERED_SUMS, Api
from samepix.dropin.torchvision.layer import Layer, NotFusable
from samepix.errors import PipelineError
from samepix.importers.torchvision.transforms import Chain, Transform
from samepix.ops import Op, drawn

_MAX_EXACTLY_SUMMED = (1 << 24) // 255  # so many bytes have an exact float32 sum in any order
_BLUR_REACH = 4.5  # in sigmas. The weights beyond it total less than a hundredth of a level.
_MAX_BLUR_RADIUS = 28  # a table is built from at most 126 numbers
_SETTINGS = {"ToTensor": (), "ToDtype": ("dtype", "scale"), "Normalize": ("mean", "std")}


def _library(layer: Layer, api: Api, factor: float = 0.0, takes_floats: bool = True) -> str:
    """Return whose arithmetic a colour step has, if that step can be fused."""
    if layer.dtype != "uint8" and not (takes_floats and layer.dtype == "float32"):
        raise NotFusable(f"the tensor is {layer.dtype}, and not uint8")
    if not 0 <= factor < 1e6:
        raise NotFusable("its factor is negative or huge")
    return layer.library(api.is_v2)


@cache
def _pillow_rounds_blends() -> bool:
    """Return whether Pillow rounds where the kernels truncate. Its autocontrast changed too."""
    black, one = (PIL.Image.new("L", (1, 1), level) for level in (0, 1))
    return PIL.Image.blend(black, one, 0.75).getpixel((0, 0)) == 1


def _blending_library(layer: Layer, api: Api, factor: float, takes_floats: bool = True) -> str:
    library = _library(layer, api, factor, takes_floats)
    if library == PILLOW and _pillow_rounds_blends():
        raise NotFusable("Pillow rounds this step differently from release 13.1 on")
    return library


def adjust_brightness(layer: Layer, api: Api, brightness_factor: float) -> None:
    library = _blending_library(layer, api, brightness_factor)
    layer.adjust(library, Adjustment.BRIGHTNESS, brightness_factor)


def adjust_saturation(layer: Layer, api: Api, saturation_factor: float) -> None:
    library = _blending_library(layer, api, saturation_factor)
    if layer.channels == 3:
        layer.adjust(library, Adjustment.SATURATION, saturation_factor, 1.0 - saturation_factor)


def adjust_hue(layer: Layer, api: Api, hue_factor: float) -> None:
    library = _library(layer, api)
    if not -0.5 <= hue_factor <= 0.5:
        raise NotFusable("its shift is more than half a turn")
    if layer.channels == 3:
        layer.adjust(
            library, Adjustment.HUE, int(hue_factor * 255) if library == PILLOW else hue_factor
        )
        layer.is_interleaved = not api.is_v2


def adjust_contrast(layer: Layer, api: Api, contrast_factor: float) -> None:
    library = _blending_library(layer, api, contrast_factor, takes_floats=False)
    if library != PILLOW and api.exact and layer.height * layer.width > _MAX_EXACTLY_SUMMED:
        raise NotFusable(
            f"for the mean of a tensor of over {_MAX_EXACTLY_SUMMED:,} pixels, {UNORDERED_SUMS}"
        )
    layer.add_core(drawn.relevel(library), Leveling.CONTRAST, contrast_factor)


def autocontrast(layer: Layer, api: Api) -> None:
    library = _blending_library(layer, api, 0.0, takes_floats=False)
    layer.add_core(drawn.relevel(library), Leveling.AUTOCONTRAST, 0)


def equalize(layer: Layer, api: Api) -> None:
    layer.add_core(drawn.relevel(_library(layer, api, takes_floats=False)), Leveling.EQUALIZE, 0)
    layer.is_interleaved = False


def adjust_sharpness(layer: Layer, api: Api, sharpness_factor: float) -> None:
    library = _blending_library(layer, api, sharpness_factor, takes_floats=False)
    if min(layer.height, layer.width) > 2:
        layer.add_core(drawn.sharpen(library), sharpness_factor)


def solarize(layer: Layer, api: Api, threshold: float) -> None:
    library = _library(layer, api)
    if library != PILLOW and not 0 <= threshold <= (255 if layer.dtype == "uint8" else 1):
        raise NotFusable("its threshold is outside the range of the values")
    # Pillow compares in float64, and torch in float32.
    layer.adjust(
        library, Adjustment.SOLARIZE, math.ceil(threshold) if library == PILLOW else threshold
    )


def invert(layer: Layer, api: Api) -> None:
    layer.adjust(_library(layer, api), Adjustment.SOLARIZE, -math.inf)


def posterize(layer: Layer, api: Api, bits: int) -> None:
    library = _library(layer, api, takes_floats=api.is_v2)
    if type(bits) is not int or not 1 <= bits <= 8:
        raise NotFusable("it does not keep 1 to 8 bits")
    levels = 2.0 ** (bits - 8 if layer.dtype == "uint8" else bits)
    layer.adjust(library, Adjustment.POSTERIZE, levels, 1 / levels)


def rgb_to_grayscale(layer: Layer, api: Api, num_output_channels: int) -> None:
    library = _library(layer, api)
    if num_output_channels not in (1, 3):
        raise NotFusable("it asks for neither 1 nor 3 channels")
    if layer.channels == 3:
        layer.adjust(library, Adjustment.GRAY)
        layer.is_interleaved = False
        if num_output_channels == 1:
            layer.select(0)
    elif num_output_channels == 3 and (api.is_v2 or layer.is_pillow):
        layer.select(0, 0, 0)


def grayscale_to_rgb(layer: Layer, api: Api) -> None:
    if layer.channels == 1:
        layer.select(0, 0, 0)


def permute_channels(layer: Layer, api: Api, permutation: Sequence[int]) -> None:
    library = _library(layer, api)
    if layer.channels == 3:
        layer.adjust(library, Adjustment.PERMUTE, *permutation[:2])
        layer.is_interleaved = False


def gaussian_blur(
    layer: Layer, api: Api, kernel_size: Sequence[int], sigma: Sequence[float]
) -> None:
    _library(layer, api)
    if api.exact:
        raise NotFusable(UNORDERED_SUMS)
    if kernel_size[0] // 2 >= layer.width or kernel_size[1] // 2 >= layer.height:
        raise NotFusable("the image is smaller than the kernel's radius")
    across, down = map(_half_gaussian, kernel_size, sigma)
    if max(len(across), len(down)) > _MAX_BLUR_RADIUS + 1:
        raise NotFusable(f"its radius is over {_MAX_BLUR_RADIUS}")
    layer.add_core(drawn.blur(len(down) - 1, len(across) - 1), *down, *across, by_rows=True)
    layer.end_with_values()
    layer.is_interleaved = False


def _half_gaussian(size: int, sigma: float) -> list[float]:
    """Return the weights from the centre outwards. Even radii make for fewer tapes."""
    radius = min(size // 2, 2 * math.ceil(_BLUR_REACH * sigma / 2))
    weights = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(radius + 1)]
    total = 2 * sum(weights) - 1
    return [weight / total for weight in weights]


def erase(
    layer: Layer, api: Api, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False
) -> None:
    """Overwrite a rectangle. A later cast of the result must not skip this one's rounding."""
    layer.erase(i, j, h, w, v if layer.dtype == "float32" else v.to(getattr(torch, layer.dtype)))


@dataclass(frozen=True, eq=False)
class _Values:
    """Consecutive conversions and normalisations, as `load` would translate them."""

    ops: tuple[Op, ...]
    dtype: str
    action: drawn.Action


@lru_cache(maxsize=256)
def _values(
    earlier: _Values | None, dtype: str, name: str, is_v2: bool, *arguments: Any
) -> _Values:
    ops = list(earlier.ops if earlier else ())
    chain = Chain(
        "torchvision", name != "ToTensor", False, dtype=dtype, has_input_type=False, ops=ops
    )
    try:
        chain.follow(Transform(name, dict(zip(_SETTINGS[name], arguments, strict=True)), is_v2))
    except PipelineError as error:
        raise NotFusable(error.reason) from None
    return _Values(tuple(chain.ops), chain.dtype, drawn.constant(*chain.ops))


def _add_values(layer: Layer, *step: Any) -> None:
    """Add a conversion, given its name, whether it is v2's, and its `_SETTINGS`."""
    values = _values(layer.last_values, layer.dtype, *step)
    if values.ops:
        layer.add_values(values.action, values.dtype, values)


def to_tensor(layer: Layer, api: Api) -> None:
    if issubclass(layer.kind, torch.Tensor):
        raise NotFusable("the image is a tensor already")
    _add_values(layer, "ToTensor", api.is_v2)
    layer.become(torch.Tensor)
    layer.is_interleaved = False


def pil_to_tensor(layer: Layer, api: Api) -> None:
    if not layer.is_pillow:
        raise NotFusable("the image is not a Pillow image")
    layer.become(torch.Tensor)


def to_dtype(layer: Layer, api: Api, dtype: Any, scale: bool = True) -> None:
    if not issubclass(layer.kind, torch.Tensor):
        raise NotFusable("the image is not a tensor")
    _add_values(layer, "ToDtype", api.is_v2, dtype, scale)


def normalize(layer: Layer, api: Api, mean: Any, std: Any, inplace: bool = False) -> None:
    try:
        mean, std = _constants(mean), _constants(std)
        is_sized = len(mean) in (1, layer.channels) and len(std) in (1, layer.channels)
    except TypeError:
        is_sized = False
    if not is_sized:
        raise NotFusable("its mean and std do not have one value for each channel")
    _add_values(layer, "Normalize", api.is_v2, mean, std)


def _constants(values: Any) -> tuple[Any, ...]:
    """Return a mean or a std as a tuple. A tensor's items are compared by value once listed."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    return (values,) if isinstance(values, (int, float)) else tuple(map(float, values))
