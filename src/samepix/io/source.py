"""An input whose form is known, though its pixels may not be decoded yet."""

from collections.abc import Callable
from typing import NamedTuple

from samepix.form import Form
from samepix.planes import Planes

HELD_BYTES = 16 << 20  # of a call's files, which then need not be opened again for their pixels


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
    name: str | None = None  # the file, for messages

    @property
    def decoded_bytes(self) -> int:
        return self.form.height * self.form.width * 4  # Pillow holds RGB in four
