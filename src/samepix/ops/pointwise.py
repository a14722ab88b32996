"""Ops that leave every pixel where it is."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from samepix.arithmetic import color, versions
from samepix.arithmetic.normalization import NORMALIZATIONS, NORMALIZE_VERSIONS
from samepix.core.device_traits import DeviceTraits
from samepix.core.dtypes import INTEGER_RANGE
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS, ImageSpec, are_axes
from samepix.core.yuv import YUV_RULES, has_swscale_rule, yuv_rule
from samepix.errors import Hint, PipelineError
from samepix.ops.base import Category, Op, PerChannel, Region
from samepix.ops.checks import choice, element_type, number, per_channel, spread
from samepix.ops.contracts import COPIES, EXACT, FLOAT_SUMS, ONE, Contract, Promise
from samepix.ops.steps import ColorStep, Mix, Relabel, Rescale, Round, Select, Step

_CONVERT_VERSIONS = versions.unversioned(
    "opencv", "pillow", "mmdeploy", "torchvision", "torchvision-v1"
)
# These formulas have a float64 operation, which kernels reproduce only in a table of byte values.
FLOAT64_NORMALIZATIONS = ("numpy", "numpy-float64", "rapidocr", "opencv-4.10", "mmcv-opencv-4")


@dataclass(frozen=True)
class Convert(Op):
    """Convert to ``gray``, ``rgb``, ``bgr``, ``rgba`` or ``bgra``. Gray keeps a channel axis.

    The stored values of a 16-bit, 32-bit or float gray file or Pillow image become 8 bits here; see
    ``bits`` of `Pipeline`. Arrays keep their type.

    Args:
        to: The format of the result.
        source: The channel order of bare arrays; an input that knows its format keeps it. Under
            ``rgb`` or ``bgr``, a fourth channel is alpha. One channel is always gray.
        like: The library whose gray is used. ``opencv`` copies the Y of YUV, unless FFmpeg's
            arithmetic applies. ``mmdeploy`` (with OpenCV's weights) and ``pillow`` convert YUV
            through RGB. ``torchvision`` (v2) and ``torchvision-v1`` are Grayscale on a tensor, and
            take float32 as well as uint8.
        background: The colour to blend over when alpha is dropped: one value, or one for each
            channel of the result. Without it the colours are kept as they are.
        yuv: Whose arithmetic converts YUV: ``ffmpeg``, as PyAV, ``cv2.VideoCapture`` and torchcodec
            do, or ``opencv``, as ``cv2.cvtColor`` does, which is always limited-range BT.601.
            Unset, it is FFmpeg's for decoded frames. For raw buffers it is OpenCV's, or the
            standard's formula if the `Image` has a ``matrix`` or a ``range``.

    Examples:
        >>> sp.Pipeline(sp.Convert("gray"))("cat.jpg").shape
        (1, 300, 451, 1)
    """

    to: str
    _: KW_ONLY
    source: str | None = None
    like: str = "opencv"
    background: PerChannel | None = None
    yuv: str | None = None

    _category = Category.POINTWISE
    _promises: ClassVar = {
        "channels": Promise("channels reordered, added or dropped", "OpenCV"),
        "gray-opencv": Promise("to gray, `opencv` and `mmdeploy`", "OpenCV"),
        "gray-pillow": Promise("to gray, `pillow`", "Pillow"),
        "gray-torchvision": Promise(
            "to gray, `torchvision`: uint8, and float32 of magnitude 0 or 1e-20 to 1e30",
            "torchvision v2's Grayscale on a tensor",
        ),
        "gray-torchvision-v1": Promise(
            "to gray, `torchvision-v1`: likewise", "torchvision v1's Grayscale on a tensor"
        ),
        "blend": Promise("alpha over a `background`", "Pillow's alpha_composite"),
        "yuv-ffmpeg": Promise(
            'YUV of a decoded frame, or with `yuv="ffmpeg"`', "PyAV 18.1's rgb24"
        ),
        "yuv-opencv": Promise(
            '8-bit YUV buffers with no matrix or range, or with `yuv="opencv"`', "OpenCV"
        ),
        "yuv-standard": Promise("other YUV", "the standard's formula", ONE),
        "yuv-luma": Promise("8-bit YUV to gray, `opencv`", "OpenCV"),
        "yuv-luma-10-bit": Promise("10-bit YUV to gray, `opencv`", "Y / 4, rounded half up"),
    }

    def _checked(self) -> dict[str, object]:
        choice("to", self.to, RGB_FORMATS)
        if isinstance(self.source, str) and self.source in YUV_FORMATS:
            raise PipelineError(f"pass YUV as Image(array, {self.source!r}), and leave source out")
        choice("source", self.source, (None, *RGB_FORMATS))
        choice("yuv", self.yuv, (None, *YUV_RULES))
        like = versions.resolve(self.like, _CONVERT_VERSIONS)
        if self.background is None:
            return {"like": like}
        background = per_channel("background", self.background)
        if "A" in RGB_FORMATS[self.to]:
            raise PipelineError(f"{self.to} keeps its alpha, so leave background out")
        values = spread("background", background, len(RGB_FORMATS[self.to]))
        if not all(value.is_integer() and 0 <= value <= 255 for value in values):
            raise PipelineError(f"background must be whole numbers from 0 to 255, not {background}")
        return {"like": like, "background": background}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        if spec.format in YUV_FORMATS:
            steps = self._from_yuv(spec)
        else:
            reduction = depth_reduction(spec)
            dtype = "uint8" if reduction else spec.dtype
            steps = [*reduction, *self._from_channels(self._channels_of(spec), dtype)]
            if any(isinstance(step, Mix) and step.dtype != dtype for step in steps):
                raise PipelineError(
                    f"gray and alpha are computed on uint8, and the image is {spec.dtype} here",
                    hint="put Convert before Normalize and Cast, or Cast('uint8') first; only "
                    "gray with like='torchvision' takes float32 too",
                )
        axes = spec.axes if "C" in spec.axes else spec.axes + "C"
        return [*steps, Relabel(self.to, axes, spec.provenance._replace(mode=None, depth=None))]

    def _contract(self, spec: ImageSpec, device: DeviceTraits, region: Region | None) -> Contract:
        if spec.format in YUV_FORMATS:
            is_8_bit, rule = spec.dtype == "uint8", yuv_rule(spec, self.yuv)
            if rule == "ffmpeg":
                return self._promised("yuv-ffmpeg")
            if self.to == "gray" and self.like == "opencv":
                return self._promised("yuv-luma" if is_8_bit else "yuv-luma-10-bit")
            return self._promised("yuv-opencv" if is_8_bit and rule else "yuv-standard")
        channels = len(RGB_FORMATS[spec.format]) if spec.format else spec.channels
        if channels == 4 and self.background is not None:
            return self._promised("blend")
        if channels > 1 and self.to == "gray":
            return self._promised("gray-opencv" if self.like == "mmdeploy" else f"gray-{self.like}")
        return self._promised("channels")

    def _channels_of(self, spec: ImageSpec) -> str:
        if spec.format is not None:
            return RGB_FORMATS[spec.format]
        if spec.provenance.mode is not None:
            raise PipelineError(
                f"the image holds the stored values of Pillow's mode {spec.provenance.mode}, which "
                "are not colours",
                hint="pass image.convert('RGB')",
            )
        if spec.channels == 1:
            return "Y"
        if spec.channels not in (3, 4):
            raise PipelineError(
                f"an array with {spec.channels} channels has no colour format",
                hint="if its channels come first, pass Image(array, 'rgb', axes='CHW')",
            )
        if self.source is None:
            raise PipelineError(
                "a bare array does not say whether it is RGB or BGR",
                hint="give Convert source='rgb' or source='bgr' (as cv2.imread gives), or pass "
                "Image(array, 'bgr')",
            )
        channels = RGB_FORMATS[self.source]
        if not 3 <= len(channels) <= spec.channels:
            raise PipelineError(
                f"source is {self.source!r}, but the array has {spec.channels} channels",
                hint="correct source, or say what the array is with Image(array, format)",
            )
        return (channels + "A")[: spec.channels]

    def _from_yuv(self, spec: ImageSpec) -> list[ColorStep]:
        layout, rule = YUV_FORMATS[spec.format or ""], yuv_rule(spec, self.yuv)
        if rule == "ffmpeg":
            # Reading an input has FFmpeg itself convert what the rule does not cover.
            if not has_swscale_rule(spec.format or "", height=2):
                raise PipelineError(f"FFmpeg's arithmetic for {spec.format} needs FFmpeg itself")
            constants = color.swscale_constants(spec.matrix, spec.range)
            return [
                Mix(color.swscale_yuv_to_rgb, 3, constants),
                *self._from_channels("RGB", "uint8"),
            ]
        copies_luma = self.to == "gray" and self.like == "opencv"
        steps: list[ColorStep] = [Select((0,))] if copies_luma else []
        if layout.bits == 10:
            channels = 1 if copies_luma else 3
            steps.append(Mix(color.ten_bits, channels, (layout.unused_low_bits,), "uint16"))
            steps += [Mix(color.ten_bits_to_eight, 1)] if copies_luma else []
        if copies_luma:
            return steps
        matrix = None if rule == "opencv" else spec.matrix
        decode = Mix(color.yuv_to_rgb, 3, color.yuv_constants(layout, matrix, spec.range))
        return [*steps, decode, *self._from_channels("RGB", "uint8")]

    def _from_channels(self, have: str, dtype: str) -> list[ColorStep]:
        want = RGB_FORMATS[self.to]
        steps: list[ColorStep] = []

        def select(names: str) -> None:
            nonlocal have
            if names != have:
                steps.append(Select(tuple(0 if have == "Y" else have.index(n) for n in names)))
            have = names

        colors = "RGB" if want == "Y" else want[:3]
        if "A" in have and self.background is not None:
            select(colors + "A")
            behind = tuple(map(int, spread("background", self.background, 3)))
            steps.append(Mix(color.blend, 3, behind))
            have = colors
        if want == "Y" and have != "Y":
            select(colors)
            steps.append(self._gray(dtype))
        elif "A" in want and "A" not in have:
            select(colors)
            steps.append(Mix(color.add_alpha, 4))
        else:
            select(want)
        return steps

    def _gray(self, dtype: str) -> Mix:
        if not self.like.startswith("torchvision"):
            weights = color.GRAY_WEIGHTS["pillow" if self.like == "pillow" else "opencv"]
            return Mix(color.gray, 1, weights)
        floats = dtype == "float32"
        fused = color.torchvision_gray if floats else color.torchvision_byte_gray
        rule = fused if self.like == "torchvision" else color.torchvision_v1_gray
        return Mix(rule, 1, dtype="float32" if floats else "uint8", in_floats=True)


def depth_reduction(spec: ImageSpec) -> list[ColorStep]:
    """Return the steps that reduce a deep file's stored values to 8 bits, if it still has them."""
    depth = spec.provenance.depth
    if depth is None or depth.dtype != spec.dtype:
        return []
    if spec.dtype == "float32":
        return [Mix(color.whole_levels, spec.channels, in_floats=True)]
    low_bits = (depth.bits or 16) - 8 if spec.dtype == "uint16" else 0
    return [Mix(color.eight_bits, spec.channels, (low_bits,))]


@dataclass(frozen=True)
class Normalize(Op):
    """Compute ``(x / divisor - mean) / std`` as float32, rounding as the library ``like`` does.

    Args:
        mean: One value or one for each channel, in units of ``x / divisor`` for every ``like``.
        std: One value or one for each channel, in the same units.
        divisor: Unset, it is 255, and the values must come from 8-bit pixels. Give 1 if ``mean``
            and ``std`` are in the image's own units. Two rules depend on the image's type:
            ``"max"`` is the largest value of an integer type and 1 for floats, as in torchvision's
            ``ToDtype(scale=True)``; ``"bytes"`` is 255 for uint8 and otherwise 1, as in ToTensor.
        like: ``totensor`` (torchvision's ToTensor, timm, transformers on Pillow), ``torchvision``
            (v2's ToDtype, PaddleOCR 2), ``transformers`` (on torchvision), ``paddlex`` (PaddleOCR
            3), ``rapidocr``, ``opencv`` (blobFromImage; the version matters), ``mmcv`` (on OpenCV
            5.1, for colour images) or ``mmcv-opencv-4`` (on OpenCV 4 and 5.0, and on 5.1 for one
            channel). ``rapidocr-lite`` is one float32 product and one sum. ``numpy`` divides in
            float32 and continues in float64, and ``numpy-float64`` is all float64.

    Examples:
        >>> sp.Pipeline(sp.Normalize(0.5, 0.5))(np.uint8([[0, 255]])).numpy().tolist()
        [[[-1.0, 1.0]]]
    """

    mean: PerChannel = 0
    std: PerChannel = 1
    _: KW_ONLY
    divisor: float | str | None = None
    like: str = "totensor"

    _category = Category.ELEMENTWISE
    _promises: ClassVar = {
        "normalize-totensor": Promise("`totensor`", "torchvision's ToTensor and Normalize"),
        "normalize-torchvision": Promise("`torchvision`", "torchvision v2's ToDtype and Normalize"),
        "normalize-transformers": Promise("`transformers`", "transformers 5.27"),
        "normalize-numpy": Promise("`numpy`, `numpy-float64`", "NumPy on a float32 copy"),
        "normalize-paddlex": Promise("`paddlex`", "PaddleX 3.7's recipe"),
        "normalize-rapidocr": Promise("`rapidocr`", "RapidOCR 3.10's recipe"),
        "normalize-rapidocr-lite": Promise("`rapidocr-lite`", "RapidOCRLite's recipe"),
        "normalize-opencv": Promise("`opencv`, `opencv-4.10`", "OpenCV's blobFromImage"),
        "normalize-opencv-4.10-wide": Promise(
            "`opencv-4.10`, not uint8", "OpenCV's blobFromImage", FLOAT_SUMS
        ),
        "normalize-mmcv": Promise(
            "`mmcv`, colour images only", "mmcv 2.2's recipe for colour on OpenCV 5.1"
        ),
        "normalize-mmcv-opencv-4": Promise(
            "`mmcv-opencv-4`", "mmcv 2.2's recipe on OpenCV 4 and 5.0, and for gray on 5.1"
        ),
    }

    def _checked(self) -> dict[str, object]:
        mean, std = per_channel("mean", self.mean), per_channel("std", self.std)
        is_rule = self.divisor is None or isinstance(self.divisor, str)
        stated = (
            choice("divisor, if it is not a number,", self.divisor, (None, "max", "bytes"))
            if is_rule
            else number("divisor", self.divisor)
        )
        divisor = 255.0 if is_rule else stated
        if isinstance(mean, tuple) and isinstance(std, tuple) and len(mean) != len(std):
            raise PipelineError(
                f"mean has {len(mean)} values and std has {len(std)}",
                hint="give one for each channel",
            )
        if stated is None and ((np.abs(mean) > 1).any() or (np.abs(std) > 2).any()):
            raise PipelineError(
                f"mean={mean!r} and std={std!r} are in units of 0..255, but the image is divided "
                "by 255 first",
                hint="pass divisor=1, or divisor=255 if both really are in units of x / 255",
            )
        for name, value in (("std", std), ("divisor", divisor)):
            if (np.abs(value) < np.finfo(np.float32).tiny).any():
                raise PipelineError(
                    f"{name}={value!r} would divide by 0", hint="use 1 for no scaling"
                )
        like = versions.resolve(self.like, NORMALIZE_VERSIONS)
        with np.errstate(all="ignore"):
            affine = NORMALIZATIONS[like](np.array(mean), np.array(std), divisor)
        is_finite = all(np.isfinite(constant).all() for constant in affine)
        if not (is_finite and affine.std.all() and affine.scale.all()):
            raise PipelineError(
                f"mean={mean!r} and std={std!r} do not fit float32 with divisor={divisor!r}",
                hint="give them in units of x / divisor",
            )
        return {"mean": mean, "std": std, "divisor": stated, "like": like}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        mean, std = spread("mean", self.mean, spec.channels), spread("std", self.std, spec.channels)
        if self.divisor == "bytes" and spec.dtype != "uint8" and (self.mean, self.std) == (0, 1):
            return []  # ToTensor also keeps the type
        return [Rescale(self.like, mean, std, divisor_for(self, spec))]

    def _contract(self, spec: ImageSpec, device: DeviceTraits, region: Region | None) -> Contract:
        key = f"normalize-{self.like}"
        if self.like == "opencv-4.10" and spec.dtype != "uint8":
            key += "-wide"
        elif key not in self._promises:
            key = f"normalize-{self.like.partition('-')[0]}"
        in_float32 = device.has_ieee_floats and self.like not in FLOAT64_NORMALIZATIONS
        return self._promised(key, EXACT if in_float32 or spec.dtype == "uint8" else FLOAT_SUMS)


def divisor_for(op: Normalize, spec: ImageSpec) -> float:
    """Return the number by which the op first divides such an image."""
    if isinstance(op.divisor, float):
        return op.divisor
    if op.divisor == "max":
        return float(INTEGER_RANGE.get(spec.dtype, (0, 1))[1])
    if op.divisor == "bytes":
        return 255.0 if spec.dtype == "uint8" else 1.0
    if spec.dtype == "uint8" or spec.provenance.from_bytes:
        return 255.0
    raise PipelineError(
        f"the values are {spec.dtype} here and are not 8-bit pixels, so their scale is unknown",
        hint=Hint(
            "pass uint8 images, or state the scale: divisor=1 for floats in 0..1, "
            "divisor=255 for 0..255, divisor=65535 for 16 bits",
            command_line="state the step's divisor in a saved pipeline, or put a Convert first",
        ),
    )


@dataclass(frozen=True)
class Cast(Op):
    """Change the element type without rescaling: ties round to even, and integers saturate.

    Args:
        dtype: ``uint8``, ``uint16``, ``int16``, ``int32``, ``float16``, ``bfloat16`` or
            ``float32``, as a name or as NumPy's or torch's type.

    Examples:
        >>> sp.Pipeline(sp.Cast("uint8"))(np.float32([[-1, 2.5, 300]])).numpy().tolist()
        [[[0, 2, 255]]]
    """

    dtype: Any

    _category = Category.ELEMENTWISE
    _promises: ClassVar = {"cast": Promise("any type to any other", "torch")}

    def _checked(self) -> dict[str, object]:
        return {"dtype": element_type(self.dtype)}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        return [] if spec.dtype == self.dtype else [Round(self.dtype)]


@dataclass(frozen=True)
class Layout(Op):
    """Store each result's axes in this order, such as ``"CHW"``. The batch axis is always first.

    An image without a channel axis gains one, and ``"HW"`` drops a channel axis of length 1.

    Examples:
        >>> sp.Pipeline(sp.Layout("CHW"))("cat.jpg").shape
        (1, 3, 300, 451)
    """

    axes: str

    _category, _promises = Category.POINTWISE, COPIES

    def _checked(self) -> dict[str, object]:
        if not are_axes(self.axes):
            raise PipelineError(
                "axes must be a permutation of W, HW or DHW, optionally with F and C, such as "
                f"'CHW', not {self.axes!r}; the batch axis is always first and is not named"
            )
        return {}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        if "C" not in self.axes and spec.channels != 1:
            raise PipelineError(
                f"{self.axes!r} has no channel axis, but the image has {spec.channels} channels",
                hint="add C, or put Convert('gray') first",
            )
        if set(self.axes) - {"C"} != set(spec.axes) - {"C"}:
            raise PipelineError(
                f"{self.axes!r} is not a permutation of the image's axes {spec.axes!r}"
            )
        return [Relabel(spec.format, self.axes)]
