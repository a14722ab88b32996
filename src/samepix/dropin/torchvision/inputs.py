"""Turns a transform's inputs into layers: Pillow images, tensors, arrays, masks and files."""

import io
import os
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
from torchvision import tv_tensors

from samepix.core.geometry import UPRIGHT
from samepix.core.interop import view_of
from samepix.core.spec import ImageSpec, Provenance
from samepix.core.views import View
from samepix.dropin.torchvision.layer import Layer, NotFusable
from samepix.errors import InputError
from samepix.io import modes
from samepix.io.files import file_source
from samepix.io.pillow_images import pillow_source
from samepix.io.source import ColorArray, ReadOptions, Source, array_traits
from samepix.ops import ReadAs

FILE_TYPES = (str, os.PathLike, bytes, bytearray, memoryview)
_AS_STORED = ReadOptions(orient=False, op=ReadAs("torchvision", stored=True))
_AS_PILLOW = {
    orient: ReadOptions(orient, op=ReadAs("transformers-pillow")) for orient in (False, True)
}
_CHANNELS = {"L": 1, "RGB": 3}
_MASK_TYPES = (torch.bool, torch.int8, torch.int16, torch.int32, torch.int64)


def image_layer(image: Any) -> Layer:
    """Return the layer of a Pillow image, a tensor or an array, or raise `NotFusable`."""
    try:
        if type(image) is torch.Tensor or type(image) is tv_tensors.Image:
            return _tensor_layer(image)
        if isinstance(image, PIL.Image.Image):
            return _pillow_layer(image)
        if type(image) is np.ndarray and image.dtype == np.uint8 and image.ndim in (2, 3):
            return _array_layer(image, view_of(image if image.ndim == 3 else image[..., None]))
    except InputError as error:
        raise NotFusable(error.reason) from None
    raise NotFusable(f"the input is a {type(image).__name__} that is not a uint8 image")


def _tensor_layer(image: Any) -> Layer:
    view = _tensor_view(image)
    if len(view.shape) != 3:
        raise NotFusable("the tensor is not one image of shape (channels, height, width)")
    (channels, height, width), (step, down, across) = view.shape, view.strides
    layer = _array_layer(image, view.restrided(0, (height, width, channels), (down, across, step)))
    layer.is_interleaved = channels == 3 and 0 < step < across
    layer.has_gaps = down != width * across
    return layer


def _pillow_layer(image: PIL.Image.Image) -> Layer:
    if image.mode not in _CHANNELS:
        raise NotFusable(f"the Pillow image has the mode {image.mode}, and not RGB or L")
    source = pillow_source(image, _AS_STORED)
    layer = Layer(PIL.Image.Image, source, _CHANNELS[image.mode], "uint8", image)
    layer.read_info = image.info.copy
    if not source.is_ready:
        layer.reread = lambda: pillow_source(image.copy(), _AS_STORED)
    return layer


def _tensor_view(tensor: Any) -> View:
    pure = tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor)
    if not pure.is_cpu:
        raise NotFusable("the tensor is not on the CPU, and torchvision's arithmetic differs there")
    if pure.requires_grad:
        raise NotFusable("the tensor requires a gradient")
    return view_of(pure)


def _array_layer(value: Any, view: View) -> Layer:
    height, width, channels = view.shape
    if channels not in (1, 3) or not height or not width:
        raise NotFusable("the image is empty, or has neither 1 nor 3 channels")
    source: Source
    if channels == 3:
        source = ColorArray(view, array_traits(view.dtype, "tensor"))
    else:
        source = Source(ImageSpec(height, width, 1, view.dtype), 1, (view.batched(),))
    return Layer(type(value), source, channels, view.dtype, value)


def mask_layer(mask: Any) -> Layer:
    """Return a mask's layer. Each of its instances is a one-channel image of bytes."""
    pure = levels = mask.as_subclass(torch.Tensor)
    if pure.dtype != torch.uint8:
        if pure.dtype not in _MASK_TYPES:
            raise NotFusable(f"the mask is {pure.dtype}")
        lowest, highest = map(int, pure.aminmax())
        if lowest < 0 or highest > 255:
            raise NotFusable("the mask has values outside 0..255")
        levels = pure.to(torch.uint8)
    view = _tensor_view(levels if levels.ndim <= 3 else levels.flatten(end_dim=-3))
    if len(view.shape) == 2:
        view = view.batched()
    count, height, width = view.shape
    if count > 3 and view.strides[0] == 1:  # torch has another nearest-exact for those
        raise NotFusable("the mask's instances are interleaved in memory")
    planes = (view.restrided(0, (*view.shape, 1), (*view.strides, 1)),)
    layer = Layer(
        tv_tensors.Mask, Source(ImageSpec(height, width, 1), count, planes), 1, "uint8", mask
    )
    layer.mask_like = pure
    return layer


def file_layer(file: Any, orient: bool, room: int) -> Layer:
    """Return a file's pixels as ``ImageFolder`` gives them. Only ``room`` bytes are read now."""
    try:
        source = file_source(file, _AS_PILLOW[orient], room)
    except InputError:  # Pillow may accept it, and otherwise raises what `ImageFolder` would
        return _pillow_layer(opened(file, orient))
    if source.window_decoder is None:
        return _other_file_layer(file, orient)
    spec = source.spec
    layer = Layer(PIL.Image.Image, source, 3, "uint8", None)
    if spec.orientation != UPRIGHT:
        layer.height, layer.width = spec.orientation.size(spec.size)
    if spec.channels != 3:
        layer.select(0, 0, 0)
    layer.reread = lambda: pillow_source(opened(file, orient), _AS_STORED)
    layer.read_info = partial(_file_info, file, orient)
    return layer


def _other_file_layer(file: Any, orient: bool) -> Layer:
    """Return the layer of a file that is not a JPEG. A PNG or WebP is decoded with its batch."""
    with PIL.Image.open(_stream(file)) as header:
        (width, height), keeps_size = header.size, header.format in ("PNG", "WEBP") and not orient
    if not keeps_size:
        return _pillow_layer(opened(file, orient))
    spec = modes.color_spec((height, width), "rgb", Provenance("pillow", "RGB"))
    source = Source(spec, 1, decode=partial(_decoded, file, spec))
    layer = Layer(PIL.Image.Image, source, 3, "uint8", None)
    layer.read_info = partial(_file_info, file, orient)
    return layer


def _file_info(file: Any, orient: bool) -> dict[Any, Any]:
    """Return the metadata in a file's header, less what reading it as upright RGB has used up."""
    with PIL.Image.open(_stream(file)) as header:
        used: tuple[str, ...] = ("exif", "xmp") if orient else ()
        used += () if header.mode == "RGB" else ("transparency",)
        return {key: value for key, value in header.info.items() if key not in used}


def _decoded(file: Any, spec: ImageSpec) -> tuple[View, ...]:
    return modes.planes_of(opened(file, orient=False), spec)


def _stream(file: Any) -> Any:
    return file if isinstance(file, str | os.PathLike) else io.BytesIO(file)


def opened(file: Any, orient: bool) -> PIL.Image.Image:
    """Decode a file with Pillow, as ``ImageFolder`` does."""
    with PIL.Image.open(_stream(file)) as image:
        return (PIL.ImageOps.exif_transpose(image) if orient else image).convert("RGB")
