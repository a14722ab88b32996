"""Reads a processor's images as transformers does: modes, alpha, and the guess at the axes."""

from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from samepix.errors import InputError
from samepix.image import Image

_CHANNEL_COUNTS = (1, 3, 4)
_AXES = {"channels_first": "CHW", "channels_last": "HWC"}


class InputOptions(NamedTuple):
    """What decides how a call's images are read."""

    converts: bool  # do_convert_rgb
    on_pillow: bool
    input_data_format: Any
    unconverted: tuple[int, ...]  # the counts of channels that work without conversion

    def adopted(self, images: list[Any]) -> list[Any]:
        """The images in a form that a pipeline reads as transformers would."""
        adopted = []
        for index, image in enumerate(images):
            try:
                is_pillow = isinstance(image, PIL.Image.Image)
                adopted.append(self._of_pillow(image) if is_pillow else self._of_array(image))
            except InputError as error:
                raise error._replace(image=index) from error.__cause__
        return adopted

    def _of_pillow(self, image: PIL.Image.Image) -> Any:
        is_keyed = image.info.get("transparency") is not None
        if self.converts and image.mode in ("L", "RGB", "RGBA") and not is_keyed:
            return image
        if image.mode == "RGB" and not is_keyed:
            return image
        try:
            if not self.converts:
                return self._replace(input_data_format="channels_last")._of_array(np.array(image))
            # Pillow's own conversion, which clips deep modes where ours keeps the high byte.
            return image.convert("RGBA" if is_keyed or "A" in image.getbands() else "RGB")
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise InputError(f"Pillow cannot read it: {error}") from error

    def _of_array(self, array: Any) -> Image:
        if (dtype := str(array.dtype).removeprefix("torch.")) != "uint8":
            raise InputError(
                f"it is {dtype}, and only uint8 gives transformers' own bytes",
                hint="pass the image as it was before it was scaled",
            )
        axes = self._axes_of(tuple(array.shape))
        channels = array.shape[axes.index("C")] if "C" in axes else 1
        if not self.converts and channels not in self.unconverted:
            raise InputError(f"it has {channels} channel(s)", hint="pass do_convert_rgb=True")
        if channels not in _CHANNEL_COUNTS:
            raise InputError(
                f"as {axes} it has {channels} channels", hint="correct input_data_format"
            )
        if channels == 4 and not self.on_pillow:
            raise InputError(
                "this backend blends an RGBA array with a rounding that samepix lacks",
                hint="pass PIL.Image.fromarray of it",
            )
        return Image(array, axes=axes)

    def _axes_of(self, shape: tuple[int, ...]) -> str:
        if len(shape) == 2:
            return "HW"
        if len(shape) != 3:
            raise InputError(f"an image has 2 or 3 axes, and this array is {shape}")
        if self.input_data_format is not None:
            name = getattr(self.input_data_format, "value", self.input_data_format)
            if not isinstance(name, str) or name not in _AXES:
                raise InputError(f"input_data_format must be {' or '.join(_AXES)}, not {name!r}")
            return _AXES[name]
        if shape[0] in _CHANNEL_COUNTS or shape[2] in _CHANNEL_COUNTS:
            return "CHW" if shape[0] in _CHANNEL_COUNTS else "HWC"
        raise InputError(f"neither end of the shape {shape} is a count of channels")
