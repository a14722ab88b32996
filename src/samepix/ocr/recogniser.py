"""Runs the recognition network on cropped lines, and decodes its output to text."""

from functools import partial
from pathlib import Path

import numpy as np

from samepix.core.dtypes import Array
from samepix.errors import InputError
from samepix.ocr import model_files
from samepix.ocr.dictionary import Dictionary, alphabet
from samepix.ocr.direction import Reading
from samepix.ocr.network import OcrNetwork
from samepix.ops import Normalize, Pad, Resize
from samepix.tensor import Batch

LINE_HEIGHT, _MIN_WIDTH, _MAX_WIDTH = 48, 320, 8192
resize_line = partial(Resize, rounding="paddleocr-line", filter="bilinear", like="opencv")
_OPS = (
    resize_line((LINE_HEIGHT, _MAX_WIDTH)),
    Normalize(0.5, 0.5),
    Pad(multiple_of=LINE_HEIGHT),  # so that there are few widths for an engine to plan
    Pad((LINE_HEIGHT, _MIN_WIDTH)),
)


class Recogniser:
    def __init__(self, path: Path, dictionary: Dictionary | None, device: str) -> None:
        graph = model_files.load(path, "recogniser", 3)
        self._alphabet = alphabet(graph, path, dictionary)
        self._network = OcrNetwork(path, graph, "recogniser", _OPS, device)

    def __call__(self, crops: Batch) -> list[Reading]:
        return list(map(self._decode, self._network(crops)))

    def _decode(self, steps: Array) -> Reading:
        """Decode with greedy CTC: a run of one class is one character, and class 0 is the blank."""
        classes = steps[:, 0].astype(int)
        kept = (classes != 0) & (np.diff(classes, prepend=0) != 0)
        if not kept.any():
            return Reading("", 0.0)
        if classes.max() >= len(self._alphabet):
            raise InputError(
                f"the recogniser gave class {classes.max()}, but its dictionary has only "
                f"{len(self._alphabet) - 2} entries",
                hint="give the dictionary that it was trained with",
            )
        text = "".join(self._alphabet[index] for index in classes[kept])
        return Reading(text, float(steps[kept, 1].mean()))
