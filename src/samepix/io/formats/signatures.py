"""Recognises unsupported files, so that an error can say what a file is."""

import re
from typing import NamedTuple

from samepix.errors import Hint, InputError

SNIFFED_BYTES = 512


class FileType(NamedTuple):
    reason: str
    hint: str | None = None

    def error(self) -> InputError:
        return InputError(self.reason, hint=self.hint)


VIDEO = FileType("not an image: it is a video", Hint("use samepix.read_video"))
CAMERA_RAW = FileType(
    "it is a camera raw file, which is not read", "develop it to JPEG or TIFF first"
)
_CONVERT = "convert it to PNG first"
# The first match is used.
_SIGNATURES = {
    rb"%PDF-": FileType("not an image: it is a PDF", "render its pages to images first"),
    rb".{128}DICM": FileType("it is a DICOM file, which is not read", _CONVERT),
    rb"v/1\x01": FileType("it is an OpenEXR image, which is not read", _CONVERT),
    rb"#\?(RADIANCE|RGBE)": FileType("it is a Radiance HDR image, which is not read", _CONVERT),
    rb"IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|....ftypcrx ": CAMERA_RAW,
    rb"....(ftyp|moov|mdat)|\x1aE\xdf\xa3|RIFF....AVI |FLV\x01|0&\xb2u|\0\0\x01[\xb3\xba]": VIDEO,
    rb"(....)?G.{187}(....)?G.{187}(....)?G": VIDEO,  # a transport stream
    rb"PK\x03\x04|\x1f\x8b|.{257}ustar": FileType(
        "not an image: it is a ZIP, gzip or tar archive", "extract its images first"
    ),
    rb"\x93NUMPY": FileType("not an image: it is a NumPy file", Hint("pass numpy.load(path)")),
    rb"version https://git-lfs": FileType(
        "not an image: it is a Git LFS pointer", "run git lfs pull"
    ),
    rb"data:|/9j/|iVBORw0KGgo": FileType(
        "it is an image as base64 text", "decode the base64 first"
    ),
    rb"(?i)\W*<(!doctype html|html|head|body)": FileType(
        "not an image: it is an HTML page", "check whether its download failed"
    ),
    rb"\W*<(.*<)?(svg|!DOCTYPE svg)": FileType("it is an SVG drawing, which is not read", _CONVERT),
    rb"[^\0-\x08\x0e-\x1f]+\Z": FileType("not an image: it is text"),
}
_UNKNOWN = FileType("not an image that Pillow can read, or one with a damaged header")


def file_type(start: bytes) -> FileType:
    """Return a file's type, judging by its first `SNIFFED_BYTES`."""
    matches = (found for pattern, found in _SIGNATURES.items() if re.match(pattern, start, re.S))
    return next(matches, _UNKNOWN)
