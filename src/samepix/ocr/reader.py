"""`Reader`: detects lines of text, crops them, finds their rotation and recognises them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samepix.core.dtypes import Array
from samepix.devices import get_device
from samepix.ocr import boxes, model_files, page
from samepix.ocr.dictionary import Dictionary
from samepix.ocr.direction import (
    CONFIDENT,
    GARBLED,
    LONG_ASPECT,
    OBLONG,
    LineReadings,
    Reading,
    page_rotations,
)
from samepix.ocr.network import OcrNetwork
from samepix.ocr.recogniser import LINE_HEIGHT, Recogniser, resize_line
from samepix.ocr.settings import ReaderSettings
from samepix.ops import Normalize, Op, Pad, Rectify, Rotate90
from samepix.ops.base import PerChannel
from samepix.pipeline import Pipeline
from samepix.tensor import Batch, Tensor

_CLASSIFIER_WIDTH = 192
_MAX_LINES = 64  # in one batch
_RECTIFY = Rectify(filter="bicubic", border="replicate", like="opencv-4", rotate_above=OBLONG)
_CROP = Pipeline(_RECTIFY)
_ROTATE = {rotation: Pipeline(Rotate90(rotation)) for rotation in (1, 2, 3)}


@dataclass(frozen=True, eq=False)
class Line:
    """One line of text.

    Attributes:
        score: The mean probability of its characters.
        quad: ``(4, 2)`` corners ``x, y`` in the upright source image, clockwise from the top
            left. Integers are pixel centres, as for `Rectify`.

    Examples:
        >>> from samepix.ocr import Line
        >>> line = Line("Total", 0.99, np.array([[10, 5], [90, 5], [90, 25], [10, 25]]))
        >>> line.quad.mean(axis=0)  # its centre
        array([50., 15.])
    """

    text: str
    score: float
    quad: Array


class Reader:
    """Reads the text of a page with PP-OCR's models.

    Args:
        models: A folder with ``*det*.onnx``, ``*rec*.onnx`` and optionally ``*cls*.onnx``; by
            default, the models in the installed ``rapidocr`` package.
        device: Where everything except contour tracing runs; ``cpu`` by default. The engine is
            ONNX Runtime on the CPU, and samepix's own on a GPU.
        max_side: A page whose longer side exceeds this is shrunk.
        min_side: A page whose shorter side is below this is enlarged.
        detector_side: The length that ``detector_limit`` applies.
        detector_limit: With ``min``, the detector's input is enlarged until its shorter side is
            ``detector_side``, or its longer one ``max_side``. With ``max``, it is shrunk until its
            longer side is ``detector_side``.
        mean: The detector's mean, in BGR order and in units of ``x / 255``.
        std: The detector's standard deviation, in the same order and units.
        threshold: The probability above which a pixel is text.
        box_threshold: The minimum mean probability in a box.
        grow: Each box is expanded by this factor times its area over its perimeter.
        turn_threshold: Above this probability of being upside down, a line is also read
            rotated by 180 degrees. On a tie, it follows the page. 1 disables this.
        min_score: Lines with a lower score are left out.
        dictionary: A text file with one entry per line, or a list of them; by default, the one in
            the recogniser's metadata.

    Examples:
        >>> from PIL import Image, ImageDraw
        >>> from samepix.ocr import Reader
        >>> page = Image.new("RGB", (224, 64), "white")
        >>> ImageDraw.Draw(page).text((12, 14), "Total 20481", "black", font_size=28)
        >>> [line.text for line in Reader(detector_side=64)(page)]
        ['Total 20481']
    """

    def __init__(
        self,
        models: str | os.PathLike[str] | None = None,
        *,
        device: str | None = None,
        max_side: int = 2000,
        min_side: int = 30,
        detector_side: int = 736,
        detector_limit: str = "min",
        mean: PerChannel = 0.5,
        std: PerChannel = 0.5,
        threshold: float = 0.3,
        box_threshold: float = 0.5,
        grow: float = 1.6,
        turn_threshold: float = 0.9,
        min_score: float = 0.5,
        dictionary: Dictionary | None = None,
    ) -> None:
        sides = max_side, min_side, detector_side, detector_limit
        thresholds = threshold, box_threshold, turn_threshold, min_score
        self._settings = ReaderSettings(*sides, mean, std, grow, *thresholds)
        self._device = get_device("cpu" if device is None else device).name
        files = model_files.find(models)
        # The largest network is loaded first, so that the others can reuse its graph's memory.
        self._recogniser = Recogniser(files.recogniser, dictionary, self._device)
        graph = model_files.load(files.detector, "detector", 4)
        ops = _detector_ops(self._settings)
        self._detector = OcrNetwork(files.detector, graph, "detector", ops, self._device)
        self._classifier: OcrNetwork | None = None
        if path := files.classifier:
            graph = model_files.load(path, "classifier", 2)
            size = model_files.input_size(graph, (LINE_HEIGHT, _CLASSIFIER_WIDTH))
            ops = [resize_line(size), Normalize(0.5, 0.5), Pad(size)]
            self._classifier = OcrNetwork(path, graph, "classifier", ops, self._device)

    def __call__(self, image: Any) -> list[Line]:
        """Return the lines of one image, from top to bottom and then from left to right.

        Args:
            image: Anything that a pipeline takes as one image. A bare array is gray, BGR or BGRA.
        """
        source = page.as_image(image)
        prepared = page.prepare(source, self._settings, self._device)
        probabilities = self._detector(prepared)[0][0]
        height, width, _ = prepared.shape
        quads = boxes.find_quads(probabilities, (height, width), self._settings)
        # `to_source` counts from pixel edges.
        corners = prepared.to_source(quads + 0.5) - 0.5
        corners = corners.clip(0, (source.width - 1, source.height - 1))
        return [
            Line(text, score, quad)
            for (text, score), quad in zip(self._readings(prepared, quads), corners, strict=True)
            if text.strip() and score >= self._settings.min_score
        ]

    def _readings(self, prepared: Tensor, quads: Array) -> list[Reading]:
        """Read each line by itself, and again in the page's rotation if that differs."""
        lines = [line for group in _groups(quads) for line in self._read_alone(prepared, group)]
        if not self._may_rotate:
            return [line.readings[line.base] for line in lines]
        rotations = page_rotations(lines, quads)
        for group in _groups(np.flatnonzero(list(map(LineReadings.needs, lines, rotations)))):
            crops = _CROP(prepared, regions=quads[group], device=self._device)
            pairs = zip(group, crops, strict=True)
            self._read_rotated([(lines[n], crop, rotations[n]) for n, crop in pairs])
        return list(map(LineReadings.best, lines, rotations))

    @property
    def _may_rotate(self) -> bool:
        return self._classifier is not None and self._settings.turn_threshold < 1

    def _read_alone(self, prepared: Tensor, quads: Array) -> list[LineReadings]:
        crops, lines = _CROP(prepared, regions=quads, device=self._device), []
        for quad, crop, reading in zip(quads, crops, self._recogniser(crops), strict=True):
            top, right, bottom, left = np.linalg.norm(quad - np.roll(quad, -1, axis=0), axis=1)
            aspect = crop.shape[1] / crop.shape[0]
            base = int(max(left, right) > max(top, bottom) and aspect >= OBLONG)
            lines.append(LineReadings(base, aspect, {base: reading}))
        doubtful = self._seem_upside_down(crops, lines)
        self._read_rotated([(lines[n], crops[n], lines[n].base + 2) for n in doubtful])
        return lines

    def _read_rotated(self, wanted: Sequence[tuple[LineReadings, Tensor, int]]) -> None:
        """For each line, crop and rotation, add the reading of the crop in that rotation."""
        for extra, pipe in _ROTATE.items():
            group = [(line, crop) for line, crop, to in wanted if (to - line.base) % 4 == extra]
            if group:
                rotated = pipe([crop for _, crop in group], device=self._device)
                for (line, _), reading in zip(group, self._recogniser(rotated), strict=True):
                    line.readings[(line.base + extra) % 4] = reading

    def _seem_upside_down(self, crops: Batch, lines: Sequence[LineReadings]) -> list[int]:
        """Return the lines to try upside down. The classifier is unreliable on squeezed ones."""
        scores = np.array([line.readings[line.base].score for line in lines])
        squeezed = np.array([line.aspect > LONG_ASPECT for line in lines])
        asked = np.flatnonzero(~squeezed | (scores < CONFIDENT))
        if self._classifier is None or not self._may_rotate or not asked.size:
            return []
        probabilities = np.array(self._classifier([crops[int(row)] for row in asked]))[:, -1]
        garbled = (squeezed & (scores < GARBLED))[asked]
        return list(map(int, asked[garbled | (probabilities > self._settings.turn_threshold)]))


def _groups(items: Array) -> Iterator[Array]:
    return (items[start : start + _MAX_LINES] for start in range(0, len(items), _MAX_LINES))


def _detector_ops(settings: ReaderSettings) -> list[Op]:
    side = settings.detector_side
    if settings.detector_limit == "min":
        longer = max(side, settings.max_side)
        resize = page.resize_to_stride(shorter=side, longer=longer, only="enlarge")
    else:
        resize = page.resize_to_stride(longer=side, only="shrink")
    return [resize, Normalize(settings.mean, settings.std, divisor=255, like="rapidocr")]
