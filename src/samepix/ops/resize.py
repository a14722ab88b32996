"""Ops that resize an image."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, cast

from samepix.arithmetic import versions
from samepix.arithmetic.resize.libraries import RESIZE_VERSIONS, RESIZERS
from samepix.arithmetic.resize.taps import Method
from samepix.arithmetic.sizes import aspect
from samepix.arithmetic.sizes.rules import SIZE_RULES, SizeRule, rules_with
from samepix.core.device_traits import DeviceTraits
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import maximum, minimum
from samepix.errors import PipelineError, brief
from samepix.ops import checks
from samepix.ops.base import Op, PerChannel, Region
from samepix.ops.checks import choice, optional_integer, per_channel
from samepix.ops.contracts import Contract, Promise
from samepix.ops.crop_pad import CenterCrop, Pad, fill_for, padded_to
from samepix.ops.resampling import RESIZE_PROMISES, ResamplingOp, checked_method, resampling
from samepix.ops.steps import Reframe, Step

SIZE_ARGUMENTS = ("size", "fit", "shorter", "longer", "pixels", "multiple_of", "only")


@dataclass(frozen=True)
class Resize(ResamplingOp):
    """Resize the image, giving the same bytes as the library named by ``like``.

    Args:
        size: ``(height, width)``, or an integer for a square. With None for one side, the
            aspect ratio is kept.
        fit: Keep the aspect ratio, and treat ``size`` as a box to fit ``inside`` or to cover from
            ``outside``. ``nearest`` takes whichever of those has the scale nearer to 1.
        shorter: The length of the shorter side, keeping the aspect ratio.
        longer: The length of the longer side; together with ``shorter``, a cap on it.
        pixels: The ``(minimum, maximum)`` area, keeping the aspect ratio.
        multiple_of: Then round each side to a multiple of this.
        only: ``shrink`` or ``enlarge``, to leave the other images at their size.
        rounding: The tool or model whose size rule is used, such as ``mmcv``, ``transformers``,
            ``timm``, ``ultralytics``, ``paddleocr``, ``siglip2`` or ``pixtral``; the manual lists
            them all. The default is ``torchvision``, or with ``pixels`` it is ``qwen2-vl``.
        filter: Pillow has ``nearest``, ``box``, ``bilinear``, ``hamming``, ``bicubic`` and
            ``lanczos``. OpenCV has ``nearest``, ``nearest-exact``, ``bilinear``, ``bicubic`` and
            ``area``. torchvision has ``nearest``, ``nearest-exact``, ``bilinear``, ``bicubic``
            and ``lanczos``.
        like: The library to reproduce: ``pillow``, ``opencv`` or ``torchvision``, with a version
            if it matters, as in ``pillow-11.3``; ``torchvision-v1``, which filters any type as
            float32; or ``rapidocr-lite``, for ``bilinear`` on uint8.
        antialias: On for Pillow and off for OpenCV. torchvision has both, and defaults to on.
        on_tensors: The ``(like, filter, antialias)`` for a torch tensor, which a torchvision
            transform resizes differently from a Pillow image.

    Examples:
        >>> sp.Pipeline(sp.Resize(shorter=200, filter="bicubic", like="pillow"))("cat.jpg").shape
        (1, 200, 300, 3)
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
        default = "torchvision" if self.pixels is None else "qwen2-vl"
        name = default if self.rounding is None else self.rounding
        if not (isinstance(name, str) and name in SIZE_RULES and _is_offered(SIZE_RULES[name])):
            choice("rounding", name, [key for key, rule in SIZE_RULES.items() if _is_offered(rule)])
        formula = SIZE_RULES[name].formula
        sizing = self._checked_formula(name, formula) if formula else self._checked_sides(name)
        method = checked_method(self.like, self.filter, self.antialias)
        return sizing | method | {"rounding": name, "on_tensors": self._checked_on_tensors()}

    def _checked_on_tensors(self) -> tuple[object, ...] | None:
        if self.on_tensors is None:
            return None
        given = checks.items(self.on_tensors)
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

    def _sizing(self) -> dict[str, Any]:
        return {name: x for name in SIZE_ARGUMENTS if (x := getattr(self, name)) is not None}

    def _checked_formula(self, name: str, formula: Any) -> dict[str, object]:
        given = self._sizing()
        checked = checks.rule_settings(f"rounding={name!r}", formula, given)
        low, high = checked.get("pixels", (0, 0))
        if low > high:
            raise PipelineError(f"pixels must be (minimum, maximum), and {low:,} is over {high:,}")
        return {key: checked[key] for key in given}

    def _checked_sides(self, rounding: str) -> dict[str, object]:
        if self.pixels is not None:
            raise PipelineError(f"rounding={rounding!r} does not use pixels", hint="use 'qwen2-vl'")
        sides = tuple(optional_integer("size", side) for side in checks.pair("size", self.size))
        lengths = {
            name: optional_integer(name, getattr(self, name))
            for name in ("shorter", "longer", "multiple_of")
        }
        if any(sides) and (self.shorter or self.longer):
            raise PipelineError(
                f"size={self.size!r} cannot be combined with shorter or longer", hint="give one"
            )
        if not any(sides) and not any(lengths.values()):
            raise PipelineError("give a size, as in Resize(224, ...) or Resize(shorter=256, ...)")
        if self.shorter and self.longer and self.longer < self.shorter:
            raise PipelineError(f"longer={self.longer} must be at least shorter={self.shorter}")
        if choice("fit", self.fit, (None, *aspect.FITS)) and not all(sides):
            raise PipelineError(
                f"fit={self.fit!r} needs a box", hint="give size a height and a width"
            )
        choice("only", self.only, (None, "shrink", "enlarge"))
        return {"size": sides if any(sides) else None, **lengths}

    def _rounded_size(self, source: Size, rule: aspect.Rounding) -> Size:
        height, width = cast(tuple[int | None, int | None], self.size or (None, None))
        if height and width:
            size = aspect.fit_box(source, (height, width), self.fit, rule)
        elif height:
            size = height, aspect.scaled(source, source[0], height, rule)[1]
        elif width:
            size = aspect.scaled(source, source[1], width, rule)[0], width
        else:
            size = aspect.fit_sides(source, self.shorter, self.longer, rule)
        if self.only is not None:
            bound = minimum if self.only == "shrink" else maximum
            size = bound(size[0], source[0]), bound(size[1], source[1])
        if rule.max_side and not self.size and maximum(*size) > rule.max_side:
            size = aspect.scaled(size, maximum(*size), rule.max_side, rule)
        step = self.multiple_of or 1
        size = rule.multiples(size[0] / step) * step, rule.multiples(size[1] / step) * step
        return _nonempty(self.rounding, source, size, ", or use rounding='paddleocr'")

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        name, method = cast(str, self.rounding), self._method(spec)
        if (rule := SIZE_RULES[name].rounding) is None:
            return resampling(spec, method, _by_formula(name, spec, self._sizing()))
        if rule.pad_to and sum(spec.size) < 2 * rule.pad_to:
            size = max(spec.height, rule.pad_to), max(spec.width, rule.pad_to)
            border = Reframe(padded_to(size, spec.size, "top-left"), fill_for(0.0, spec))
            return [border, *resampling(spec.sized(size), method, self._rounded_size(size, rule))]
        return resampling(spec, method, self._rounded_size(spec.size, rule))


def _is_offered(rule: SizeRule) -> bool:
    """Return whether the arguments of `Resize` can state the settings that the rule requires."""
    if rule.formula is None:
        return rule.rounding is not None
    settings = checks.settings_of(rule.formula).values()
    required = {each.name for each in settings if each.default is each.empty}
    return bool(required) and required.issubset(SIZE_ARGUMENTS)


def _by_formula(name: str, spec: ImageSpec, settings: dict[str, Any]) -> Size:
    formula = SIZE_RULES[name].formula
    assert formula is not None
    return _nonempty(name, spec.size, formula(spec, **settings))


def _nonempty(rule: str | None, source: Size, size: Size, alternative: str = "") -> Size:
    if 0 in size:
        raise PipelineError(
            f"{rule} rounds {source[0]}x{source[1]} to {size[0]}x{size[1]}, which has no pixels",
            hint=f"Pad the image first{alternative}",
        )
    return size


@dataclass(frozen=True)
class Letterbox(ResamplingOp):
    """Fit the image into a box and centre it on a fill colour, as ultralytics does.

    Args:
        size: The box, ``(height, width)`` or an integer for a square.
        fill: One value or one for each channel, in the units of the image at this step.
        stride: Keep only the padding that whole strides do not cover (ultralytics' ``auto``).
        only: ``shrink``, to leave an image that already fits at its size.
        like: The library whose bilinear filter is used, as for `Resize`. ultralytics uses OpenCV's.

    Examples:
        >>> sp.Pipeline(sp.Letterbox(640, stride=32))("cat.jpg").shape
        (1, 448, 640, 3)
    """

    size: int | Size
    _: KW_ONLY
    fill: PerChannel = 114
    stride: int | None = None
    only: str | None = None
    like: str = "opencv"

    _row_arguments = ("size",)
    _promises: ClassVar = RESIZE_PROMISES | {
        "letterbox": Promise("uint8, `opencv`", "ultralytics 8.4's recipe")
    }

    def _checked(self) -> dict[str, object]:
        return {
            "like": versions.resolve(self.like, RESIZE_VERSIONS),
            "size": checks.size("size", self.size),
            "fill": per_channel("fill", self.fill),
            "stride": optional_integer("stride", self.stride),
            "only": choice("only", self.only, (None, "shrink")),
        }

    def _method(self, spec: ImageSpec) -> Method:
        return Method(self.like, "bilinear", RESIZERS[versions.library_of(self.like)].antialias[0])

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        box, (height, width) = cast(Size, self.size), spec.size
        if not (self.only and height <= box[0] and width <= box[1]):
            rule = cast(aspect.Rounding, SIZE_RULES["ultralytics"].rounding)
            height, width = map(math.trunc, aspect.fit_box(spec.size, box, "inside", rule))
        if stride := self.stride:
            box = height + (box[0] - height) % stride, width + (box[1] - width) % stride
        border = Reframe(padded_to(box, (height, width), "center"), fill_for(self.fill, spec))
        return [*resampling(spec, self._method(spec), (height, width)), border]

    def _contract(self, spec: ImageSpec, device: DeviceTraits, region: Region | None) -> Contract:
        if spec.dtype == "uint8" and self.like.startswith("opencv"):
            return self._promised("letterbox")
        return super()._contract(spec, device, region)


@dataclass(frozen=True)
class WithSizeRule(Op):
    """Run an op with the size that a formula gives for each image.

    `load` writes it where the op's own arguments cannot state a model's rule.

    Args:
        inner: A `Resize`, `Pad` or `CenterCrop`, whose ``size`` is replaced.
        rule: The name of a formula in `SIZE_RULES`.
        settings: The formula's keyword arguments.
    """

    inner: Resize | Pad | CenterCrop
    rule: str
    settings: Any = ()

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"settings": dict(self.settings)}

    def _checked(self) -> dict[str, object]:
        inner = self.inner
        is_sized = isinstance(inner, Resize | Pad | CenterCrop) and inner.size
        if not is_sized or inner._each or getattr(inner, "to_largest", False):
            raise PipelineError("inner must be a Resize, Pad or CenterCrop with one fixed size")
        try:
            given = dict(self.settings)
        except (TypeError, ValueError):
            raise PipelineError(f"settings must be a dict, not {brief(self.settings)}") from None
        formula: Any = SIZE_RULES[choice("rule", self.rule, rules_with("formula"))].formula
        settings = checks.rule_settings(self.rule, formula, given)
        return {"settings": tuple(settings.items())}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        size = _by_formula(self.rule, spec, dict(self.settings))
        return self.inner._unchecked(size=size)._steps(spec)

    def _contract(self, spec: ImageSpec, device: DeviceTraits, region: Region | None) -> Contract:
        return self.inner._contract(spec, device, region)


def formula_of(op: Op) -> str | None:
    """Return the name of the size formula that the op follows, if it follows one."""
    if isinstance(op, Resize) and SIZE_RULES[cast(str, op.rounding)].formula:
        return op.rounding
    return op.rule if isinstance(op, WithSizeRule) else None
