"""Finds the files that a command reads for a pipeline, a model or a list of inputs."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from samepix.cli.outputs.overwrite_guard import ModelFolder, ReadPath
from samepix.importers.presets import PRESETS

_WEIGHTS_SUFFIXES = (".safetensors", ".onnx", ".bin", ".pt", ".pth", ".ckpt", ".pdiparams", ".h5")
# The protobuf encoding of the key "location" of a tensor's external data, and its value's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\0-\x7f])")


def pipeline_paths(name: str) -> Iterator[ReadPath]:
    if name in PRESETS:
        return
    if name.startswith("hf:"):
        from huggingface_hub.constants import HF_HUB_CACHE

        yield ModelFolder(Path(HF_HUB_CACHE))
    elif os.path.isdir(name):
        yield ModelFolder(Path(name))
    else:
        yield from model_paths(name)


def model_paths(path: str | Path | None) -> Iterator[ReadPath]:
    """Yield the files of a model or a config, and their folder if it holds weights."""
    if path is None:
        return
    yield from model_files(Path(path))
    folder = Path(path).parent
    if any(file.suffix.lower() in _WEIGHTS_SUFFIXES for file in folder.glob("*")):
        yield ModelFolder(folder, with_subfolders=False)


def list_paths(arguments: Iterable[str]) -> Iterator[ReadPath]:
    for argument in arguments:
        if argument.startswith("@"):
            yield "/dev/stdin" if argument == "@-" else os.path.expanduser(argument[1:])


def model_files(path: Path) -> list[Path]:
    """Return the model's file, followed by the files that hold its weights."""
    names = [f"{path.stem}.bin"] if path.suffix.lower() == ".xml" else _external_data(path)
    # An engine may look next to a symbolic link, or next to its target.
    folders = path.parent, Path(os.path.realpath(path)).parent
    weights = (folder / name for name in names for folder in folders)
    return [path, *dict.fromkeys(file.resolve() for file in weights if os.path.isfile(file))]


def _external_data(path: Path) -> list[str]:
    """Return the files that an ONNX model's tensors name, in any graph, attribute or function.

    The file is searched, not parsed: it may hold gigabytes, and the engines do not need ``onnx``.
    """
    names = set()
    if os.path.isfile(path):
        with (
            suppress(OSError, ValueError),  # the engine reports why it cannot be read
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            for found in _LOCATION.finditer(data):
                length = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(found[1]))
                names.add(data[found.end() : found.end() + length].decode(errors="replace"))
    return sorted(names)
