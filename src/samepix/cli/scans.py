"""The pages that ``samepix ocr`` reads."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import PIL.Image

from samepix.cli import formats, pdf
from samepix.cli.inputs import Failures
from samepix.cli.listing import ListedFile
from samepix.errors import InputError, PipelineError
from samepix.image import Image
from samepix.io.files import read
from samepix.io.naming import blamed_on
from samepix.io.pillow_images import pillow_source
from samepix.io.source import ReadOptions


class Document(NamedTuple):
    path: str
    pages: int
    is_pdf: bool


class Page(NamedTuple):
    document: Document
    number: int  # from 1

    def __str__(self) -> str:
        path, pages, is_pdf = self.document
        return f"{path}, page {self.number}" if is_pdf or pages > 1 else path

    def read(self, bits: int | None) -> Image:
        path = self.document.path
        if self.document.is_pdf:
            with naming(str(self)):
                return pdf.render(path, self.number - 1)
        if self.number == 1:
            return read(path, bits=bits)
        with blamed_on(str(self)):
            tiff = PIL.Image.open(path)
        with tiff:
            with blamed_on(str(self)):
                tiff.seek(self.number - 1)  # Pillow turns a TIFF's page upright as it loads
            with naming(str(self)):
                return pillow_source(tiff, ReadOptions(bits=bits)).image()


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put the name of a file or a page on the errors that it causes."""
    try:
        yield
    except (InputError, PipelineError) as error:
        raise error._replace(file=place, image=None) from error


def documents(entries: Iterable[ListedFile], failures: Failures) -> Iterator[Document]:
    for entry in entries:
        if entry.error is not None:
            failures.add(entry.path, entry.error, page=None)
            continue
        try:
            yield _document(entry)
        except InputError as error:
            failures.add(entry.path, error, page=None)


def pages(documents: Iterable[Document]) -> Iterator[Page]:
    for document in documents:
        yield from (Page(document, index + 1) for index in range(document.pages))


def _document(entry: ListedFile) -> Document:
    path = entry.path
    if entry.is_video:
        raise InputError("not an image or a PDF", hint="save a video's frames first", file=path)
    if formats.is_pdf(path):
        with naming(path):
            return Document(path, pdf.page_count(path), is_pdf=True)
    return Document(path, formats.tiff_pages(path), is_pdf=False)
