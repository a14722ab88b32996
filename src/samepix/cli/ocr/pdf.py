"""Renders the pages of a PDF. PDFium is not thread-safe, so use this from one thread only."""

import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

from samepix.cli.terminal import log
from samepix.core.limits import size_error
from samepix.errors import InputError, install_hint, shown
from samepix.image import Image

_SCALE = 200 / 72  # 200 dpi, and a PDF's unit is 1/72 inch
_TAIL_BYTES = 1 << 12


def page_count(path: str) -> int:
    with _opened(path) as document:
        from pypdfium2.raw import FPDF_DocumentHasValidCrossReferenceTable as has_valid_index

        if not has_valid_index(document):
            log(f"warning: {shown(path)}: its object index was rebuilt; check the page count")
        return len(document)


def render(path: str, index: int) -> Image:
    """Render one page. The file is reopened each time, because PDFium caches all that it reads."""
    with _opened(path) as document:
        width, height = (math.ceil(side * _SCALE) for side in document.get_page_size(index))
        if error := size_error(height, width):
            raise error
        document.init_forms()  # or filled-in fields would be blank
        with closing(document[index]) as page, closing(page.render(_SCALE)) as bitmap:
            return Image(bitmap.to_numpy()[..., ::-1].copy(), "rgb")


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        import pypdfium2
    except ImportError as error:
        hint = install_hint("ocr")
        raise InputError("reading a PDF needs pypdfium2", hint=hint) from error
    try:
        with open(path, "rb") as file:
            _check_complete(file)
            with closing(pypdfium2.PdfDocument(file)) as document:
                yield document
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            hint = "save a copy without the password"
            raise InputError("the PDF is encrypted", hint=hint) from error
        raise InputError(f"the PDF is damaged or has no pages: {error}") from error


def _check_complete(file: BinaryIO) -> None:
    """Reject a truncated file, for which PDFium would return fewer pages or blank ones."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    if b"%%EOF" not in file.read():
        raise InputError("the PDF is truncated or damaged: it has no end marker")
    file.seek(0)
