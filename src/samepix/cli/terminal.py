"""Prints data on standard output and one-line messages on standard error, and words errors."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from samepix.errors import SamepixError, shown

STANDARD_OUTPUT = "-"


class UsageError(SamepixError):
    """The command's arguments are wrong, rather than one of its inputs. The exit status is 2."""


@contextmanager
def as_usage_errors(kind: type[SamepixError] = SamepixError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise UsageError(**error._fields()) from error


@contextmanager
def writing(name: str) -> Iterator[None]:
    """Convert an `OSError` to an error that names the output that could not be written."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "standard output" if name == STANDARD_OUTPUT else shown(name)
        raise SamepixError(f"cannot write {name}: {error.strerror or error}") from error


def printable(text: str) -> str:
    """Return the text with control codes and other unprintable characters escaped."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def log(message: object) -> None:
    """Print one line on standard error."""
    with suppress(OSError):
        print(f"samepix: {printable(str(message))}", file=sys.stderr, flush=True)


def emit(text: str) -> None:
    print(text, flush=True)


def emit_json(data: object) -> None:
    emit(json.dumps(data, indent=2))
