"""examples/detect.py, with the real detector, on pages whose text we drew."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

pytestmark = pytest.mark.peers

EXAMPLE = Path(__file__).parents[2] / "examples" / "detect.py"


def page(path, size, places, letters):
    """Save a page, and return the bounding box of each line's text."""
    image = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(letters)
    for place in places:
        draw.text(place, "Same pixels 2048", fill="black", font=font)
    image.save(path)
    return [draw.textbbox(place, "Same pixels 2048", font=font) for place in places]


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_the_boxes_are_where_the_text_is(tmp_path, monkeypatch, capsys, engine):
    for module in [engine, "rapidocr", "scipy"]:
        pytest.importorskip(module)
    paths = [str(tmp_path / name) for name in ("wide.png", "small.png", "blank.png")]
    letters = [80, 24, 24]
    drawn = [
        page(paths[0], (2400, 500), [(100, 60), (1600, 340)], letters[0]),
        page(paths[1], (300, 140), [(40, 70)], letters[1]),
        page(paths[2], (64, 64), [], letters[2]),
    ]
    monkeypatch.setattr(sys, "argv", ["detect.py", *paths, "--engine", engine])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    found = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [result["photo"] for result in found] == paths
    for result, ink, size in zip(found, drawn, letters, strict=True):
        np.testing.assert_allclose(result["boxes"], ink, atol=size / 2)
