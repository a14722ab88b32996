"""The steps of torchvision that change colours, blur or erase."""

from collections.abc import Callable
from typing import Any

import torch

from samepix.dropin.torchvision import color, draws
from samepix.dropin.torchvision.sample import Sample
from samepix.dropin.torchvision.steps.registry import V1, V2, handles

# In the order in which their factors are drawn.
_JITTERS: dict[str, Callable[..., None]] = {
    "brightness": color.adjust_brightness,
    "contrast": color.adjust_contrast,
    "saturation": color.adjust_saturation,
    "hue": color.adjust_hue,
}
_JITTER_NAMES = tuple(_JITTERS)
# The steps that only draw whether they happen, with the name of their one setting.
_OPTIONAL: dict[str, tuple[Callable[..., None], str | None]] = {
    "RandomInvert": (color.invert, None),
    "RandomAutocontrast": (color.autocontrast, None),
    "RandomEqualize": (color.equalize, None),
    "RandomPosterize": (color.posterize, "bits"),
    "RandomSolarize": (color.solarize, "threshold"),
    "RandomAdjustSharpness": (color.adjust_sharpness, "sharpness_factor"),
}


def optional(step: Any, sample: Sample) -> None:
    fused, setting = _OPTIONAL[type(step).__name__]
    # These v1 steps compare in float64.
    if draws.happens(step.p) if sample.api(step).is_v2 else draws.uniform() < step.p:
        sample.apply(step, fused, **({setting: getattr(step, setting)} if setting else {}))


for _name in _OPTIONAL:
    handles(_name, V1, V2)(optional)


def _jitter(step: Any, sample: Sample, name: str, factors: dict[str, float]) -> None:
    if name in factors:
        sample.apply(step, _JITTERS[name], **{f"{name}_factor": factors[name]})


@handles("ColorJitter", V1, V2)
def color_jitter(step: Any, sample: Sample) -> None:
    order = draws.permutation(len(_JITTERS))
    factors = {name: draws.uniform(*span) for name in _JITTERS if (span := getattr(step, name))}
    for index in order:
        _jitter(step, sample, _JITTER_NAMES[index], factors)


def _has_one_channel_count(step: Any, sample: Sample) -> bool:
    """Return whether the images have as many channels. If not, torchvision gets the step."""
    if sample.is_bare or len({sample.leaves[index].channels for index in sample.images}) == 1:
        return True
    sample.pass_on(step, "the images differ in their channels")
    return False


@handles("RandomPhotometricDistort", V2)
def photometric_distort(step: Any, sample: Sample) -> None:
    if not _has_one_channel_count(step, sample):
        return
    factors = {
        name: draws.uniform(*getattr(step, name)) for name in _JITTERS if draws.happens(step.p)
    }
    order = _JITTER_NAMES if draws.happens(0.5) else ("brightness", "saturation", "hue", "contrast")
    channels = draws.permutation(sample.image.channels) if draws.happens(step.p) else None
    for name in order:
        _jitter(step, sample, name, factors)
    if channels is not None:
        sample.apply(step, color.permute_channels, permutation=channels)


@handles("RandomChannelPermutation", V2)
def permute_channels(step: Any, sample: Sample) -> None:
    if _has_one_channel_count(step, sample):
        sample.apply(
            step, color.permute_channels, permutation=draws.permutation(sample.image.channels)
        )


@handles("Grayscale", V1, V2)
def grayscale(step: Any, sample: Sample) -> None:
    sample.apply(step, color.rgb_to_grayscale, num_output_channels=step.num_output_channels)


@handles("RandomGrayscale", V1, V2)
def random_grayscale(step: Any, sample: Sample) -> None:
    if _has_one_channel_count(step, sample) and draws.happens(step.p):
        sample.apply(step, color.rgb_to_grayscale, num_output_channels=sample.image.channels)


@handles("GaussianBlur", V1, V2)
def gaussian_blur(step: Any, sample: Sample) -> None:
    sigma = draws.uniform(*step.sigma)
    sample.apply(step, color.gaussian_blur, kernel_size=step.kernel_size, sigma=[sigma, sigma])


@handles("RandomErasing", V1, V2)
def erasing(step: Any, sample: Sample) -> None:
    if not _has_one_channel_count(step, sample):
        return
    (channels, rows, columns), is_v2, value = sample.image.shape, sample.api(step).is_v2, step.value
    is_noise = value is None or isinstance(value, str)
    values = value if isinstance(value, list | tuple) else [value]
    if len(values) not in (1, channels) or (sample.image.is_pillow and not is_v2):
        sample.pass_on(step, "its value does not suit the image")
    elif draws.happens(step.p):
        log_ratio, heights, widths = draws.log_ratio(step), range(rows), range(columns)
        if sides := draws.rectangle_sides(rows * columns, step.scale, log_ratio, heights, widths):
            height, width = sides
            if is_noise:
                patch = torch.empty(channels, height, width).normal_()
            else:
                patch = torch.tensor([[[float(each)]] for each in values])
            top, left = draws.integer(rows - height + 1), draws.integer(columns - width + 1)
            sample.apply(step, color.erase, i=top, j=left, h=height, w=width, v=patch)
