"""Defines the kinds of file that commands write, and how to recognise an earlier output."""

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

from samepix.cli.inputs import file_types
from samepix.cli.outputs.array_writers import Npz, Safetensors
from samepix.cli.outputs.overwrite_guard import OutputKind

_HEAD_BYTES = 1 << 12
_MAX_DOCUMENT_BYTES = 1 << 26
_SOFTWARE = "samepix"
_MARKER_ATTRIBUTE = "user.samepix.written"
# Files with these extensions are code or structured data, so they are not OCR output.
_STRUCTURED_SUFFIXES = frozenset(
    {".py", ".sh", ".js", ".c", ".h", ".cpp", ".rs", ".yml", ".yaml", ".toml", ".ini", ".cfg"}
    | {".csv", ".tsv", ".jsonl", ".xml", ".html", ".xmp", ".aae"}
)


def _head(path: Path) -> bytes:
    return file_types.head(path, _HEAD_BYTES)


def _json(path: Path) -> Any:
    return json.loads(file_types.head(path, _MAX_DOCUMENT_BYTES))


def _is_manifest(path: Path) -> bool:
    return re.match(rb'\s*\{\s*"samepix_manifest"', _head(path)) is not None


def _is_npy(path: Path) -> bool:
    return _head(path).startswith(b"\x93NUMPY")


def _is_our_npy(path: Path) -> bool:
    """Return whether it has a manifest, which alone distinguishes it from another program's."""
    manifest = Path(f"{path}.manifest.json")
    return _is_npy(path) and manifest.is_file() and _is_manifest(manifest)


def _is_report(path: Path) -> bool:
    return b"<title>samepix check" in _head(path) or {"agrees", "stages"} <= _json(path).keys()


def _is_pipeline(path: Path) -> bool:
    return bool({"samepix", "ops"} <= _json(path).keys())


def _is_pipeline_script(path: Path) -> bool:
    """Return whether it only defines a pipeline. With any other statement, it is the user's."""
    first, *rest = map(ast.unparse, ast.parse(file_types.head(path, _MAX_DOCUMENT_BYTES)).body)
    (second,) = rest
    return first == "import samepix as sp" and second.startswith("pipe = sp.Pipeline(")


def _is_export(path: Path) -> bool:
    from samepix.export.assemble import is_exported

    return is_exported(path)


def picture_metadata(format: str) -> dict[str, Any]:
    """Return the arguments of Pillow's ``save`` that mark a picture as samepix's."""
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


def mark_as_ours(path: str) -> None:
    """Mark a text file as samepix's until it changes. This needs extended attributes."""
    if hasattr(os, "setxattr"):
        with suppress(OSError):
            os.setxattr(path, _MARKER_ATTRIBUTE, _version(path))


def _version(path: str | Path) -> bytes:
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def _is_our_transcript(path: Path) -> bool:
    if re.match(rb'\{\s*"pages": \[\s*(\]|\{\s*"path":)', _head(path)):
        return True
    return hasattr(os, "getxattr") and os.getxattr(path, _MARKER_ATTRIBUTE) == _version(path)


def _is_plain_text(path: Path) -> bool:
    start, suffix = _head(path), path.suffix.lower()
    is_text = file_types.is_text(start) and not file_types.is_image(str(path))
    if not is_text or suffix in _STRUCTURED_SUFFIXES:
        return False
    return suffix == ".txt" or not re.match(rb'(\xef\xbb\xbf)?\s*(\{|\[\s*[]["{\d]|<|#!)', start)


ARRAYS = {
    "npy": OutputKind("a NumPy array", _is_our_npy, _is_npy),
    "npz": OutputKind("a .npz that samepix wrote", Npz.wrote),
    "safetensors": OutputKind("a .safetensors that samepix wrote", Safetensors.wrote),
}
ARRAYS_WITHOUT_MANIFEST = ARRAYS | {"npy": OutputKind("a NumPy array", _is_npy)}
MANIFEST = OutputKind("a manifest that samepix wrote", _is_manifest)
REPORT = OutputKind("a report that samepix wrote", _is_report)
PIPELINE = OutputKind("a saved pipeline", _is_pipeline)
PIPELINE_SCRIPT = OutputKind("a script that samepix wrote", _is_pipeline_script)
EXPORT = OutputKind("an ONNX file that samepix exported", _is_export)
PICTURE = OutputKind("a picture that samepix drew", _is_our_picture)
TRANSCRIPT = OutputKind("plain text or an earlier OCR result", _is_our_transcript, _is_plain_text)
