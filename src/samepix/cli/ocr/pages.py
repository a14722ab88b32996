"""Lists and decodes the pages of images, TIFFs and PDFs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import PIL.Image

from samepix.cli.inputs import file_types
from samepix.cli.inputs.failures import Failures
from samepix.cli.inputs.listing import ListedFile
from samepix.cli.ocr import pdf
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
        path, is_paged = self.document.path, self.document.is_pdf or self.document.pages > 1
        return f"{path}, page {self.number}" if is_paged else path

    def read(self, bits: int | None) -> Image:
        path = self.document.path
        if self.document.is_pdf:
            with errors_in(str(self)):
                return pdf.render(path, self.number - 1)
        if self.number == 1:
            return read(path, bits=bits)
        with blamed_on(str(self)):
            tiff = PIL.Image.open(path)
        with tiff:
            with blamed_on(str(self)):
                tiff.seek(self.number - 1)  # Pillow applies a TIFF page's orientation
            with errors_in(str(self)):
                return pillow_source(tiff, ReadOptions(bits=bits)).image()


@contextmanager
def errors_in(name: str) -> Iterator[None]:
    """Add the name of a file or a page to the errors that it causes."""
    try:
        yield
    except (InputError, PipelineError) as error:
        raise error._replace(file=name, image=None) from error


def open_documents(entries: Iterable[ListedFile], failures: Failures) -> Iterator[Document]:
    for entry in entries:
        if entry.error is not None:
            failures.add(entry.path, entry.error, page=None)
            continue
        try:
            yield _document(entry)
        except InputError as error:
            failures.add(entry.path, error, page=None)


def iter_pages(documents: Iterable[Document]) -> Iterator[Page]:
    for document in documents:
        yield from (Page(document, index + 1) for index in range(document.pages))


def _document(entry: ListedFile) -> Document:
    path = entry.path
    if entry.is_video:
        raise InputError("not an image or a PDF", hint="save a video's frames first", file=path)
    if file_types.is_pdf(path):
        with errors_in(path):
            return Document(path, pdf.page_count(path), is_pdf=True)
    return Document(path, file_types.tiff_pages(path), is_pdf=False)
