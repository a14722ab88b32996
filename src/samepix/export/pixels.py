"""An image in the graph, and the steps that change or move its pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.expression import Number
from samepix.arithmetic.normalization import Affine, cast
from samepix.core.dtypes import INTEGER_RANGE, Array
from samepix.core.geometry import Orientation, Rect
from samepix.core.spec import ImageSpec
from samepix.export.graph import Value
from samepix.ops.steps import Mix, Rescale, ValueStep, apply_all

_BYTE_VALUES = 256
_BEFORE_THE_START = -(1 << 63)


def storage_dtype(dtype: str) -> str:
    """Return the type that holds such values. Runtimes have few operators for 16-bit types."""
    return dtype if dtype == "uint8" else "int32" if dtype in INTEGER_RANGE else "float32"


class Interval(NamedTuple):
    """The indices from ``start`` up to ``end`` along one axis."""

    start: Number
    end: Number

    def of(self, x: Value, axis: int) -> Value:
        return x.graph.node("Slice", x, *map(x.graph.indices, (self.start, self.end, axis)))


@dataclass(frozen=True, eq=False)
class Pixels:
    """A tensor, and the order of its three axes.

    Each step works along the outermost axis, where a runtime moves whole rows or planes.
    """

    value: Value
    axes: str

    def transposed(self, axes: str) -> Value:
        if axes == self.axes:
            return self.value
        order = tuple(map(self.axes.index, axes))
        return self.value.graph.node("Transpose", self.value, perm=order)

    def with_first_axis(self, axis: str) -> "Pixels":
        """Rotate the axes until ``axis`` is first, which is a plain matrix transpose."""
        at = self.axes.index(axis)
        axes = self.axes[at:] + self.axes[:at]
        return Pixels(self.transposed(axes), axes)

    def with_value(self, value: Value) -> "Pixels":
        return replace(self, value=value)

    def cropped(self, window: Mapping[str, Interval]) -> "Pixels":
        if not window:
            return self
        g, (starts, ends) = self.value.graph, zip(*window.values(), strict=True)
        bounds = g.indices(*starts), g.indices(*ends), g.indices(*map(self.axes.index, window))
        return self.with_value(g.node("Slice", self.value, *bounds))

    def take(self, axis: str, index: Value | Sequence[int]) -> "Pixels":
        leading = self.with_first_axis(axis)
        return leading.with_value(leading.value.take(index))


def mixed(pixels: Pixels, step: Mix, channels: int) -> Pixels:
    planes, g = pixels.with_first_axis("C"), pixels.value.graph
    before = [planes.value.take([channel]).astype(step.rule_dtype) for channel in range(channels)]
    after = [x.astype(storage_dtype(step.dtype)) for x in step.rule(g, before, step.constants)]
    return planes.with_value(g.node("Concat", *after, axis=0))


def apply_value_steps(pixels: Pixels, steps: Sequence[ValueStep], spec: ImageSpec) -> Pixels:
    """Apply value steps to an image. Once the values are bytes, the remaining steps are a table."""
    for done, step in enumerate(steps):
        if spec.dtype == "uint8":
            return _looked_up(pixels, steps[done:], spec)
        if isinstance(step, Rescale):
            pixels = pixels.with_first_axis("C")
            affine = Affine(*[constant.reshape(-1, 1, 1) for constant in step.affine()])
            pixels = pixels.with_value(affine(pixels.value))  # type: ignore[arg-type]
        else:
            pixels = pixels.with_value(rounded(pixels.value, step.result(spec).dtype))
        spec = step.result(spec)
    return pixels


def _table(steps: Sequence[ValueStep], spec: ImageSpec) -> Array:
    """Return the results of the steps for each byte, with a column for each channel."""
    every = np.arange(_BYTE_VALUES, dtype=np.uint8)[:, None].repeat(spec.channels, axis=1)
    for step in steps:
        spec = step.result(spec)
    return apply_all(steps, every).astype(storage_dtype(spec.dtype))


def as_product(steps: Sequence[ValueStep], spec: ImageSpec) -> tuple[float, float] | None:
    """Return float32 factors for which ``byte * first * second`` is the steps' result, if any.

    That is faster than a look-up. So is a division, but OpenVINO multiplies by the reciprocal.
    """
    if not steps or spec.dtype != "uint8":
        return None
    table, every = _table(steps, spec), np.arange(_BYTE_VALUES, dtype=np.float32)[:, None]
    for first in range(1, _BYTE_VALUES, 2):
        with np.errstate(all="ignore"):
            second = np.float32(float(table[-1, 0]) / ((_BYTE_VALUES - 1) * first))
            products = np.broadcast_to(every * first * second, table.shape)
        if products.dtype == table.dtype and products.tobytes() == table.tobytes():
            return first, float(second)
    return None


def multiplied(x: Value, first: float, second: float, is_empty: Value) -> Value:
    """Apply the factors of `as_product` to bytes. ``is_empty`` is false, but is not a constant."""
    g = x.graph
    # OpenVINO would merge two constant factors, which rounds differently.
    scale = g.where(is_empty, 1, g.float32(first))
    return g.node("DequantizeLinear", x, scale, dtype="float32") * second


def _looked_up(pixels: Pixels, steps: Sequence[ValueStep], spec: ImageSpec) -> Pixels:
    g, table = pixels.value.graph, _table(steps, spec)
    if table.tobytes() == _table((), spec).astype(table.dtype).tobytes():
        return pixels.with_value(pixels.value.astype(table.dtype))
    planes = pixels.with_first_axis("C")
    # GatherElements is several times faster than Gather, which copies each item with a call.
    index = planes.value.reshaped(spec.channels, -1).astype("int32")
    values = g.node("GatherElements", g.constant(table.T), index, axis=1)
    return planes.with_value(
        g.node("Reshape", values, g.node("Shape", planes.value, dtype="int64"))
    )


def rounded(x: Value, dtype: str) -> Value:
    """Cast as `arithmetic.normalization.cast` does, giving values of the `storage_dtype`."""
    g = x.graph
    if dtype not in INTEGER_RANGE:
        return g.float32(g.float32(x).astype(dtype))
    if x.dtype == "float32":
        x = g.rint(g.where(g.node("IsNaN", x, dtype="bool"), 0.0, x))
        x = g.float64(x) if dtype == "int32" else x  # its maximum is not a float32
    return g.clip(x, *INTEGER_RANGE[dtype]).astype(storage_dtype(dtype))


def reoriented(pixels: Pixels, orientation: Orientation) -> Pixels:
    if orientation.transpose:
        pixels = replace(pixels, axes=pixels.axes.translate(str.maketrans("HW", "WH")))
    flips = zip("HW", (orientation.flip_y, orientation.flip_x), strict=True)
    axes = [pixels.axes.index(axis) for axis, flipped in flips if flipped]
    if not axes:
        return pixels
    g = pixels.value.graph
    last, end = (g.constant(np.full(len(axes), x), "int64") for x in (-1, _BEFORE_THE_START))
    return pixels.with_value(g.node("Slice", pixels.value, last, end, g.indices(*axes), last))


def reframed(pixels: Pixels, rect: Rect, fill: Sequence[float], spec: ImageSpec) -> Pixels:
    """Keep ``rect``, with ``fill`` wherever it reaches outside the image."""
    g = pixels.value.graph

    def positive(x: Value | int) -> Value | int:
        return g.maximum(x, 0) if isinstance(x, Value) else max(x, 0)

    bottom, right = rect.top + rect.height, rect.left + rect.width
    rows, columns = Interval(positive(rect.top), bottom), Interval(positive(rect.left), right)
    pixels = pixels.cropped({"H": rows, "W": columns})
    if not fill:
        return pixels
    values = cast(np.array(fill), spec.dtype).astype(pixels.value.dtype)
    if len(set(fill)) > 1:
        pixels = pixels.with_first_axis("C")
    before = {"H": positive(-rect.top), "W": positive(-rect.left)}
    after = {"H": positive(bottom - spec.height), "W": positive(right - spec.width)}
    pads = g.indices(*[side.get(axis, 0) for side in (before, after) for axis in pixels.axes])
    if len(set(fill)) == 1:
        return pixels.with_value(g.node("Pad", pixels.value, pads, g.constant(values[0])))
    planes = [
        g.node("Pad", pixels.value.take([channel]), pads, g.constant(value))
        for channel, value in enumerate(values)
    ]
    return pixels.with_value(g.node("Concat", *planes, axis=0))
