"""The shortest way through a call: from NumPy images to new memory on the CPU.

Such a call on a small image would spend longer describing its input than computing. So once the
general path has read an array of some type and channel count, later ones go straight to rows.
"""

import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.limits import LIMITS
from samepix.core.views import HOST, View, address_of
from samepix.devices import get_device
from samepix.devices.base import Work
from samepix.ops.interface import per_image_count
from samepix.pipeline import outputs
from samepix.pipeline.call import run_alone
from samepix.pipeline.planning import Planned, Planner
from samepix.pipeline.traces import Parts
from samepix.replay.layout import Row
from samepix.replay.rows import RefusedRow, Rows
from samepix.replay.signatures import Signature
from samepix.tensor import Batch

_MAX_CHANNELS = 4  # an array with no more rows than this may be read as channels-first
_GIVEN_WORDS = Row.PLANES + 5  # a row up to its address and the strides of NHWC
_ndarray = np.ndarray


class _Pattern(NamedTuple):
    """What the rows of one kind of array have in common."""

    pack: Callable[..., bytes]
    tape: int
    key: int
    missing_strides: tuple[int, ...]  # of the channel axis, if the array has none
    numbers: bytes
    signatures: dict[int, Signature]  # has only the one for `key`


class ArrayCalls:
    """Runs a planner's ops on the kinds of array that it has been shown.

    Its methods return None if the general path must run the call, or raise its error.
    """

    __slots__ = ("_patterns", "_planner")

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._patterns: dict[object, _Pattern] = {}

    def learn(self, image: Any, planned: Planned) -> None:
        """Take the first row of a call, which is that of ``image``, as the pattern for its kind."""
        shape, planner, rows = image.shape, self._planner, planned.rows
        is_plain = len(shape) in (2, 3) and shape[0] > _MAX_CHANNELS >= max(shape[2:], default=1)
        if not is_plain or planned.planner is not planner or any(map(per_image_count, planner.ops)):
            return
        signature, numbers = rows.signature(0), rows.words[Row.NUMBERS : rows.width].tobytes()
        layout = f"{_GIVEN_WORDS}q{8 * (Row.NUMBERS - _GIVEN_WORDS)}x{len(numbers)}s"
        kind = image.dtype, shape[2:], LIMITS.side, LIMITS.pixels, LIMITS.batch
        self._patterns[kind] = _Pattern(
            struct.Struct(layout).pack,
            signature.address,
            signature.key,
            (image.itemsize,) if len(shape) == 2 else (),
            numbers,
            {signature.key: signature},
        )

    def _row(self, image: Any) -> tuple[bytes, dict[int, Signature]] | None:
        shape, side, pixels = image.shape, LIMITS.side, LIMITS.pixels
        pattern = self._patterns.get((image.dtype, shape[2:], side, pixels, LIMITS.batch))
        if pattern is None or len(shape) < 2:
            return None
        height, width = shape[0], shape[1]
        if not (_MAX_CHANNELS < height <= side and 0 < width <= side and height * width <= pixels):
            return None
        pack, tape, key, missing_strides, numbers, signatures = pattern
        (down, across, channel), address = image.strides + missing_strides, address_of(image)
        row = pack(tape, key, height, width, 1, 1, address, 0, down, across, channel, numbers)
        return row, signatures

    def run_one(self, image: Any) -> Batch | None:
        if (found := self._row(image)) is None:
            return None
        batch = run_alone(self._planner, Rows(array("q", found[0]), 1, found[1]))
        return self.run([image]) if batch is None else batch

    def run(self, images: Sequence[Any]) -> Batch | None:
        words, used, count = array("q"), {}, len(images)
        if not 0 < count <= LIMITS.batch:
            return None
        for image in images:
            if type(image) is not _ndarray or (found := self._row(image)) is None:
                return None
            words.frombytes(found[0])
            used.update(found[1])
        rows, bounds, device = Rows(words, count, used), [*range(count + 1)], get_device(HOST)
        try:
            rows.measure()
        except RefusedRow:
            return None
        planned = Planned(rows, bounds, None, self._planner)
        views, base, owners = outputs.allocate(device, planned, None)
        device.run(Work(rows, (), bounds, base, owners), None)
        whole = views if type(views) is View else None
        return Batch(Parts(planned, views), whole, HOST, planned.index_of_rows())
