"""The pictures of ``samepix ocr --draw``."""

import shutil
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

import PIL.Image
import PIL.ImageDraw
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import AppendingTiffWriter

from samepix.cli import formats
from samepix.cli.contents import picture_metadata
from samepix.cli.target import writing
from samepix.cli.terminal import WrongCall
from samepix.errors import brief, one_of
from samepix.image import Image
from samepix.ops import Convert
from samepix.pipeline import Pipeline
from samepix.runtime.atomic_write import replacing

if TYPE_CHECKING:
    from samepix.ocr import Line

_DRAWN_AS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".tif": "TIFF", ".tiff": "TIFF"}


class Drawing:
    """Pages with their boxes drawn, which wait in a temporary file until all are there."""

    def __init__(self, path: str, pages: int) -> None:
        format = _DRAWN_AS.get(formats.suffix(path))
        if format is None:
            endings = one_of(_DRAWN_AS)
            raise WrongCall(f"--draw takes a name that ends in {endings}, not {brief(path)}")
        if pages > 1 and format != "TIFF":
            raise WrongCall(f"there are {pages} pages, so give --draw a name that ends in .tif")
        self._path, self._format = path, format
        self._draft = tempfile.TemporaryFile()  # noqa: SIM115 (until `close`)

    def add(self, name: str, image: Image, lines: Sequence["Line"]) -> None:
        picture = _drawn(image, lines)
        metadata = picture_metadata(self._format)
        with writing(self._path):
            if self._format == "TIFF":
                self._draft.seek(0)
                tags = {Tag.PageName: name.encode(errors="backslashreplace")}
                with AppendingTiffWriter(self._draft) as tiff:
                    picture.save(
                        tiff, "TIFF", compression="tiff_deflate", tiffinfo=tags, **metadata
                    )
                    tiff.newFrame()
            else:
                picture.save(self._draft, self._format, **metadata)

    def save(self) -> None:
        self._draft.seek(0)
        with writing(self._path), replacing(self._path) as file:
            shutil.copyfileobj(self._draft, file)

    def close(self) -> None:
        self._draft.close()


def _drawn(image: Image, lines: Sequence["Line"]) -> PIL.Image.Image:
    from samepix.ocr.page import backdrop

    flat = Pipeline(Convert("rgb", background=backdrop(image)))(image)
    picture = PIL.Image.fromarray(flat[0].numpy())
    pen = PIL.ImageDraw.Draw(picture)
    for line in lines:
        corners = [(x, y) for x, y in line.quad.tolist()]
        pen.line([*corners, corners[0]], "red", width=max(2, max(picture.size) // 800))
    return picture
