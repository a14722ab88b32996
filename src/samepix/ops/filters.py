"""Separable filters over one to three spatial axes. Borders mirror without repeating the edge."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from samepix.arithmetic import filters, versions
from samepix.arithmetic.filters import MAX_TAPS, Taps
from samepix.core.device_traits import DeviceTraits
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError
from samepix.ops.base import Op, Region
from samepix.ops.checks import choice, element_type, integer, items, number
from samepix.ops.contracts import EXACT, SUMS, Contract, Promise, rounding_bound, sums_key
from samepix.ops.per_image import PerImage
from samepix.ops.steps import Round, Stencil, Step, Term

_VERSIONS = versions.unversioned("dali", "opencv")
_MAX_DALI_WINDOW = 23
_MAX_OPENCV_WINDOW = 7  # as OpenCV documents; every such sum of bytes is exact in float32
_LIKE_OPENCV = {"filter-opencv": Promise("uint8 images, `opencv`", "OpenCV")}
_LIKE_DALI = {"filter-dali": Promise("`dali`", "DALI 2.4's CPU operator")}


class _Filter(Op):
    _promises = _LIKE_DALI | _LIKE_OPENCV | SUMS

    def _contract(self, spec: ImageSpec, device: DeviceTraits, region: Region | None) -> Contract:
        dtype = getattr(self, "dtype", None) or spec.dtype
        key, is_byte_image = sums_key(dtype), spec.dtype == "uint8" and spec.spatial_axes == "HW"
        if getattr(self, "like", None) == "dali":
            key = "filter-dali"
        elif is_byte_image and "filter-opencv" in self._promises:
            key = "filter-opencv"
        is_exact = device.has_ieee_floats or spec.dtype != "float32"
        return self._promised(key, EXACT if is_exact else rounding_bound(dtype))


@dataclass(frozen=True)
class Laplacian(_Filter):
    """Sum the second derivatives along the spatial axes.

    Args:
        window: The derivative's length, for all axes or for each: odd, from 3 to 23. With
            ``opencv``, one of 1, 3, 5 and 7.
        smoothing: How far each axis is smoothed while another is differentiated: odd, from 1
            (not at all) to 23. By default, as far as that derivative's window.
        scale: A factor for all derivatives, or for each.
        normalized: Scale each derivative so that it is in the image's units.
        dtype: The result's type; by default the input's, rounded and saturated.
        like: ``dali``, or ``opencv``, which takes images, and only ``window`` and ``dtype``.

    Examples:
        >>> sp.Pipeline(sp.Laplacian(5, dtype="float32"))("cat.jpg").dtype
        dtype('float32')
    """

    window: int | Sequence[int] | PerImage = 3
    _: KW_ONLY
    smoothing: int | Sequence[int] | PerImage | None = None
    scale: float | Sequence[float] | PerImage | None = None
    normalized: bool = False
    dtype: Any = None
    like: str = "dali"

    def _checked(self) -> dict[str, object]:
        like = versions.resolve(self.like, _VERSIONS)
        if choice("normalized", self.normalized, (False, True)) and self.scale is not None:
            raise PipelineError("normalized=True sets the scale, so leave scale out")
        if like == "opencv":
            if self.smoothing is not None or self.scale is not None or self.normalized:
                raise PipelineError(
                    "smoothing, scale and normalized are DALI's arguments",
                    hint="leave them out, or use like='dali'",
                )
            window = _odd("window", self.window, high=_MAX_OPENCV_WINDOW)
            return {"window": window, "dtype": _optional_dtype(self.dtype), "like": like}
        length = partial(_odd, high=_MAX_DALI_WINDOW)
        per_axis = {
            "window": _per_axis("window", self.window, partial(length, low=3)),
            "smoothing": _optional("smoothing", self.smoothing, length),
            "scale": _optional("scale", self.scale, number),
        }
        _check_counts(per_axis)
        return {**per_axis, "dtype": _optional_dtype(self.dtype), "like": like}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        _check_axes(self.like, spec)
        smoothing = _spread("smoothing", self.smoothing, spec)
        scales = _spread("scale", 1.0 if self.scale is None else self.scale, spec)
        terms = []
        for along, window in enumerate(_spread("window", self.window, spec)):
            taps = tuple(
                filters.sobel(window, 2) if axis == along else filters.binomial(length or window)
                for axis, length in enumerate(smoothing)
            )
            unit = 2.0 ** (len(taps) + 2 - sum(map(len, taps)))
            terms.append(Term(taps, unit if self.normalized else scales[along]))
        return _filter_steps(terms, self.dtype or spec.dtype, ties_away=self.like == "dali")


@dataclass(frozen=True)
class GaussianBlur(_Filter):
    """Blur along the spatial axes. The result keeps the input's type.

    Args:
        sigma: The standard deviation in pixels, for all axes or for each. If it is omitted
            or 0, it is derived from the window.
        window: The number of taps, for all axes or for each: odd, at most 255. If omitted, it is
            derived from sigma, which may then be up to 42 (31 for ``opencv`` unless on uint8).
        like: ``dali``, or ``opencv``, which takes images.

    Examples:
        >>> sp.Pipeline(sp.GaussianBlur(1.5, like="opencv"))("cat.jpg").shape
        (1, 300, 451, 3)
    """

    sigma: float | Sequence[float] | PerImage | None = None
    _: KW_ONLY
    window: int | Sequence[int] | PerImage | None = None
    like: str

    def _checked(self) -> dict[str, object]:
        like = versions.resolve(self.like, _VERSIONS)
        sigma = _optional("sigma", self.sigma, _not_negative)
        window = _optional("window", self.window, partial(_odd, high=MAX_TAPS))
        _check_counts({"sigma": sigma, "window": window})
        if window is None:
            for each in items(sigma) or [sigma]:
                if not each:
                    raise PipelineError("give a sigma above 0 or a window")
                _gaussian_length(like, each, "uint8")
        return {"sigma": sigma, "window": window, "like": like}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        _check_axes(self.like, spec)
        rule, scale = filters.dali_gaussian, 1.0
        if self.like == "opencv" and spec.dtype == "uint8":
            rule, scale = filters.opencv_byte_gaussian, filters.OPENCV_GAUSSIAN_TOTAL**-2.0
        elif self.like == "opencv":
            rule = filters.opencv_gaussian
        sigmas = _spread("sigma", self.sigma or 0.0, spec)
        taps = tuple(
            rule(window or _gaussian_length(self.like, sigma, spec.dtype), sigma)
            for window, sigma in zip(_spread("window", self.window, spec), sigmas, strict=True)
        )
        return _filter_steps([Term(taps, scale)], spec.dtype, ties_away=True)


@dataclass(frozen=True)
class Sobel(_Filter):
    """Compute a derivative, as ``cv2.Sobel`` does.

    Args:
        orders: The order along each spatial axis, outermost first: ``(0, 1)`` is OpenCV's
            ``dx=1, dy=0``.
        window: 3, 5 or 7, or 1 for three taps and no smoothing.
        dtype: The result's type; by default the input's, rounded and saturated.

    Examples:
        >>> sp.Pipeline(sp.Sobel((0, 1)))(np.uint8([[0, 1, 2, 3]])).numpy().tolist()
        [[[0, 8, 8, 0]]]
    """

    orders: Sequence[int] | PerImage
    window: int | PerImage = 3
    _: KW_ONLY
    dtype: Any = None

    _promises = _LIKE_OPENCV | SUMS

    def _checked(self) -> dict[str, object]:
        window = _odd("window", self.window, high=_MAX_OPENCV_WINDOW)
        orders = _per_axis("orders", self.orders, partial(integer, low=0))
        if not isinstance(orders, tuple) or not any(orders):
            raise PipelineError(
                "orders must have an order for each axis, and one above 0, as in (0, 1) for the "
                f"slope along a row, not {self.orders!r}"
            )
        if max(orders) >= max(window, 3):
            raise PipelineError(
                f"a derivative of order {max(orders)} needs a window longer than that, not {window}"
            )
        return {"orders": orders, "window": window, "dtype": _optional_dtype(self.dtype)}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        lengths, orders = _spread("window", self.window, spec), _spread("orders", self.orders, spec)
        term = Term(tuple(map(filters.sobel, lengths, orders)))
        return _filter_steps([term], self.dtype or spec.dtype)


@dataclass(frozen=True)
class SeparableFilter(_Filter):
    """Correlate with your own taps, in float32, innermost axis first.

    Args:
        taps: A list of taps for each spatial axis, outermost first. Each has an odd length, at
            most 255; ``[1]`` leaves an axis alone.
        dtype: The result's type; by default the input's. Ties round to even.

    Examples:
        >>> pipe = sp.Pipeline(sp.SeparableFilter([[1], [1, 1, 1]]))
        >>> pipe(np.uint8([[0, 0, 5, 0]])).numpy().tolist()
        [[[0, 5, 5, 10]]]
    """

    taps: Sequence[Sequence[float]] | PerImage
    _: KW_ONLY
    dtype: Any = None

    _promises = SUMS

    def _checked(self) -> dict[str, object]:
        axes = [_taps(each) for each in items(self.taps) or [self.taps]]
        if len(axes) > 3:
            raise PipelineError(f"taps has {len(axes)} lists, but there are at most 3 spatial axes")
        return {"taps": tuple(axes), "dtype": _optional_dtype(self.dtype)}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        return _filter_steps([Term(_spread("taps", self.taps, spec))], self.dtype or spec.dtype)


def _filter_steps(terms: Sequence[Term], dtype: str, ties_away: bool = False) -> list[Step]:
    stencil = Stencil(tuple(terms))
    if dtype == "float32":
        return [stencil]
    return [stencil, Round(dtype, ties_away and "int" in dtype)]


def _gaussian_length(like: str, sigma: float, dtype: str) -> int:
    if like == "dali":
        length = filters.dali_gaussian_length(sigma)
    else:
        length = filters.opencv_gaussian_length(sigma, dtype)
    if length > MAX_TAPS:
        raise PipelineError(
            f"sigma={sigma} needs a window of {length:,}, and the longest is {MAX_TAPS}",
            hint="give a window, or shrink the image first",
        )
    return length


def _check_axes(like: str, spec: ImageSpec) -> None:
    if like == "opencv" and spec.spatial_axes != "HW":
        raise PipelineError(
            f"OpenCV filters along H and W, and the axes are {spec.axes}", hint="use like='dali'"
        )


def _optional_dtype(dtype: object) -> str | None:
    return None if dtype is None else element_type(dtype)


def _odd(name: str, value: object, *, low: int = 1, high: int) -> int:
    length = integer(name, value, low=-(1 << 31))
    if length % 2 == 0 or not low <= length <= high:
        raise PipelineError(f"{name} must be odd and from {low} to {high}, not {length}")
    return length


def _not_negative(name: str, value: object) -> float:
    checked = number(name, value)
    if checked < 0:
        raise PipelineError(f"{name} cannot be negative, and is {checked}")
    return checked


def _taps(value: object) -> Taps:
    taps = items(value)
    if taps is None:
        raise PipelineError(
            f"taps must be a list for each axis, as in [[1, 2, 1], [-1, 0, 1]], not {value!r}"
        )
    _odd("the number of taps", len(taps), high=MAX_TAPS)
    return tuple(number("a tap", tap) for tap in taps)


def _per_axis(name: str, value: object, check: Callable[[str, object], object]) -> Any:
    """Validate one value for all spatial axes, or a sequence with one for each."""
    values = items(value)
    if values is None:
        return check(name, value)
    if not 1 <= len(values) <= 3:
        raise PipelineError(f"{name} has {len(values)} values, but there are 1 to 3 spatial axes")
    return tuple(check(name, each) for each in values)


def _optional(name: str, value: object, check: Callable[[str, object], object]) -> Any:
    return None if value is None else _per_axis(name, value, check)


def _check_counts(arguments: dict[str, Any]) -> None:
    counts = {name: len(value) for name, value in arguments.items() if isinstance(value, tuple)}
    if len(set(counts.values())) > 1:
        given = " and ".join(f"{name} has {count}" for name, count in counts.items())
        raise PipelineError(f"give one value for each spatial axis, but {given}")


def _spread(name: str, value: Any, spec: ImageSpec) -> tuple[Any, ...]:
    """Broadcast a value that `_per_axis` returned to one item for each spatial axis."""
    axes = spec.spatial_axes
    if not isinstance(value, tuple):
        return (value,) * len(axes)
    if len(value) != len(axes):
        raise PipelineError(
            f"{name} is for {len(value)} spatial axes, but the image has {len(axes)} ({axes})",
            hint="give a value for each, or name the array's axes with Image(array, axes=...)",
        )
    return value
