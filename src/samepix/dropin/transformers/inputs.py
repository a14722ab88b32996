"""Reads a processor's images as transformers does: nesting, Pillow modes, alpha and axes."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from samepix.errors import InputError
from samepix.image import Image
from samepix.importers.transformers.quirks import Quirk, Quirks

_CHANNEL_COUNTS = (1, 3, 4)
_AS_CHANNELS = {count: count for count in _CHANNEL_COUNTS}
_AXES = {"channels_first": "CHW", "channels_last": "HWC"}
_SEQUENCES = (list, tuple)
_WHITE_LIMIT = np.float32(256 - 1e-3)  # torchvision scales floats by this, and truncates


class InputKind(NamedTuple):
    """Everything about an image but its size and values.

    Attributes:
        container: ``pillow``, ``array`` or ``tensor``.
        dtype: The element type, or a Pillow image's mode.
        shape: Each length that transformers might take for the channels, and None for the others.
        key: The type of a Pillow image's transparent colour, if it has one. Bytes give the alpha
            of each colour of a palette.
        has_alpha_palette: Whether the palette itself has alphas.
    """

    container: str
    dtype: str
    shape: tuple[int | None, ...]
    key: type | None = None
    has_alpha_palette: bool = False


class Inputs(NamedTuple):
    """The images or clips of a call.

    Attributes:
        prompts: How many items each list has. A flat list is one prompt.
        nesting: ``flat``, ``nested``, ``sparse`` (nested, with an empty list) or ``stacked``.
        kinds: The distinct kinds of the items, in order.
        repeats_size: Whether two items have one size, so that the original may stack them.
    """

    items: list[Any]
    prompts: list[int]
    nesting: str
    kinds: tuple[InputKind, ...]
    repeats_size: bool = False


def kind_of(image: Any) -> InputKind:
    if isinstance(image, PIL.Image.Image):
        width, height = image.size
        shape = _AS_CHANNELS.get(height), _AS_CHANNELS.get(width)
        key = None if (colour := image.info.get("transparency")) is None else type(colour)
        return InputKind("pillow", image.mode, shape, key, _has_alpha_palette(image))
    if not is_array(image):
        raise InputError(f"a {type(image).__name__} is not an image")
    lengths = tuple(map(_AS_CHANNELS.get, image.shape))
    if isinstance(image, np.ndarray):
        return InputKind("array", image.dtype.name, lengths)
    return InputKind("tensor", str(image.dtype).removeprefix("torch."), lengths)


def _has_alpha_palette(image: PIL.Image.Image) -> bool:
    return image.palette is not None and image.palette.mode == "RGBA"


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "is_cuda")


def read_images(given: Any, processor: Any, ndim: int = 3) -> Inputs:
    """Flatten a call's images, which have ``ndim`` axes. The processor opens paths and URLs."""
    if is_array(given) and given.ndim == ndim + 1:
        lists, nesting = [list(given)], "stacked"
    elif not isinstance(given, _SEQUENCES):
        lists, nesting = [[given]], "flat"
    elif (
        given and isinstance(given[0], _SEQUENCES) and all(isinstance(x, _SEQUENCES) for x in given)
    ):
        lists, nesting = list(given), "nested" if all(given) else "sparse"
    else:
        lists, nesting = [list(given)], "flat"
    images = [_opened(image, processor) for each in lists for image in each]
    if not images:
        raise InputError("the list of images is empty", hint="give at least one")
    kinds = tuple(dict.fromkeys(map(kind_of, images)))
    repeats_size = len(images) > 1 and len(set(map(_size_of, images))) < len(images)
    return Inputs(images, list(map(len, lists)), nesting, kinds, repeats_size)


def _size_of(image: Any) -> tuple[int, ...]:
    """Return an image's sides, in an order that does not depend on its container."""
    sides = image.size if isinstance(image, PIL.Image.Image) else image.shape
    return tuple(sorted(sides)[-2:])


def _opened(image: Any, processor: Any) -> Any:
    if not isinstance(image, str):
        return image
    try:
        return processor.fetch_images(image)
    except (TypeError, ValueError, OSError, RuntimeError) as error:
        raise InputError(f"{type(processor).__name__} cannot open an image: {error}") from error


class InputOptions(NamedTuple):
    """The settings that decide how a call's images are read."""

    converts: bool  # do_convert_rgb
    on_pillow: bool
    input_data_format: Any
    unconverted: tuple[int, ...]  # the channel counts that work without conversion
    quirks: Quirks

    def adapted(self, images: list[Any]) -> list[Any]:
        """Return the images as inputs that a pipeline reads as transformers would."""
        adapted = []
        for index, image in enumerate(images):
            try:
                if isinstance(image, PIL.Image.Image):
                    adapted.append(self._adapt_pillow(image))
                elif is_array(image):
                    adapted.append(self._adapt_array(image, self.input_data_format))
                else:  # a clip or a decoded frame
                    adapted.append(image)
            except InputError as error:
                raise error._replace(image=index) from error.__cause__
        return adapted

    def _adapt_pillow(self, image: PIL.Image.Image) -> Any:
        is_keyed = image.info.get("transparency") is not None
        if not is_keyed and image.mode in (("L", "RGB", "RGBA") if self.converts else ("RGB",)):
            return image
        try:
            if not self.converts:
                return self._adapt_array(self._stored_values(image), "channels_last")
            is_clear = is_keyed or "A" in image.getbands()
            if _has_alpha_palette(image) and not is_clear:
                is_clear = Quirk.BLENDS_PALETTES in self.quirks
            # Pillow's own conversion, which clips deep modes where ours keeps the high byte.
            return image.convert("RGBA" if is_clear else "RGB")
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise InputError(f"Pillow cannot read it: {error}") from error

    def _stored_values(self, image: PIL.Image.Image) -> Any:
        if image.mode != "1":
            return np.array(image)
        gray = np.array(image.convert("L"))
        return gray if Quirk.BITS_ARE_WHITE in self.quirks else gray // 255

    def _adapt_array(self, array: Any, data_format: Any) -> Image:
        if (dtype := str(array.dtype).removeprefix("torch.")) != "uint8":
            raise InputError(
                f"it is {dtype}, but only uint8 gives the same bytes as transformers",
                hint="pass the image as it was before it was scaled",
            )
        axes = axes_of(tuple(array.shape), data_format)
        channels = array.shape[axes.index("C")] if "C" in axes else 1
        if not self.converts and channels not in self.unconverted:
            raise InputError(f"it has {channels} channel(s)", hint="pass do_convert_rgb=True")
        if channels not in _CHANNEL_COUNTS:
            raise InputError(
                f"as {axes} it has {channels} channels", hint="correct input_data_format"
            )
        if channels == 4 and not self.on_pillow:
            return Image(_blended_in_floats(array, axes.index("C")), axes="HWC")
        return Image(array, axes=axes)


def axes_of(shape: tuple[int, ...], data_format: Any) -> str:
    """Return the axes that transformers is told an array has, or guesses."""
    if len(shape) == 2:
        return "HW"
    if len(shape) != 3:
        raise InputError(f"an image has 2 or 3 axes, but this array's shape is {shape}")
    if data_format is not None:
        if not isinstance(data_format, str) or data_format not in _AXES:
            raise InputError(f"input_data_format must be {' or '.join(_AXES)}, not {data_format!r}")
        return _AXES[data_format]
    if shape[0] in _CHANNEL_COUNTS or shape[2] in _CHANNEL_COUNTS:
        return "CHW" if shape[0] in _CHANNEL_COUNTS else "HWC"
    raise InputError(f"neither the first nor the last axis of {shape} has 1, 3 or 4 channels")


@cache
def _float_blend_table() -> Any:
    """Return each colour over white as the torchvision backend rounds it, by alpha and colour."""
    levels = np.arange(256, dtype=np.float32) * np.float32(1 / 255)
    alpha = levels[:, None]
    return ((levels * alpha + (1 - alpha)) * _WHITE_LIMIT).astype(np.uint8).ravel()


def _blended_in_floats(array: Any, channel_axis: int) -> Any:
    if getattr(array, "is_cuda", False):
        raise InputError("an RGBA tensor on a GPU is not supported", hint="convert it to RGB first")
    rgba = np.moveaxis(np.asarray(array), channel_axis, -1)
    return _float_blend_table().take((rgba[..., 3:].astype(np.uint16) << 8) | rgba[..., :3])
