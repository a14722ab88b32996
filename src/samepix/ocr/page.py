"""Converts an input to the BGR page, on the device, that lines are detected in and cropped from."""

import io
import os
from contextlib import suppress
from typing import Any, cast

import numpy as np
from PIL.TiffImagePlugin import TiffImageFile

from samepix.errors import InputError
from samepix.image import Image
from samepix.io.classify import ENCODED, InputType, classify
from samepix.io.files import in_memory, read
from samepix.ocr.settings import ReaderSettings
from samepix.ops import Convert, Layout, Op, Pad, Resize
from samepix.pipeline import Pipeline
from samepix.tensor import Tensor

STRIDE = 32  # of the detector, whose input's sides are multiples of it
_STRIP_HEIGHT, _STRIP_ASPECT = 30, 8
_WHITE, _BLACK, _GRAY = 255, 0, 128
_MIN_CONTRAST = 64
_WITH_ALPHA = Pipeline(Convert("bgra", source="bgr"), Layout("HWC"))


def as_image(source: Any) -> Image:
    """Return the input as one image, without moving it. Bare arrays are assumed to be BGR."""
    if isinstance(source, list | tuple):
        raise InputError("a Reader takes one page at a time", hint="call it for each")
    input_type = classify(source)
    if input_type is InputType.OPEN_FILE:
        source = in_memory(source)
    if input_type in ENCODED:
        image = read(source)
        _refuse_several_pages(source)
        return image
    if input_type is InputType.IMAGE:
        return cast(Image, source)
    if input_type in (InputType.ARRAY, InputType.BATCH, InputType.TENSOR):
        return Image(source)
    return Image(_WITH_ALPHA(source)[0])  # a Pillow image or a PyAV frame


def _refuse_several_pages(source: Any) -> None:
    file = source if isinstance(source, str | os.PathLike) else None
    if file is not None and not os.path.isfile(file):  # a pipe cannot be read twice
        return
    opened = source if file or isinstance(source, io.BytesIO) else io.BytesIO(source)
    with suppress(SyntaxError), TiffImageFile(opened) as tiff:
        if tiff.is_animated:
            raise InputError(
                "a Reader takes one page at a time, and this TIFF has several",
                hint="call it for each of PIL.ImageSequence.Iterator(PIL.Image.open(path))",
                file=file,
            )


def resize_to_stride(**size: Any) -> Resize:
    """Return PP-OCR's resize, whose result has sides that are multiples of the stride."""
    return Resize(
        **size, multiple_of=STRIDE, rounding="paddleocr", filter="bilinear", like="opencv"
    )


def prepare(image: Image, settings: ReaderSettings, device: str) -> Tensor:
    """Return the page, resized to within the side limits. This is the only upload."""
    ops: list[Op] = [Convert("bgr", source="bgr", background=best_background(image)), Layout("HWC")]

    def size() -> tuple[int, ...]:
        shapes = Pipeline(*ops).shapes(image)
        if len(shapes) != 1:
            raise InputError(f"a Reader takes one page at a time, not a batch of {len(shapes)}")
        return shapes[0][:2]

    if max(size()) > settings.max_side:
        ops.append(resize_to_stride(longer=settings.max_side))
    if min(size()) < settings.min_side:
        ops.append(resize_to_stride(shorter=settings.min_side, longer=settings.max_side))
    height, width = size()
    if height <= _STRIP_HEIGHT or width > _STRIP_ASPECT * height:
        rows = max(width // _STRIP_ASPECT, _STRIP_HEIGHT) - (height + 1) // 2
        ops.append(Pad(edges=(rows, rows, 0, 0)))
    page = Pipeline(*ops)(image.to(device), device=device)[0]
    if page.dtype != np.uint8:
        raise InputError(
            f"a page must be uint8, not {page.dtype}", hint="scale it to 0..255 and cast it"
        )
    return page


def best_background(image: Image) -> int | None:
    """Return the gray level to put behind an image with alpha, which hides the fewest pixels."""
    bare_alpha = image.format is None and Pipeline(Layout("HWC")).shapes(image)[0][2:] == (4,)
    if image.format not in ("rgba", "bgra") and not bare_alpha:
        return None
    pixels = _WITH_ALPHA(image).to("cpu")[0].numpy()
    if pixels.dtype != np.uint8 or pixels[..., 3].min() == 255:
        return None
    drawn = pixels[pixels[..., 3] > 0]
    levels = drawn[:, :3].sum(axis=1, dtype=np.int16) // 3

    def hidden(gray: int) -> int:
        return int(drawn[np.abs(levels - gray) < _MIN_CONTRAST, 3].sum())

    return min((_WHITE, _BLACK, _GRAY), key=hidden)
