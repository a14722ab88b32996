"""The races of the workload `ocr`, whose results are text and not bytes."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from samepix.bench.pages import rapidocr, rendered_page
from samepix.bench.results import Result, Timing
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.image import Image
from samepix.importers import load
from samepix.models import Model
from samepix.models.onnx_runtime import runtime
from samepix.ocr import Reader, networks
from samepix.pipeline import Pipeline
from samepix.runtime.threads import set_threads

_MIN_ROUNDS, _CROPS, _PAGE_ROW = 3, 35, 58
_NARROWEST = 320  # below this every line is padded to one width
_MAP_TOLERANCE = 1e-3
_WEBGPU = "WebGpuExecutionProvider"
_RENDERED = "the rendered text"


@dataclass
class _TextMeasurements:
    name: str
    seconds: list[float] = field(default_factory=list)
    wrong: float = 0.0  # the largest share of wrong lines or values in a call
    peak_bytes: int | None = None

    def record(self, seconds: float, wrong: float) -> None:
        self.seconds.append(seconds)
        self.wrong = max(self.wrong, wrong)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds[1:])  # the first call loads and compiles

    def timing(self, peer: "_TextMeasurements | None") -> Timing:
        speed = round(peer.median / self.median, 4) if peer else None
        micros, calls = round(self.median * 1e6, 1), len(self.seconds) - 1
        right = self.wrong == 0
        return Timing(
            self.name, micros, calls, speed, None, right, self.wrong, None, self.peak_bytes
        )


def _result(
    row: str,
    device: str,
    oracle: str,
    tallies: Sequence[_TextMeasurements],
    skipped: dict[str, str],
) -> Result:
    ours, *peers = tallies
    peer, batch = next(iter(peers), None), _CROPS if row == "new-widths" else 1
    timings = [tally.timing(peer) for tally in peers]
    return Result("ocr", row, device, batch, oracle, ours.timing(peer), timings, None, skipped)


def _rounds(seconds: float) -> Iterator[None]:
    """One to warm up, and then as many as there is time for."""
    yield
    deadline, done = time.perf_counter() + seconds, 0
    while done < _MIN_ROUNDS or time.perf_counter() < deadline:
        yield
        done += 1


def _timed(call: Callable[[Any], Any], given: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(given)
    return time.perf_counter() - start, result


def _share_wrong(texts: Sequence[str], expected: Sequence[str]) -> float:
    right = sum(text == wanted for text, wanted in zip(texts, expected, strict=False))
    return 1 - right / max(len(texts), len(expected))


# In a contestant's own process, its way from a page to lines of text.
_read: Callable[[Array], Sequence[str]]


def _start(name: str, device: str, threads: int) -> None:
    global _read
    set_threads(threads)
    cv2.setNumThreads(threads)
    if name == "samepix":
        reader = Reader(device=device)
        _read = lambda page: [line.text for line in reader(page)]  # noqa: E731
    else:
        engine = rapidocr(threads)
        _read = lambda page: engine(page).txts or ()  # noqa: E731


def _turn(page: Array) -> tuple[float, Sequence[str], int | None]:
    seconds, texts = _timed(_read, page)
    with suppress(OSError):  # `getrusage` would count the parent's peak too
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return seconds, texts, int(peak[1]) << 10
    return seconds, texts, None


def _page(size: Size, device: str, seconds: float, threads: int) -> Result:
    """Each contestant has a process, so that its peak memory is its own."""
    tallies, spawn = (
        [_TextMeasurements("samepix"), _TextMeasurements("RapidOCR")],
        multiprocessing.get_context("spawn"),
    )
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in tallies]
        for tally, worker in zip(tallies, workers, strict=True):
            worker.submit(_start, tally.name, device, threads).result()
        for seed, _ in enumerate(_rounds(seconds)):
            page, expected = rendered_page(*size, lines=size[0] // _PAGE_ROW, seed=seed)
            for tally, worker in zip(tallies, workers, strict=True):
                spent, texts, tally.peak_bytes = worker.submit(_turn, page).result()
                tally.record(spent, _share_wrong(texts, expected))
    return _result("page", device, _RENDERED, tallies, {})


def _detector(size: Size, device: str, seconds: float, threads: int) -> Result:
    """From the input tensor on the host to the map on the host."""
    page, _ = rendered_page(*size, lines=size[0] // _PAGE_ROW)
    tensor = load("ppocr-det-lite")(page).numpy()
    graph = networks.load(networks.find(None).detector, "detector", 4)

    def through(model: Model) -> Callable[[Array], Any]:
        return lambda given: next(iter(model(given).values())).numpy()

    expected = through(Model(graph))(tensor)
    calls = {"samepix": through(Model(graph, device=device, engine="samepix"))}
    peer, skipped = "ONNX Runtime, WebGPU", {}
    if _WEBGPU in runtime().get_available_providers():
        calls[peer] = through(Model(graph, options={"providers": [_WEBGPU]}))
    else:
        skipped[peer] = f"this ONNX Runtime has no {_WEBGPU}"
    tallies = [_TextMeasurements(name) for name in calls]
    for _ in _rounds(seconds):
        for tally in tallies:
            spent, chances = _timed(calls[tally.name], tensor)
            tally.record(spent, float(np.mean(~(np.abs(chances - expected) <= _MAP_TOLERANCE))))
    oracle = f"ONNX Runtime on the CPU, within {_MAP_TOLERANCE}"
    return _result("detector", device, oracle, tallies, skipped)


def _new_widths(size: Size, device: str, seconds: float, threads: int) -> Result:
    """The recogniser on crops whose widths it has not met, with the seen width as their mean."""
    height, seen = size
    sheet, (text,) = rendered_page(3 * height, _NARROWEST, lines=1)
    strip = np.full((height, 2 * seen, 3), 255, np.uint8)
    strip[:, :_NARROWEST] = sheet[height - 6 : 2 * height - 6]
    uploaded, reader = Image(strip, "bgr").to(device), Reader(device=device)

    def read(widths: Sequence[int]) -> list[str]:
        crops = Pipeline()(uploaded, regions=[(0, 0, width, height) for width in widths])
        return [reading.text.strip() for reading in reader._recognise(crops)]

    pairs, tallies = (
        _CROPS // 2,
        [_TextMeasurements("samepix"), _TextMeasurements("samepix, a seen width")],
    )
    steps = np.random.default_rng(0).permutation(np.arange(1, seen - _NARROWEST))
    # Each call takes a whole number of pairs, and one more width that alternates about the mean.
    groups = steps[: len(steps) // (pairs + 1) * (pairs + 1)].reshape(-1, pairs + 1)
    for turn, (_, (odd, *paired)) in enumerate(zip(_rounds(seconds), groups, strict=False)):
        new = [
            seen + (-1) ** turn * odd,
            *(seen + sign * step for step in paired for sign in (-1, 1)),
        ]
        for tally, widths in zip(tallies, (new, [seen] * _CROPS), strict=True):
            spent, texts = _timed(read, widths)
            tally.record(spent, _share_wrong(texts, [text] * _CROPS))
    return _result("new-widths", device, _RENDERED, tallies, {})


RACES = {"page": _page, "detector": _detector, "new-widths": _new_widths}
