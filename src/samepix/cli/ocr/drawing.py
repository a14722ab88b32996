"""Draws the text boxes on each page, for ``samepix ocr --draw``."""

import shutil
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

import PIL.Image
import PIL.ImageDraw
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import AppendingTiffWriter

from samepix.cli.inputs import file_types
from samepix.cli.outputs.kinds import picture_metadata
from samepix.cli.terminal import UsageError, writing
from samepix.errors import brief, one_of
from samepix.image import Image
from samepix.ops import Convert
from samepix.pipeline import Pipeline
from samepix.runtime.atomic_write import replacing

if TYPE_CHECKING:
    from samepix.ocr import Line

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".tif": "TIFF", ".tiff": "TIFF"}


class Drawing:
    """Collects the annotated pages in a temporary file until `save` is called."""

    def __init__(self, path: str, pages: int) -> None:
        format = _FORMATS.get(file_types.suffix(path))
        if format is None:
            suffixes = one_of(_FORMATS)
            raise UsageError(f"--draw takes a name that ends in {suffixes}, not {brief(path)}")
        if pages > 1 and format != "TIFF":
            raise UsageError(f"there are {pages} pages, so give --draw a name that ends in .tif")
        self._path, self._format = path, format
        self._draft = tempfile.TemporaryFile()  # noqa: SIM115 (until `close`)

    def add(self, name: str, image: Image, lines: Sequence["Line"]) -> None:
        picture = _draw_boxes(image, lines)
        metadata = picture_metadata(self._format)
        with writing(self._path):
            if self._format == "TIFF":
                self._draft.seek(0)
                tags = {Tag.PageName: name.encode(errors="backslashreplace")}
                metadata |= {"compression": "tiff_deflate", "tiffinfo": tags}
                with AppendingTiffWriter(self._draft) as tiff:
                    picture.save(tiff, "TIFF", **metadata)
                    tiff.newFrame()
            else:
                picture.save(self._draft, self._format, **metadata)

    def save(self) -> None:
        self._draft.seek(0)
        with replacing(self._path) as file:
            shutil.copyfileobj(self._draft, file)

    def close(self) -> None:
        self._draft.close()


def _draw_boxes(image: Image, lines: Sequence["Line"]) -> PIL.Image.Image:
    from samepix.ocr.page import best_background

    flat = Pipeline(Convert("rgb", background=best_background(image)))(image)
    picture = PIL.Image.fromarray(flat[0].numpy())
    draw = PIL.ImageDraw.Draw(picture)
    for line in lines:
        corners = [(x, y) for x, y in line.quad.tolist()]
        draw.line([*corners, corners[0]], "red", width=max(2, max(picture.size) // 800))
    return picture
