"""`Source`: an input whose spec is known, though its pixels may not be decoded yet."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol

from samepix.core.dtypes import Array
from samepix.core.geometry import Rect
from samepix.core.limits import size_error, spec_error
from samepix.core.spec import ImageSpec
from samepix.core.views import HOST, View
from samepix.core.yuv import Planes
from samepix.errors import InputError
from samepix.image import FrameInfo, Image, describe, make_image
from samepix.io.depth import check_reducible, measured
from samepix.io.naming import blamed_on
from samepix.ops.read_as import TOOLS, ReadAs, Tool
from samepix.replay.signatures import plane_words
from samepix.runtime.fork_safety import lazy

_NO_TOOL = Tool()
HELD_BYTES = 16 << 20  # of a call's files, which then need not be opened again for their pixels


class ReadOptions(NamedTuple):
    """How a pipeline's inputs become pixels."""

    orient: bool = True
    bits: int | None = None
    op: ReadAs | None = None  # of an imported pipeline
    yuv: str | None = None  # of the first `Convert`

    @property
    def tool(self) -> Tool:
        return _NO_TOOL if self.op is None else TOOLS[self.op.tool]


class WindowDecoder(Protocol):
    """A file that can be decoded in part."""

    def decode(self, window: Rect | None = None, threads: int | None = None) -> Planes:
        """Return planes of the whole size, whose pixels outside ``window`` are undefined."""

    def strips(self, window: Rect, threads: int) -> Callable[[Rect], Planes | None] | None:
        """Return a function that decodes any part of ``window``, and has memory for only that.

        Only a CPU kernel may read its planes. None, from either, means that `decode` is needed.
        """

    def describe_decoder(self) -> str:
        """Return which decoder reads it, for `explain`."""


class Layouts(NamedTuple):
    """The memory of separate arrays, with a column for each."""

    sizes: Array  # the heights and the widths
    addresses: list[int]
    strides: Array  # of H, W and C


class Source:
    """One image, or consecutive images of one array.

    It has either ``planes`` or ``decode``. Files are decoded a few at a time, so that memory does
    not grow with the batch. ``decode`` gives host planes that agree with ``spec``, may run on any
    thread, and raises `InputError`s that name the file.

    Attributes:
        name: The file's path.
        frame: Of a video frame, its time and how its colours were converted.
        bytes_per_pixel: The peak memory of decoding. Pillow holds an RGB pixel in four bytes.
        window_decoder: Another way to decode it, if decoding only a part saves time.
        traits: The spec's fields after height and width, which select its rows' `Signature`.
        words: The size and plane columns of its rows.
        is_ready: Whether its pixels need neither decoding nor checking.
        layouts: Set if it stands for a whole list of arrays. It must be the call's only source.
    """

    decode: Callable[[], Planes] | None = None
    window_decoder: WindowDecoder | None = None
    name: str | None = None
    frame: FrameInfo | None = None
    layouts: Layouts | None = None
    images, is_ready = 1, True

    def __init__(
        self,
        spec: ImageSpec,
        images: int,
        planes: Planes = (),
        decode: Callable[[], Planes] | None = None,
        name: str | None = None,
        bytes_per_pixel: int = 4,
        window_decoder: WindowDecoder | None = None,
    ) -> None:
        self.window_decoder = window_decoder
        self.spec, self.images, self.planes = spec, images, planes
        self.decode, self.name, self.bytes_per_pixel = decode, name, bytes_per_pixel
        self.traits: tuple[Any, ...] = spec[2:]
        self.words = (spec.height, spec.width, spec.depth, spec.frames) + plane_words(planes)
        self.place = planes[0].device if planes else HOST
        self.is_ready = decode is None and spec.provenance.depth is None

    def limit_error(self) -> InputError | None:
        """Return an error if the image exceeds the limits."""
        return spec_error(self.spec)

    @property
    def decoded_bytes(self) -> int:
        """The memory that decoding takes."""
        pixels = self.spec.height * self.spec.width
        return 0 if self.decode is None else pixels * self.bytes_per_pixel

    def image(self, is_reduced: bool = False, window: Rect | None = None) -> Image:
        planes = self.pixels(is_reduced, window)
        return make_image(measured(self.spec, planes), planes, self.frame)

    def pixels(self, is_reduced: bool, window: Rect | None = None, threads: int = 1) -> Planes:
        """Return the planes, decoding if needed. With ``is_reduced``, check their bit depth too.

        With a ``window``, the pixels outside it may be undefined, and ``threads`` may decode it.
        """
        if window is not None and self.window_decoder is not None:
            return self.window_decoder.decode(window, threads)
        planes = self.planes if self.decode is None else self.decode()
        if is_reduced:
            with blamed_on(self.name):
                check_reducible(self.spec, planes)
        return planes


class ColorArray(Source):
    """Pixels in memory with the shape (height, width, 3), which is the most common input.

    Building its spec and planes would take half of its time in a call, so they are built on demand.
    """

    def __init__(self, view: View, traits: tuple[Any, ...]) -> None:
        address, shape, strides, _, self.place, _, _ = self._view = view
        self.traits = traits
        self.words = (shape[0], shape[1], 1, 1, address, 0) + strides

    def limit_error(self) -> InputError | None:
        return size_error(self.words[0], self.words[1])

    @lazy
    def spec(self) -> ImageSpec:
        return tuple.__new__(ImageSpec, self.words[:2] + self.traits)

    @property
    def planes(self) -> Planes:  # type: ignore[override]
        return (self._view.batched(),)


@cache
def array_traits(dtype: str, container: str) -> tuple[Any, ...]:
    """Return the traits of a bare array of shape (height, width, 3)."""
    return describe(View(0, (1, 1, 3), (0, 0, 0), dtype, HOST, None), None, None, container)[0][2:]
