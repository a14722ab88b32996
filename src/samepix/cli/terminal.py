"""What the commands say: data on standard output, and single lines on standard error."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from samepix.errors import SamepixError


class WrongCall(SamepixError):
    """The arguments are at fault, not an input."""


@contextmanager
def blaming_the_call() -> Iterator[None]:
    try:
        yield
    except SamepixError as error:
        raise WrongCall(**error._fields()) from error


def printable(text: str) -> str:
    """The text with escapes for what a terminal would obey or could not show."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(message: object) -> None:
    """Print one line on standard error."""
    with suppress(OSError):
        print(f"samepix: {printable(str(message))}", file=sys.stderr, flush=True)


def emit(text: str) -> None:
    print(text, flush=True)


def emit_json(data: object) -> None:
    emit(json.dumps(data, indent=2))
