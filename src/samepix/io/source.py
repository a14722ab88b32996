"""An input whose form is known, though its pixels may not be decoded yet."""

from collections.abc import Callable
from typing import NamedTuple

from samepix.form import Form
from samepix.io.depth import check_reducible
from samepix.io.naming import blamed_on
from samepix.ops.read_as import TOOLS, ReadAs, Tool
from samepix.planes import Planes

DECODED_BYTES = 256 << 20  # of the pixels that are being decoded or wait for a kernel
HELD_BYTES = 16 << 20  # of a call's files, which then need not be opened again for their pixels


class Reading(NamedTuple):
    """How a pipeline's inputs become pixels."""

    orient: bool = True
    bits: int | None = None
    op: ReadAs | None = None  # of an imported pipeline

    @property
    def tool(self) -> Tool:
        return Tool() if self.op is None else TOOLS[self.op.tool]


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

    def pixels(self, is_reduced: bool) -> Planes:
        """Decode it if need be. If a `Convert` will reduce its depth, check that it can."""
        planes = self.planes if self.decode is None else self.decode()
        if is_reduced:
            with blamed_on(self.name):
                check_reducible(self.form, planes)
        return planes
