"""torchvision's AutoAugment, RandAugment and TrivialAugmentWide. The magnitudes are its own."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from samepix.core.dtypes import INTEGER_RANGE
from samepix.core.geometry import Size
from samepix.dropin.torchvision import color, draws, geometry
from samepix.dropin.torchvision.sample import Sample
from samepix.dropin.torchvision.steps.moves import fill_of
from samepix.dropin.torchvision.steps.registry import V1, V2, handles

_AUTO_AUGMENT_BINS = 10
_ENHANCEMENTS: dict[str, tuple[Callable[..., None], str]] = {
    "Brightness": (color.adjust_brightness, "brightness_factor"),
    "Color": (color.adjust_saturation, "saturation_factor"),
    "Contrast": (color.adjust_contrast, "contrast_factor"),
    "Sharpness": (color.adjust_sharpness, "sharpness_factor"),
}
_WITHOUT_MAGNITUDE = {
    "AutoContrast": color.autocontrast,
    "Equalize": color.equalize,
    "Invert": color.invert,
}


class _Operation(NamedTuple):
    name: str
    magnitudes: list[float] | None
    is_signed: bool


@lru_cache(maxsize=256)
def _v1_space(step: Any, *arguments: Any) -> list[_Operation]:
    return [
        _Operation(name, magnitudes.tolist() if magnitudes.ndim else None, is_signed)
        for name, (magnitudes, is_signed) in step._augmentation_space(*arguments).items()
    ]


@lru_cache(maxsize=1024)
def _v2_magnitudes(function: Callable[..., Any], bins: int, size: Size) -> list[float] | None:
    magnitudes = function(bins, *size)
    return None if magnitudes is None else magnitudes.tolist()


def _v2_operation(step: Any, name: str, bins: int, size: Size) -> _Operation:
    function, is_signed = step._AUGMENTATION_SPACE[name]
    return _Operation(name, _v2_magnitudes(function, bins, size), is_signed)


def _drawn_operation(step: Any, sample: Sample, *v1_arguments: Any) -> _Operation:
    if not sample.api(step).is_v2:
        space = _v1_space(step, step.num_magnitude_bins, *v1_arguments)
        return space[draws.integer(len(space))]
    names = list(step._AUGMENTATION_SPACE)
    return _v2_operation(
        step, names[draws.integer(len(names))], step.num_magnitude_bins, sample.size
    )


def _draws_minus(step: Any, sample: Sample, operation: _Operation) -> bool:
    if not operation.is_signed:
        return False
    return draws.uniform() <= 0.5 if sample.api(step).is_v2 else draws.integer(2) == 1


def _takes(step: Any, sample: Sample) -> bool:
    """Return whether the sample has one image and no targets. If not, torchvision gets the step."""
    if len(sample.images) == 1 and not sample.targets:
        return True
    sample.pass_on(step, "it is given targets or several images")
    return False


@handles("RandAugment", V1, V2)
def rand_augment(step: Any, sample: Sample) -> None:
    for _ in range(step.num_ops if _takes(step, sample) else 0):
        operation = _drawn_operation(step, sample, sample.size)
        _apply(step, sample, operation, step.magnitude, _draws_minus(step, sample, operation))


@handles("TrivialAugmentWide", V1, V2)
def trivial_augment(step: Any, sample: Sample) -> None:
    if _takes(step, sample):
        operation = _drawn_operation(step, sample)
        level = draws.integer(step.num_magnitude_bins) if operation.magnitudes else 0
        _apply(step, sample, operation, level, _draws_minus(step, sample, operation))


@handles("AutoAugment", V1)
def v1_auto_augment(step: Any, sample: Sample) -> None:
    policy = step.policies[draws.integer(len(step.policies))]
    chances, signs = [draws.uniform(), draws.uniform()], [draws.integer(2), draws.integer(2)]
    space = {each.name: each for each in _v1_space(step, _AUTO_AUGMENT_BINS, sample.size)}
    for index, (name, probability, level) in enumerate(policy):
        if chances[index] <= draws.as_float32(probability):
            _apply(step, sample, space[name], level, space[name].is_signed and not signs[index])


@handles("AutoAugment", V2)
def v2_auto_augment(step: Any, sample: Sample) -> None:
    if not _takes(step, sample):
        return
    for name, probability, level in step._policies[draws.integer(len(step._policies))]:
        if draws.uniform() <= draws.as_float32(probability):
            operation = _v2_operation(step, name, _AUTO_AUGMENT_BINS, sample.size)
            _apply(step, sample, operation, level, _draws_minus(step, sample, operation))


def _apply(step: Any, sample: Sample, operation: _Operation, level: int, is_negative: bool) -> None:
    name = operation.name
    magnitude = float(operation.magnitudes[level]) if operation.magnitudes else 0.0
    magnitude = -magnitude if is_negative else magnitude
    if name in _ENHANCEMENTS:
        fused, argument = _ENHANCEMENTS[name]
        sample.apply(step, fused, **{argument: 1.0 + magnitude})
    elif name in _WITHOUT_MAGNITUDE:
        sample.apply(step, _WITHOUT_MAGNITUDE[name])
    elif name == "Posterize":
        sample.apply(step, color.posterize, bits=int(magnitude))
    elif name == "Solarize":  # v2's magnitude is a share of the largest value
        white = INTEGER_RANGE.get(sample.image.dtype, (0, 1))[1] if sample.api(step).is_v2 else 1
        sample.apply(step, color.solarize, threshold=white * magnitude)
    elif name != "Identity":
        _warp(step, sample, name, magnitude)


def _warp(step: Any, sample: Sample, name: str, magnitude: float) -> None:
    warping = {"interpolation": step.interpolation, "fill": fill_of(step, sample)}
    if name == "Rotate":
        sample.apply(step, geometry.rotate, angle=magnitude, **warping)
        return
    translate, shear, axis = [0, 0], [0.0, 0.0], "XY".index(name[-1])
    if name.startswith("Shear"):
        shear[axis], warping["center"] = math.degrees(math.atan(magnitude)), [0, 0]
    else:
        translate[axis] = int(magnitude)
    sample.apply(
        step, geometry.affine, angle=0.0, translate=translate, scale=1.0, shear=shear, **warping
    )
