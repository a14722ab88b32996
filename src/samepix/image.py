"""`Image`: an array with its pixel format and axis order."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from samepix.core.dlpack import unsupported_dtype
from samepix.core.dtypes import ITEMSIZE, STORAGE
from samepix.core.interop import container_of, view_of
from samepix.core.spec import (
    MATRICES,
    RANGES,
    RGB_FORMATS,
    YUV_FORMATS,
    ImageSpec,
    Provenance,
    are_axes,
)
from samepix.core.views import View, move, nhwc_order
from samepix.core.yuv import Planes, split_array, split_planes
from samepix.errors import InputError, brief, one_of
from samepix.tensor import Batch, Tensor, parts_of, result_view, trace_of, traced

_ARRAY = Provenance("array")
_COLOR_CHANNELS = (1, 3, 4)


class FrameInfo(NamedTuple):
    """Where a video frame is in its clip, and what was done to its colours.

    Attributes:
        color_tags: Its matrix and range, and whether they were tagged or assumed, in words.
        converted_from: Its pixel format before FFmpeg converted it to RGB, if that happened.
        was_yuv: Whether that format was YUV.
        as_yuv: Returns the frame as it was before that conversion, if it is still at hand.
        clip: Of a list of frames that is read as one clip, those frames.
    """

    time: float | None = None
    number: int | None = None
    color_tags: str | None = None
    converted_from: str | None = None
    was_yuv: bool = False
    as_yuv: Callable[[], "Image"] | None = None
    clip: tuple["Image", ...] = ()


class Image:
    """Describes an array's pixel format and axes, without copying it.

    Args:
        data: A NumPy array, any array with DLPack or the CUDA array interface, or a result. With
            one more axis than ``axes`` it is a batch. Four axes are ``NHWC`` by default.
        format: ``gray``, ``rgb``, ``bgr``, ``rgba`` or ``bgra``; ``nv12``, ``nv21``, ``i420``,
            ``yv12`` or ``p010``, shaped ``(height * 3 / 2, width)``; ``yuyv`` or ``uyvy``, shaped
            ``(height, width, 2)``; or None for any number of plain channels.
        axes: The order of frames, depth, height, width and channels, such as ``"CHW"``, ``"WC"``
            or ``"FDHWC"``. Without it channels come last, and an array that looks channels-first is
            refused.
        matrix: For YUV, ``bt601``, ``bt709`` or ``bt2020``.
        range: For YUV, ``limited`` or ``full``. With neither this nor ``matrix``, the arithmetic
            is OpenCV's. With one of them, the other is ``bt601`` or ``limited``.

    Examples:
        >>> frame = np.zeros((1080 * 3 // 2, 1920), np.uint8)
        >>> image = sp.Image(frame, "nv12")
        >>> image.height, image.width
        (1080, 1920)
    """

    __slots__ = ("_frame", "_planes", "_spec", "_yuv_array")
    _spec: ImageSpec
    _planes: Planes
    _yuv_array: View | None  # the array, if its chroma planes have to be copied out of it
    _frame: FrameInfo | None

    def __init__(
        self,
        data: Any,
        format: str | None = None,
        *,
        axes: str | None = None,
        matrix: str | None = None,
        range: str | None = None,
    ) -> None:
        _check_names(format, matrix, range)
        if isinstance(data, Tensor | Batch):
            view, trace = result_view(data), trace_of(data)
            if trace is not None and format not in YUV_FORMATS:
                format, axes = format or trace.result.format, axes or trace.result.axes
        else:
            view = view_of(data)
        self._frame = self._yuv_array = None
        if format is not None and format in YUV_FORMATS:
            if axes is not None:
                raise InputError(f"{format} has a fixed shape, so it takes no axes")
            _check_not_empty(view)
            self._planes = split_array(view, format)
            self._spec = _yuv_spec(self._planes, format, matrix, range)
            if self._planes[1].owner is not view.owner:
                self._yuv_array = view
        else:
            self._spec, self._planes = describe(view, format, axes, container_of(data))

    @classmethod
    def from_planes(
        cls,
        planes: Sequence[Any],
        format: str,
        *,
        matrix: str | None = None,
        range: str | None = None,
    ) -> "Image":
        """Build one YUV frame from its planes, each with its own strides. Sizes may be odd.

        The Y plane gives the size, and chroma sizes round up. Interleaved chroma (``nv12``,
        ``nv21``, ``p010``) is ``(h / 2, w)`` or ``(h / 2, w / 2, 2)``. The planar formats are
        ``i420``, ``yv12``, ``i422`` and ``i444``, and with 10 bits in the low end of uint16
        ``i010`` (4:2:0), ``i210`` (4:2:2) and ``i410`` (4:4:4).
        """
        if not isinstance(format, str) or format not in YUV_FORMATS:
            raise InputError(f"from_planes takes {one_of(YUV_FORMATS)}, not {format!r}")
        _check_names(format, matrix, range)
        if not isinstance(planes, Iterable):
            raise InputError(f"planes must be a list of arrays, not {brief(planes)}")
        views = [view_of(plane) for plane in planes]
        for view in views:
            _check_not_empty(view)
        if len(devices := {view.device for view in views}) > 1:
            raise InputError(f"the planes must be on one device, not on {sorted(devices)}")
        split = split_planes(views, format)
        return make_image(_yuv_spec(split, format, matrix, range), split)

    @property
    def height(self) -> int:
        """The height after any EXIF or display rotation."""
        return self._spec.orientation.size(self._spec.size)[0]

    @property
    def width(self) -> int:
        """The width after any EXIF or display rotation."""
        return self._spec.orientation.size(self._spec.size)[1]

    @property
    def format(self) -> str | None:
        return self._spec.format

    @property
    def matrix(self) -> str | None:
        return self._spec.matrix

    @property
    def range(self) -> str | None:
        return self._spec.range

    @property
    def device(self) -> str:
        return self._planes[0].device

    @property
    def time(self) -> float | None:
        """Seconds from the start of the video that this frame came from, or None."""
        return None if self._frame is None else self._frame.time

    @property
    def index(self) -> int | None:
        """This frame's index in the whole of its video, if it came from `read_video`."""
        return None if self._frame is None else self._frame.number

    def to(self, device: str, stream: object = None) -> "Image":
        """Return this image on another device, to upload a frame once for many pipelines."""
        planes, frame = tuple(move(planes_of(self), device, stream)), self._frame
        if frame is not None and planes[0].device != self.device:
            frame = frame._replace(as_yuv=None)
        return make_image(self._spec, planes, frame)

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        return pickles.of_image(self)

    def __repr__(self) -> str:
        return f"Image({self._spec}, device={self.device!r})"


def spec_of(image: Image) -> ImageSpec:
    return image._spec


def planes_of(image: Image) -> Planes:
    """Return the image's current pixels. A camera may refill the array that an image describes."""
    if image._yuv_array is None:
        return image._planes
    return split_array(image._yuv_array, image._spec.format or "")


def frame_info(image: Image) -> FrameInfo | None:
    return image._frame


def make_image(spec: ImageSpec, planes: Planes, frame: FrameInfo | None = None) -> Image:
    """Build an `Image` from a spec and planes that are known to agree."""
    image = Image.__new__(Image)
    image._spec, image._planes, image._yuv_array, image._frame = spec, planes, None, frame
    return image


def _unpickle(spec: ImageSpec, arrays: Sequence[Any], time: float | None) -> Image:
    """Rebuild a pickled image. Pickles of format 1 name this function."""
    planes = tuple(view_of(array)._replace(dtype=spec.dtype) for array in arrays)
    return make_image(spec, planes, None if time is None else FrameInfo(time))


def images_of(result: Batch | Tensor) -> list[Image]:
    """Return a result as images for the next pipeline, with its format and axes."""
    parts = (
        parts_of(result)
        if isinstance(result, Batch)
        else [(result_view(result).batched(), trace_of(result))]
    )
    specs = [traced(trace).result._replace(provenance=_ARRAY) for _, trace in parts]
    return [
        make_image(spec, (view.as_nhwc(spec.axes),))
        for spec, (view, _) in zip(specs, parts, strict=True)
    ]


def describe(
    view: View, format: str | None, axes: str | None, container: str, guesses: bool = False
) -> tuple[ImageSpec, Planes]:
    """Return the spec and the single plane of an array that is not YUV.

    With ``guesses``, an array without ``axes`` may be read as CHW, as some tools do.
    """
    address, shape, strides, dtype, device, owner, writable = view
    if 0 in shape:
        _check_not_empty(view)
    if axes is None:
        axes = _bare_axes(shape, guesses)
    elif not isinstance(axes, str):
        axes = brief(axes)
    known = _described(len(shape), dtype, format, axes, container)
    if known is None:
        raise InputError(
            f"an array of shape {shape} is neither an image with the axes {axes} nor a batch "
            "of them",
            hint="say what it is with Image(array, axes=...)",
        )
    in_order, channels, itemsize, rest = known
    lengths, strides = in_order(shape + (1, 1)), in_order(strides + (0, itemsize))
    if channels and lengths[3] != channels:
        raise InputError(
            f"{format} has {channels} channel(s), but an array of shape {shape} with the axes "
            f"{axes.removeprefix('N')} has {lengths[3]}",
            hint="correct the format or the axes",
        )
    spec = tuple.__new__(ImageSpec, lengths[1:4] + rest)
    if lengths[4:]:
        spec = spec._replace(depth=lengths[4], frames=lengths[5])
    return spec, (tuple.__new__(View, (address, lengths, strides, dtype, device, owner, writable)),)


class _Description(NamedTuple):
    """The properties shared by all arrays of one rank, dtype, format and axis order."""

    # Reorders a shape or strides to NHWC. Two items are appended first: for N, and for other axes.
    in_order: Callable[[tuple[int, ...]], tuple[int, ...]]
    channels: int | None  # that the format needs
    itemsize: int
    rest: tuple[Any, ...]  # the spec's fields after the channels


@lru_cache(maxsize=256)
def _described(
    rank: int, dtype: str, format: str | None, axes: str, container: str
) -> _Description | None:
    """Return the shared description, or None if the rank does not match the axes."""
    if dtype not in STORAGE:
        raise unsupported_dtype(dtype)
    if not are_axes(own := axes.removeprefix("N")):
        raise InputError(
            "axes must be a permutation of W, HW or DHW, optionally with F and C, "
            f"such as 'CHW' or 'FDHWC', not {axes!r}"
        )
    if rank not in (len(axes), len(own) + 1):
        return None
    places = range(rank) if rank > len(own) else [rank, *range(rank)]
    return _Description(
        itemgetter(*nhwc_order(own)((*places, rank + 1))),
        None if format is None else len(RGB_FORMATS[format]),
        ITEMSIZE[dtype],
        ImageSpec(0, 0, 0, dtype, format, own, provenance=Provenance(container))[3:],
    )


def _bare_axes(shape: tuple[int, ...], guesses: bool) -> str:
    if len(shape) not in (3, 4):
        return "HW" if len(shape) == 2 else "HWC"
    first, last = shape[-3], shape[-1]
    if guesses and last != 3 and (first in _COLOR_CHANNELS or last > 4):
        return "CHW"
    if last > 4 and first in _COLOR_CHANNELS:
        raise InputError(
            f"an array of shape {shape} looks channels-first, but a bare array is read as HWC",
            hint="say which it is with Image(array, axes='CHW') or axes='HWC'",
        )
    return "HWC"


_FORMATS = (None, *RGB_FORMATS, *YUV_FORMATS)


def _check_names(format: str | None, matrix: str | None, range: str | None) -> None:
    if format not in _FORMATS:
        raise InputError(f"format must be {one_of(_FORMATS)}, not {format!r}")
    if matrix is None and range is None:
        return
    if format not in YUV_FORMATS:
        raise InputError(f"matrix and range describe YUV, and the format is {format!r}")
    if matrix not in (None, *MATRICES):
        raise InputError(f"matrix must be {one_of(MATRICES)}, not {matrix!r}")
    if range not in (None, *RANGES):
        raise InputError(f"range must be {one_of(RANGES)}, not {range!r}")


def _check_not_empty(view: View) -> None:
    if 0 in view.shape:
        raise InputError(f"an array of shape {view.shape} has no pixels")


def _yuv_spec(planes: Planes, format: str, matrix: str | None, range: str | None) -> ImageSpec:
    if matrix or range:
        matrix, range = matrix or "bt601", range or "limited"
    _, height, width, _ = planes[0].shape
    return ImageSpec(
        height, width, 3, planes[0].dtype, format, "HWC", matrix, range, provenance=_ARRAY
    )
