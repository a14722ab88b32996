"""The pixels of a Pillow image of any mode, as 8-bit gray, RGB or RGBA."""

import ctypes

import numpy as np
import PIL
import PIL.Image

from samepix.dtypes import Array
from samepix.errors import InputError
from samepix.form import RGB_FORMATS, Form
from samepix.geometry import UPRIGHT, Orientation
from samepix.memory import HOST, View, host_view
from samepix.planes import Planes

_DEEP_MODES = ("I;16", "I;16L", "I;16B", "I;16N", "I", "F")
_GRAY_MODES = ("1", "L", *_DEEP_MODES)
_ALPHA_MODES = ("LA", "La", "PA", "RGBA", "RGBa")
_KEYED_MODES = ("1", "L", "P", "RGB", "I;16", "I")  # one colour may stand for transparency
_MODE_OF = {"gray": "L", "rgb": "RGB", "rgba": "RGBA"}

# Earlier releases export an image without checking that its rows lie end to end.
_EXPORT_IS_SAFE = int(PIL.__version__.partition(".")[0]) >= 13
_BITS_PER_SAMPLE_TAG = 0x0102
_STRIP_BYTES = 1 << 18  # stays in the cache between its two copies


def form_of(image: PIL.Image.Image, orientation: Orientation = UPRIGHT) -> Form:
    """The form that `planes_of` will give. The image need not be loaded."""
    if image.mode in _ALPHA_MODES or (image.mode in _KEYED_MODES and image.has_transparency_data):
        format = "rgba"
    else:
        format = "gray" if image.mode in _GRAY_MODES else "rgb"
    channels, axes = len(RGB_FORMATS[format]), "HW" if format == "gray" else "HWC"
    return Form(image.height, image.width, channels, "uint8", format, axes, orientation=orientation)


def planes_of(image: PIL.Image.Image, form: Form) -> Planes:
    """Load the image and view its pixels, in Pillow's own memory where that is possible."""
    image.load()
    if (image.height, image.width) != form.size:
        raise InputError(
            f"its size was {form.height}x{form.width} before decoding, "
            f"and is {image.height}x{image.width} after"
        )
    if image.mode in _DEEP_MODES:
        plane = host_view(_eight_bits(image, form), "uint8")
    else:
        converted = _converted(image, _MODE_OF[form.format or ""])
        plane = _exported(converted) or host_view(_copied(converted), "uint8")
    return as_planes(plane, form)


def as_planes(plane: View, form: Form) -> Planes:
    """Rows of pixels as a batch of one, without the byte that pads RGB to four."""
    shape = (1, form.height, form.width, form.channels)
    return (View(plane.address, shape, (0, *plane.strides), "uint8", HOST, plane.owner, False),)


def _converted(image: PIL.Image.Image, mode: str) -> PIL.Image.Image:
    if image.mode == "La":  # which converts to nothing else
        image = image.convert("LA")
    return image if image.mode == mode else image.convert(mode)


def _eight_bits(image: PIL.Image.Image, form: Form) -> Array:
    """Keep the high byte of 16 bits, as OpenCV does; Pillow would clip them to white."""
    values = np.asarray(image)[..., None]
    if image.mode in ("I", "F"):
        _check_range(values, image.mode)
    gray = (values if image.mode == "F" else values >> (_depth(image) - 8)).astype(np.uint8)
    if form.format == "gray":
        return gray
    alpha = (values != image.info["transparency"]) * np.uint8(255)
    return np.concatenate([gray, gray, gray, alpha], axis=-1)


def _depth(image: PIL.Image.Image) -> int:
    tags = getattr(image, "tag_v2", {})
    return 12 if tags.get(_BITS_PER_SAMPLE_TAG) == (12,) else 16


def _check_range(values: Array, mode: str) -> None:
    """The 32-bit modes do not say what white is, so refuse values that belie the convention."""
    white = 255 if mode == "F" else 65535
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white or (mode == "F" and 0 < high <= 1):
        raise InputError(
            f"Pillow's mode {mode} is read as 0 to {white}, but the values run from {low:g} to "
            f"{high:g}; to keep them as they are, pass numpy.asarray of the Pillow image"
        )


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


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _exported(image: PIL.Image.Image) -> View | None:
    """Pillow's memory, with 1 or 4 bytes a pixel; None if it is not all in one block."""
    if not _EXPORT_IS_SAFE:
        return None
    try:
        _, capsule = image.__arrow_c_array__()
    except ValueError:
        return None
    array = _ArrowArray.from_address(_capsule_pointer(capsule, b"arrow_array"))
    if array.n_children:  # a list of four bytes for each pixel
        array = _ArrowArray.from_address(array.children[0])
    step = _pixel_bytes(image)
    if array.length != image.height * image.width * step:
        return None
    shape, strides = (image.height, image.width, step), (image.width * step, step, 1)
    # An image over a borrowed buffer keeps that buffer alive, which the capsule alone does not.
    return View(array.buffers[1] + array.offset, shape, strides, "uint8", HOST, (capsule, image))


def _pixel_bytes(image: PIL.Image.Image) -> int:
    return 1 if image.mode == "L" else 4


def _copied(image: PIL.Image.Image) -> Array:
    """Copy through a strip small enough to export, which is several times quicker than NumPy."""
    step = _pixel_bytes(image)
    rows = max(_STRIP_BYTES // (image.width * step), 1)
    strip = PIL.Image.new(image.mode, (image.width, rows))
    exported = _exported(strip)
    if exported is None:
        return np.atleast_3d(np.asarray(image))
    window, pixels = exported.as_array(), np.empty((image.height, image.width, step), np.uint8)
    for top in range(0, image.height, rows):
        strip.paste(image, (0, -top))
        pixels[top : top + rows] = window[: image.height - top]
    return pixels
