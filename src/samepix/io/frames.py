"""A PyAV frame as an `Image`: its planes, its colour tags and its display matrix."""

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from samepix.core.dtypes import STORAGE, Array
from samepix.core.geometry import UPRIGHT, Orientation
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS, ImageSpec, Provenance
from samepix.core.views import host_view
from samepix.errors import InputError
from samepix.image import Image, make_image

if TYPE_CHECKING:
    from av import VideoFrame


class _Samples(NamedTuple):
    """Where one component lies, counted in samples."""

    plane: int
    first: int = 0
    step: int = 1


_PLANAR = _Samples(0), _Samples(1), _Samples(2)
_UV = _Samples(0), _Samples(1, 0, 2), _Samples(1, 1, 2)
_VU = _Samples(0), _Samples(1, 1, 2), _Samples(1, 0, 2)
# For FFmpeg's name without the j of full range: our format, and where Y, U and V are.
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
# The rows and columns that share a chroma sample. Conversion replicates chroma in any case, so
# spreading these to 4:4:4 changes no result.
_SPARSE_CHROMA = {"yuv440p": (2, 1), "yuv411p": (1, 4), "yuv410p": (4, 4)}
# Our format, the bytes of a pixel, and those of them that are its channels.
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

# ITU-T H.273's code points. On YUV, 0 (RGB) and 3 (reserved) say no more than 2 (unspecified).
_MATRICES = {0: None, 1: "bt709", 2: None, 3: None, 5: "bt601", 6: "bt601", 9: "bt2020"}
_OTHER_MATRICES = {4: "FCC", 7: "SMPTE 240M", 8: "YCgCo", 10: "BT.2020 CL", 14: "ICtCp"}
_FULL_RANGE = 2
_CONVERT_FIRST = "decode with PyAV and pass frame.reformat(format='rgb24')"
_SKEW_TOLERANCE = 0.01  # about half a degree


def frame_image(frame: "VideoFrame", orient: bool) -> Image:
    """View a frame's planes, read-only: a decoder predicts later frames from them."""
    if not (frame.width and frame.height):
        raise InputError(f"a frame of {frame.height}x{frame.width} has no pixels")
    name = frame.format.name.replace("yuvj", "yuv")
    matrix = range = None
    if name in _YUV or name in _SPARSE_CHROMA:
        format, arrays = _yuv(frame, name)
        matrix, range = _colour_tags(frame)
    elif name in _PACKED:
        format, step, channels = _PACKED[name]
        arrays = [_pixels(frame, step)[..., channels]]
    elif name in _REPACKERS:
        arrays = [_REPACKERS[name](frame)]
        format = {1: "gray", 3: "rgb", 4: "rgba"}[arrays[0].shape[2]]
    else:
        raise InputError(
            f"the pixel format {frame.format.name} cannot be taken as it is", hint=_CONVERT_FIRST
        )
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
        _orientation(frame) if orient else UPRIGHT,
        provenance=Provenance("frame"),
    )
    planes = [host_view(array[None], dtype)._replace(writable=False) for array in arrays]
    return make_image(spec, tuple(planes), frame.time)


def _rows(frame: "VideoFrame", index: int, dtype: str = "uint8") -> Array:
    """A plane's rows from the top, with their padding."""
    plane = frame.planes[index]
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
    return (rows[::-1] if plane.line_size < 0 else rows).view(STORAGE[dtype])


def _pixels(frame: "VideoFrame", step: int, index: int = 0) -> Array:
    return _rows(frame, index)[:, : frame.width * step].reshape(frame.height, frame.width, step)


def _yuv(frame: "VideoFrame", name: str) -> tuple[str, list[Array]]:
    if name in _SPARSE_CHROMA:
        down, across = _SPARSE_CHROMA[name]
        rows, columns = np.arange(frame.height) // down, np.arange(frame.width) // across
        chroma = [_rows(frame, index)[rows].take(columns, axis=1)[..., None] for index in (1, 2)]
        return "i444", [_pixels(frame, 1), *chroma]
    format, components = _YUV[name]
    layout = YUV_FORMATS[format]
    chroma_width = -(-frame.width >> layout.shift_x)
    widths = frame.width, chroma_width, chroma_width
    arrays = []
    for (plane, first, step), width in zip(components, widths, strict=True):
        samples = _rows(frame, plane, layout.dtype)[:, first::step]
        if samples.shape[1] < width:
            raise InputError(f"the rows of plane {plane} are too short for {name} of this width")
        arrays.append(samples[:, :width, None])
    return format, arrays


def _from_palette(frame: "VideoFrame") -> Array:
    words = np.frombuffer(memoryview(frame.planes[1]), np.uint32)
    palette = (words[:, None] >> np.array([16, 8, 0, 24], np.uint32)).astype(np.uint8)
    opaque = (palette[:, 3] == 255).all()
    return palette[:, : 3 if opaque else 4].take(_pixels(frame, 1)[..., 0], axis=0)


def _from_planar(frame: "VideoFrame") -> Array:
    green, blue, red, *alpha = [_pixels(frame, 1, index) for index in range(len(frame.planes))]
    return np.concatenate([red, green, blue, *alpha], axis=-1)


def _from_bits(frame: "VideoFrame") -> Array:
    return np.unpackbits(_rows(frame, 0), axis=1, count=frame.width)[..., None] * np.uint8(255)


# Formats that no view describes, but that lose nothing in a copy.
_REPACKERS: dict[str, Callable[["VideoFrame"], Array]] = {
    "pal8": _from_palette,
    "gbrp": _from_planar,
    "gbrap": _from_planar,
    "ya8": lambda frame: _pixels(frame, 2).take([0, 0, 0, 1], axis=2),
    "monob": _from_bits,
    "monow": lambda frame: ~_from_bits(frame),
}


def _colour_tags(frame: "VideoFrame") -> tuple[str | None, str | None]:
    code = int(frame.colorspace)
    if code not in _MATRICES:
        raise InputError(
            f"the colour matrix is {_OTHER_MATRICES.get(code, f'number {code}')}, and only "
            "BT.601, BT.709 and BT.2020 are converted",
            hint=_CONVERT_FIRST,
        )
    matrix = _MATRICES[code]
    if frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj"):
        return matrix or "bt601", "full"
    return matrix, "limited" if matrix else None


def _orientation(frame: "VideoFrame") -> Orientation:
    from av.sidedata.sidedata import SideDataContainer

    # frame.side_data would tie the frame into a cycle, and its pixels would wait for the collector.
    display = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if display is None:
        return UPRIGHT
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(display))
    straight, crossed = abs(a) + abs(d), abs(b) + abs(c)
    if crossed <= straight * _SKEW_TOLERANCE:
        return Orientation(False, d < 0, a < 0)
    if straight <= crossed * _SKEW_TOLERANCE:
        return Orientation(True, b < 0, c < 0)
    raise InputError(
        f"the frame is to be shown turned by {frame.rotation} degrees, and only quarter turns are "
        "applied",
        hint="pass PyAV's frames to a Pipeline with orient=False to take them as stored",
    )
