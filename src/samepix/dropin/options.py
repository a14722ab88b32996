"""The validated keywords of `accelerate`."""

from typing import Any, NamedTuple

from samepix.dropin.allocation import checked_device
from samepix.ops.checks import choice

_FLOATS = ("float32", "float16", "bfloat16")


class Options(NamedTuple):
    device: str | None = None
    dtype: str | None = None
    strict: bool = False
    exact: bool = True
    orient: bool = False


def checked_options(device: Any, dtype: Any, strict: Any, exact: Any, orient: Any) -> Options:
    if dtype is not None:
        name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
        dtype = choice("dtype", name, _FLOATS)
    return Options(
        device=None if device is None else checked_device(device),
        dtype=dtype,
        strict=choice("strict", strict, (False, True)),
        exact=choice("exact", exact, (False, True)),
        orient=choice("orient", orient, (False, True)),
    )
