"""What each op promises: how near `reference` is to a library, and each device to `reference`.

The tests take their tolerances from here, and the table in the docs is written from here.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.resize.pillow import clips_between_passes
from samepix.core.device_traits import DeviceTraits, traits_of
from samepix.core.dtypes import INTEGER_RANGE, Array
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS, ImageSpec
from samepix.ops.base import Op, Region
from samepix.ops.crop_pad import CenterCrop, Crop, Flip, Pad, Rotate90
from samepix.ops.filters import GaussianBlur, Laplacian, SeparableFilter, Sobel
from samepix.ops.per_image import PerImage
from samepix.ops.pointwise import Cast, Convert, Layout, Normalize
from samepix.ops.read_as import ReadAs
from samepix.ops.regions import CropBoxes
from samepix.ops.resize import FLOAT_FILTERED, Letterbox, Resize
from samepix.ops.tiling import Patchify, Tile
from samepix.ops.warp import Rectify, Warp

# Their formulas have a float64 step, which kernels have only in the table of a byte's values.
FLOAT64_NORMALIZATIONS = ("numpy", "numpy-float64", "rapidocr", "opencv-4.10", "mmcv-opencv-4")
Filter = Laplacian | GaussianBlur | Sobel | SeparableFilter
Resizing = Resize | Letterbox | Tile


@dataclass(frozen=True)
class Bound:
    """How far a value may be from the expected one: whole units, plus a share of the range."""

    units: int = 0
    share: float = 0.0
    outliers: float = 0.0  # the share of the values that may be any distance away

    @property
    def exact(self) -> bool:
        return not (self.units or self.share or self.outliers)

    def tolerance(self, *values: Array) -> float:
        """The largest difference allowed. The range spans zero and the finite ``values``."""
        if not self.share:
            return self.units
        flat = np.concatenate([np.zeros(1), *[np.ravel(array) for array in values]])
        return self.units + self.share * float(np.ptp(flat[np.isfinite(flat)]))

    def __str__(self) -> str:
        share = f"{self.share:.0e}".replace("e-0", "e-") + " of the range"
        terms = [str(self.units)] * bool(self.units) + [share] * bool(self.share)
        near = f"within {' plus '.join(terms)}" if terms else "exact"
        return f"{near} in {1 - self.outliers:.1%} of values" if self.outliers else near


EXACT, ONE, FLOAT_SUMS = Bound(), Bound(units=1), Bound(share=1e-5)
NAMED = "the library named"
_IN_FLOAT64 = "the same sums in float64"
_SUMMING = "Filters, Warp, Rectify"


class Promise(NamedTuple):
    """One promise of the reference device."""

    op: str
    case: str
    against: str
    bound: Bound = EXACT


ROWS = {
    "resize-pillow": Promise("Resize, Tile", "uint8, `pillow`", NAMED),
    "resize-opencv": Promise("Resize, Tile", "uint8, `opencv` (bicubic: with IPP off)", NAMED),
    "resize-opencv-ipp": Promise(
        "Resize, Tile", "uint8, `opencv` bicubic, IPP on as by default", NAMED, ONE
    ),
    "resize-torchvision": Promise(
        "Resize, Tile", "uint8, `torchvision`, and other cases of `torchvision-v1`", NAMED
    ),
    "resize-torchvision-v1": Promise(
        "Resize, Tile", "uint8, `torchvision-v1` `bilinear` without `antialias`", NAMED, ONE
    ),
    "resize-rapidocr-lite": Promise(
        "Resize, Tile", "uint8, `rapidocr-lite`", "RapidOCRLite's recipe"
    ),
    "resize-nearest": Promise("Resize, Tile", "other types, the nearest filters", NAMED),
    "resize-torchvision-wide": Promise(
        "Resize, Tile",
        "int16, int32 and floats, `torchvision`, except `bilinear` without `antialias`",
        NAMED,
    ),
    "resize-16-bit": Promise("Resize, Tile", "other cases of uint16 and int16", NAMED, ONE),
    "resize-clipped": Promise(
        "Resize, Tile", "uint16, `pillow` bicubic and lanczos", NAMED, Bound(2)
    ),
    "resize-int32": Promise("Resize, Tile", "other cases of int32", NAMED, Bound(1, 1e-5)),
    "resize-float32": Promise("Resize, Tile", "other cases of float32", NAMED, FLOAT_SUMS),
    # A sum near a tie may round to the neighbouring value, 2^-10 or 2^-7 of it away.
    "resize-float16": Promise("Resize, Tile", "other cases of float16", NAMED, Bound(share=1e-3)),
    "resize-bfloat16": Promise("Resize, Tile", "other cases of bfloat16", NAMED, Bound(share=8e-3)),
    "letterbox": Promise(
        "Letterbox", "uint8, `opencv`; else as Resize", "ultralytics 8.4's recipe"
    ),
    "crop-torchvision": Promise("CenterCrop", "`torchvision`", "torchvision 0.29"),
    "crop-transformers": Promise("CenterCrop", "`transformers`", "transformers 5.27"),
    "crop-transformers-pillow": Promise(
        "CenterCrop", "`transformers-pillow`", "transformers 5.27 on Pillow"
    ),
    "crop-mmcv": Promise("CenterCrop", "`mmcv`", "mmcv 2.2's recipe"),
    "move": Promise(
        "Crop, CropBoxes, Pad, Flip, Rotate90, Layout, Patchify, ReadAs", "any type", "NumPy"
    ),
    "channels": Promise("Convert", "channels reordered, added or dropped", "OpenCV"),
    "gray-opencv": Promise("Convert", "to gray, `opencv` and `mmdeploy`", "OpenCV"),
    "gray-pillow": Promise("Convert", "to gray, `pillow`", "Pillow"),
    "gray-torchvision": Promise(
        "Convert",
        "to gray, `torchvision`: uint8, and float32 of magnitude 0 or 1e-20 to 1e30",
        "torchvision v2's Grayscale on a tensor",
    ),
    "gray-torchvision-v1": Promise(
        "Convert", "to gray, `torchvision-v1`: likewise", "torchvision v1's Grayscale on a tensor"
    ),
    "blend": Promise("Convert", "alpha over a `background`", "Pillow's alpha_composite"),
    "yuv-opencv": Promise("Convert", "8-bit YUV with no matrix or range", "OpenCV"),
    "yuv-standard": Promise("Convert", "other YUV", "the standard's formula", ONE),
    "yuv-luma": Promise("Convert", "8-bit YUV to gray, `opencv`", "OpenCV"),
    "yuv-luma-10-bit": Promise("Convert", "10-bit YUV to gray, `opencv`", "Y / 4, rounded half up"),
    "normalize-totensor": Promise(
        "Normalize", "`totensor`", "torchvision's ToTensor and Normalize"
    ),
    "normalize-torchvision": Promise(
        "Normalize", "`torchvision`", "torchvision v2's ToDtype and Normalize"
    ),
    "normalize-transformers": Promise("Normalize", "`transformers`", "transformers 5.27"),
    "normalize-numpy": Promise("Normalize", "`numpy`, `numpy-float64`", "NumPy on a float32 copy"),
    "normalize-paddlex": Promise("Normalize", "`paddlex`", "PaddleX 3.7's recipe"),
    "normalize-rapidocr": Promise("Normalize", "`rapidocr`", "RapidOCR 3.10's recipe"),
    "normalize-rapidocr-lite": Promise("Normalize", "`rapidocr-lite`", "RapidOCRLite's recipe"),
    "normalize-opencv": Promise("Normalize", "`opencv`, `opencv-4.10`", "OpenCV's blobFromImage"),
    "normalize-opencv-4.10-wide": Promise(
        "Normalize", "`opencv-4.10`, not uint8", "OpenCV's blobFromImage", FLOAT_SUMS
    ),
    "normalize-mmcv": Promise(
        "Normalize", "`mmcv`, colour images only", "mmcv 2.2's recipe for colour on OpenCV 5.1"
    ),
    "normalize-mmcv-opencv-4": Promise(
        "Normalize", "`mmcv-opencv-4`", "mmcv 2.2's recipe on OpenCV 4 and 5.0, and for gray on 5.1"
    ),
    "cast": Promise("Cast", "any type to any other", "torch"),
    "filter-dali": Promise("Laplacian, GaussianBlur", "`dali`", "DALI 2.4's CPU operator"),
    "filter-opencv": Promise("Laplacian, GaussianBlur, Sobel", "uint8 images, `opencv`", "OpenCV"),
    "warp-opencv-4": Promise("Warp, Rectify", "`opencv-4`: uint8, or nearest", "OpenCV 4"),
    "warp-opencv-5": Promise("Warp, Rectify", "`opencv`: uint8, except nearest", "OpenCV 5", ONE),
    "warp-nearest": Promise(
        "Warp, Rectify", "`opencv`: nearest", "the nearest pixel, ties to even"
    ),
    "sums-integer": Promise(_SUMMING, "other cases, to an integer", _IN_FLOAT64, Bound(1, 1e-5)),
    "sums-float32": Promise(_SUMMING, "other cases, to float32", _IN_FLOAT64, FLOAT_SUMS),
    "sums-float16": Promise(_SUMMING, "other cases, to float16", _IN_FLOAT64, Bound(share=1e-3)),
    "sums-bfloat16": Promise(_SUMMING, "other cases, to bfloat16", _IN_FLOAT64, Bound(share=8e-3)),
}
_LIBRARY_NAMES = {"pillow": "Pillow", "opencv": "OpenCV", "torchvision": "torchvision"}
# The types that a library cannot filter. They are held against its result for a float32 copy.
UNFILTERED = {"pillow": ("float16", "bfloat16"), "opencv": ("int32", "float16", "bfloat16")}


@dataclass(frozen=True)
class Contract:
    """The promise for one op, on one kind of image and one device."""

    row: str  # its key in `ROWS`
    against: str
    reference: Bound  # of the reference device against that
    device: Bound  # of this device against the reference device

    def __str__(self) -> str:
        promise = f"{self.reference} {'against' if self.reference.exact else 'of'} {self.against}"
        if self.device.exact:
            return promise
        link = "against" if self.device.outliers else "of"
        return f"{self.device} {link} reference, which is {promise}"


def contract(op: Op, spec: ImageSpec, device: str, region: Region | None = None) -> Contract:
    """The promise for ``op`` when an image of this form enters it on the named device.

    Without a ``region``, it is the promise for any that the op takes.
    """
    if isinstance(op, Warp) and op.matrix is None and region is not None and len(region) == 6:
        op = replace(op, matrix=((1, 0, 0), (0, 1, 0)))  # all affine matrices have one contract
    if isinstance(op, Resize):
        like, filter, antialias = op._method(spec)
        op = replace(op, like=like, filter=filter, antialias=antialias)
    key = _row_key(op, spec)
    against = ROWS[key].against
    if against == NAMED:
        assert isinstance(op, Resizing)
        against = _resizer_name(op, spec.dtype)
    return Contract(key, against, ROWS[key].bound, _device_bound(op, spec, device))


def _row_key(op: Op, spec: ImageSpec) -> str:
    match op:
        case Resize() | Letterbox() | Tile() if op.like == "rapidocr-lite":
            return "resize-rapidocr-lite"
        case Letterbox() if spec.dtype == "uint8" and op.like.startswith("opencv"):
            return "letterbox"
        case Resize() | Letterbox() | Tile():
            return _resize_key(op, spec.dtype)
        case Convert():
            return _yuv_key(op, spec) if spec.format in YUV_FORMATS else _convert_key(op, spec)
        case Normalize(like="opencv-4.10") if spec.dtype != "uint8":
            return "normalize-opencv-4.10-wide"
        case Normalize(like="mmcv-opencv-4" | "rapidocr-lite"):
            return f"normalize-{op.like}"
        case Normalize():
            return f"normalize-{op.like.partition('-')[0]}"
        case CenterCrop():
            return f"crop-{op.like}"
        case Cast():
            return "cast"
        case ReadAs() | Crop() | CropBoxes() | Pad() | Flip() | Rotate90() | Layout() | Patchify():
            return "move"
        case Laplacian() | GaussianBlur() | Sobel() | SeparableFilter():
            return _filter_key(op, spec)
        case Warp() | Rectify():
            return _warp_key(op, spec)
    raise AssertionError(f"{type(op).__name__} has no contract")


def _result_type(op: Op, spec: ImageSpec) -> str:
    return getattr(op, "dtype", None) or spec.dtype


def _sums_key(dtype: str) -> str:
    return "sums-integer" if dtype in INTEGER_RANGE else f"sums-{dtype}"


def _filter_key(op: Filter, spec: ImageSpec) -> str:
    if isinstance(op, Laplacian | GaussianBlur) and op.like == "dali":
        return "filter-dali"
    if not isinstance(op, SeparableFilter) and (spec.dtype, spec.spatial_axes) == ("uint8", "HW"):
        return "filter-opencv"
    return _sums_key(_result_type(op, spec))


def _warp_key(op: Warp | Rectify, spec: ImageSpec) -> str:
    if op.filter == "nearest":
        return "warp-opencv-4" if op.like == "opencv-4" else "warp-nearest"
    return f"warp-{op.like}" if spec.dtype == "uint8" else _sums_key(spec.dtype)


def _filter(op: Resizing) -> str:
    return "bilinear" if isinstance(op, Letterbox) else op.filter


def _resize_key(op: Resizing, dtype: str) -> str:
    library, filter = op.like.partition("-")[0], _filter(op)
    # torch has two kernels for plain bilinear of floats, and chooses by the number of threads too.
    plain_bilinear = not isinstance(op, Letterbox) and filter == "bilinear" and not op.antialias
    if dtype == "uint8":
        through_floats = op.like == FLOAT_FILTERED and plain_bilinear
        return "resize-torchvision-v1" if through_floats else f"resize-{library}"
    if filter.startswith("nearest"):
        return "resize-nearest"
    # torchvision truncates its float result to uint16, and samepix rounds it.
    if library == "torchvision" and not plain_bilinear and dtype != "uint16":
        return "resize-torchvision-wide"
    if library == "pillow" and clips_between_passes(filter, dtype):
        return "resize-clipped"
    return "resize-16-bit" if dtype in ("uint16", "int16") else f"resize-{dtype}"


def _resizer_name(op: Resizing, dtype: str) -> str:
    library, _, version = op.like.partition("-")
    name = f"{_LIBRARY_NAMES[library]} {version}"
    ipp_filters = ("bicubic",) if dtype == "uint8" else ("bilinear", "bicubic")
    if library == "opencv" and _filter(op) in ipp_filters:
        name += " without IPP"
    return f"{name} on a float32 copy" if dtype in UNFILTERED.get(library, ()) else name


def _yuv_key(op: Convert, spec: ImageSpec) -> str:
    if op.to == "gray" and op.like == "opencv":
        return "yuv-luma" if spec.dtype == "uint8" else "yuv-luma-10-bit"
    return "yuv-opencv" if spec.dtype == "uint8" and spec.matrix is None else "yuv-standard"


def _convert_key(op: Convert, spec: ImageSpec) -> str:
    channels = len(RGB_FORMATS[spec.format]) if spec.format else spec.channels
    if channels == 4 and op.background is not None:
        return "blend"
    if channels > 1 and op.to == "gray":
        return "gray-opencv" if op.like == "mmdeploy" else f"gray-{op.like}"
    return "channels"


def _device_bound(op: Op, spec: ImageSpec, device: str) -> Bound:
    traits = traits_of(device)
    inexact = not traits.has_ieee_floats
    if isinstance(op, Filter | Warp | Rectify):
        return _sums_bound(op, spec, traits)
    if inexact and isinstance(op, Resizing) and op.like == "rapidocr-lite":
        return ONE  # its sums are floats, which WGSL may fuse
    if traits.is_reference or spec.dtype == "uint8":
        return EXACT
    if isinstance(op, Normalize) and (op.like in FLOAT64_NORMALIZATIONS or inexact):
        return FLOAT_SUMS
    if isinstance(op, Resizing) and inexact and "nearest" not in _filter(op):
        return ONE if spec.dtype in INTEGER_RANGE else FLOAT_SUMS
    return EXACT


def _sums_bound(op: Filter | Warp | Rectify, spec: ImageSpec, traits: DeviceTraits) -> Bound:
    if traits.has_ieee_floats and traits.has_float64:
        return EXACT
    dtype = _result_type(op, spec)
    rounded = ONE if dtype in INTEGER_RANGE else ROWS[_sums_key(dtype)].bound
    sums = rounded if spec.dtype == "float32" else EXACT
    if traits.has_float64 or not (isinstance(op, Warp | Rectify) and _has_perspective(op)):
        return sums
    # Without float64, a position near a tie may round the other way, and take other pixels.
    if op.like == "opencv-4" or op.filter == "nearest":
        return replace(sums, outliers=0.001)
    return rounded


def _has_perspective(op: Warp | Rectify) -> bool:
    if isinstance(op, Rectify) or op.matrix is None:
        return True
    matrices = op.matrix.values if isinstance(op.matrix, PerImage) else [op.matrix]
    return any(len(matrix) == 3 for matrix in matrices)
