"""Check the PP-OCR detector on Vulkan against the CPU, in four stages, from a PPM file.

    pip install '.[onnx]' rapidocr
    python examples/check_detector.py [page.ppm] [--report report.html]

The stages show whether a mismatch comes from the preprocessing, the model, or the transfer
between them. Without a file, it draws a small page. The model is the detector that comes in the
rapidocr package, or any other given by --model.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from detect import packaged_detector
from PIL import Image, ImageDraw, ImageFont

import samepix as sp


def drawn_page(folder):
    """Draw a page whose sides are not multiples of 32, so that it has to be resized."""
    page, path = Image.new("RGB", (203, 77), "ivory"), Path(folder) / "page.ppm"
    ImageDraw.Draw(page).text((14, 20), "Same pixels", "navy", ImageFont.load_default(30))
    page.save(path)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("page", nargs="?")
    parser.add_argument("--model")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--report", help="a .html or .json file to write")
    arguments = parser.parse_args()

    model = sp.Model(
        arguments.model or packaged_detector(),
        preprocess=sp.load("ppocr-det-lite"),
        device=arguments.device,
        precision=arguments.precision,
    )
    with tempfile.TemporaryDirectory() as folder:
        report = sp.check(model, arguments.page or drawn_page(folder))
    print(report)
    if arguments.report:
        report.save(arguments.report)
    return 0 if report else 1


if __name__ == "__main__":
    sys.exit(main())
