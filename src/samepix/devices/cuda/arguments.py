"""Lays out a kernel's arguments as the CUDA driver takes them."""

import threading
from array import array

from samepix.kernels.lang.dialects import INLINE_RECORD_BYTES

POINTERS = 3  # `words`, `records` and `memory`; the inline records follow them


class Arguments(threading.local):
    """The driver copies the arguments at each launch, so each thread needs only one set.

    Attributes:
        buffers: The arguments as int64, the bytes of the inline records among them, and the
            address of the array of pointers that the driver is given.
    """

    def __init__(self) -> None:
        values = array("q", bytes(8 * POINTERS + INLINE_RECORD_BYTES))
        self._addresses = array("Q", [values.buffer_info()[0] + 8 * i for i in range(POINTERS + 1)])
        inlined = memoryview(values).cast("B")[8 * POINTERS :]
        self.buffers = values, inlined, self._addresses.buffer_info()[0]
