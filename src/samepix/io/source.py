"""An input whose form is known, though its pixels may not be decoded yet."""

from collections.abc import Callable
from typing import NamedTuple

from samepix.form import Form
from samepix.image import Image, make_image
from samepix.io.depth import check_reducible, measured
from samepix.io.naming import blamed_on
from samepix.ops.read_as import TOOLS, ReadAs, Tool
from samepix.planes import Planes
from samepix.threads import thread_count

_DECODING_BYTES, _PHOTO_BYTES = 256 << 20, 48 << 20
NO_TOOL = Tool()
HELD_BYTES = 16 << 20  # of a call's files, which then need not be opened again for their pixels


def decoding_budget() -> int:
    """Return how many bytes of pixels may be decoded at once: a phone's photo for each thread."""
    return max(_DECODING_BYTES, _PHOTO_BYTES * thread_count())


class Reading(NamedTuple):
    """How a pipeline's inputs become pixels."""

    orient: bool = True
    bits: int | None = None
    op: ReadAs | None = None  # of an imported pipeline

    @property
    def tool(self) -> Tool:
        return NO_TOOL if self.op is None else TOOLS[self.op.tool]


class Source(NamedTuple):
    """One image, or consecutive images of one array.

    It has either ``planes`` or ``decode``. Files are decoded a few at a time, so that memory does
    not grow with the batch. ``decode`` gives host planes that agree with ``form``, may run on any
    thread, and raises `InputError`s that name the file.
    """

    form: Form
    images: int
    planes: Planes = ()
    decode: Callable[[], Planes] | None = None
    name: str | None = None  # the file's path
    bytes_per_pixel: int = 4  # at the peak of decoding; Pillow holds RGB in four

    @property
    def decoded_bytes(self) -> int:
        """The memory that decoding takes."""
        pixels = self.form.height * self.form.width
        return 0 if self.decode is None else pixels * self.bytes_per_pixel

    def image(self, is_reduced: bool = False) -> Image:
        planes = self.pixels(is_reduced)
        return make_image(measured(self.form, planes), planes)

    def pixels(self, is_reduced: bool) -> Planes:
        """Decode it if need be. If a `Convert` will reduce its depth, check that it can."""
        planes = self.planes if self.decode is None else self.decode()
        if is_reduced:
            with blamed_on(self.name):
                check_reducible(self.form, planes)
        return planes
