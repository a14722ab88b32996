"""Reads the recogniser's dictionary: the text that each of its classes stands for."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import onnx

from samepix.errors import InputError, brief, shown
from samepix.io.naming import blamed_on

Dictionary = str | os.PathLike[str] | Sequence[str]
_PADDING = " \t\r\n"
_NOT_AN_ENTRY = re.compile(r'\S\s+\S|\x00|^".+"$')  # columns, UTF-16, or a spreadsheet's quotes


def alphabet(recogniser: onnx.ModelProto, path: Path, dictionary: Dictionary | None) -> list[str]:
    """Return each class's text: the blank, the dictionary's entries, then a space."""
    metadata = {entry.key: entry.value for entry in recogniser.metadata_props}
    embedded = _lines(metadata["character"]) if "character" in metadata else None
    file = dictionary if isinstance(dictionary, str | os.PathLike) else None
    if file is not None:
        entries = _read(file)
    elif isinstance(dictionary, Sequence) and all(isinstance(line, str) for line in dictionary):
        entries = list(map(_entry, dictionary))
    elif dictionary is not None:
        raise InputError("dictionary must be the name of a text file, or a list of strings")
    elif embedded is not None:
        entries = embedded
    else:
        raise InputError(
            "the model has no 'character' in its metadata",
            hint="give its dictionary, a text file with one entry per line",
            file=path,
        )
    classes = recogniser.graph.output[0].type.tensor_type.shape.dim[-1].dim_value
    if classes > 0:
        # Some models are trained without the space class, so they have one more entry. But an
        # extra line that is longer than a character is more likely a heading or the blank's name.
        needed, written = classes - 2, _trimmed(entries)
        if embedded is not None and dictionary is not None:
            needed = max(needed, len(_trimmed(embedded)))
        elif len(written) == needed + 1 and all(len(x) == 1 for x in written[:1] + written[-1:]):
            needed += 1
        # Blank lines at the end are padding, except where the model has a class for a space there.
        if not len(written) <= needed <= len(entries):
            raise InputError(
                f"the dictionary has {len(written)} entries, but {shown(path)} needs {needed}, "
                "besides the blank and the space",
                hint="give the one that it was trained with",
                file=file,
            )
        entries = entries[:needed]
    return ["", *entries, " "]


def _read(file: str | os.PathLike[str]) -> list[str]:
    with blamed_on(file):
        data = Path(file).read_bytes()
    try:
        entries = _lines(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError("the dictionary is not UTF-8", hint="convert it", file=file) from error
    for number, entry in enumerate(_trimmed(entries), 1):
        if not entry:
            raise InputError(
                f"line {number} of the dictionary is empty",
                hint="delete it, or put back the space that an editor trimmed from it",
                file=file,
            )
        if _NOT_AN_ENTRY.search(entry):
            raise InputError(
                f"line {number} of the dictionary, {brief(entry)}, is not a single entry",
                hint="save it as UTF-8 with one entry per line, without quotes or other columns",
                file=file,
            )
    return entries


def _lines(text: str) -> list[str]:
    """Return the entries. `str.splitlines` would also split at characters that can be entries."""
    return list(map(_entry, re.split(r"\r*\n|\r", text.rstrip("\r\n"))))


def _entry(line: str) -> str:
    """Strip the whitespace around an entry, unless the entry is itself a space of some kind."""
    return line.strip() or line.strip(_PADDING) or line.strip("\r\n")[:1]


def _trimmed(entries: list[str]) -> list[str]:
    """Return the entries without the blank lines at their end."""
    last = max((n for n, entry in enumerate(entries, 1) if entry.strip(_PADDING)), default=0)
    return entries[:last]
