"""The rows of a call: one for each image or region, in one array that tapes are replayed on."""

import math
import struct
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import ITEMSIZE, STORAGE, Array
from samepix.core.geometry import Size, ceil_div
from samepix.core.limits import limit_error
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.core.symbolic import Number, Recording, value_of
from samepix.core.views import HOST, View, dense_strides
from samepix.core.yuv import Planes
from samepix.errors import PipelineError
from samepix.ops.arguments import filled
from samepix.plan import Plan
from samepix.plan.tasks import cost_of
from samepix.plan.tiling import CutPlan, ImagePlan
from samepix.replay.layout import Register, Replay, Row
from samepix.replay.runs import Purpose, new_run, replay
from samepix.replay.signatures import Signature, plane_words
from samepix.replay.tape import Tape
from samepix.runtime.fork_safety import lazy

# A rule that pins a size would add a leaf for every size. Past these, rows are planned singly.
MAX_LEAVES, _MAX_TAPE_BYTES = 1024, 16 << 20
PLANNED_SINGLY = 4  # rows of a signature, which together take about as long as recording one
_MAX_ROW_BYTES = 1 << 42  # so that a call's total fits an int64
_TYPES = tuple(STORAGE)
_unpack_measured = struct.Struct(f"{Row.TARGET + 1 - Row.TYPE}q").unpack_from
_COUNT, _STRIDES = Row.COUNT - Row.TYPE, Row.TARGET_STRIDES - Row.TYPE


class RowValues:
    """The contents of one row, as plain numbers or as symbols."""

    def __init__(self, signature: Signature, words: Sequence[Number], target_base: Number) -> None:
        self.signature, self.words, self._target_base = signature, words, target_base

    @lazy
    def plan(self) -> ImagePlan:
        """The plan of a measured row. Limits are not checked again, since they may have changed."""
        return self.new_plan(limited=False)

    def new_plan(self, limited: bool) -> ImagePlan:
        signature = self.signature
        height, width, depth, frames = self.words[Row.SIZE : Row.PLANES]
        spec = signature.spec._replace(
            height=height,
            width=width,
            depth=depth if "D" in signature.spec.axes else 1,
            frames=frames if "F" in signature.spec.axes else 1,
        )
        numbers = self.words[Row.NUMBERS :]
        count = len(signature.region.types) if signature.region else 0
        region = None if signature.region is None else signature.region.of(numbers[:count])
        ops = filled(signature.ops, numbers[count:])
        return (CutPlan if signature.cuts else Plan)(ops, spec, region, limited=limited)

    def planes(self, place: str = HOST) -> Planes:
        """Return the one image, as NHWC or NHWCDF."""
        spec, words = self.plan.source, self.words
        (address, step, *strides), image = words[Row.PLANES : Row.PLANES + 7], words[Row.IMAGE]
        layout = YUV_FORMATS.get(spec.format or "")
        shape = 1, spec.height, spec.width, 1 if layout else spec.channels, spec.depth, spec.frames
        rank = 6 if spec.stacked else 4
        view = View(
            address + image * step, shape[:rank], (0, *strides)[:rank], spec.dtype, place, None
        )
        if layout is None:
            return (view,)
        rows = ceil_div(spec.height, 1 << layout.shift_y)
        chroma = 1, rows, ceil_div(spec.width, 1 << layout.shift_x), 1
        planes = [view]
        for start in Row.PLANES + 7, Row.PLANES + 11:
            address, step, down, across = words[start : start + 4]
            steps = 0, down, across, ITEMSIZE[spec.dtype]
            planes.append(View(address + image * step, chroma, steps, spec.dtype, place, None))
        return tuple(planes)

    def target(self, place: str = HOST) -> View:
        """Return the memory that the row's results are written to."""
        shape = self.plan.rows, *self.plan.shape
        strides = tuple(self.words[Row.TARGET_STRIDES : Row.TARGET_STRIDES + len(shape)])
        address = self._target_base + self.words[Row.TARGET]
        return View(address, shape, strides, self.plan.dtype, place, None)


def _measure(recording: Recording, row: RowValues) -> None:
    plan = row.new_plan(limited=True)
    if math.prod(plan.shape, start=1.0 * plan.rows) > _MAX_ROW_BYTES:
        nbytes = math.prod(map(value_of, (plan.rows, *plan.shape))) * ITEMSIZE[plan.dtype]
        raise limit_error("output_bytes", f"a result of {nbytes:,} bytes")
    strides, padding = dense_strides((1, *plan.shape), plan.dtype), [0] * (5 - len(plan.shape))
    nbytes = plan.rows * strides[0]
    recording.perform(
        "measured",
        *(len(plan.shape) << 8 | _TYPES.index(plan.dtype), *plan.shape, *padding),
        *(plan.rows, *plan.grid, nbytes, cost_of(plan) + nbytes, *strides, *padding),
    )
    row.signature.reduces_depth = plan.reduces_depth
    row.signature.result = plan.result._replace(height=0, width=0, depth=1, frames=1)


MEASURING = Purpose(_measure)


class Totals(NamedTuple):
    """Sums over all the rows of a call."""

    nbytes: int
    rows: int  # of the result
    cost: int
    highest_cost: int
    differences: int  # 0 if all rows of the result have one shape and type


class RefusedRow(Exception):
    """Planning the row with this index raised ``error``."""

    def __init__(self, index: int, error: PipelineError) -> None:
        self.index, self.error = index, error


class Rows:
    """The words of a call's rows, and their signatures. It holds no pixels."""

    totals: Totals

    def __init__(self, words: "array[int]", count: int, signatures: dict[int, Signature]) -> None:
        self.words, self.count, self.signatures = words, count, signatures
        self.address, length = words.buffer_info()
        self.width = length // count

    @lazy
    def _single_tapes(self) -> list[Tape]:
        return []

    @lazy
    def table(self) -> Array:
        return np.frombuffer(self.words, np.int64).reshape(-1, self.width)

    def measure(self) -> None:
        """Find the shape of each row's result, and lay the results end to end."""
        run = new_run(self, MEASURING, 0, self.count)
        replay(run, self, MEASURING, {})
        self.totals = tuple.__new__(Totals, run[Replay.TOTALS :])

    def signature(self, index: int) -> Signature:
        return self.signatures[self.words[index * self.width + Row.SIGNATURE]]

    def shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of each result of a measured row."""
        start = index * self.width + Row.SHAPE
        return tuple(self.words[start : start + (self.words[start - 1] >> 8)])

    def column(self, column: int) -> "array[int]":
        return self.words[column :: self.width]

    def result(self, index: int) -> ImageSpec:
        spec = self.signature(index).result
        sizes = dict(zip(spec.axes, self.shape(index), strict=True)).get
        return spec._replace(
            height=sizes("H", 1), width=sizes("W", 1), depth=sizes("D", 1), frames=sizes("F", 1)
        )

    def largest_size(self) -> Size:
        """Return the greatest height and the greatest width among the results."""
        axes = {signature.result.axes for signature in self.signatures.values()}
        if len(axes) > 1 or "H" not in (order := axes.pop()):
            heights, widths = zip(*[self.result(i).size for i in range(self.count)], strict=True)
            return max(heights), max(widths)
        height, width = (max(self.column(Row.SHAPE + order.index(axis))) for axis in "HW")
        return height, width

    def place(self, start: int, end: int, planes: Planes) -> None:
        """Set the addresses and strides of these rows' pixels."""
        words, first = array("q", plane_words(planes)), start * self.width
        if end - start == 1:
            self.words[first + Row.PLANES : first + Row.PLANES + len(words)] = words
        else:
            self.table[start:end, Row.PLANES : Row.PLANES + len(words)] = words

    def target(
        self, index: int, base: int, place: str, owner: Any, count: int | None = None
    ) -> View:
        """Return the memory for a measured row's results, or for ``count`` results from there."""
        own = _unpack_measured(self.words, 8 * (index * self.width + Row.TYPE))
        rank, dtype = own[0] >> 8, own[0] & 255
        shape = (own[_COUNT] if count is None else count,) + own[1 : 1 + rank]
        strides = own[_STRIDES : _STRIDES + 1 + rank]
        return tuple.__new__(
            View, (base + own[-1], shape, strides, _TYPES[dtype], place, owner, True)
        )

    def set_target(self, index: int, view: View) -> None:
        """Write a row's results to this view. The replay's target base must then be 0."""
        start = index * self.width + Row.TARGET_STRIDES
        self.words[start : start + len(view.strides)] = array("q", view.strides)
        self.words[index * self.width + Row.TARGET] = view.address

    def values(self, index: int, target_base: int = 0) -> RowValues:
        return RowValues(self.signature(index), self._numbers(index), target_base)

    def _numbers(self, index: int) -> list[Any]:
        layout = f"{Row.NUMBERS}q{self.signature(index).layout}"
        return list(struct.unpack_from(layout, self.words, 8 * index * self.width))

    def record(self, index: int, purpose: Purpose, target_base: int) -> None:
        """Plan a row in Python, because its tape has no branch for it.

        Recording with symbols takes several times as long as planning with numbers, and many
        pipelines are called only once or twice. So the first few rows of a signature get single-use
        tapes.
        """
        signature, column = self.signature(index), index * self.width + Row.TAPE
        if self.words[column] != signature.tape.address:  # it was for another purpose
            self.words[column] = signature.tape.address
            return
        has_room = signature.tape.leaves < MAX_LEAVES and signature.tape.nbytes < _MAX_TAPE_BYTES
        is_shared = purpose.serial in signature.seen and has_room
        signature.singles[purpose.serial] += 1
        if signature.singles[purpose.serial] >= PLANNED_SINGLY:
            signature.seen.add(purpose.serial)
        try:
            if not (is_shared and self._add(signature.tape, index, purpose, target_base, True)):
                self._single_tapes.append(tape := Tape())
                self._add(tape, index, purpose, target_base, False)
                self.words[column] = tape.address
        except PipelineError as error:
            raise RefusedRow(index, error) from None

    def _add(self, tape: Tape, index: int, purpose: Purpose, base: int, symbolic: bool) -> bool:
        recording, numbers = Recording(), self._numbers(index)
        int(recording.input(Register.PURPOSE, purpose.serial))
        if symbolic:
            numbers = [recording.input(Register.ROW + i, x) for i, x in enumerate(numbers)]
            base = recording.input(Register.TARGET_BASE, base)
        purpose.record(recording, RowValues(self.signature(index), numbers, base))
        return tape.add(recording, Register.ROW + len(numbers))
