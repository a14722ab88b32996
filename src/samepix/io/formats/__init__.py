"""Detects a file's format from its content, and reads its header."""

from collections.abc import Callable
from typing import Any

import PIL.features
import PIL.Image
from PIL.ImageFile import StubImageFile

from samepix.errors import InputError
from samepix.io.formats import jpeg, netpbm, others, plugins, png, signatures, tiff, webp
from samepix.io.formats.base import Header, InMemory, PillowHeader, StrictStream, damaged_header

_HEADERS: dict[str | None, Callable[[Any, StrictStream], Header]] = {
    "BMP": others.Bmp,
    "GIF": others.Gif,
    "JPEG2000": others.Jpeg2000,
    "PPM": netpbm.Netpbm,
    "SGI": others.Sgi,
    "TIFF": tiff.Tiff,
}
_REJECTED = {
    "EPS": signatures.FileType(
        "EPS is not read: Pillow would run Ghostscript to draw it", "convert it to PNG first"
    ),
    "IPTC": signatures.FileType(
        "IPTC is not read: it wraps a file of any other format, EPS included",
        "extract that file first",
    ),
    "MPEG": signatures.VIDEO,
}


def parser_for(start: bytes) -> type[InMemory] | None:
    """Return the class that reads the header of a file with these first bytes without Pillow."""
    if start.startswith(jpeg.SIGNATURE):
        return jpeg.Jpeg
    if start.startswith(png.SIGNATURE):
        return png.Png
    return webp.SimpleWebP if webp.SIMPLE_START.match(start) else None


def identify(file: StrictStream) -> Header:
    """Return a file's header, or raise an error that says what kind of file it is."""
    start = file.read_at(0, signatures.SNIFFED_BYTES)
    if not start:
        raise InputError("the file is empty")
    if parser := parser_for(start):
        return parser(file)
    try:
        return _other_header(file, start)
    except SyntaxError as error:
        raise damaged_header(error) from error
    except PIL.UnidentifiedImageError:
        is_tiff = start.startswith(tiff.SIGNATURES)
        rejection = tiff.open_error(file) if is_tiff else signatures.file_type(start).error()
    raise rejection


def _other_header(file: StrictStream, start: bytes) -> Header:
    brands = start[8 : int.from_bytes(start[:4])] if start[4:8] == b"ftyp" else b""
    if b"avif" in brands or b"avis" in brands:
        return _avif(file)
    if any(brand in brands for brand in plugins.HEIF_BRANDS):
        return plugins.Heif(file)
    if start.startswith(plugins.JXL_SIGNATURES):
        return plugins.JpegXl(file)
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return webp.WebP(file)
    image = PIL.Image.open(file)
    check_format(image)
    return _HEADERS.get(image.format, PillowHeader)(image, file)


def _avif(file: StrictStream) -> Header:
    if not PIL.features.check_module("avif"):
        raise InputError(
            "it is an AVIF image, and this build of Pillow has no decoder for it",
            hint="install one that has: pip install --force-reinstall --only-binary :all: pillow",
        )
    from PIL.AvifImagePlugin import AvifImageFile

    file.seek(0)
    return others.Avif(AvifImageFile(file), file)


def check_format(image: PIL.Image.Image) -> None:
    """Reject the formats that Pillow recognises but does not decode itself."""
    if isinstance(image, StubImageFile):
        raise InputError(f"{image.format} is not read: Pillow has no decoder of its own for it")
    if image.format in _REJECTED and getattr(image, "fp", None) is not None:
        raise _REJECTED[image.format].error()
