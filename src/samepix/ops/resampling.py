"""What the ops that resize share: the choice of a method, its steps and its contract."""

from dataclasses import replace

from samepix.arithmetic import color, versions
from samepix.arithmetic.resize.libraries import RESIZE_VERSIONS, RESIZERS
from samepix.arithmetic.resize.pillow import clips_between_passes
from samepix.arithmetic.resize.taps import Method
from samepix.core.device_traits import DeviceTraits
from samepix.core.dtypes import INTEGER_RANGE
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError, one_of
from samepix.ops.base import Op, Region
from samepix.ops.checks import choice
from samepix.ops.contracts import EXACT, FLOAT_SUMS, ONE, Bound, Contract, Promise
from samepix.ops.steps import Mix, Resample, Round, Step

# The v1 transforms filter a tensor as float32, and round the result to its type.
FLOAT_FILTERED = "torchvision-v1"
_NAMED = "the library named"
_LIBRARY_NAMES = {"pillow": "Pillow", "opencv": "OpenCV", "torchvision": "torchvision"}
# The types that a library cannot filter. They are tested against its result for a float32 copy.
_UNFILTERED = {"pillow": ("float16", "bfloat16"), "opencv": ("int32", "float16", "bfloat16")}
RESIZE_PROMISES = {
    "resize-pillow": Promise("uint8, `pillow`", _NAMED),
    "resize-opencv": Promise("uint8, `opencv` (bicubic: with IPP off)", _NAMED),
    "resize-opencv-ipp": Promise("uint8, `opencv` bicubic, IPP on as by default", _NAMED, ONE),
    "resize-torchvision": Promise("uint8, `torchvision`, and `torchvision-v1` otherwise", _NAMED),
    "resize-torchvision-v1": Promise(
        "uint8, `torchvision-v1` `bilinear` without `antialias`", _NAMED, ONE
    ),
    "resize-rapidocr-lite": Promise("uint8, `rapidocr-lite`", "RapidOCRLite's recipe"),
    "resize-nearest": Promise("other types, the nearest filters", _NAMED),
    "resize-torchvision-wide": Promise(
        "int16, int32 and floats, `torchvision`, except `bilinear` without `antialias`", _NAMED
    ),
    "resize-16-bit": Promise("other cases of uint16 and int16", _NAMED, ONE),
    "resize-clipped": Promise("uint16, `pillow` bicubic and lanczos", _NAMED, Bound(2)),
    "resize-int32": Promise("other cases of int32", _NAMED, Bound(1, 1e-5)),
    "resize-float32": Promise("other cases of float32", _NAMED, FLOAT_SUMS),
    # A sum near a tie may round to the neighbouring value, which differs by 2^-10 or 2^-7 of it.
    "resize-float16": Promise("other cases of float16", _NAMED, Bound(share=1e-3)),
    "resize-bfloat16": Promise("other cases of bfloat16", _NAMED, Bound(share=8e-3)),
}


class ResamplingOp(Op):
    """An op whose contract is that of a resize."""

    _promises = RESIZE_PROMISES

    def _method(self, spec: ImageSpec) -> Method:
        raise NotImplementedError

    def _contract(self, spec: ImageSpec, device: DeviceTraits, region: Region | None) -> Contract:
        method, dtype = self._method(spec), spec.dtype
        if method.like == "rapidocr-lite":  # its sums are floats, which WGSL may fuse
            return self._promised("resize-rapidocr-lite", EXACT if device.has_ieee_floats else ONE)
        on_device = ONE if dtype in INTEGER_RANGE else FLOAT_SUMS
        if device.has_ieee_floats or dtype == "uint8" or method.filter.startswith("nearest"):
            on_device = EXACT
        found = self._promised(_promise_key(method, dtype), on_device)
        return replace(found, against=_oracle(method, dtype))


def method_of(op: ResamplingOp, spec: ImageSpec) -> Method:
    """Return the library, filter and antialiasing with which the op resizes such an image."""
    return op._method(spec)


def _promise_key(method: Method, dtype: str) -> str:
    library = method.like.partition("-")[0]
    # torch has two kernels for plain bilinear of floats, and its choice depends on the threads.
    plain_bilinear = method.filter == "bilinear" and not method.antialias
    if dtype == "uint8":
        through_floats = method.like == FLOAT_FILTERED and plain_bilinear
        return "resize-torchvision-v1" if through_floats else f"resize-{library}"
    if method.filter.startswith("nearest"):
        return "resize-nearest"
    # torchvision truncates its float result to uint16, and samepix rounds it.
    if library == "torchvision" and not plain_bilinear and dtype != "uint16":
        return "resize-torchvision-wide"
    if library == "pillow" and clips_between_passes(method.filter, dtype):
        return "resize-clipped"
    return "resize-16-bit" if dtype in ("uint16", "int16") else f"resize-{dtype}"


def _oracle(method: Method, dtype: str) -> str:
    library, _, version = method.like.partition("-")
    name = f"{_LIBRARY_NAMES[library]} {version}"
    ipp_filters = ("bicubic",) if dtype == "uint8" else ("bilinear", "bicubic")
    if library == "opencv" and method.filter in ipp_filters:
        name += " without IPP"
    return f"{name} on a float32 copy" if dtype in _UNFILTERED.get(library, ()) else name


def checked_method(like: str, filter: str, antialias: bool | None) -> dict[str, object]:
    if like == FLOAT_FILTERED:
        return checked_method("torchvision", filter, antialias) | {"like": like}
    like = versions.resolve(like, RESIZE_VERSIONS)
    library = versions.library_of(like)
    resizer = RESIZERS[library]
    if not isinstance(filter, str) or filter not in resizer.filters:
        raise PipelineError(
            f"{library} has no filter {filter!r}", hint=f"use {one_of(resizer.filters)}"
        )
    antialias = choice("antialias", antialias, (None, False, True))
    if antialias is None or filter.startswith("nearest"):
        antialias = resizer.antialias[0]
    if antialias not in resizer.antialias:
        raise PipelineError(
            f"{library} has no antialias={antialias}",
            hint="leave it out, or use like='torchvision'",
        )
    if filter == "lanczos" and not antialias:
        raise PipelineError("torchvision's lanczos has no antialias=False", hint="leave it out")
    return {"like": like, "antialias": antialias}


def resampling(spec: ImageSpec, method: Method, size: Size) -> list[Step]:
    if method.like == FLOAT_FILTERED:
        step = Resample(
            method._replace(like=versions.resolve("torchvision", RESIZE_VERSIONS)), size
        )
        is_nearest = method.filter.startswith("nearest")
        is_direct = spec.dtype == "float32" or (is_nearest and spec.dtype != "int32")
        return [step] if is_direct else [Round("float32"), step, Round(spec.dtype)]
    if method.library == "pillow" and spec.provenance.mode in ("1", "P"):
        method = method._replace(filter="nearest")  # Pillow does not filter these modes
    if RESIZERS[method.library].bytes_only and spec.dtype != "uint8":
        raise PipelineError(
            f"{method.like} resizes only uint8, and the image is {spec.dtype} here",
            hint="Cast('uint8') first, or use like='opencv'",
        )
    has_alpha = spec.format in ("rgba", "bgra") and spec.dtype == "uint8"
    premultiplies = has_alpha and method.library == "pillow" and method.filter != "nearest"
    if premultiplies and size != spec.size:
        return [Mix(color.premultiply, 4), Resample(method, size), Mix(color.unpremultiply, 4)]
    return [Resample(method, size)]
