"""A kernel's arguments, laid out as the driver takes them."""

import threading
from array import array
from collections.abc import Sequence

from samepix.devices.cuda.driver import call
from samepix.devices.cuda.streams import Stream
from samepix.kernels.lang.dialects import NEAR_NUMBERS
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH

_POINTERS = 3  # `words`, `records` and `memory`


class Launcher(threading.local):
    """The driver copies the arguments that a kernel has, so each thread needs only one set."""

    def __init__(self) -> None:
        values = array("q", bytes(8 * (_POINTERS + NEAR_NUMBERS)))
        addresses = array("Q", [values.buffer_info()[0] + 8 * i for i in range(_POINTERS + 1)])
        self._arguments = values, addresses, addresses.buffer_info()[0]

    def launch(
        self,
        function: object,
        grid: Sequence[int],
        stream: Stream,
        words: int,
        records: int,
        near: "array[int] | None" = None,
    ) -> None:
        values, _, addresses = self._arguments
        values[0], values[1] = words, records
        if near is not None:
            assert len(near) <= NEAR_NUMBERS  # or the array would move
            values[_POINTERS : _POINTERS + len(near)] = near
        block = BLOCK_WIDTH, BLOCK_HEIGHT, 1
        call("cuLaunchKernel", function, *grid, *block, 0, stream.handle, addresses, 0)
