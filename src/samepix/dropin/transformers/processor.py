"""The accelerated class: a subclass of the original, with its name and a new `preprocess`.

transformers checks the class of an image processor when it builds or saves a processor, so a
wrapper would not work. Our state is in slots, because an instance's attributes are saved.
"""

import copy
import re
from collections.abc import Mapping
from functools import cache, wraps
from typing import Any, ClassVar

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.dropin.allocation import torch
from samepix.dropin.counting import UsageCounter, track
from samepix.dropin.options import Options
from samepix.dropin.transformers.runner import Runner, check_return_tensors
from samepix.errors import InputError, PipelineError, SamepixError, about
from samepix.importers.transformers.live import class_of, installed_release, is_pixels
from samepix.importers.transformers.quirks import Quirks


class AcceleratedProcessor:
    _original_class: ClassVar[Any]
    _options: Options
    _counter: UsageCounter
    _runner: Runner | None

    def _start(self, attributes: Mapping[str, Any], options: Options) -> None:
        vars(self).update(attributes)
        self._options, self._runner = options, None
        self._counter = track(self, type(self).__name__)

    def _preprocess_or_pass_on(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            result = self._preprocess_natively(*arguments, **keywords)
        except Exception as error:
            if self._options.strict:
                if isinstance(error, KeyError | TypeError | AttributeError):
                    raise InputError(f"an argument of the call is malformed: {error!r}") from error
                raise
            # Without its numbers, a reason is the same for every image, and is logged once.
            reason = re.sub(r"(?<=image )\d+|\d+x\d+", "N", str(error))
            known = isinstance(error, SamepixError)
            self._counter.count(reason if known else f"{type(error).__name__}: {reason}")
        else:
            self._counter.count()
            return result
        on_gpu = self._options.device is not None and traits_of(self._options.device).is_gpu
        check_return_tensors(keywords.get("return_tensors"), on_gpu, self._options.dtype)
        result = self._original_class.preprocess(self, *arguments, **keywords)
        device = (keywords.get("device") or self._options.device) if on_gpu else None
        return _converted(result, device, self._options.dtype)

    def _preprocess_natively(self, *arguments: Any, **keywords: Any) -> Any:
        names = class_of(self._original_class).parameters
        try:
            named = dict(zip(names, arguments, strict=False))
            if len(arguments) > len(names) or named.keys() & keywords.keys():
                raise PipelineError("it has more arguments than preprocess takes")
            named |= keywords
            return self._current_runner().run(named.pop(names[0], None), named)
        except PipelineError as error:
            raise about(error, type(self).__name__) from None

    def _current_runner(self) -> Runner:
        runner = self._runner
        if runner is None or not runner.is_for(vars(self)):
            runner = self._runner = Runner(self._original_class, vars(self), self._options)
        return runner

    def __repr__(self) -> str:
        text: str = self._original_class.__repr__(self)
        try:
            bound = self._current_runner().settings_for({}).pipeline(Quirks(), None).bound
        except SamepixError:  # the original will run
            bound = 0
        note = f"It resizes floats, so samepix's pixels are within {bound:g} of their range.\n"
        return text + note if bound else text

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        state = self._original_class, self._options.device, self._options.dtype, vars(self)
        return pickles.of_processor(*state, installed_release(), self._options.strict)


def _converted(value: Any, device: Any, dtype: str | None, key: str = "pixel_values") -> Any:
    """Return the original's result with its pixels in this type, and on this GPU if given."""
    if device is None and dtype is None:
        return value
    if isinstance(value, Mapping):
        return type(value)({key: _converted(x, device, dtype, key) for key, x in value.items()})  # type: ignore[call-arg]
    if "pixel" not in key:
        return value
    if isinstance(value, list | tuple):
        return type(value)(_converted(item, device, dtype, key) for item in value)
    dtype = dtype if is_pixels(key) else None
    if isinstance(value, np.ndarray):
        if device is None and dtype != "bfloat16":
            return value.astype(dtype or value.dtype, copy=False)
        value = torch().from_numpy(np.ascontiguousarray(value))
    return value.to(device=device, dtype=dtype and getattr(torch(), dtype))


@cache
def _class_for(original: Any) -> type:
    @wraps(original.preprocess)  # processors and servers read its signature
    def preprocess(self: AcceleratedProcessor, *arguments: Any, **keywords: Any) -> Any:
        return self._preprocess_or_pass_on(*arguments, **keywords)

    members = {
        "__doc__": original.__doc__,
        "__slots__": ("_options", "_counter", "_runner"),
        "_original_class": original,
        "preprocess": preprocess,
        # Class methods such as from_dict then build a plain processor, which has no state of ours.
        "__new__": lambda _, *arguments, **keywords: original(*arguments, **keywords),
    }
    return type(original.__name__, (AcceleratedProcessor, original), members)


def _instance(original: type, attributes: Mapping[str, Any], options: Options) -> Any:
    class_of(original)
    instance: Any = object.__new__(_class_for(original))
    instance._start(attributes, options)  # noqa: SLF001
    return instance


def accelerated_copy(processor: Any, options: Options) -> Any:
    """Return an accelerated copy of a processor, or raise if it differs with its own settings."""
    original = getattr(processor, "_original_class", processor.__class__)
    class_of(original)
    accelerated = _instance(original, copy.deepcopy(vars(processor)), options)
    try:
        accelerated._current_runner().verify()  # noqa: SLF001
    except PipelineError as error:
        raise about(error, f"{original.__name__} is refused") from None
    return accelerated


def _restored(
    original: type,
    device: str | None,
    dtype: str | None,
    attributes: dict[str, Any],
    release: str,
    strict: bool = False,
) -> Any:
    """Rebuild a pickled processor. Pickles of format 1 name this function.

    Its calls are probed again, so the release that it was pickled with does not matter.
    """
    return _instance(original, attributes, Options(device, dtype, strict))
