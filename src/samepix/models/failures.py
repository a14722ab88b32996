"""The engines' errors, each classified as an error of the input or of the engine itself.

Batch jobs skip a row that raises `InputError`, so that class needs evidence. The engines raise the
same types for a wrong shape as for exhausted memory, and only the text tells the two apart.
"""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

from samepix.core.dtypes import fits_32_bits
from samepix.core.views import View
from samepix.errors import DeviceError, InputError, SamepixError, brief, one_of

_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|bad.alloc|(failed to|can't|cannot|could not|unable to) allocate"
    r"|not enough memory|ALLOC_FAILED|OUT_OF_\w*(MEMORY|RESOURCES)",
    re.IGNORECASE,
)
_ENGINE_ERROR = re.compile(
    r"CUDA (error|failure)|\b(CUDNN|CUBLAS)[_ ]|cuDNN error|INTERNAL ASSERT|[Ii]nternal error"
    r"|\b(EP_FAIL|ENGINE_ERROR|NOT_IMPLEMENTED)\b"
)
# An input error names a property of a tensor, and says that it is wrong.
_PROPERTY = re.compile(
    r"\b(shapes?|sizes?|dims?|dimensions?|axis|rank|channels?|height|width|dtype|running_mean"
    r"|(scalar|input|data) type)\b",
    re.IGNORECASE,
)
_COMPLAINT = re.compile(
    r"match|\b((un)?expect(s|ed)?|invalid|wrong|must|should|needs?|cannot|can't|too (small|large)"
    r"|negative|divisible|broadcast\w*|incompatible|conflicts?|maximum|undefined|guard failed"
    r"|out of (range|bounds)|not equal|(smaller|larger|less|greater) than"
    r"|shape_inference)\b",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether a library's exception reports a failed allocation."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(repr(error)))


def _is_engine_error(error: Exception) -> bool:
    return is_out_of_memory(error) or bool(_ENGINE_ERROR.search(str(error)))


def failed_run(engine: str, error: Exception) -> SamepixError:
    """Return an `InputError` if the model rejected a shape or type, and else a `DeviceError`."""
    if isinstance(error, SamepixError):
        return error._replace()
    # TorchScript quotes source code above the error itself.
    text = str(error).rpartition("<--- HERE")[2]
    reason = f"{engine} failed to run the model: {type(error).__name__}: {one_line(error)}"
    if is_out_of_memory(error):
        return DeviceError(reason, hint="use a smaller batch or input")
    if isinstance(error, OSError) or _is_engine_error(error):
        return DeviceError(reason)
    is_input_error = _PROPERTY.search(text) and _COMPLAINT.search(text)
    return InputError(reason) if is_input_error else DeviceError(reason)


def failed_load(reason: str, source: Any, error: Exception) -> SamepixError:
    """Return a `DeviceError` if the engine failed, and else an `InputError` for the model."""
    kind = DeviceError if _is_engine_error(error) else InputError
    return kind(f"{reason}: {one_line(error) or type(error).__name__}", file=file_of(source))


def no_such_value(
    name: str,
    values: Iterable[str],
    outputs: Collection[str],
    kind: type[SamepixError] = InputError,
) -> SamepixError:
    hints = get_close_matches(name, list(values)) or outputs
    return kind(f"the model computes no value {brief(name)}", hint=f"try {one_of(hints)}")


def not_numbers(
    role: str, name: str, what: str, kind: type[SamepixError] = InputError
) -> SamepixError:
    return kind(
        f"the model's {role} {name!r} is a {what}, not a tensor of a NumPy number type",
        hint="leave it out with outputs=[...]" if role == "output" else None,
    )


def check_32_bits(engine: str, view: View) -> None:
    """Reject a host array of integers that an engine would wrap to 32 bits."""
    if view.dtype in ("int64", "uint64") and not fits_32_bits(view.as_array()):
        raise DeviceError(
            f"the engine {engine!r} computes integers in 32 bits, and an input needs more",
            hint="use engine='onnxruntime'",
        )


def file_of(source: Any) -> str | None:
    """Return the model's path, or None for a model that is in memory."""
    return source if isinstance(source, str) else None


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
