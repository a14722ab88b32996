"""`Stage`: the unit of work of every kernel, shaped as load, core and store."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.normalization import cast
from samepix.arithmetic.resize.taps import Pass
from samepix.core.dtypes import Array
from samepix.core.geometry import UPRIGHT, Blocks, Orientation, Rect
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.core.symbolic import equal
from samepix.ops.steps import Augment, ColorStep, Mix, Remap, Select, Stencil, ValueStep, apply_all

Core = Pass | Stencil | Remap | Augment


class Fill(NamedTuple):
    """A padding colour as it was given, and the steps that are applied to it afterwards."""

    given: tuple[float, ...]
    dtype: str
    steps: tuple[Select | Mix | ValueStep, ...] = ()

    def then(self, step: Select | Mix | ValueStep) -> "Fill":
        return Fill(self.given, self.dtype, (*self.steps, step))

    def values(self) -> Array:
        values: Array = apply_all(self.steps, cast(np.array([self.given]), self.dtype))[0]
        return values


@dataclass(eq=False, kw_only=True)  # no slots: pickles of format 1 set fields by their old names
class Stage:
    """``load -> core -> store``, with the fields in the order in which they act.

    ``content`` and ``canvas`` are in the coordinates of the core's whole output.
    """

    # Load
    source: ImageSpec
    window: Rect  # of the source as it is stored
    channels: tuple[int, ...]
    load_orientation: Orientation = UPRIGHT
    load_color: tuple[ColorStep, ...] = ()
    # Core; None copies
    core: Core | None = None
    content: Rect  # the only part that is computed
    # Store
    store_color: tuple[ColorStep, ...] = ()
    values: tuple[ValueStep, ...] = ()
    canvas: Rect  # the content and the padding around it
    fill: Fill | None = None
    store_orientation: Orientation = UPRIGHT
    result: ImageSpec
    blocks: Blocks | None = None

    @property
    def padded(self) -> bool:
        return not equal(self.content, self.canvas)

    @property
    def core_channels(self) -> int:
        if not self.load_color:
            return len(self.channels)
        return self.load_color[-1].result(self.source).channels

    @property
    def reads_chroma(self) -> bool:
        """Whether U or V is read. A stage may also repeat luma in three channels."""
        return self.source.format in YUV_FORMATS and any(self.channels)

    @property
    def volumetric(self) -> bool:
        """Whether the core reaches across the slices of a volume."""
        return isinstance(self.core, Stencil) and "D" in self.source.axes

    @property
    def loaded_dtype(self) -> str:
        mixes = [step for step in self.load_color if isinstance(step, Mix)]
        return mixes[-1].dtype if mixes else self.source.dtype

    @property
    def core_dtype(self) -> str:
        """The type of the values that leave the core."""
        return sum_dtype(self.core, self.loaded_dtype)


def sum_dtype(core: Core | None, dtype: str) -> str:
    if isinstance(core, Stencil):
        return "float32"
    if isinstance(core, Remap):
        return core.sum_dtype(dtype)
    return (isinstance(core, Pass) and core.sums.dtype) or dtype
