"""Classifies a file by its extension and its first bytes."""

import os
import re
from pathlib import Path

import PIL.Image

from samepix.errors import InputError
from samepix.io.files import file_source
from samepix.io.naming import blamed_on
from samepix.io.source import ReadOptions

_RAW_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf"}
    | {".rw2", ".rwl", ".pef", ".srw", ".x3f", ".3fr", ".fff", ".iiq", ".erf", ".kdc", ".dcr"}
    | {".mef", ".mos", ".mrw", ".gpr", ".raw"}
)
# The content decides a file's type. With these extensions, an unreadable file is an error.
_IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".mpo", ".png", ".apng", ".webp", ".gif"}
    | {".bmp", ".dib", ".tif", ".tiff", ".btf", ".svs", ".ndpi", ".avif", ".avifs", ".heic"}
    | {".heics", ".heif", ".heifs", ".hif", ".jxl", ".jxr", ".wdp", ".jls", ".jp2", ".j2k", ".j2c"}
    | {".jpf", ".jpx", ".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".pfm", ".tga", ".qoi", ".pcx"}
    | {".ico", ".icns", ".dds", ".exr", ".hdr", ".dpx", ".psd", ".psb", ".xcf", ".dcm", ".fits"}
    | {".svg", ".svgz", ".eps", ".wmf", ".emf", ".pdf", ".djvu"}
    | _RAW_SUFFIXES
)
_VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".3gp", ".mxf"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".y4m", ".h264", ".h265", ".hevc"}
    | {".3g2", ".asf", ".vob", ".m2v", ".mjpeg", ".mjpg", ".ivf", ".qt"}
)
_SIDECAR_SUFFIXES = (".xmp", ".aae")
_SIDECAR_NAMES = ("thumbs.db", "ehthumbs.db", "desktop.ini", ".ds_store")

_JPEG_OR_PNG = rb"\xff\xd8\xff|\x89PNG"
_TIFF = rb"II[*+]\0|MM\0[*+]"
_PDF = rb"%PDF-"
# PPM's signature is left out, because text files can start with the same bytes.
_SIGNATURES = re.compile(
    b"|".join(
        [
            _JPEG_OR_PNG,
            _TIFF,
            _PDF,
            rb"GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|8BPS\0|v/1\x01|#\?RADIANCE|%!PS-\S+ EPSF",
            rb"....ftyp(hei[cxms]|hev[cxms]|mif[12]|msf1|avi[fs]|crx )",  # HEIF, AVIF and CR3
            rb"\xff\x0a|\0\0\0\x0c(JXL |jP  )|\xff\x4f\xff\x51",  # JPEG XL and JPEG 2000
            rb"FUJIFILMCCD-RAW|IIR[OS]\x08|IIU\0|.{128}DICM",  # RAF, ORF, RW2 and DICOM
        ]
    ),
    re.DOTALL,
)


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def head(path: str | Path, length: int = 1024) -> bytes:
    """Return the file's first bytes, or none if it cannot be read; its decoder reports why."""
    try:
        with open(path, "rb") as file:
            return file.read(length)
    except OSError:
        return b""


def is_text(start: bytes) -> bool:
    return re.search(rb"[\0-\x08\x0e-\x1f]", start) is None


def has_image_suffix(path: str) -> bool:
    return suffix(path) in _IMAGE_SUFFIXES


def has_video_suffix(path: str) -> bool:
    return suffix(path) in _VIDEO_SUFFIXES


def is_sidecar(path: str) -> bool:
    """Return whether it is a metadata file from a photo tool or a file manager."""
    name = os.path.basename(path).lower()
    return name.startswith("._") or name.endswith(_SIDECAR_SUFFIXES) or name in _SIDECAR_NAMES


def is_image(path: str) -> bool:
    """Return whether it is meant as an image or a PDF, even one that cannot be decoded here."""
    if has_image_suffix(path) or _SIGNATURES.match(head(path)):
        return True
    try:
        file_source(path, ReadOptions(orient=False))
    except InputError:
        return False
    return True


def is_camera_raw(path: str) -> bool:
    """Return whether it is a raw photo. Most are TIFFs, of which Pillow reads only a preview."""
    return suffix(path) in _RAW_SUFFIXES and not re.match(_JPEG_OR_PNG, head(path))


def tiff_pages(path: str) -> int:
    """Return the number of pages of a TIFF, and 1 for any other file."""
    if not re.match(_TIFF, head(path)):
        return 1
    with blamed_on(path), PIL.Image.open(path) as tiff:
        return int(getattr(tiff, "n_frames", 1))


def is_pdf(path: str) -> bool:
    """Return whether it is a PDF, whose signature may follow other bytes."""
    start = head(path)
    if _SIGNATURES.match(start):
        return start.startswith(_PDF)
    return suffix(path) == ".pdf" and _PDF in start
