"""examples/align.py, with the real models, on slanted text that we drew."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

pytestmark = pytest.mark.peers

EXAMPLE = Path(__file__).parents[2] / "examples" / "align.py"
# For each page, its size and the text, centre and angle of each line.
PAGES = {
    "two.png": ((1400, 600), [("Same pixels", (300, 150), 25), ("Level 2048", (1000, 420), -35)]),
    "blank.png": ((64, 64), []),
    "one.png": ((480, 320), [("Third line", (240, 160), 10)]),
}


def draw(path, size, lines):
    page = Image.new("RGB", size, "white")
    for text, centre, angle in lines:
        ink = Image.new("L", size)
        ImageDraw.Draw(ink).text(centre, text, 255, ImageFont.load_default(56), anchor="mm")
        page.paste("black", mask=ink.rotate(angle, Image.Resampling.BICUBIC, center=centre))
    page.save(path)


@pytest.mark.parametrize("names", [list(PAGES), ["blank.png"]])
def test_slanted_lines_are_read_where_they_are(tmp_path, monkeypatch, capsys, names):
    for module in ["onnxruntime", "rapidocr", "scipy"]:
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    for name in names:
        draw(name, *PAGES[name])
    monkeypatch.setattr(sys, "argv", ["align.py", *names])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    found = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    drawn = [(name, *line) for name in names for line in PAGES[name][1]]
    assert [(line["photo"], line["text"]) for line in found] == [line[:2] for line in drawn]
    for line, (_, _, centre, _) in zip(found, drawn, strict=True):
        np.testing.assert_allclose(line["centre"], centre, atol=12)
