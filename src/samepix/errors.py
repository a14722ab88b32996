"""The errors that samepix raises, and helpers that format their messages."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

Error = TypeVar("Error", bound="SamepixError")
_FIELDS = ("reason", "hint", "image", "region", "step", "op", "file", "frame", "input", "source")
_MAX_VALUE_LENGTH = 120
_MAX_REASON_LENGTH = 700
_MAX_FILE_LENGTH = 240


class Hint(str):
    """Advice that is worded one way for Python and another for the command line.

    The string is Python's wording. An empty ``command_line`` means that there is no advice there.

    Example:
        ``InputError(reason, hint=Hint("pass bits=12", command_line="add --bits 12"))``
    """

    command_line: str
    _on_command_line = False

    def __new__(cls, python: str, command_line: str = "") -> Self:
        hint = super().__new__(cls, python)
        hint.command_line = command_line
        return hint

    @classmethod
    @contextmanager
    def for_command_line(cls) -> Iterator[None]:
        """Use the command line's wording in the messages of all errors that are created meanwhile.

        This applies to every thread, and so also to errors that a report or another error quotes.
        """
        before, cls._on_command_line = cls._on_command_line, True
        try:
            yield
        finally:
            cls._on_command_line = before


class SamepixError(Exception):
    """Base of every error that samepix raises on purpose. Its message is built from its fields.

    A field that does not apply is None.

    Attributes:
        reason: What is wrong.
        hint: What to do about it.
        image: The image's index in the call, or in the stream.
        region: The region's index among those of its image.
        step: The op's number in the pipeline, counting from 1.
        op: The name of the op.
        file: The path or name of the file.
        frame: The frame's index in its video.
        input: The image's shape, type and format, where a step refuses it.
        source: What else the error is about, such as an argument, a transform or a processor.

    Examples:
        >>> try:
        ...     sp.Pipeline(sp.Layout("CHW"))(["cat.jpg", "missing.jpg"])
        ... except sp.SamepixError as error:
        ...     print(error.image, error.file)
        1 missing.jpg
    """

    def __init__(
        self,
        reason: str,
        *,
        hint: str | None = None,
        image: int | None = None,
        region: int | None = None,
        step: int | None = None,
        op: str | None = None,
        file: str | os.PathLike[str] | None = None,
        frame: int | None = None,
        input: str | None = None,
        source: str | None = None,
    ) -> None:
        self.reason, self.hint = reason, hint
        self.image, self.region, self.step, self.op = image, region, step, op
        self.file = None if file is None else os.fsdecode(file)
        self.frame, self.input, self.source = frame, input, source
        super().__init__(self._message())

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def _replace(self, **changes: Any) -> Self:
        """Return a new error of the same class with some fields changed, and no traceback."""
        return type(self)(**self._fields() | changes)

    def _message(self) -> str:
        """Build a message such as ``image 3 (cat.jpg), region 1, step 2, Crop: reason; hint``."""
        file = None if self.file is None else shown(self.file)
        if self.frame is not None:
            file = _joined(", ", [file, f"frame {self.frame}"])
        image = None if self.image is None else f"image {self.image}"
        within = [
            None if self.region is None else f"region {self.region}",
            None if self.step is None else f"step {self.step}",
            self.op,
        ]
        if image is not None and self.input is not None:
            parts = [_joined(", ", [f"{image} ({file or self.input})", *within])]
        elif not file:
            parts = [_joined(", ", [image, *within])]
        else:
            parts = [image or "", file, _joined(", ", within)]
        hint = getattr(self.hint, "command_line", self.hint) if Hint._on_command_line else self.hint
        advice = _joined("; ", [_shortened(self.reason, _MAX_REASON_LENGTH), hint])
        return _joined(": ", [self.source, *parts, advice])

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        return pickles.of_error(self)


class PipelineError(SamepixError, ValueError):
    """An op's arguments, or the order of ops, are invalid.

    Examples:
        >>> sp.Pipeline("resize")
        Traceback (most recent call last):
        samepix.errors.PipelineError: step 1 is 'resize', not an op; ...
    """


class InputError(SamepixError, ValueError):
    """An image, a file or an output array cannot be used.

    Examples:
        >>> sp.read("missing.jpg")
        Traceback (most recent call last):
        samepix.errors.InputError: missing.jpg: ...
    """


class DeviceError(SamepixError):
    """A device is not available, or cannot do what was asked.

    Examples:
        >>> sp.Pipeline()("cat.jpg", device="tpu")
        Traceback (most recent call last):
        samepix.errors.DeviceError: there is no device 'tpu'; ...
    """


def about(error: Error, subject: str) -> Error:
    """Return a copy of the error that names the config, processor or argument that it is about."""
    return error._replace(source=_joined(": ", [subject, error.source]))


def install_hint(extra: str) -> str:
    """Return the advice for installing an extra, which needs a clone: samepix is not on PyPI."""
    return f"run pip install '.[{extra}]' in your clone of samepix"


def one_of(choices: Iterable[object]) -> str:
    """Format choices for a message: ``'a', 'b' or 'c'``."""
    *others, last = (repr(choice) for choice in choices)
    return f"{', '.join(others)} or {last}" if others else last


def brief(value: object) -> str:
    """Format a caller's value for a message, on one line and at a readable length."""
    text = repr(value)
    if len(text) > _MAX_VALUE_LENGTH and hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    return _shortened(" ".join(line.strip() for line in text.splitlines()), _MAX_VALUE_LENGTH)


def shown(path: str | bytes | os.PathLike[str]) -> str:
    """Format a path for a message, with quotes if it is blank or has unprintable characters."""
    text = _shortened(os.fsdecode(path), _MAX_FILE_LENGTH)
    return text if text.isprintable() and text.strip() else repr(text)


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]} ... {text[-length // 2 :]}"


def _joined(separator: str, parts: Iterable[str | None]) -> str:
    return separator.join(filter(None, parts))
