"""The Resize operator. Its many modes become tables on the host, which the kernels only read."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.executor.fusion import LaunchRecorder, blocks_for
from samepix.executor.nodes import Node
from samepix.executor.operators.elementwise import floats
from samepix.executor.operators.layout import picked
from samepix.executor.tensors import Computation, Value, axis_of, type_of, with_item

_TIE = 1e-6  # ONNX Runtime treats a fraction this close to a half as a half
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.floor(x) + (x % 1 > 0.5 + _TIE),
    "round_prefer_ceil": lambda x: np.floor(x) + (x % 1 >= 0.5 - _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADIUS = {"linear": 1, "cubic": 2}
_CROPPING = "tf_crop_and_resize"


class _Axis(NamedTuple):
    length: int
    result: int
    scale: float
    span: float  # the result's length before rounding
    region: tuple[float, float]


def resize(
    rec: LaunchRecorder,
    node: Node,
    x: Value,
    region: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> Value:
    rule = node.get("coordinate_transformation_mode", "half_pixel")
    sources = [np.arange(length) for length in x.shape]
    is_nearest = node.get("mode", "nearest") == "nearest"
    for index, axis in _axes(node, x.shape, region, scales, sizes).items():
        if axis.scale == 1 and rule != _CROPPING:
            continue
        # On a boundary the last bit picks the pixel, so that is rounded as ONNX Runtime rounds it.
        centres = _centres(axis, rule, "float32" if is_nearest else "float64")
        if is_nearest:
            rounded = _NEAREST[node.get("nearest_mode", "round_prefer_floor")](centres)
            sources[index] = np.clip(rounded, 0, axis.length - 1).astype(np.int64)
        elif not np.array_equal(centres, sources[index]):
            x = _blended(rec, floats(x), index, _taps(node, axis, centres))
            sources[index] = np.arange(axis.result)
        if rule == _CROPPING:
            sources[index][(centres < 0) | (centres > axis.length - 1)] = -1
    if is_nearest or rule == _CROPPING:
        return picked(rec, x, sources, node.get("extrapolation_value", 0))
    return x


def _axes(
    node: Node,
    shape: tuple[int, ...],
    region: Array | None,
    scales: Array | None,
    sizes: Array | None,
) -> dict[int, _Axis]:
    indices = [axis_of(axis, len(shape)) for axis in node.get("axes", range(len(shape)))]
    lengths = np.array([shape[index] for index in indices])
    if sizes is not None and sizes.size:
        factors, results, spans = sizes / lengths, sizes, sizes
        policy = node.get("keep_aspect_ratio_policy", "stretch")
        if policy != "stretch":
            factors[:] = {"not_larger": factors.min(), "not_smaller": factors.max()}[policy]
            spans = factors * lengths
            results = np.floor(spans + 0.5)
    elif scales is not None and scales.size:
        factors = scales.astype(np.float64)
        spans = factors * lengths
        results = np.floor(spans.astype(np.float32))
    else:
        raise ValueError("it has neither scales nor sizes")
    if region is None or node.get("coordinate_transformation_mode") != _CROPPING:
        region = np.repeat([0, 1], len(indices))
    regions = region.reshape(2, -1).T
    return {
        index: _Axis(shape[index], int(result), float(factor), float(span), tuple(own.tolist()))
        for index, result, factor, span, own in zip(
            indices, results, factors, spans, regions, strict=True
        )
    }


def _centres(axis: _Axis, rule: str, dtype: str) -> Array:
    """Return the source coordinate of each output."""
    x, last = np.arange(axis.result, dtype=dtype), axis.length - 1
    low, high = axis.region
    centred = (x + 0.5) / axis.scale - 0.5
    along = x * last / (axis.result - 1) if axis.result > 1 else 0 * x
    centres: Array = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + axis.length / 2 * (1 - axis.result / axis.span),
        "pytorch_half_pixel": centred if axis.result > 1 else 0 * x,
        "tf_half_pixel_for_nn": centred + 0.5,
        "asymmetric": x / axis.scale,
        "align_corners": along,
        _CROPPING: low * last + (high - low) * (along if axis.result > 1 else along + last / 2),
    }[rule]
    return centres


def _taps(node: Node, axis: _Axis, centres: Array) -> Array:
    """Return an (outputs, taps, 2) array of source coordinates and the bits of their weights."""
    shrink = min(axis.scale, 1) if node.get("antialias") else 1
    radius = math.ceil(_RADIUS[node.get("mode")] / shrink)
    sources = np.floor(centres)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(sources - centres[:, None]) * shrink
    if node.get("mode") == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        a = node.get("cubic_coeff_a", -0.75)
        near = np.polyval([a + 2, -a - 3, 0, 1], distance)
        far = np.polyval([1, -5, 8, -4], distance)
        weights = np.select([distance <= 1, distance < 2], [near, a * far])
    if node.get("exclude_outside"):
        weights[(sources < 0) | (sources >= axis.length)] = 0
    totals = weights.sum(axis=1, keepdims=True)
    weights = (weights / np.where(totals == 0, 1, totals)).astype(np.float32)
    inside = np.clip(sources, 0, axis.length - 1).astype(np.int32)
    return np.stack([inside, weights.view(np.int32)], axis=-1)


def _blended(rec: LaunchRecorder, x: Value, axis: int, table: Array) -> Value:
    length, taps, _ = table.shape
    result = with_item(x.shape, axis, length)
    operands, blocks = {"source": rec.tensor(x)}, blocks_for(result)
    core = Computation("blend", (axis,), operands, {"taps": [taps]}, blocks, taps, table)
    return rec.computed(core, result, type_of(x))
