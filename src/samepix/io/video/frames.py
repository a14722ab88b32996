"""Turns a PyAV frame into an `Image`: a view of its planes, or else FFmpeg's conversion to RGB."""

import struct
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import SideDataContainer

from samepix.core.dtypes import ITEMSIZE, STORAGE, Array
from samepix.core.geometry import UPRIGHT, Orientation, Size, ceil_div
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS, ImageSpec, Provenance
from samepix.core.views import HOST, View, host_view
from samepix.core.yuv import has_swscale_rule
from samepix.errors import InputError
from samepix.image import FrameInfo, Image, make_image, planes_of, spec_of
from samepix.io.video.swscale import MATRICES, Converter, thread_converter


class _Samples(NamedTuple):
    """Where one component is stored, counted in samples."""

    plane: int
    first: int = 0
    step: int = 1


_PLANAR = _Samples(0), _Samples(1), _Samples(2)
_UV = _Samples(0), _Samples(1, 0, 2), _Samples(1, 1, 2)
_VU = _Samples(0), _Samples(1, 1, 2), _Samples(1, 0, 2)
# For each FFmpeg name, without the j of full range: our format, and where Y, U and V are.
_YUV = {
    "yuv420p": ("i420", _PLANAR),
    "yuv422p": ("i422", _PLANAR),
    "yuv444p": ("i444", _PLANAR),
    "yuv420p10le": ("i010", _PLANAR),
    "yuv422p10le": ("i210", _PLANAR),
    "yuv444p10le": ("i410", _PLANAR),
    "nv12": ("nv12", _UV),
    "nv21": ("nv21", _VU),
    "nv16": ("i422", _UV),
    "nv24": ("i444", _UV),
    "nv42": ("i444", _VU),
    "p010le": ("p010", _UV),
    "yuyv422": ("yuyv", (_Samples(0, 0, 2), _Samples(0, 1, 4), _Samples(0, 3, 4))),
    "uyvy422": ("uyvy", (_Samples(0, 1, 2), _Samples(0, 0, 4), _Samples(0, 2, 4))),
    "yvyu422": ("i422", (_Samples(0, 0, 2), _Samples(0, 3, 4), _Samples(0, 1, 4))),
}
# The rows and columns that share a chroma sample. OpenCV's rule repeats chroma, so expanding
# these to 4:4:4 changes none of its results.
_SPARSE_CHROMA = {"yuv440p": (2, 1), "yuv411p": (1, 4), "yuv410p": (4, 4)}
# Our format, the bytes in a pixel, and which of them are its channels.
_PACKED = {
    "gray": ("gray", 1, slice(None)),
    "rgb24": ("rgb", 3, slice(None)),
    "bgr24": ("bgr", 3, slice(None)),
    "rgba": ("rgba", 4, slice(None)),
    "bgra": ("bgra", 4, slice(None)),
    "argb": ("bgra", 4, slice(None, None, -1)),
    "abgr": ("rgba", 4, slice(None, None, -1)),
    "rgb0": ("rgb", 4, slice(0, 3)),
    "bgr0": ("bgr", 4, slice(0, 3)),
    "0rgb": ("rgb", 4, slice(1, 4)),
    "0bgr": ("bgr", 4, slice(1, 4)),
}
_UNTAGGED_RANGE, _FULL_RANGE = 0, 2
_SKEW_TOLERANCE = 0.01  # about half a degree
_FRAME = Provenance("frame")


class _Tags(NamedTuple):
    """All of a frame's properties that decide how it is read."""

    format: str
    height: int
    width: int
    matrix: int
    range: int
    is_interlaced: bool
    orientation: Orientation | None  # None if its angle is oblique


class _Component(NamedTuple):
    """An NHWC view of one of a frame's planes, apart from its address and its row stride."""

    plane: int
    offset: int  # in bytes, like the strides
    shape: tuple[int, int, int, int]
    strides: tuple[int, int]  # of columns and channels
    row_bytes: int


def frame_image(
    frame: VideoFrame,
    converter: Converter | None = None,
    time: float | None = None,
    index: int | None = None,
) -> Image:
    """Return an image for which `Convert` gives the bytes of ``frame.to_ndarray(format="rgb24")``.

    Its planes are read-only, because a decoder predicts later frames from them.
    """
    if not (frame.width and frame.height):
        raise InputError(f"a frame of {frame.height}x{frame.width} has no pixels")
    tags = _Tags(
        *(frame.format.name, frame.height, frame.width, frame.colorspace, frame.color_range),
        *(frame.interlaced_frame, _orientation(frame)),
    )
    info = FrameInfo(time, index, _describe(tags))
    if _needs_no_conversion(tags):
        return _view(frame, tags, info)
    name, as_yuv = _without_j(tags.format), None
    if name in _YUV or name in _SPARSE_CHROMA:
        as_yuv = partial(_view if name in _YUV else _with_full_chroma, frame, tags, info)
    converted = (converter or thread_converter()).to_rgb(frame)
    info = info._replace(converted_from=tags.format, was_yuv=_is_yuv(frame), as_yuv=as_yuv)
    return _view(converted, tags._replace(format=converted.format.name), info)


def display_size(frame: VideoFrame) -> Size:
    """Return a frame's height and width after its display rotation."""
    return (_orientation(frame) or UPRIGHT).size((frame.height, frame.width))


def converted_buffer(image: Image) -> Image:
    """Return YUV on the host, one image or a batch, as FFmpeg converts the same samples to RGB."""
    spec, planes = spec_of(image), planes_of(image)
    layout, arrays = YUV_FORMATS[spec.format or ""], [plane.as_array() for plane in planes]
    sampling = "444" if not layout.shift_x else "420" if layout.shift_y else "422"
    name = f"yuv{sampling}p{'10le' if layout.bits == 10 else ''}"
    pixels = np.empty((len(arrays[0]), spec.height, spec.width, 3), np.uint8)
    for number, target in enumerate(pixels):
        frame = VideoFrame(spec.width, spec.height, name)
        frame.colorspace = next(code for code, each in MATRICES.items() if each == spec.matrix)
        frame.color_range = _FULL_RANGE if spec.range == "full" else _UNTAGGED_RANGE
        for plane, array in enumerate(arrays):
            samples = np.minimum(
                array[number, ..., 0] >> layout.unused_low_bits, 2**layout.bits - 1
            )
            _rows(frame, plane, layout.dtype)[:, : samples.shape[1]] = samples
        target[:] = thread_converter().to_rgb(frame).to_ndarray()
    rgb = spec._replace(dtype="uint8", format="rgb", matrix=None, range=None)
    info = FrameInfo(image.time, image.index, converted_from=name, was_yuv=True)
    return make_image(rgb, (host_view(pixels, "uint8"),), info)


@lru_cache(maxsize=64)
def _needs_no_conversion(tags: _Tags) -> bool:
    """Return whether the frame is RGB or gray, or YUV that the kernels convert as FFmpeg does."""
    name = _without_j(tags.format)
    return name in _PACKED or (
        name in ("yuv420p", "yuv422p")
        and has_swscale_rule(_YUV[name][0], tags.height)
        and tags.matrix in MATRICES
        and not tags.is_interlaced  # swscale converts each field on its own
    )


def _view(frame: VideoFrame, tags: _Tags, info: FrameInfo) -> Image:
    """Return an image of the frame's own memory."""
    (spec, components), planes, views = _layout(tags), frame.planes, []
    for index, offset, shape, strides, row_bytes in components:
        address, row = planes[index].buffer_ptr + offset, planes[index].line_size
        if abs(row) < row_bytes:
            raise InputError(f"the rows of plane {index} are too short for {tags.format} this wide")
        views.append(View(address, shape, (0, row, *strides), spec.dtype, HOST, frame, False))
    return make_image(spec, tuple(views), info)


@lru_cache(maxsize=64)
def _layout(tags: _Tags) -> tuple[ImageSpec, list[_Component]]:
    """Return the spec and the components, which are the same for all of a clip's frames."""
    _, height, width, *_ = tags
    if tags.format in _PACKED:
        format, step, channels = _PACKED[tags.format]
        used = range(step)[channels]
        shape = 1, height, width, len(used)
        return _spec(tags, format), [_Component(0, used[0], shape, (step, used.step), width * step)]
    format, samples = _YUV[_without_j(tags.format)]
    layout, components = YUV_FORMATS[format], []
    chroma = ceil_div(height, 1 << layout.shift_y), ceil_div(width, 1 << layout.shift_x)
    size = ITEMSIZE[layout.dtype]
    for (plane, first, step), (rows, columns) in zip(
        samples, [(height, width), chroma, chroma], strict=True
    ):
        row_bytes = (first + (columns - 1) * step + 1) * size
        components.append(
            _Component(plane, first * size, (1, rows, columns, 1), (step * size, size), row_bytes)
        )
    return _spec(tags, format), components


def _spec(tags: _Tags, format: str) -> ImageSpec:
    axes, orientation = "HW" if format == "gray" else "HWC", tags.orientation or UPRIGHT
    spec = ImageSpec(tags.height, tags.width, 3, "uint8", format, axes, None, None, orientation)
    if format in RGB_FORMATS:
        return spec._replace(channels=len(RGB_FORMATS[format]), provenance=_FRAME)
    matrix = MATRICES.get(tags.matrix) or ("bt601" if _is_full_range(tags) else None)
    range = "full" if _is_full_range(tags) else matrix and "limited"
    dtype = YUV_FORMATS[format].dtype
    return spec._replace(dtype=dtype, matrix=matrix, range=range, provenance=_FRAME)


def _with_full_chroma(frame: VideoFrame, tags: _Tags, info: FrameInfo) -> Image:
    """Return a frame with sparse chroma as 4:4:4."""
    down, across = _SPARSE_CHROMA[_without_j(tags.format)]
    rows, columns = np.arange(frame.height) // down, np.arange(frame.width) // across
    chroma = [_rows(frame, index)[rows].take(columns, axis=1) for index in (1, 2)]
    arrays = _rows(frame, 0)[:, : frame.width], *chroma
    views = [host_view(x[None, ..., None], "uint8")._replace(writable=False) for x in arrays]
    return make_image(_spec(tags, "i444"), tuple(views), info)


def _rows(frame: VideoFrame, index: int, dtype: str = "uint8") -> Array:
    """Return a plane's rows from the top, with their padding."""
    plane = frame.planes[index]
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
    return (rows[::-1] if plane.line_size < 0 else rows).view(STORAGE[dtype])


def _without_j(format: str) -> str:
    return format.replace("yuvj", "yuv")


def _is_yuv(frame: VideoFrame) -> bool:
    format = frame.format
    return len(format.components) >= 3 and not (format.is_rgb or format.has_palette)


def _is_full_range(tags: _Tags) -> bool:
    return tags.range == _FULL_RANGE or tags.format.startswith("yuvj")


@lru_cache(maxsize=64)
def _describe(tags: _Tags) -> str:
    """Return, for `Pipeline.explain`, which matrix and range are used and why."""
    matrix = MATRICES.get(tags.matrix, f"number {tags.matrix} of ITU-T H.273")
    is_full = _is_full_range(tags)
    is_range_known = is_full or tags.range != _UNTAGGED_RANGE
    return (
        f"matrix {matrix or 'bt601'} ({'tagged' if matrix else 'assumed'}), "
        f"{'full' if is_full else 'limited'} range ({'tagged' if is_range_known else 'assumed'})"
        f"{'' if tags.orientation else '; its oblique rotation is not applied'}"
    )


def _orientation(frame: VideoFrame) -> Orientation | None:
    """Return the frame's display matrix as an orientation, or None if its angle is oblique."""
    # frame.side_data would make a reference cycle, and its pixels would wait for the collector.
    side_data = SideDataContainer(frame)  # type: ignore[call-arg]
    if not len(side_data) or (display := side_data.get("DISPLAYMATRIX")) is None:
        return UPRIGHT
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(display))
    straight, crossed = abs(a) + abs(d), abs(b) + abs(c)
    if crossed <= straight * _SKEW_TOLERANCE:
        return Orientation(False, d < 0, a < 0)
    return Orientation(True, b < 0, c < 0) if straight <= crossed * _SKEW_TOLERANCE else None
