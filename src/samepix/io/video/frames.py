"""Turns a PyAV frame into an `Image`: a view of its planes, or else FFmpeg's conversion to RGB."""

import struct
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import SideDataContainer

from samepix.core.dtypes import STORAGE, Array
from samepix.core.geometry import UPRIGHT, Orientation, Size, ceil_div
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS, ImageSpec, Provenance
from samepix.core.views import host_view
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
    name, orientation = frame.format.name.replace("yuvj", "yuv"), _orientation(frame)
    tags = _describe_tags(frame.format.name, int(frame.colorspace), frame.color_range)
    notes = tags if orientation is not None else f"{tags}; its oblique rotation is not applied"
    info, orientation = FrameInfo(time, index, notes), orientation or UPRIGHT
    if name in _PACKED:
        return _packed_image(frame, orientation, info)
    is_fused = (
        name in ("yuv420p", "yuv422p")
        and has_swscale_rule(_YUV[name][0], frame.height)
        and int(frame.colorspace) in MATRICES
        and not frame.interlaced_frame  # swscale converts each field on its own
    )
    if is_fused:
        return _yuv_image(frame, orientation, info)
    as_yuv: Callable[[], Image] | None = None
    if name in _YUV or name in _SPARSE_CHROMA:
        as_yuv = partial(_yuv_image, frame, orientation, info)
    converted = (converter or thread_converter()).to_rgb(frame)
    info = info._replace(converted_from=frame.format.name, was_yuv=_is_yuv(frame), as_yuv=as_yuv)
    return _packed_image(converted, orientation, info)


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
        target[:] = _pixels(thread_converter().to_rgb(frame), 3)
    rgb = spec._replace(dtype="uint8", format="rgb", matrix=None, range=None)
    info = FrameInfo(image.time, image.index, converted_from=name, was_yuv=True)
    return make_image(rgb, (host_view(pixels, "uint8"),), info)


def _image(
    frame: VideoFrame, format: str, arrays: list[Array], orientation: Orientation, info: FrameInfo
) -> Image:
    matrix, range = _color_tags(frame) if format in YUV_FORMATS else (None, None)
    dtype = arrays[0].dtype.name
    spec = ImageSpec(
        frame.height,
        frame.width,
        len(RGB_FORMATS.get(format, "YUV")),
        dtype,
        format,
        "HW" if format == "gray" else "HWC",
        matrix,
        range,
        orientation,
        provenance=_FRAME,
    )
    planes = [host_view(array[None], dtype)._replace(writable=False) for array in arrays]
    return make_image(spec, tuple(planes), info)


def _rows(frame: VideoFrame, index: int, dtype: str = "uint8") -> Array:
    """Return a plane's rows from the top, with their padding."""
    plane = frame.planes[index]
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
    return (rows[::-1] if plane.line_size < 0 else rows).view(STORAGE[dtype])


def _pixels(frame: VideoFrame, step: int) -> Array:
    return _rows(frame, 0)[:, : frame.width * step].reshape(frame.height, frame.width, step)


def _packed_image(frame: VideoFrame, orientation: Orientation, info: FrameInfo) -> Image:
    format, step, channels = _PACKED[frame.format.name]
    return _image(frame, format, [_pixels(frame, step)[..., channels]], orientation, info)


def _yuv_image(frame: VideoFrame, orientation: Orientation, info: FrameInfo) -> Image:
    name = frame.format.name.replace("yuvj", "yuv")
    if name in _SPARSE_CHROMA:
        down, across = _SPARSE_CHROMA[name]
        rows, columns = np.arange(frame.height) // down, np.arange(frame.width) // across
        chroma = [_rows(frame, index)[rows].take(columns, axis=1)[..., None] for index in (1, 2)]
        return _image(frame, "i444", [_pixels(frame, 1), *chroma], orientation, info)
    format, components = _YUV[name]
    layout = YUV_FORMATS[format]
    chroma_width = ceil_div(frame.width, 1 << layout.shift_x)
    widths = frame.width, chroma_width, chroma_width
    arrays = []
    for (plane, first, step), width in zip(components, widths, strict=True):
        samples = _rows(frame, plane, layout.dtype)[:, first::step]
        if samples.shape[1] < width:
            raise InputError(f"the rows of plane {plane} are too short for {name} of this width")
        arrays.append(samples[:, :width, None])
    return _image(frame, format, arrays, orientation, info)


def _is_yuv(frame: VideoFrame) -> bool:
    format = frame.format
    return len(format.components) >= 3 and not (format.is_rgb or format.has_palette)


def _color_tags(frame: VideoFrame) -> tuple[str | None, str | None]:
    matrix = MATRICES.get(int(frame.colorspace))
    if frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj"):
        return matrix or "bt601", "full"
    return matrix, "limited" if matrix else None


@lru_cache(maxsize=64)
def _describe_tags(format: str, matrix_code: int, range_code: int) -> str:
    """Return, for `Pipeline.explain`, which matrix and range are used and why."""
    matrix = MATRICES.get(matrix_code, f"number {matrix_code} of ITU-T H.273")
    is_full = range_code == _FULL_RANGE or format.startswith("yuvj")
    is_range_known = is_full or range_code != _UNTAGGED_RANGE
    return (
        f"matrix {matrix or 'bt601'} ({'tagged' if matrix else 'assumed'}), "
        f"{'full' if is_full else 'limited'} range ({'tagged' if is_range_known else 'assumed'})"
    )


def _orientation(frame: VideoFrame) -> Orientation | None:
    """Return the frame's display matrix as an orientation, or None if its angle is oblique."""
    # frame.side_data would make a reference cycle, and its pixels would wait for the collector.
    display = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if display is None:
        return UPRIGHT
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(display))
    straight, crossed = abs(a) + abs(d), abs(b) + abs(c)
    if crossed <= straight * _SKEW_TOLERANCE:
        return Orientation(False, d < 0, a < 0)
    return Orientation(True, b < 0, c < 0) if straight <= crossed * _SKEW_TOLERANCE else None
