"""Ops that resample."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import cast

from samepix.arithmetic import color, flavours
from samepix.arithmetic.resize.libraries import RESIZE_FLAVOURS, RESIZERS
from samepix.arithmetic.resize.taps import Method
from samepix.arithmetic.sizes import aspect
from samepix.arithmetic.sizes.patches import FORMULAS, Wanted
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import maximum, minimum
from samepix.errors import PipelineError, brief, one_of
from samepix.ops import base
from samepix.ops.base import Op, PerChannel, choice, optional_integer, per_channel
from samepix.ops.crop_pad import fill_for, padded_to
from samepix.ops.steps import Mix, Reframe, Resample, Round, Step

# The v1 transforms filter a tensor as float32, and round the result to its type.
FLOAT_FILTERED = "torchvision-v1"


@dataclass(frozen=True)
class Resize(Op):
    """Resample, giving the bytes of the library named by ``like``.

    Args:
        size: ``(height, width)``, or an integer for a square. With None for one side, the
            aspect is kept.
        fit: Keep the aspect, and treat ``size`` as a frame to fit ``inside`` or to cover from
            ``outside``. ``nearest`` takes whichever of those has the scale nearer to 1.
        shorter: The length of the shorter side, keeping the aspect.
        longer: The length of the longer side; beside ``shorter``, a cap on it.
        pixels: The ``(least, most)`` area, keeping the aspect, as vision-language models have it.
        multiple_of: Then round each side to a multiple of this.
        only: ``shrink`` or ``enlarge``, to leave the other images at their size.
        rounding: Whose rule for the size: ``torchvision`` (the default), ``mmcv``,
            ``transformers``, ``dpt``, ``timm``,
            ``ultralytics``, ``paddleocr``, ``rapidocr`` or ``rapidocr-lite``; ``paddlex``, which
            also pads tiny images and caps large ones; or, for a line of text that keeps its
            aspect in a ``size``, ``paddleocr-line`` and ``paddlex-line``. With ``pixels``:
            ``qwen2-vl`` (the default there), ``qwen3-vl-video``, which counts all frames of a clip,
            or ``siglip2``, which always comes as near to the most as it can. With ``longer``:
            ``pixtral``, which only shrinks, or ``idefics3``.
        filter: Pillow has ``nearest``, ``box``, ``bilinear``, ``hamming``, ``bicubic`` and
            ``lanczos``. OpenCV has ``nearest``, ``nearest-exact``, ``bilinear``, ``bicubic`` and
            ``area``. torchvision has ``nearest``, ``nearest-exact``, ``bilinear``, ``bicubic``
            and ``lanczos``.
        like: Whose rule for the pixels: ``pillow``, ``opencv`` or ``torchvision``, with a version
            if it matters, as in ``pillow-11.3``; ``torchvision-v1``, which filters any type as
            float32; or ``rapidocr-lite``, for ``bilinear`` on uint8.
        antialias: On for Pillow and off for OpenCV. Only torchvision has both, and starts on.
        on_tensors: The ``(like, filter, antialias)`` for a torch tensor, which a torchvision
            transform resizes by another rule than a Pillow image.
    """

    size: int | tuple[int | None, int | None] | None = None
    _: KW_ONLY
    fit: str | None = None
    shorter: int | None = None
    longer: int | None = None
    pixels: tuple[int, int] | None = None
    multiple_of: int | None = None
    only: str | None = None
    rounding: str | None = None
    filter: str
    like: str
    antialias: bool | None = None
    on_tensors: tuple[str, str, bool] | None = None

    _row_arguments = ("size", "shorter", "longer")

    def _checked(self) -> dict[str, object]:
        by_formula = self.pixels is not None or self.rounding in list(FORMULAS)
        size = self._checked_formula() if by_formula else self._checked_size()
        method = checked_method(self.like, self.filter, self.antialias)
        return size | method | {"on_tensors": self._checked_on_tensors()}

    def _checked_on_tensors(self) -> tuple[object, ...] | None:
        if self.on_tensors is None:
            return None
        given = base.items(self.on_tensors)
        if given is None or len(given) != 3:
            raise PipelineError(
                f"on_tensors must be (like, filter, antialias), not {brief(self.on_tensors)}"
            )
        method = checked_method(*given)
        return method["like"], given[1], method["antialias"]

    def _method(self, spec: ImageSpec) -> Method:
        if self.on_tensors is not None and spec.provenance.container == "tensor":
            return Method(*self.on_tensors)
        return Method(self.like, self.filter, bool(self.antialias))

    def _checked_formula(self) -> dict[str, object]:
        rules = [name for name, formula in FORMULAS.items() if formula.needs == "pixels"]
        rounding = self.rounding or rules[0]
        if self.pixels is not None:
            choice("with pixels, rounding", rounding, rules)
        _, needs, takes = FORMULAS[rounding]
        for name in ("size", "fit", "shorter", "longer", "pixels", "multiple_of", "only"):
            if getattr(self, name) is None and name == needs:
                raise PipelineError(f"rounding={rounding!r} needs {needs}")
            if getattr(self, name) is not None and name not in (needs, *takes):
                raise PipelineError(
                    f"rounding={rounding!r} works from {needs}", hint=f"leave {name} out"
                )
        choice("only", self.only, (None, "shrink"))
        return {
            "rounding": rounding,
            "pixels": None if self.pixels is None else _bounds(self.pixels),
            "longer": optional_integer("longer", self.longer),
            "multiple_of": optional_integer("multiple_of", self.multiple_of),
        }

    def _checked_size(self) -> dict[str, object]:
        sides = tuple(optional_integer("size", side) for side in base.pair("size", self.size))
        lengths = {
            name: optional_integer(name, getattr(self, name))
            for name in ("shorter", "longer", "multiple_of")
        }
        if any(sides) and (self.shorter or self.longer):
            raise PipelineError(
                f"size={self.size!r} goes with neither shorter nor longer", hint="give one kind"
            )
        if not any(sides) and not any(lengths.values()):
            raise PipelineError("give a size, as in Resize(224, ...) or Resize(shorter=256, ...)")
        if self.shorter and self.longer and self.longer < self.shorter:
            raise PipelineError(f"longer={self.longer} must be at least shorter={self.shorter}")
        if choice("fit", self.fit, (None, *aspect.FITS)) and not all(sides):
            raise PipelineError(
                f"fit={self.fit!r} needs a frame", hint="give size a height and a width"
            )
        choice("only", self.only, (None, "shrink", "enlarge"))
        rules = (None, *aspect.SIZE_RULES, *aspect.LINE_WIDTHS, *FORMULAS)
        rounding = choice("rounding", self.rounding, rules) or "torchvision"
        others = self.multiple_of or self.only or self.fit
        if rounding in aspect.LINE_WIDTHS and (not all(sides) or others):
            raise PipelineError(f"rounding={rounding!r} takes size=(height, width) alone")
        return {"size": sides if any(sides) else None, "rounding": rounding, **lengths}

    def _by_formula(self, spec: ImageSpec) -> Size:
        wanted = Wanted(self.pixels or (0, 0), self.longer or 0, self.multiple_of or 1, spec.frames)
        size = FORMULAS[cast(str, self.rounding)].size(spec.size, wanted)
        return self._with_pixels(spec.size, size, "Pad the image first")

    def _with_pixels(self, source: Size, size: Size, advice: str) -> Size:
        if 0 in size:
            raise PipelineError(
                f"{self.rounding} rounds {source[0]}x{source[1]} to {size[0]}x{size[1]}, which "
                "has no pixels",
                hint=advice,
            )
        return size

    def _target(self, source: Size) -> Size:
        if self.rounding in aspect.LINE_WIDTHS:
            frame = cast(Size, self.size)
            return frame[0], aspect.LINE_WIDTHS[self.rounding](source, frame)
        rule = aspect.SIZE_RULES[cast(str, self.rounding)]
        height, width = cast(tuple[int | None, int | None], self.size or (None, None))
        if height and width:
            size = aspect.fit_frame(source, (height, width), self.fit, rule)
        elif height:
            size = height, aspect.scaled(source, source[0], height, rule)[1]
        elif width:
            size = aspect.scaled(source, source[1], width, rule)[0], width
        else:
            size = aspect.fit_sides(source, self.shorter, self.longer, rule)
        if self.only is not None:
            bound = minimum if self.only == "shrink" else maximum
            size = bound(size[0], source[0]), bound(size[1], source[1])
        if rule.longest and not self.size and maximum(*size) > rule.longest:
            size = aspect.scaled(size, maximum(*size), rule.longest, rule)
        step = self.multiple_of or 1
        size = rule.multiples(size[0] / step) * step, rule.multiples(size[1] / step) * step
        return self._with_pixels(source, size, "Pad the image first, or use rounding='paddleocr'")

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        method = self._method(spec)
        if self.rounding in FORMULAS:
            return resampling(spec, method, self._by_formula(spec))
        rule = aspect.SIZE_RULES.get(cast(str, self.rounding))
        if rule and rule.tiny and sum(spec.size) < 2 * rule.tiny:
            size = max(spec.height, rule.tiny), max(spec.width, rule.tiny)
            border = Reframe(padded_to(size, spec.size, "top-left"), fill_for(0.0, spec))
            return [border, *resampling(spec.sized(size), method, self._target(size))]
        return resampling(spec, method, self._target(spec.size))


@dataclass(frozen=True)
class Letterbox(Op):
    """Fit the image into a frame and centre it on a fill, as ultralytics does.

    Args:
        size: The frame, ``(height, width)`` or an integer for a square.
        fill: One value or one for each channel, in the units of the image at this step.
        stride: Keep only the padding that whole strides do not cover (ultralytics' ``auto``).
        only: ``shrink``, to leave an image that already fits at its size.
        like: Whose bilinear filter, as for `Resize`. ultralytics uses OpenCV's.
    """

    size: int | Size
    _: KW_ONLY
    fill: PerChannel = 114
    stride: int | None = None
    only: str | None = None
    like: str = "opencv"

    _row_arguments = ("size",)

    def _checked(self) -> dict[str, object]:
        return {
            "like": flavours.resolve(self.like, RESIZE_FLAVOURS),
            "size": base.size("size", self.size),
            "fill": per_channel("fill", self.fill),
            "stride": optional_integer("stride", self.stride),
            "only": choice("only", self.only, (None, "shrink")),
        }

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        frame = cast(Size, self.size)
        stays = self.only and spec.height <= frame[0] and spec.width <= frame[1]
        height, width = fitted = spec.size if stays else aspect.fit_within(spec.size, frame)
        if stride := self.stride:
            frame = height + (frame[0] - height) % stride, width + (frame[1] - width) % stride
        border = Reframe(padded_to(frame, fitted, "center"), fill_for(self.fill, spec))
        antialias = RESIZERS[flavours.library_of(self.like)].antialias[0]
        return [*resampling(spec, Method(self.like, "bilinear", antialias), fitted), border]


def _bounds(pixels: object) -> tuple[int, int]:
    given = base.items(pixels)
    if given is None or len(given) != 2:
        raise PipelineError(f"pixels must be (least, most), not {brief(pixels)}")
    least, most = base.integer("pixels", given[0] or 0, least=0), base.integer("pixels", given[1])
    if least > most:
        raise PipelineError(f"pixels must be (least, most), and {least:,} is over {most:,}")
    return least, most


def checked_method(like: str, filter: str, antialias: bool | None) -> dict[str, object]:
    if like == FLOAT_FILTERED:
        return checked_method("torchvision", filter, antialias) | {"like": like}
    like = flavours.resolve(like, RESIZE_FLAVOURS)
    library = flavours.library_of(like)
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
            method._replace(like=flavours.resolve("torchvision", RESIZE_FLAVOURS)), size
        )
        is_nearest = method.filter.startswith("nearest")
        is_direct = spec.dtype == "float32" or (is_nearest and spec.dtype != "int32")
        return [step] if is_direct else [Round("float32"), step, Round(spec.dtype)]
    if method.library == "pillow" and spec.provenance.mode in ("1", "P"):
        method = method._replace(filter="nearest")  # Pillow filters neither bits nor indices
    if RESIZERS[method.library].bytes_only and spec.dtype != "uint8":
        raise PipelineError(
            f"{method.like} resizes only uint8, and the image is {spec.dtype} here",
            hint="Cast('uint8') first, or use like='opencv'",
        )
    has_alpha = spec.format in ("rgba", "bgra") and spec.dtype == "uint8"
    if (
        has_alpha
        and method.library == "pillow"
        and method.filter != "nearest"
        and size != spec.size
    ):
        return [Mix(color.premultiply, 4), Resample(method, size), Mix(color.unpremultiply, 4)]
    return [Resample(method, size)]
