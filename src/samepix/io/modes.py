"""The pixels of a Pillow image of any mode: its colours, or its stored values."""

import ctypes
from functools import lru_cache

import numpy as np
import PIL
import PIL.Image

from samepix.core.dlpack import capsule_pointer
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.spec import RGB_FORMATS, ImageSpec, Provenance
from samepix.core.views import HOST, View, host_view
from samepix.core.yuv import Planes
from samepix.errors import InputError
from samepix.ops.read_as import DEEP_MODES

GRAY_MODES = ("1", "L", *DEEP_MODES)
ALPHA_MODES = ("LA", "La", "PA", "RGBA", "RGBa")
DEEP_TYPES = dict.fromkeys(DEEP_MODES, "uint16") | {"I": "int32", "F": "float32"}
_KEYED_MODES = ("1", "L", "P", "RGB", "I;16", "I")  # one colour may stand for transparency
_MODE_OF = {"gray": "L", "rgb": "RGB", "rgba": "RGBA"}
_FORMAT_OF = {mode: format for format, mode in _MODE_OF.items()} | dict.fromkeys(DEEP_MODES, "gray")

# Earlier releases export an image without checking that its rows lie end to end.
_EXPORT_IS_SAFE = int(PIL.__version__.partition(".")[0]) >= 13
_STRIP_BYTES = 1 << 18  # stays in the cache between its two copies


def color_spec(size: Size, format: str, provenance: Provenance) -> ImageSpec:
    """Return the spec of an image converted to ``gray``, ``rgb`` or ``rgba``."""
    return tuple.__new__(ImageSpec, size + _color_traits(format, provenance))


@lru_cache(maxsize=64)
def _color_traits(format: str, provenance: Provenance) -> tuple[object, ...]:
    channels, axes = len(RGB_FORMATS[format]), "HW" if format == "gray" else "HWC"
    dtype = "uint8" if provenance.depth is None else provenance.depth.dtype
    return ImageSpec(0, 0, channels, dtype, format, axes, provenance=provenance)[2:]


def stored_spec(image: PIL.Image.Image) -> ImageSpec:
    """Return the spec of the values that ``numpy.asarray`` gives for an image."""
    channels, dtype = len(image.getbands()), DEEP_TYPES.get(image.mode, "uint8")
    format, axes = _FORMAT_OF.get(image.mode), "HW" if channels == 1 else "HWC"
    provenance = Provenance("pillow", image.mode)
    return ImageSpec(
        image.height, image.width, channels, dtype, format, axes, provenance=provenance
    )


def format_of(mode: str, has_alpha: bool) -> str:
    return "rgba" if has_alpha else "gray" if mode in GRAY_MODES else "rgb"


def has_transparency(image: PIL.Image.Image) -> bool:
    mode = image.mode
    return mode in ALPHA_MODES or (mode in _KEYED_MODES and image.has_transparency_data)


def planes_of(image: PIL.Image.Image, spec: ImageSpec) -> Planes:
    """Load the image and view its pixels, in Pillow's own memory where that is possible."""
    image.load()
    if (image.height, image.width) != spec.size:
        raise InputError(
            f"its size was {spec.height}x{spec.width} before decoding, "
            f"and is {image.height}x{image.width} after"
        )
    if spec.format is None or image.mode in DEEP_MODES:
        plane = host_view(_stored(image, spec), spec.dtype)
    else:
        image = converted(image, _MODE_OF[spec.format])
        plane = exported(image, spec.channels) or host_view(_copied(image), "uint8")
    return as_planes(plane, spec)


def in_place(image: PIL.Image.Image, spec: ImageSpec) -> Planes | None:
    """Return a view of a loaded image's own memory, if that matches the spec."""
    plane = exported(image, spec.channels) if _FORMAT_OF[image.mode] == spec.format else None
    return plane and as_planes(plane, spec)


def as_planes(plane: View, spec: ImageSpec) -> Planes:
    """Return rows of pixels as a batch of one, without the byte that pads RGB to four."""
    shape = (1, spec.height, spec.width, spec.channels)
    return (View(plane.address, shape, (0, *plane.strides), spec.dtype, HOST, plane.owner, False),)


def converted(image: PIL.Image.Image, mode: str) -> PIL.Image.Image:
    if image.mode == "La":  # which converts to nothing else
        image = image.convert("LA")
    return image if image.mode == mode else image.convert(mode)


def _stored(image: PIL.Image.Image, spec: ImageSpec) -> Array:
    """Return the stored values. A gray level that marks transparency adds an alpha channel."""
    values = np.atleast_3d(np.asarray(image, spec.dtype))
    if spec.format != "rgba":
        return values
    opaque = np.array(0xFFFF if spec.dtype == "uint16" else 0xFF, spec.dtype)
    alpha = (values != image.info["transparency"]) * opaque
    return np.concatenate([values, values, values, alpha], axis=-1)


class _ArrowArray(ctypes.Structure):
    """The start of the struct that Arrow's C data interface defines."""

    _fields_ = (
        ("length", ctypes.c_int64),
        ("null_count", ctypes.c_int64),
        ("offset", ctypes.c_int64),
        ("n_buffers", ctypes.c_int64),
        ("n_children", ctypes.c_int64),
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("children", ctypes.POINTER(ctypes.c_void_p)),
    )


def exported(image: PIL.Image.Image, channels: int) -> View | None:
    """Return a read-only view of a loaded image's memory, or None if it is not contiguous."""
    if not _EXPORT_IS_SAFE:
        return None
    try:
        capsule = image.im.__arrow_c_array__()
    except ValueError:
        return None
    array = _ArrowArray.from_address(capsule_pointer(capsule, b"arrow_array"))
    if array.n_children:  # a list of four bytes for each pixel
        array = _ArrowArray.from_address(array.children[0])
    step, (width, height) = _pixel_bytes(image), image.size
    if array.length != height * width * step:
        return None
    shape, strides = (height, width, channels), (width * step, step, 1)
    # An image over a borrowed buffer keeps that buffer alive, which the capsule alone does not.
    address = array.buffers[1] + array.offset
    return tuple.__new__(View, (address, shape, strides, "uint8", HOST, (capsule, image), False))


def _pixel_bytes(image: PIL.Image.Image) -> int:
    return 1 if image.mode == "L" else 4


def _copied(image: PIL.Image.Image) -> Array:
    """Copy through a strip small enough to export, which is several times quicker than NumPy."""
    step = _pixel_bytes(image)
    rows = max(_STRIP_BYTES // (image.width * step), 1)
    strip = PIL.Image.new(image.mode, (image.width, rows))
    view = exported(strip, step)
    if view is None:
        return np.atleast_3d(np.asarray(image))
    window, pixels = view.as_array(), np.empty((image.height, image.width, step), np.uint8)
    for top in range(0, image.height, rows):
        strip.paste(image, (0, -top))
        pixels[top : top + rows] = window[: image.height - top]
    return pixels
