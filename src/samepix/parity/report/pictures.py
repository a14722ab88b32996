"""Draws a stage's worst pair: both sides, a heat map, and the values around the worst one."""

import base64
import io
import math
from typing import NamedTuple

import numpy as np
import PIL.Image

from samepix.core.dtypes import Array
from samepix.ops.steps import Rescale
from samepix.pipeline.traces import lowering_of
from samepix.testing.evidence import WorstPair, absolute_errors, format_distinct
from samepix.testing.host_arrays import HostArray

HEAT = np.array([(16, 14, 34), (84, 24, 112), (186, 54, 85), (246, 140, 20), (252, 250, 170)])
_NOT_FINITE = (0, 229, 255)
_FAINTEST = 0.2  # the smallest difference starts here on the scale, so that it is visible
_MAX_SIDE = 640
_ZOOM_RADIUS = 3
_RGB_ORDER = {"rgb": [0, 1, 2], "rgba": [0, 1, 2], "bgr": [2, 1, 0], "bgra": [2, 1, 0]}


class Figure(NamedTuple):
    title: str
    note: str
    uri: str
    aspect: float  # width over height, as it is shown


class Cell(NamedTuple):
    text: str
    exactly: str
    color: str
    is_dark: bool
    differs: bool
    is_worst: bool


class Zoom(NamedTuple):
    title: str
    columns: range
    rows: dict[int, list[Cell]]


class Pictures(NamedTuple):
    figures: list[Figure]
    heat: Figure | None
    marker: tuple[float, float] | None  # the worst value's x and y, in percent
    zooms: list[Zoom]


class _Plane(NamedTuple):
    pixels: Array  # HWC
    worst: tuple[int, int, int]  # y, x and channel


def pictures(pair: WorstPair) -> Pictures | None:
    _, actual, expected, worst = pair
    if not (actual.array.size and expected.array.size):
        return None
    alike = actual.array.shape == expected.array.shape
    ours = _plane(actual, worst)
    theirs = _plane(expected._replace(axes=actual.axes) if alike else _guessed(expected), worst)
    sides = {"Actual": ours, "Expected": theirs}
    painter = _Painter(actual, ours, theirs)
    painted = {title: painter.painted(plane) for title, plane in sides.items()}
    figures = [_figure(title, note, _shrunk(colors)) for title, (colors, note) in painted.items()]
    if worst is None:
        return Pictures(figures, None, None, [])
    y, x, _ = ours.worst
    height, width = ours.pixels.shape[:2]
    zooms = [
        _zoom(title, plane, other, painted[title][0])
        for (title, plane), other in zip(sides.items(), (theirs, ours), strict=True)
    ]
    marker = 100 * (x + 0.5) / width, 100 * (y + 0.5) / height
    return Pictures(figures, _heat_map(ours.pixels, theirs.pixels), marker, zooms)


def _plane(values: HostArray, worst: tuple[int, ...] | None) -> _Plane:
    """Return the plane with the worst value. Without named axes, the last two are y and x."""
    array, axes = values.array, list(values.axes or ())
    index = list(worst or (0,) * array.ndim)
    if "x" not in axes:
        array, index = np.atleast_2d(array), [0] * (2 - array.ndim) + index
        axes = [""] * (array.ndim - 2) + ["y", "x"]
    for name in {"y", "channel"} - set(axes):
        array, axes, index = array[..., None], [*axes, name], [*index, 0]
    kept = [axes.index(name) for name in ("y", "x", "channel")]
    others = tuple(at for axis, at in enumerate(index) if axis not in kept)
    y, x, channel = (index[axis] for axis in kept)
    return _Plane(np.moveaxis(array, kept, (-3, -2, -1))[others], (y, x, channel))


def _guessed(values: HostArray) -> HostArray:
    """Guess the axes for drawing: the shortest of three is taken as the channels."""
    array = np.squeeze(values.array)
    if array.ndim != 3:
        return HostArray(array, values.dtype)
    channels_last = np.moveaxis(array, int(np.argmin(array.shape)), -1)
    return HostArray(channels_last, values.dtype, ("y", "x", "channel"))


class _Painter:
    """Undoes the pipeline's normalisation, or else stretches the values from black to white."""

    def __init__(self, actual: HostArray, ours: _Plane, theirs: _Plane) -> None:
        lowering = lowering_of(actual.trace)
        steps = [] if lowering is None else [each.step for each in lowering.steps]
        self._rescale = next((s for s in reversed(steps) if isinstance(s, Rescale)), None)
        self._order = _RGB_ORDER.get((lowering and lowering.result.format) or "")
        self._is_image = lowering is not None and lowering.source.dtype == "uint8"
        self._channel = ours.worst[2]
        self._both = ours.pixels, theirs.pixels

    def painted(self, plane: _Plane) -> tuple[Array, str]:
        """Return RGB bytes, and a note on how to read them."""
        pixels, channels = plane.pixels.astype(np.float32), plane.pixels.shape[2]
        in_color = self._order is not None and channels >= 3
        shown = self._order if self._order and in_color else [min(self._channel, channels - 1)] * 3
        note = "" if in_color or channels == 1 else f"channel {shown[0]}, "
        with np.errstate(all="ignore"):
            levels = self._as_bytes(pixels)[..., shown]
            low, high = _range(levels)
            if self._is_image and low > -128 and 2 < high < 384:
                note += "normalisation undone" if self._rescale else "as it is"
            else:
                sides = [pixels] if self._is_image else self._both
                low, high = _range(*[side.take(shown, axis=2, mode="clip") for side in sides])
                levels = (pixels[..., shown] - low) / ((high - low) or 1) * 255
                note += f"black is {low:.3g} and white {high:.3g}"
            colors = np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8)
        colors[~np.isfinite(pixels[..., shown]).all(axis=-1)] = _NOT_FINITE
        return colors, note

    def _as_bytes(self, pixels: Array) -> Array:
        step = self._rescale
        if step is None or len(step.mean) != pixels.shape[2]:
            return pixels
        levels: Array = (pixels * np.array(step.std) + np.array(step.mean)) * step.divisor
        return levels


def _range(*arrays: Array) -> tuple[float, float]:
    finite = np.concatenate([array[np.isfinite(array)] for array in arrays])
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _heat_map(ours: Array, theirs: Array) -> Figure:
    with np.errstate(all="ignore"):
        errors = np.where(ours == theirs, 0, absolute_errors(ours, theirs))
    errors = np.where(np.isnan(errors), np.inf, errors).max(axis=2)
    # Keep the maximum of each block, since a mean would hide a single pixel.
    for axis, length in enumerate(errors.shape):
        starts = np.arange(0, length, math.ceil(length / _MAX_SIDE))
        errors = np.maximum.reduceat(errors, starts, axis)
    finite = np.isfinite(errors)
    largest = float(errors.max(initial=0, where=finite))
    fractions = np.where(finite, errors, 0) / (largest or 1)
    fractions = np.where(fractions > 0, _FAINTEST + (1 - _FAINTEST) * fractions, 0)
    stops = np.linspace(0, 1, len(HEAT))
    colors = np.stack([np.interp(fractions, stops, band) for band in HEAT.T], -1).astype(np.uint8)
    colors[~finite] = _NOT_FINITE
    note = f"0 to {largest:.3g}" + ("" if finite.all() else "; cyan is NaN or infinite")
    return _figure("Difference", note, PIL.Image.fromarray(colors))._replace(aspect=_aspect(ours))


def _shrunk(colors: Array) -> PIL.Image.Image:
    image = PIL.Image.fromarray(colors)
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    return image


def _aspect(pixels: Array) -> float:
    """Return the aspect ratio to draw, limited so that a vector is a band and not a thin line."""
    return float(np.clip(pixels.shape[1] / pixels.shape[0], 1 / 3, 6))


def _figure(title: str, note: str, image: PIL.Image.Image) -> Figure:
    image.save(file := io.BytesIO(), "PNG")
    uri = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return Figure(title, note, uri, _aspect(np.asarray(image)))


def _zoom(title: str, plane: _Plane, other: _Plane, colors: Array) -> Zoom:
    *center, channel = plane.worst
    rows, columns = map(_around, center, plane.pixels.shape[:2])

    def cell(y: int, x: int) -> Cell:
        value, opposite = (each.pixels[y, x, channel].item() for each in (plane, other))
        red, green, blue = colors[y, x].tolist()
        return Cell(
            text=f"{value:.4g}" if isinstance(value, float) else str(value),
            exactly=format_distinct(value, opposite)[0],
            color=f"#{red:02x}{green:02x}{blue:02x}",
            is_dark=0.299 * red + 0.587 * green + 0.114 * blue < 128,
            differs=value != opposite,
            is_worst=[y, x] == center,
        )

    return Zoom(title, columns, {y: [cell(y, x) for x in columns] for y in rows})


def _around(center: int, length: int) -> range:
    start = max(0, min(center - _ZOOM_RADIUS, length - 2 * _ZOOM_RADIUS - 1))
    return range(start, min(length, start + 2 * _ZOOM_RADIUS + 1))
