"""The work of ``samepix ocr``: each page is read, written out and forgotten."""

import json
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from samepix.cli import contents
from samepix.cli.drawing import Drawing
from samepix.cli.inputs import Failures
from samepix.cli.scans import Page, naming
from samepix.cli.target import STANDARD_OUTPUT, writing
from samepix.cli.terminal import printable, say
from samepix.errors import InputError, PipelineError
from samepix.runtime.atomic_write import replacing

if TYPE_CHECKING:
    from samepix.ocr import Line, Reader


class OcrJob(NamedTuple):
    page: Page
    height: int
    width: int
    lines: Sequence["Line"]


def readings(
    reader: "Reader",
    pages: Iterable[Page],
    drawing: Drawing | None,
    failures: Failures,
    bits: int | None,
) -> Iterator[OcrJob]:
    for page in pages:
        try:
            image = page.read(bits)
            with naming(str(page)):
                lines = reader(image)
        except (InputError, PipelineError) as error:
            failures.add(page.document.path, error, page=page.number)
            continue
        if drawing is not None:
            drawing.add(str(page), image, lines)
        if not lines:
            say(f"{page}: found no text")
        yield OcrJob(page, image.height, image.width, lines)


def as_text(readings: Iterable[OcrJob], headings: bool) -> Iterator[str]:
    for index, reading in enumerate(readings):
        rows = ["\f"] if index else []
        rows += [f"==> {printable(str(reading.page))} <=="] if headings else []
        rows += [_plain(line.text) for line in reading.lines]
        yield "".join(f"{row}\n" for row in rows)


def _plain(text: str) -> str:
    """A dictionary may hold control codes. Its wide space is only a space."""
    return "\u3000".join(map(printable, text.split("\u3000")))


def as_json(readings: Iterable[OcrJob], failures: Failures) -> Iterator[str]:
    yield '{\n  "pages": ['
    for index, (page, height, width, lines) in enumerate(readings):
        found = [
            {"text": line.text, "score": round(line.score, 5), "quad": line.quad.round(2).tolist()}
            for line in lines
        ]
        place = {"path": page.document.path, "page": page.number}
        text = json.dumps({**place, "height": height, "width": width, "lines": found}, indent=2)
        yield f"{',' if index else ''}\n{textwrap.indent(text, '    ')}"
    errors = textwrap.indent(json.dumps(failures.records, indent=2), "  ").lstrip()
    yield f'\n  ],\n  "errors": {errors}\n}}\n'


@contextmanager
def opened(output: str | None) -> Iterator[Callable[[str], object]]:
    """Give a function that writes to standard output, or to a file that appears at the end."""
    if output is None or output == STANDARD_OUTPUT:
        yield lambda text: print(text, end="", flush=True)
        return
    with writing(output), replacing(output) as file:
        yield lambda text: file.write(text.encode())
    contents.stamp(output)
