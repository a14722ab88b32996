"""A pipeline together with how its inputs are read, and the changes that can be made to both."""

from collections.abc import Callable
from typing import Any, NamedTuple

from samepix.core.dtypes import Array
from samepix.ops import Op
from samepix.parity.solving.geometry_ops import Ops
from samepix.pipeline import Pipeline

# Changes are applied in this order, with at most one in each slot.
SLOTS = (
    *("exif", "yuv", "chroma", "colorimetry", "depth"),
    *("geometry", "rounding", "crop", "align", "filter"),
    *("transpose", "flip", "gray", "channels", "layout", "values", "precision", "fill"),
)


class Requantize(NamedTuple):
    """Another bit depth for the pixels, which no op gives."""

    levels: Callable[[Array], Array]  # maps each value of an unsigned integer type
    white: int  # the value of white afterwards, which the first `Normalize` divides by
    is_late: bool  # whether it is applied after the geometry, and not first


class Rearrange(NamedTuple):
    """Another interpretation of the input's memory."""

    pixels: Callable[[Array], Array]  # from HWC to what the other side treats as HWC
    result_axes: str | None = None  # set if the image's channels are no longer colours


class Setup(NamedTuple):
    """A pipeline, with how its inputs and the other side's results are to be read."""

    ops: Ops
    orient: bool
    bits: int | None
    colorimetry: tuple[str | None, str | None] | None = None  # the matrix and range of YUV
    swaps_chroma: bool = False
    orients_pillow: bool = False  # whether the EXIF orientation of Pillow images is applied
    requantize: Requantize | None = None
    rearrange: Rearrange | None = None
    reshapes: bool = False  # whether the other side has the same memory under another shape
    narrows: bool = False  # whether the other side's float64 is rounded to float32

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(*self.ops, orient=self.orient, bits=self.bits)


class Change(NamedTuple):
    slot: str
    reasons: tuple[tuple[str, str], ...]  # the kind and text of each cause that it fixes
    apply: Callable[[Setup], Setup]
    fix: str | tuple[type[Op], ...]  # in words, or the types of op whose difference to print


Changes = tuple[Change, ...]


def joined(changes: Changes, change: Change) -> Changes:
    """Return the changes with this one in its slot."""
    kept = [other for other in changes if other.slot != change.slot]
    return tuple(sorted([*kept, change], key=lambda each: SLOTS.index(each.slot)))


def editing(
    slot: str, kind: str, text: str, edit: Callable[[Ops], Ops], *shown: type[Op]
) -> Change:
    """Return a change to the ops alone."""
    return Change(slot, ((kind, text),), lambda setup: setup._replace(ops=edit(setup.ops)), shown)


def with_fields(**fields: Any) -> Callable[[Setup], Setup]:
    return lambda setup: setup._replace(**fields)
