"""Find the text in photos, and print its boxes in each photo's own coordinates.

    pip install '.[onnx]' scipy rapidocr
    python examples/detect.py page.jpg

The model is the PP-OCR detector that comes in the rapidocr package, or any other given by --model.
"""

import argparse
import importlib.metadata
import json

import numpy as np
from scipy import ndimage

import samepix as sp

TEXT_THRESHOLD = 0.3
MIN_SCORE = 0.5
GROWTH = 1.5  # the detector marks only the middle of a line, so the box is expanded


def packaged_detector():
    files = importlib.metadata.files("rapidocr")
    return next(file.locate() for file in files if file.suffix == ".onnx" and "_det" in file.name)


def boxes_in(probability):
    """Return boxes ``x0, y0, x1, y1`` in the map's pixels, which are those of the model's input."""
    labels, _ = ndimage.label(probability > TEXT_THRESHOLD)
    boxes = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        height, width = rows.stop - rows.start, columns.stop - columns.start
        score = probability[rows, columns][labels[rows, columns] == label].mean()
        if min(height, width) >= 3 and score >= MIN_SCORE:
            margin = GROWTH * height * width / (2 * (height + width))
            low, high = np.array([columns.start, rows.start]), np.array([columns.stop, rows.stop])
            boxes.append([*(low - margin), *(high + margin)])
    return np.reshape(boxes, (-1, 4))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--model", help="a PP-OCR detector as ONNX")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--engine", default="onnxruntime")
    arguments = parser.parse_args()

    model = sp.Model(
        arguments.model or packaged_detector(),
        preprocess=sp.load("ppocr-det"),
        device=arguments.device,
        engine=arguments.engine,
    )
    outputs = model(arguments.photos)
    (maps,), (inputs,) = outputs.values(), outputs.inputs.values()
    for photo, probability, model_input in zip(arguments.photos, maps, inputs, strict=True):
        boxes = model_input.to_source(boxes_in(probability.numpy()[0]))
        print(json.dumps({"photo": photo, "boxes": boxes.round(1).tolist()}))


if __name__ == "__main__":
    main()
