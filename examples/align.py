"""Read slanted lines of text: run a detector, align the crops, and run a second model on them.

    pip install '.[onnx]' scipy rapidocr
    python examples/align.py page.jpg

The detector marks each line, a matrix makes it horizontal, and the recogniser reads the crops.
Faces are aligned by their landmarks in the same way. Both models come in the rapidocr package. For
real OCR, use `samepix.ocr`.
"""

import argparse
import importlib.metadata
import json

import numpy as np
import onnx
from scipy import ndimage

import samepix as sp

HEIGHT, WIDTH = 48, 320  # of the recogniser's input
TEXT_THRESHOLD = 0.3
GROWTH = 1.5  # the detector marks only the middle of a line, so the box is expanded

ALIGN = sp.Pipeline(
    sp.Convert("bgr"),
    sp.Warp(None, (HEIGHT, WIDTH), filter="bilinear", border="replicate", like="opencv"),
    sp.Normalize(0.5, 0.5),
    sp.Layout("CHW"),
)


def packaged(kind):
    files = importlib.metadata.files("rapidocr")
    return next(file.locate() for file in files if file.suffix == ".onnx" and kind in file.name)


def corners_in(probability):
    """Return each line's top left, top right and bottom left corner, in the map's pixels."""
    labels, _ = ndimage.label(probability > TEXT_THRESHOLD)
    corners = []
    for rows, columns in ndimage.value_indices(labels, ignore_value=0).values():
        points = np.stack([columns, rows], axis=1) + 0.5
        centred = points - points.mean(axis=0)
        (xx, xy), (_, yy) = centred.T @ centred
        angle = np.arctan2(2 * xy, xx - yy) / 2
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        aligned = points @ axes.T
        low, high = aligned.min(axis=0), aligned.max(axis=0)
        if min(high - low) >= 3:
            margin = GROWTH * np.prod(high - low) / (2 * np.sum(high - low))
            (left, top), (right, bottom) = low - margin, high + margin
            corners.append([[left, top], [right, top], [left, bottom]] @ axes)
    return np.reshape(corners, (-1, 3, 2))


def matrices_for(corners):
    """Return the (K, 2, 3) matrices that map these corners to those of a crop."""
    # The corners count from pixel edges, and a matrix from pixel centres.
    source = np.concatenate([corners - 0.5, np.ones((len(corners), 3, 1))], axis=2)
    target = np.array([[[0, 0], [WIDTH, 0], [0, HEIGHT]]]) - 0.5
    return np.linalg.solve(source, target).transpose(0, 2, 1)


def alphabet_of(path):
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    return ["", *metadata["character"].splitlines(), " "]


def text_of(scores, alphabet):
    best = scores.argmax(axis=1)
    return "".join(alphabet[index] for index in best[np.diff(best, prepend=-1) != 0]).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    detector = sp.Model(packaged("_det"), preprocess=sp.load("ppocr-det"), device=arguments.device)
    recogniser = sp.Model(packaged("_rec"), preprocess=ALIGN, device=arguments.device)
    alphabet = alphabet_of(packaged("_rec"))
    photos = [sp.read(path) for path in arguments.photos]  # decoded once, for both models

    found = detector(photos)
    (maps,), (inputs,) = found.values(), found.inputs.values()
    matrices = [
        matrices_for(model_input.to_source(corners_in(probability.numpy()[0])))
        for probability, model_input in zip(maps, inputs, strict=True)
    ]

    read = recogniser(photos, regions=matrices)  # one row for each line of every photo
    (lines,), (crops,) = read.values(), read.inputs.values()
    for index, scores, crop in zip(lines.source_index, lines, crops, strict=True):
        centre = crop.to_source([WIDTH / 2, HEIGHT / 2]).round(1).tolist()
        text = text_of(scores.numpy(), alphabet)
        print(json.dumps({"photo": arguments.photos[index], "centre": centre, "text": text}))


if __name__ == "__main__":
    main()
