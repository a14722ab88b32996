"""What each command writes, and how an earlier output of that kind is recognised."""

import ast
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import PIL.Image
from PIL.ExifTags import Base as Tag
from PIL.PngImagePlugin import PngInfo

from samepix.cli import formats
from samepix.cli.overwriting import Content
from samepix.cli.writers import Npz, Safetensors

_HEAD_BYTES = 1 << 12
_MAX_DOCUMENT_BYTES = 1 << 26
_SOFTWARE = "samepix"
_STAMP = "user.samepix.written"
# Text in these is for a program to read, so it is not what OCR wrote.
_STRUCTURED_SUFFIXES = frozenset(
    {".py", ".sh", ".js", ".c", ".h", ".cpp", ".rs", ".yml", ".yaml", ".toml", ".ini", ".cfg"}
    | {".csv", ".tsv", ".jsonl", ".xml", ".html", ".xmp", ".aae"}
)


def _head(path: Path) -> bytes:
    return formats.head(path, _HEAD_BYTES)


def _json(path: Path) -> Any:
    return json.loads(formats.head(path, _MAX_DOCUMENT_BYTES))


def _is_manifest(path: Path) -> bool:
    return re.match(rb'\s*\{\s*"samepix_manifest"', _head(path)) is not None


def _is_npy(path: Path) -> bool:
    return _head(path).startswith(b"\x93NUMPY")


def _is_our_npy(path: Path) -> bool:
    """Only its manifest tells it from another program's."""
    manifest = Path(f"{path}.manifest.json")
    return _is_npy(path) and manifest.is_file() and _is_manifest(manifest)


def _is_report(path: Path) -> bool:
    return b"<title>samepix check" in _head(path) or {"agrees", "stages"} <= _json(path).keys()


def _is_pipeline(path: Path) -> bool:
    return bool({"samepix", "ops"} <= _json(path).keys())


def _is_pipeline_script(path: Path) -> bool:
    """A script that has gained a statement is the user's own."""
    first, *rest = map(ast.unparse, ast.parse(formats.head(path, _MAX_DOCUMENT_BYTES)).body)
    (second,) = rest
    return first == "import samepix as sp" and second.startswith("pipe = sp.Pipeline(")


def _is_export(path: Path) -> bool:
    from samepix.export.assemble import is_exported

    return is_exported(path)


def picture_metadata(format: str) -> dict[str, Any]:
    """Return the keywords of Pillow's ``save`` that mark a picture as samepix's."""
    if format == "PNG":
        text = PngInfo()
        text.add_text("Software", _SOFTWARE)
        return {"pnginfo": text}
    return {"software" if format == "TIFF" else "comment": _SOFTWARE}


def _is_our_picture(path: Path) -> bool:
    with PIL.Image.open(path, formats=["PNG", "JPEG", "TIFF"]) as picture:
        tags = getattr(picture, "tag_v2", {})
        marks = picture.info.get("Software"), picture.info.get("comment"), tags.get(Tag.Software)
    return _SOFTWARE in marks or _SOFTWARE.encode() in marks


def stamp(path: str) -> None:
    """Mark plain text as samepix's until it changes, where files have extended attributes."""
    if hasattr(os, "setxattr"):
        with suppress(OSError):
            os.setxattr(path, _STAMP, _version(path))


def _version(path: str | Path) -> bytes:
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def _is_our_transcript(path: Path) -> bool:
    if re.match(rb'\{\s*"pages": \[\s*(\]|\{\s*"path":)', _head(path)):
        return True
    return hasattr(os, "getxattr") and os.getxattr(path, _STAMP) == _version(path)


def _is_plain_text(path: Path) -> bool:
    start, suffix = _head(path), path.suffix.lower()
    if not formats.is_text(start) or suffix in _STRUCTURED_SUFFIXES or formats.is_image(str(path)):
        return False
    return suffix == ".txt" or not re.match(rb'(\xef\xbb\xbf)?\s*(\{|\[\s*[]["{\d]|<|#!)', start)


ROWS = {
    "npy": Content("a NumPy array", _is_our_npy, _is_npy),
    "npz": Content("a .npz that samepix wrote", Npz.wrote),
    "safetensors": Content("a .safetensors that samepix wrote", Safetensors.wrote),
}
BARE_ROWS = ROWS | {"npy": Content("a NumPy array", _is_npy)}  # with no manifest of their own
MANIFEST = Content("a manifest that samepix wrote", _is_manifest)
REPORT = Content("a report that samepix wrote", _is_report)
PIPELINE = Content("a saved pipeline", _is_pipeline)
PIPELINE_SCRIPT = Content("a script that samepix wrote", _is_pipeline_script)
EXPORT = Content("an ONNX file that samepix exported", _is_export)
PICTURE = Content("a picture that samepix drew", _is_our_picture)
TRANSCRIPT = Content("plain text or an earlier OCR result", _is_our_transcript, _is_plain_text)
