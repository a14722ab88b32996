"""Helpers for the tests of the command line."""

import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-m", "samepix"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's files and signals")


class Completed(NamedTuple):
    status: int
    out: bytes
    err: str

    def error(self, status):
        """Check that the command failed with this status, and return its one line of error."""
        assert (self.status, self.out) == (status, b"")
        (line,) = self.err.splitlines()
        assert line.startswith("samepix: error: ")
        return line


def photo(name, height=12, width=16, **settings):
    """Write noise as a PNG, whatever the name says, and return its pixels."""
    seed = list(os.fsencode(name))
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(name, "PNG", **settings)
    return pixels


def clip(name, frames, rotation=0, format="mp4"):
    av = pytest.importorskip("av")
    with av.open(name, "w", format=format) as container:
        stream = container.add_stream("mpeg4", rate=10, width=48, height=32)
        stream.set_display_rotation(rotation)
        for index in range(frames):
            pixels = np.full((32, 48, 3), index * 7 % 256, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def blocks(page, language):
    """Return the fenced code blocks in this language from a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def drafts():
    return list(Path().glob(".*.part"))


def manifest(output):
    beside = Path(output, "manifest.json") if os.path.isdir(output) else f"{output}.manifest.json"
    return json.loads(Path(beside).read_text())
