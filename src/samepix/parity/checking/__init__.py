"""`check`: reports whether two results agree, and if not, where and why they differ."""

from collections.abc import Sequence
from typing import Any

from samepix.core.device_traits import traits_of
from samepix.devices import available_devices, get_device
from samepix.errors import InputError
from samepix.models import Model, loaded_model_of
from samepix.parity.checking.expectations import expectation, is_arrays
from samepix.parity.checking.models import check_model
from samepix.parity.checking.pixels import PixelCheck
from samepix.parity.checking.samples import cases_of, needs_whole_batch, samples_of
from samepix.parity.checking.tolerances import UserTolerance
from samepix.parity.report import Report
from samepix.pipeline import Pipeline
from samepix.testing.evidence import checked_tolerance


def check(
    subject: Any,
    images: Any,
    *,
    devices: Sequence[str] | str | None = None,
    against: Any = None,
    atol: float | None = None,
    rtol: float | None = None,
    outliers: float = 0.0,
    regions: Any = None,
) -> Report:
    """Compare a pipeline or a model with its expected results, and explain any difference.

    A model is compared with its CPU result in four stages, which separate errors in the
    preprocessing, in the model and in the hand-off between them.

    Args:
        subject: A `Pipeline` or a `Model`.
        images: What you would call it with, or an iterator of images, as from `read_video`.
        devices: Where to run it. By default a pipeline runs on every available device, and a
            model on its own device.
        against: The preprocessing to compare with, which by default is the pipeline on
            `reference`: another `Pipeline`; the expected arrays; or a function that is given each
            image as you passed it, and its regions if there are any. For a model with several
            pipelines it is a dict of those by input name. It can also be another `Model`, whose
            outputs are compared in order.
        atol: The absolute tolerance of every stage. With neither this nor ``rtol``, each stage has
            its contract's tolerance; with one of them, the other is 0.
        rtol: The tolerance relative to each expected value.
        outliers: The fraction of each image's values that may differ by any finite amount.
        regions: As in a call.

    Examples:
        >>> sp.check(sp.load("imagenet"), "cat.jpg", devices="cpu").headline
        'Match, on 1 image.'
    """
    bounds = [0 if bound is None else bound for bound in (atol, rtol)]
    tolerance = checked_tolerance(bounds[0], bounds[1], outliers)
    asked = UserTolerance(tolerance, atol is not None or rtol is not None)
    names = None if devices is None else _device_names(devices)
    if isinstance(subject, Pipeline):
        return _check_pipeline(subject, images, regions, against, names, asked)
    if isinstance(subject, Model):
        return check_model(loaded_model_of(subject), images, regions, against, names, asked)
    raise InputError(f"check takes a Pipeline or a Model, not a {type(subject).__name__}")


def _device_names(devices: Any) -> list[str]:
    given = devices if isinstance(devices, list | tuple) else [devices]
    if not given:
        raise InputError("the list of devices is empty, so nothing would be compared")
    return list(dict.fromkeys(get_device(name).name for name in given))


def _check_pipeline(
    pipe: Pipeline,
    images: Any,
    regions: Any,
    against: Any,
    devices: list[str] | None,
    asked: UserTolerance,
) -> Report:
    if against is None and devices and all(traits_of(name).is_reference for name in devices):
        raise InputError(
            "reference would be compared with itself", hint="name another device, or against"
        )
    devices = devices or [name for name in available_devices() if not traits_of(name).is_reference]
    cases = cases_of(images, regions, pipe)
    cases = list(cases) if is_arrays(against) else cases
    other = expectation(against, pipe, lambda: next(samples_of(cases, images, whole=True)))
    pixels, count = PixelCheck(pipe, other, devices, asked), 0
    whole = any(needs_whole_batch(each) for each in (pipe, other.pipe) if each)
    for sample in samples_of(cases, images, whole):
        expected = other.results(sample)
        for device in devices:
            pixels.add(sample, sample.results(pipe, device), expected, device)
        count += len(sample.cases)
    findings, diagnosis = pixels.explain()
    stages = [each.stage() for each in pixels.comparisons.values()]
    return Report(stages, count, findings, diagnosis)
