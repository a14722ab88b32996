"""YUV formats: their Y, U and V samples as three strided views, and whose rule converts them."""

from collections.abc import Sequence

from samepix.core.dtypes import ITEMSIZE
from samepix.core.geometry import Size, ceil_div
from samepix.core.limits import size_error
from samepix.core.spec import YUV_FORMATS, ImageSpec, YuvFormat
from samepix.core.views import HOST, View, host_view
from samepix.errors import InputError

Planes = tuple[View, ...]  # each NHWC: one for plain channels, or Y, U and V
YUV_RULES = ("ffmpeg", "opencv")


def yuv_rule(spec: ImageSpec, chosen: str | None) -> str | None:
    """Return whose arithmetic converts a YUV image, given `Convert`'s ``yuv``.

    None stands for the standard's formula, which a raw buffer with a matrix or a range gets.
    """
    if chosen is not None:
        return chosen
    if spec.provenance.container == "frame":
        return "ffmpeg"
    return "opencv" if spec.matrix is None else None


def has_swscale_rule(format: str, height: int) -> bool:
    """Return whether FFmpeg converts such samples pixel by pixel, so that a kernel can match it."""
    layout = YUV_FORMATS[format]
    return layout.bits == 8 and layout.shift_x == 1 and height % 2 == 0


def split_array(array: View, name: str) -> Planes:
    """Return the planes of one array in OpenCV's shape for the format, or of a batch of them."""
    layout = _layout(name, [array])
    if layout.packing == "packed":
        return _split_packed(array, name, layout)
    if layout.shift_y == 0:
        raise InputError(f"{name} cannot be given as one array", hint="use Image.from_planes")
    shape, strides = array.shape, array.strides
    if shape[2:] == (1,):
        shape, strides = shape[:2], strides[:2]
    if len(shape) == 2:
        shape, strides = (1, *shape), (0, *strides)
    if len(shape) != 3 or shape[1] % 3 or shape[2] % 2:
        raise InputError(
            f"{name} in one array has the shape (height * 3 / 2, width), with an even height and "
            f"width, not {array.shape}",
            hint="use Image.from_planes for odd sizes",
        )
    (count, rows, width), (frame, row, column) = shape, strides
    height, itemsize = rows // 3 * 2, ITEMSIZE[array.dtype]
    luma = array.restrided(0, (count, height, width, 1), (*strides, itemsize))
    if layout.packing == "semi-planar":
        pairs = (count, rows - height, width // 2, 1), (frame, row, 2 * column, itemsize)
        first = array.restrided(height * row, *pairs)
        second = array.restrided(height * row + column, *pairs)
    elif error := size_error(height, width):  # before any copy
        raise error
    else:
        chroma = array.restrided(height * row, (count, rows - height, width), strides)
        first, second = (half.as_nhwc("HW") for half in _split_chroma(chroma, name))
    return (luma, first, second) if layout.order == "YUV" else (luma, second, first)


def split_planes(planes: Sequence[View], name: str) -> Planes:
    """Return Y, U and V from a frame's planes in its own format. Chroma planes may be oversized."""
    layout = _layout(name, planes)
    needed = {"packed": 1, "semi-planar": 2, "planar": 3}[layout.packing]
    if len(planes) != needed:
        raise InputError(f"{name} has {needed} plane(s), not {len(planes)}")
    if layout.packing == "packed":
        return _split_packed(planes[0], name, layout)
    if len(planes[0].shape) != 2:
        raise InputError(f"the Y plane of {name} must be (height, width), not {planes[0].shape}")
    height, width = planes[0].shape
    size = ceil_div(height, 1 << layout.shift_y), ceil_div(width, 1 << layout.shift_x)
    if layout.packing == "planar":
        chroma = [_trimmed(plane, size, name, planes[0]) for plane in planes[1:]]
    elif planes[1].shape[2:] == (2,):
        pairs = planes[1]
        singles = [
            pairs.restrided(index * pairs.strides[2], pairs.shape[:2], pairs.strides[:2])
            for index in (0, 1)
        ]
        chroma = [_trimmed(plane, size, name, planes[0]) for plane in singles]
    else:
        chroma = _deinterleave(
            _trimmed(planes[1], (size[0], 2 * size[1]), name, planes[0]), size[1]
        )
    return _ordered(layout, planes[0].batched(), *chroma)


def _layout(name: str, planes: Sequence[View]) -> YuvFormat:
    layout = YUV_FORMATS[name]
    for plane in planes:
        if plane.dtype != layout.dtype:
            raise InputError(f"{name} is stored as {layout.dtype}, not {plane.dtype}")
    return layout


def _ordered(layout: YuvFormat, *components: View) -> Planes:
    return tuple([components[layout.order.index(name)].as_nhwc("HW") for name in "YUV"])


def _trimmed(plane: View, size: Size, name: str, luma: View) -> View:
    if len(plane.shape) != 2 or plane.shape[0] < size[0] or plane.shape[1] < size[1]:
        raise InputError(
            f"a chroma plane of shape {plane.shape} does not fit {name} with a Y plane of "
            f"{luma.shape}, which needs {size}"
        )
    return plane.restrided(0, size, plane.strides).batched()


def _deinterleave(pairs: View, width: int) -> list[View]:
    frame, row, column = pairs.strides
    shape = (*pairs.shape[:2], width)
    return [pairs.restrided(index * column, shape, (frame, row, 2 * column)) for index in (0, 1)]


def _split_chroma(chroma: View, name: str) -> list[View]:
    """Return the two chroma planes of I420. Each row of the array holds two of their rows."""
    count, rows, width = chroma.shape
    if rows > 1 and chroma.strides[1] != width * chroma.strides[2]:
        # With gaps between its rows, no single stride leads from one half row to the next.
        if chroma.device != HOST:
            raise InputError(
                f"{name} in one device array must have no gaps between rows",
                hint="use Image.from_planes to give each plane its pitch",
            )
        chroma = host_view(chroma.as_array().copy(), chroma.dtype)
    frame, _, column = chroma.strides
    row = width // 2 * column
    shape = (count, rows, width // 2)
    return [chroma.restrided(index * rows * row, shape, (frame, row, column)) for index in (0, 1)]


def _split_packed(array: View, name: str, layout: YuvFormat) -> Planes:
    frames = array.batched() if len(array.shape) == 3 else array
    if len(frames.shape) != 4 or frames.shape[3] != 2 or frames.shape[2] % 2:
        raise InputError(
            f"{name} has the shape (height, width, 2), with an even width, not {array.shape}"
        )
    count, height, width, _ = frames.shape
    frame, row, column, byte = frames.strides

    def component(letter: str, every: int) -> View:
        pixel, part = divmod(layout.order.index(letter), 2)
        shape, strides = (count, height, width // every), (frame, row, every * column)
        return frames.restrided(pixel * column + part * byte, shape, strides).as_nhwc("HW")

    return component("Y", 1), component("U", 2), component("V", 2)
