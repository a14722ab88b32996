"""`Reader`: detector, boxes, crops, classifier and recogniser, on one device."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.devices import get_device
from samepix.errors import InputError
from samepix.io.naming import blamed_on
from samepix.ocr import boxes, networks, page, rewrites
from samepix.ocr.dictionary import Dictionary, alphabet
from samepix.ocr.direction import GARBLED, LONG, OBLONG, SURE, Candidates, Reading, page_turns
from samepix.ocr.running import Network
from samepix.ocr.settings import ReaderSettings
from samepix.ops import Normalize, Op, Pad, Rectify, Resize, Rotate90
from samepix.ops.base import PerChannel
from samepix.pipeline import Pipeline
from samepix.tensor import Batch, Tensor

_LINE_HEIGHT, _CLASSIFIER_WIDTH, _NARROWEST_LINE, _WIDEST_LINE = 48, 192, 320, 8192
_LINES_AT_ONCE = 64
_CUT = Pipeline(Rectify(filter="bicubic", border="replicate", like="opencv-4", rotate_above=OBLONG))
_TURNED = {turns: Pipeline(Rotate90(turns)) for turns in (1, 2, 3)}
_FIT_LINE = partial(Resize, rounding="paddleocr-line", filter="bilinear", like="opencv")
_RECOGNISER_OPS = (
    _FIT_LINE((_LINE_HEIGHT, _WIDEST_LINE)),
    Normalize(0.5, 0.5),
    Pad(multiple_of=_LINE_HEIGHT),  # so that there are few widths for an engine to plan
    Pad((_LINE_HEIGHT, _NARROWEST_LINE)),
)


@dataclass(frozen=True, eq=False)
class Line:
    """One line of text.

    Attributes:
        score: The mean probability of its characters.
        quad: ``(4, 2)`` corners ``x, y`` in the upright source image, clockwise from the top
            left. Integers are pixel centres, as for `Rectify`.
    """

    text: str
    score: float
    quad: Array


class Reader:
    """Reads the text of a page with PP-OCR's models.

    Args:
        models: A folder with ``*det*.onnx``, ``*rec*.onnx`` and optionally ``*cls*.onnx``; by
            default, the models in the installed ``rapidocr`` package.
        device: Where everything but the tracing of boxes runs; ``cpu`` by default. There the
            engine is ONNX Runtime, and on a GPU it is samepix's own.
        max_side: A page with a longer side is shrunk to this.
        min_side: A page with a shorter side is enlarged to this.
        detector_side: The side that ``detector_limit`` speaks of.
        detector_limit: With ``min``, the detector's input is enlarged until its shorter side is
            ``detector_side``, or its longer one ``max_side``. With ``max``, it is shrunk until its
            longer side is ``detector_side``.
        mean: The detector's, in BGR order and in units of ``x / 255``.
        std: Likewise.
        threshold: The probability above which a pixel is text.
        box_threshold: The least mean probability in a box.
        grow: Each box grows by this times its area over its perimeter.
        turn_threshold: Above this probability of being upside down, a line is also read turned
            over. One that reads as well both ways follows the page. With 1, no line is turned over.
        min_score: Lines with a lower score are left out.
        dictionary: A text file with one entry a line, or a list of them; by default, the one in
            the recogniser's metadata.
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
        self._settings = ReaderSettings(
            max_side=max_side,
            min_side=min_side,
            detector_side=detector_side,
            detector_limit=detector_limit,
            mean=mean,
            std=std,
            threshold=threshold,
            box_threshold=box_threshold,
            grow=grow,
            turn_threshold=turn_threshold,
            min_score=min_score,
        )
        self._device = get_device("cpu" if device is None else device).name
        files = networks.find(models)
        graph = networks.load(files.recogniser, "recogniser", 3)
        self._alphabet = alphabet(graph, files.recogniser, dictionary)
        self._recogniser = self._network(files.recogniser, graph, "recogniser", _RECOGNISER_OPS)
        del graph  # the largest, whose memory the others can now have
        self._detector = self._network(
            files.detector,
            networks.load(files.detector, "detector", 4),
            "detector",
            _detector_ops(self._settings),
        )
        self._classifier: Network | None = None
        if path := files.classifier:
            graph = networks.load(path, "classifier", 2)
            size = networks.input_size(graph, (_LINE_HEIGHT, _CLASSIFIER_WIDTH))
            ops = _FIT_LINE(size), Normalize(0.5, 0.5), Pad(size)
            self._classifier = self._network(path, graph, "classifier", ops)

    def _network(self, path: Path, graph: Any, role: str, ops: Sequence[Op]) -> Network:
        with blamed_on(path):
            rewrites.lighten(
                graph, not traits_of(self._device).is_gpu, best_class=role == "recogniser"
            )
        return Network(path, graph, ops, self._device, lines=role != "detector")

    def __call__(self, image: Any) -> list[Line]:
        """The lines of one image, from the top down, and in a row from left to right.

        Args:
            image: Anything that a pipeline takes as one image. A bare array is gray, BGR or BGRA.
        """
        source = page.as_image(image)
        sheet = page.prepared(source, self._settings, self._device)
        chances = self._detector(sheet)[0][0]
        quads = boxes.find_quads(chances, (sheet.shape[0], sheet.shape[1]), self._settings)
        # `to_source` counts from pixel edges.
        corners = sheet.to_source(quads + 0.5) - 0.5
        corners = corners.clip(0, (source.width - 1, source.height - 1))
        return [
            Line(text, score, quad)
            for (text, score), quad in zip(self._readings(sheet, quads), corners, strict=True)
            if text.strip() and score >= self._settings.min_score
        ]

    def _readings(self, sheet: Tensor, quads: Array) -> list[Reading]:
        """Each line is read alone, and again in the page's direction if that is another."""
        lines = [line for group in _groups(quads) for line in self._read_alone(sheet, group)]
        if not self._may_turn:
            return [line.readings[line.lying] for line in lines]
        turns = page_turns(lines, quads)
        for group in _groups(np.flatnonzero(list(map(Candidates.needs, lines, turns)))):
            crops = _CUT(sheet, regions=quads[group], device=self._device)
            self._read_turned(
                [(lines[n], crop, turns[n]) for n, crop in zip(group, crops, strict=True)]
            )
        return list(map(Candidates.best, lines, turns))

    @property
    def _may_turn(self) -> bool:
        return self._classifier is not None and self._settings.turn_threshold < 1

    def _read_alone(self, sheet: Tensor, quads: Array) -> list[Candidates]:
        crops, lines = _CUT(sheet, regions=quads, device=self._device), []
        for quad, crop, reading in zip(quads, crops, self._recognise(crops), strict=True):
            top, right, bottom, left = np.linalg.norm(quad - np.roll(quad, -1, axis=0), axis=1)
            aspect = crop.shape[1] / crop.shape[0]
            lying = int(max(left, right) > max(top, bottom) and aspect >= OBLONG)
            lines.append(Candidates(lying, aspect, {lying: reading}))
        doubted = self._seem_upside_down(crops, lines)
        self._read_turned([(lines[n], crops[n], lines[n].lying + 2) for n in doubted])
        return lines

    def _read_turned(self, wanted: Sequence[tuple[Candidates, Tensor, int]]) -> None:
        """Add to each line the reading of its crop in another direction."""
        for further, pipe in _TURNED.items():
            if group := [each for each in wanted if (each[2] - each[0].lying) % 4 == further]:
                turned = pipe([crop for _, crop, _ in group], device=self._device)
                for (line, _, turns), reading in zip(group, self._recognise(turned), strict=True):
                    line.readings[turns] = reading

    def _seem_upside_down(self, crops: Batch, lines: Sequence[Candidates]) -> list[int]:
        """The classifier errs both ways on the lines that it sees squeezed, so scores help."""
        scores = np.array([line.readings[line.lying].score for line in lines])
        squeezed = np.array([line.aspect > LONG for line in lines])
        asked = np.flatnonzero(~squeezed | (scores < SURE))
        if self._classifier is None or not self._may_turn or not asked.size:
            return []
        chances = np.array(self._classifier([crops[int(row)] for row in asked]))[:, -1]
        garbled = (squeezed & (scores < GARBLED))[asked]
        return list(map(int, asked[garbled | (chances > self._settings.turn_threshold)]))

    def _recognise(self, crops: Batch) -> list[Reading]:
        return list(map(self._spelt, self._recogniser(crops)))

    def _spelt(self, steps: Array) -> Reading:
        """Greedy CTC: a run of one class is one character, and class 0 is none."""
        classes = steps[:, 0].astype(int)
        kept = (classes != 0) & (np.diff(classes, prepend=0) != 0)
        if not kept.any():
            return Reading("", 0.0)
        if classes.max() >= len(self._alphabet):
            raise InputError(
                f"the recogniser gave class {classes.max()}, past its dictionary of "
                f"{len(self._alphabet) - 2} entries",
                hint="give the one that it was trained with",
            )
        text = "".join(self._alphabet[index] for index in classes[kept])
        return Reading(text, float(steps[kept, 1].mean()))


def _groups(items: Array) -> Iterator[Array]:
    return (items[start : start + _LINES_AT_ONCE] for start in range(0, len(items), _LINES_AT_ONCE))


def _detector_ops(settings: ReaderSettings) -> list[Op]:
    side = settings.detector_side
    if settings.detector_limit == "min":
        resize = page.linear(shorter=side, longer=max(side, settings.max_side), only="enlarge")
    else:
        resize = page.linear(longer=side, only="shrink")
    return [resize, Normalize(settings.mean, settings.std, divisor=255, like="rapidocr")]
