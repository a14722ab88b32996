"""Puts a file's name on whatever goes wrong with it."""

import os

from samepix.errors import InputError


def shown(path: str | bytes | os.PathLike[str]) -> str:
    """A path for messages, quoted if it would not print as it is."""
    text = os.fsdecode(path)
    return text if text.isprintable() and text.strip() else repr(text)


class blamed_on:
    """Turns any error into an `InputError`: decoders meet bad data with errors of every type.

    It is entered twice for each image, and a class costs a fifth of what a generator does.
    """

    def __init__(self, name: str | None) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception):
            return
        prefix = f"{self._name}: " if self._name else ""
        if isinstance(error, InputError):
            raise type(error)(f"{prefix}{error}") from error.__cause__
        if isinstance(error, MemoryError):
            raise InputError(f"{prefix}there is not enough memory to decode it") from error
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{prefix}cannot be read: {error.strerror}") from error
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"{prefix}cannot be decoded: {cause}") from error
