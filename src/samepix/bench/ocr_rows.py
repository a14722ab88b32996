"""Runs the rows of the workload `ocr`, whose results are compared as text and not as bytes."""

import multiprocessing
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from samepix.bench.libraries import LazyModule
from samepix.bench.measurements import Times, result_of, rounds
from samepix.bench.results import Result
from samepix.bench.text_pages import rendered_page
from samepix.bench.workload import BenchCase
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.image import Image
from samepix.importers import load
from samepix.models import Model
from samepix.models.onnx_runtime import runtime
from samepix.ocr import Reader, model_files
from samepix.ocr.recogniser import Recogniser
from samepix.pipeline import Pipeline
from samepix.runtime.threads import set_threads, thread_count
from samepix.testing.evidence import Tolerance, compared
from samepix.testing.host_arrays import downloaded

_CROPS = 35
_LINE_SPACING = 58
_MIN_WIDTH = 320  # below this every line is padded to one width
_MAP_TOLERANCE = 1e-3
_WEBGPU = "WebGpuExecutionProvider"
_RENDERED = "the rendered text"


def _rounds(seconds: float, candidates: Sequence[Times]) -> Iterator[object]:
    """Yield once for the calls that load and compile, and then once for each timed round."""
    yield None
    for candidate in candidates:
        candidate.seconds.clear()
    yield from rounds(seconds)


def _compare_lines(candidate: Times, texts: Sequence[str], expected: Sequence[str]) -> None:
    right = sum(text == wanted for text, wanted in zip(texts, expected, strict=False))
    lines = max(len(texts), len(expected))
    candidate.count(lines - right, lines)


def rapidocr(threads: int) -> Any:
    """Return RapidOCR with its wheel's models. Given their paths, it downloads nothing."""
    runtime()  # without telemetry
    files = model_files.find(None)
    settings = {
        "Global.log_level": "error",
        "Det.model_path": str(files.detector),
        "Cls.model_path": str(files.classifier),
        "Rec.model_path": str(files.recogniser),
        "EngineConfig.onnxruntime.intra_op_num_threads": threads,
    }
    return LazyModule("rapidocr").RapidOCR(params=settings)


# Returns a page's lines of text. Each candidate's process sets its own.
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


def _read_page(page: Array) -> tuple[float, Sequence[str], int | None]:
    times = Times("")
    texts, seconds = times.time(_read, page), times.median
    with suppress(OSError):  # `getrusage` would count the parent's peak too
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return seconds, texts, int(peak[1]) << 10
    return seconds, texts, None


def _page(case: BenchCase, seconds: float) -> Result:
    """Time whole pages. Each candidate has its own process, to measure its peak memory."""
    size: Size = next(case.row.sizes())
    all_measured = [Times("samepix"), Times("RapidOCR")]
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in all_measured]
        for measured, worker in zip(all_measured, workers, strict=True):
            worker.submit(_start, measured.name, case.device, thread_count()).result()
        for seed, _ in enumerate(_rounds(seconds, all_measured)):
            page, expected = rendered_page(*size, lines=size[0] // _LINE_SPACING, seed=seed)
            for measured, worker in zip(all_measured, workers, strict=True):
                spent, texts, measured.peak_bytes = worker.submit(_read_page, page).result()
                measured.seconds.append(spent)
                _compare_lines(measured, texts, expected)
    return result_of(case, _RENDERED, all_measured)


def _detector(case: BenchCase, seconds: float) -> Result:
    """Time the detector, from the input tensor on the host to the map on the host."""
    size: Size = next(case.row.sizes())
    page, _ = rendered_page(*size, lines=size[0] // _LINE_SPACING)
    tensor = load("ppocr-det-lite")(page).numpy()
    graph = model_files.load(model_files.find(None).detector, "detector", 4)

    def runner(model: Model) -> Callable[[Array], Any]:
        return lambda given: next(iter(model(given).values())).numpy()

    expected = runner(Model(graph))(tensor)
    calls = {"samepix": runner(Model(graph, device=case.device, engine="samepix"))}
    peer, skipped = "ONNX Runtime, WebGPU", {}
    if _WEBGPU in runtime().get_available_providers():
        calls[peer] = runner(Model(graph, options={"providers": [_WEBGPU]}))
    else:
        skipped[peer] = f"this ONNX Runtime has no {_WEBGPU}"
    all_measured = [Times(name) for name in calls]
    for _ in _rounds(seconds, all_measured):
        for measured in all_measured:
            probabilities = measured.time(calls[measured.name], tensor)
            sides = downloaded(probabilities, "actual"), downloaded(expected, "expected")
            found = compared(*sides, Tolerance(_MAP_TOLERANCE))
            measured.count(found.failing if found.compared else 1, found.compared or 1)
    oracle = f"ONNX Runtime on the CPU, within {_MAP_TOLERANCE}"
    return result_of(case, oracle, all_measured, skipped=skipped)


def _new_widths(case: BenchCase, seconds: float) -> Result:
    """Time the recogniser on crops of new widths, and on crops that all have their mean width."""
    (height, seen), device = next(case.row.sizes()), case.device
    sheet, (text,) = rendered_page(3 * height, _MIN_WIDTH, lines=1)
    strip = np.full((height, 2 * seen, 3), 255, np.uint8)
    strip[:, :_MIN_WIDTH] = sheet[height - 6 : 2 * height - 6]
    uploaded = Image(strip, "bgr").to(device)
    recogniser = Recogniser(model_files.find(None).recogniser, None, device)

    def read(widths: Sequence[int]) -> list[str]:
        crops = Pipeline()(uploaded, regions=[(0, 0, width, height) for width in widths])
        return [reading.text.strip() for reading in recogniser(crops)]

    all_measured = [Times("samepix"), Times("samepix, a seen width")]
    steps = np.random.default_rng(0).permutation(np.arange(1, seen - _MIN_WIDTH))
    # Each call takes pairs of widths around the mean, and one more on alternating sides of it.
    length = _CROPS // 2 + 1
    groups = steps[: len(steps) // length * length].reshape(-1, length)
    turns = zip(_rounds(seconds, all_measured), groups, cycle([1, -1]), strict=False)
    for _, (odd, *paired), side in turns:
        new = [seen + side * odd, *(seen + sign * step for step in paired for sign in (-1, 1))]
        for measured, widths in zip(all_measured, (new, [seen] * _CROPS), strict=True):
            _compare_lines(measured, measured.time(read, widths), [text] * _CROPS)
    return result_of(case, _RENDERED, all_measured, batch=_CROPS)


def run(case: BenchCase, seconds: float) -> Result:
    rows = {"page": _page, "detector": _detector, "new-widths": _new_widths}
    return rows[case.row.name](case, seconds)
