"""Steps: the concrete operations that an op is lowered to once its input is known.

The reference device runs them one at a time, and the planner fuses them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.color import MixRule
from samepix.arithmetic.normalization import NORMALIZATIONS, Affine, cast, round_half_away
from samepix.arithmetic.resize.taps import Method
from samepix.core.dtypes import Array
from samepix.core.geometry import UPRIGHT, Orientation, Rect, Size
from samepix.core.spec import ImageSpec, Provenance
from samepix.errors import PipelineError


@dataclass(frozen=True, slots=True)
class Select:
    """Reorder, repeat or drop channels."""

    channels: tuple[int, ...]

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec._replace(channels=len(self.channels))

    def apply(self, pixels: Array) -> Array:
        return pixels[..., self.channels]


@dataclass(frozen=True, slots=True)
class Mix:
    """Compute each pixel's new channels from its old ones, by a rule of `arithmetic.color`."""

    rule: MixRule
    channels: int
    constants: tuple[int, ...] = ()
    dtype: str = "uint8"
    in_floats: bool = False  # whether the rule takes float32; an integer result is truncated

    @property
    def rule_dtype(self) -> str:
        return "float32" if self.in_floats else "int32"

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec._replace(channels=self.channels, dtype=self.dtype)

    def apply(self, pixels: Array) -> Array:
        channels = list(np.moveaxis(pixels.astype(self.rule_dtype), -1, 0))
        with np.errstate(all="ignore"):
            return np.stack(self.rule(np, channels, self.constants), axis=-1).astype(self.dtype)


@dataclass(frozen=True, slots=True)
class Rescale:
    """Normalise as the library ``like`` does, with a mean and std for each channel."""

    like: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    divisor: float

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec._replace(dtype="float32", provenance=Provenance(spec.provenance.container))

    def affine(self) -> Affine:
        with np.errstate(all="ignore"):
            return NORMALIZATIONS[self.like](np.array(self.mean), np.array(self.std), self.divisor)

    def apply(self, pixels: Array) -> Array:
        return self.affine()(pixels)


@dataclass(frozen=True, slots=True)
class Round:
    """Convert the element type. Ties round to even, or with ``ties_away`` away from zero."""

    dtype: str
    ties_away: bool = False

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec.retyped(self.dtype)

    def apply(self, pixels: Array) -> Array:
        return cast(round_half_away(pixels) if self.ties_away else pixels, self.dtype)


@dataclass(frozen=True, slots=True)
class Lookup:
    """Replace each uint8 value with its entry in a 256-entry table for its channel.

    Kernels read the tables at run time, so new tables compile nothing.
    """

    tables: bytes  # a uint8 array of shape (channels, 256), as `tobytes` gives it

    def result(self, spec: ImageSpec) -> ImageSpec:
        if spec.dtype != "uint8" or len(self.tables) != 256 * spec.channels:
            raise PipelineError(
                f"the lookup table is for {len(self.tables) / 256:g} channel(s) of uint8, but the "
                f"image has {spec.channels} of {spec.dtype} at this step",
                hint="put it before Normalize and Cast, and give 256 entries for each channel",
            )
        return spec

    def as_array(self) -> Array:
        return np.frombuffer(self.tables, np.uint8).reshape(-1, 256)

    def apply(self, pixels: Array) -> Array:
        return self.as_array()[np.arange(pixels.shape[-1]), pixels]


@dataclass(frozen=True, slots=True)
class Relabel:
    """Set the colour format and the storage order of the axes, without changing a value."""

    format: str | None
    axes: str
    provenance: Provenance | None = None  # None keeps the image's

    def result(self, spec: ImageSpec) -> ImageSpec:
        provenance = self.provenance or spec.provenance
        return spec._replace(
            format=self.format, axes=self.axes, matrix=None, range=None, provenance=provenance
        )


@dataclass(frozen=True, slots=True)
class Resample:
    """Resize the image to ``size``."""

    method: Method
    size: Size

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec.sized(self.size)


@dataclass(frozen=True, slots=True)
class Reframe:
    """Crop and pad: keep ``rect``, with ``fill`` wherever it reaches outside the image."""

    rect: Rect
    fill: tuple[float, ...] = ()

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec.sized(self.rect.size)


@dataclass(frozen=True, slots=True)
class Reorient:
    """Flip or transpose the image."""

    orientation: Orientation

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec.sized(self.orientation.size(spec.size))._replace(orientation=UPRIGHT)


class Term(NamedTuple):
    """A separable filter, with an odd number of taps for each spatial axis in the order D, H, W."""

    taps: tuple[tuple[float, ...], ...]
    scale: float = 1.0


@dataclass(frozen=True, slots=True)
class Stencil:
    """Sum the scaled terms, each of which is a correlation with mirrored borders.

    All arithmetic is float32, without fused multiply-add. A term filters along W first, then H,
    then D. Every sum starts at zero and adds its taps or terms in order.
    """

    terms: tuple[Term, ...]
    is_drawn: bool = False  # whether the taps are run-time data; they then sum to 1

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec.retyped("float32")


@dataclass(frozen=True, slots=True)
class Remap:
    """Sample the image where a matrix maps each output pixel. Integers are pixel centres."""

    inverse: tuple[float, ...]  # from output to source, row-major: 6 entries if affine, or else 9
    size: Size
    filter: str  # "nearest", "bilinear" or "bicubic"
    border: str  # "constant", which is 0, or "replicate"
    on_grid: bool  # whether positions are rounded as OpenCV 4 does, to 1/32 pixel

    @property
    def mixes_axes_by_division(self) -> bool:
        """Return False if a position is the sum of a term for its column and one for its row."""
        return len(self.inverse) == 9 and any(self.inverse[i] for i in (1, 3, 6, 7))

    def sum_dtype(self, dtype: str) -> str:
        """Return the type in which samples are computed before they are rounded to ``dtype``."""
        if self.filter == "nearest":
            return dtype
        by_table = self.on_grid and self.filter == "bicubic" and dtype == "uint8"
        return "int32" if by_table else "float32"

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec.sized(self.size)


@dataclass(frozen=True, slots=True)
class Adjust:
    """Apply the first ``count`` colour adjustments in order, to uint8 or float32 values.

    Kernels read the adjustments at run time, so a new order compiles nothing.
    """

    library: str  # as `arithmetic.augment` names it
    channels: int
    count: int
    adjustments: tuple[tuple[int, float, float], ...]  # an `Adjustment`, and its two arguments

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec._replace(channels=self.channels)


@dataclass(frozen=True, slots=True)
class Relevel:
    """Map each byte through a table that is built from the whole image's statistics."""

    library: str
    leveling: int  # a `Leveling`
    factor: float  # of contrast

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec


@dataclass(frozen=True, slots=True)
class Sharpen:
    """Blend each byte with its 3x3 smoothing. A factor above 1 sharpens."""

    library: str
    factor: float

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec


@dataclass(frozen=True, slots=True)
class Sample:
    """Sample the image where a matrix maps each output pixel, by a rule of `augment.affine`."""

    rule: str
    matrix: tuple[float, ...]
    size: Size
    fill: tuple[float, ...]  # three values, of which the image's channels use the first
    has_fill: int = 1  # torchvision's bilinear tells no fill from a black one

    def result(self, spec: ImageSpec) -> ImageSpec:
        return spec.sized(self.size)


Augment = Relevel | Sharpen | Sample  # the cores that only an accelerated transform has
ColorStep = Select | Mix | Adjust
ValueStep = Rescale | Round | Lookup
Step = ColorStep | ValueStep | Relabel | Resample | Reframe | Reorient | Stencil | Remap | Augment


def apply_all(steps: Sequence[Select | Mix | ValueStep], pixels: Array) -> Array:
    for step in steps:
        pixels = step.apply(pixels)
    return pixels
