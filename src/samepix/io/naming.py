"""Adds a file's name to any error that reading it raises."""

import errno
import os

from samepix.errors import DeviceError, InputError, SamepixError

_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


class blamed_on:
    """Converts any error to an `InputError`, since decoders raise all types for corrupt data.

    Running out of memory or file descriptors is not caused by the file, and is a `DeviceError`.

    This runs several times per image, and a class costs a fifth of what a generator does.
    """

    def __init__(self, file: str | os.PathLike[str] | None, frame: int | None = None) -> None:
        self._file, self._frame = file, frame

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            cause = error.__cause__ if isinstance(error, SamepixError) else error
            raise _translated(error)._replace(file=self._file, frame=self._frame) from cause


def _translated(error: Exception) -> SamepixError:
    if isinstance(error, SamepixError):
        return error
    if isinstance(error, MemoryError):
        return DeviceError("there is not enough memory to decode it")
    if isinstance(error, ImportError):
        return DeviceError(f"its decoder cannot be loaded: {error}")
    if isinstance(error, OSError) and error.strerror:
        kind = DeviceError if error.errno in _OUT_OF_RESOURCES else InputError
        return kind(f"cannot be read: {error.strerror}")
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return InputError(f"cannot be decoded: {cause}")
