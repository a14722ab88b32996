"""Reads a processor's images as transformers does: Pillow modes, alpha and the inferred axes."""

from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from samepix.errors import InputError
from samepix.image import Image

_CHANNEL_COUNTS = (1, 3, 4)
_AXES = {"channels_first": "CHW", "channels_last": "HWC"}


class InputOptions(NamedTuple):
    """The settings that decide how a call's images are read."""

    converts: bool  # do_convert_rgb
    on_pillow: bool
    input_data_format: Any
    unconverted: tuple[int, ...]  # the channel counts that work without conversion

    def adapted(self, images: list[Any]) -> list[Any]:
        """Return the images as inputs that a pipeline reads as transformers would."""
        adapted = []
        for index, image in enumerate(images):
            try:
                if isinstance(image, PIL.Image.Image):
                    adapted.append(self._adapt_pillow(image))
                else:
                    adapted.append(self._adapt_array(image, self.input_data_format))
            except InputError as error:
                raise error._replace(image=index) from error.__cause__
        return adapted

    def _adapt_pillow(self, image: PIL.Image.Image) -> Any:
        is_keyed = image.info.get("transparency") is not None
        if not is_keyed and image.mode in (("L", "RGB", "RGBA") if self.converts else ("RGB",)):
            return image
        try:
            if not self.converts:
                return self._adapt_array(np.array(image), "channels_last")
            # Pillow's own conversion, which clips deep modes where ours keeps the high byte.
            return image.convert("RGBA" if is_keyed or "A" in image.getbands() else "RGB")
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise InputError(f"Pillow cannot read it: {error}") from error

    def _adapt_array(self, array: Any, data_format: Any) -> Image:
        if (dtype := str(array.dtype).removeprefix("torch.")) != "uint8":
            raise InputError(
                f"it is {dtype}, but only uint8 gives the same bytes as transformers",
                hint="pass the image as it was before it was scaled",
            )
        axes = self._axes_of(tuple(array.shape), data_format)
        channels = array.shape[axes.index("C")] if "C" in axes else 1
        if not self.converts and channels not in self.unconverted:
            raise InputError(f"it has {channels} channel(s)", hint="pass do_convert_rgb=True")
        if channels not in _CHANNEL_COUNTS:
            raise InputError(
                f"as {axes} it has {channels} channels", hint="correct input_data_format"
            )
        if channels == 4 and not self.on_pillow:
            raise InputError(
                "this backend blends an RGBA array with a rounding that samepix does not implement",
                hint="pass PIL.Image.fromarray of it",
            )
        return Image(array, axes=axes)

    def _axes_of(self, shape: tuple[int, ...], data_format: Any) -> str:
        if len(shape) == 2:
            return "HW"
        if len(shape) != 3:
            raise InputError(f"an image has 2 or 3 axes, but this array's shape is {shape}")
        if data_format is not None:
            name = getattr(data_format, "value", data_format)
            if not isinstance(name, str) or name not in _AXES:
                raise InputError(f"input_data_format must be {' or '.join(_AXES)}, not {name!r}")
            return _AXES[name]
        if shape[0] in _CHANNEL_COUNTS or shape[2] in _CHANNEL_COUNTS:
            return "CHW" if shape[0] in _CHANNEL_COUNTS else "HWC"
        raise InputError(f"neither the first nor the last axis of {shape} has 1, 3 or 4 channels")
