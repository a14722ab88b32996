"""Recognises the text of one page at a time, and formats it as plain text or JSON."""

import json
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from samepix.cli.inputs.failures import Failures
from samepix.cli.ocr.drawing import Drawing
from samepix.cli.ocr.pages import Page, errors_in
from samepix.cli.outputs import kinds
from samepix.cli.terminal import STANDARD_OUTPUT, log, printable
from samepix.errors import InputError, PipelineError
from samepix.runtime.atomic_write import replacing

if TYPE_CHECKING:
    from samepix.ocr import Line, Reader


class PageText(NamedTuple):
    page: Page
    height: int
    width: int
    lines: Sequence["Line"]


def read_pages(
    reader: "Reader",
    pages: Iterable[Page],
    drawing: Drawing | None,
    failures: Failures,
    bits: int | None,
) -> Iterator[PageText]:
    for page in pages:
        try:
            image = page.read(bits)
            with errors_in(str(page)):
                lines = reader(image)
        except (InputError, PipelineError) as error:
            failures.add(page.document.path, error, page=page.number)
            continue
        if drawing is not None:
            drawing.add(str(page), image, lines)
        if not lines:
            log(f"{page}: found no text")
        yield PageText(page, image.height, image.width, lines)


def as_text(texts: Iterable[PageText], headings: bool) -> Iterator[str]:
    for index, page_text in enumerate(texts):
        rows = ["\f"] if index else []
        if headings:
            rows.append(f"==> {printable(str(page_text.page))} <==")
        rows += [_plain(line.text) for line in page_text.lines]
        yield "".join(f"{row}\n" for row in rows)


def _plain(text: str) -> str:
    """Escape the control codes that a dictionary may hold, but keep its ideographic space."""
    return "\u3000".join(map(printable, text.split("\u3000")))


def as_json(texts: Iterable[PageText], failures: Failures) -> Iterator[str]:
    yield '{\n  "pages": ['
    for index, (page, height, width, lines) in enumerate(texts):
        found = [
            {"text": line.text, "score": round(line.score, 5), "quad": line.quad.round(2).tolist()}
            for line in lines
        ]
        location = {"path": page.document.path, "page": page.number}
        text = json.dumps({**location, "height": height, "width": width, "lines": found}, indent=2)
        yield f"{',' if index else ''}\n{textwrap.indent(text, '    ')}"
    errors = textwrap.indent(json.dumps(failures, indent=2), "  ").lstrip()
    yield f'\n  ],\n  "errors": {errors}\n}}\n'


@contextmanager
def open_output(output: str | None) -> Iterator[Callable[[str], object]]:
    """Yield a function that writes to standard output, or to a file that appears at the end."""
    if output is None or output == STANDARD_OUTPUT:
        yield lambda text: print(text, end="", flush=True)
        return
    with replacing(output) as file:
        yield lambda text: file.write(text.encode())
    kinds.mark_as_ours(output)
