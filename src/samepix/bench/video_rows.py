"""Runs the rows of the workload `video`: from a 1080p H.264 file to `yolo` tensors."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from samepix.bench.libraries import LazyModule, import_error
from samepix.bench.machine import use_threads
from samepix.bench.measurements import Times, result_of, rounds
from samepix.bench.results import Result
from samepix.bench.video_clips import FRAME_RATE, FULL_HD, GOP, clip_file
from samepix.bench.workload import BenchCase
from samepix.bench.workloads import letterbox
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.image import Image
from samepix.importers import load
from samepix.io.video import read_video
from samepix.runtime.threads import thread_count

torchcodec = LazyModule("torchcodec.decoders")

_YOLO = load("yolo")
_ORACLE = "PyAV, OpenCV, NumPy"
_CHECKED = (0, 5, 25, GOP - 5, GOP - 1)  # the frames of each GOP that are tested against the oracle
_MEMORY_FRAMES, _SETTLED_FRAMES = 10_000, 1_000
_MEMORY_SIZE = 360, 640  # at 1080p this row alone would take most of a minute
_MIN_SECONDS_FOR_DIFFERENCE = 6  # a difference of two times needs more runs than either
_LONG_RUN = 1.0  # seconds; so long a run is steady enough to be timed once


class _Candidate(Times):
    """A way to make tensors, with its times. ``run`` yields a tensor, or None, for each frame."""

    def __init__(self, name: str, run: Callable[[], Iterable[Any]], size: Size = FULL_HD) -> None:
        super().__init__(name)
        self.run, self._expected = run, _expected(size)
        self._laps: list[list[float]] = []  # the seconds of each frame of each run

    def time_frames(self, indices: Sequence[int]) -> None:
        """Time one run, less the time that it takes to test its tensors."""
        laps, start = [], time.perf_counter()
        for index, tensor in zip(indices, self.run(), strict=True):
            laps.append(time.perf_counter() - start)
            if tensor is not None and not self._laps and index % GOP in _CHECKED:
                self.compare(tensor, [self._expected[index % GOP]])
            del tensor  # so that its memory can be reused
            start = time.perf_counter()
        self._laps.append([*laps, time.perf_counter() - start])
        self.seconds.append(sum(self._laps[-1]))

    @property
    def median(self) -> float:
        """The time of a run, from each frame's median, which a short disturbance does not move."""
        return float(np.median(self._laps, axis=0).sum())


@cache
def _expected(size: Size) -> dict[int, Array]:
    with av.open(clip_file(GOP, size)) as container:
        return {
            index: letterbox.with_numpy(frame.to_ndarray(format="rgb24"), letterbox.RGB)
            for index, frame in enumerate(container.decode(video=0))
            if index in _CHECKED
        }


def _with_samepix(path: str, device: str, **selection: Any) -> Iterator[Any]:
    for frame in read_video(path, **selection):
        yield _YOLO(frame, device=device).to("cpu")


def _decode_with_pyav(path: str) -> Iterator[None]:
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", thread_count()
        for _ in container.decode(stream):
            yield None


def _with_video_capture(path: str, indices: Sequence[int], retrieves: bool = True) -> Iterator[Any]:
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, thread_count()])
    frame = None
    for previous, index in itertools.pairwise([-1, *indices]):
        for _ in range(index - previous):
            capture.grab()
        if retrieves:
            frame = capture.retrieve(frame)[1]
        yield None if frame is None else letterbox.with_opencv(frame)


def _with_torchcodec(path: str, indices: Sequence[int]) -> Iterator[Any]:
    # This is its faster mode, which finds frames by the header's frame rate.
    settings = {"num_ffmpeg_threads": thread_count(), "seek_mode": "approximate"}
    for frame in torchcodec.VideoDecoder(path, **settings).get_frames_at(list(indices)).data:
        yield letterbox.with_torchvision(frame[None], letterbox.RGB)


def _race(indices: Sequence[int], seconds: float, *candidates: _Candidate) -> None:
    """Time samepix, which is the first candidate, and the others, in turns."""
    next(iter(candidates[0].run()))  # this compiles its kernel
    for _ in rounds(seconds):
        for candidate in candidates:
            candidate.time_frames(indices)
        if min(candidate.median for candidate in candidates) > max(_LONG_RUN, seconds / 3):
            break


def _every_frame(case: BenchCase, seconds: float) -> Result:
    path = clip_file(GOP)
    capture = partial(_with_video_capture, path, range(GOP))
    whole = (
        _Candidate("samepix", partial(_with_samepix, path, case.device)),
        _Candidate("VideoCapture, OpenCV", capture),
    )
    decoding = (
        _Candidate("PyAV, decoding only", partial(_decode_with_pyav, path)),
        _Candidate("VideoCapture, decoding only", partial(capture, retrieves=False)),
    )
    _race(range(GOP), max(seconds, _MIN_SECONDS_FOR_DIFFERENCE), *whole, *decoding)
    ours, theirs = ((a.median - b.median) * 1e6 / GOP for a, b in zip(whole, decoding, strict=True))
    figures = {
        "microseconds a frame beyond decoding": ours,
        "the same for VideoCapture": theirs,
        "ratio": ours / theirs,
    }
    return result_of(case, _ORACLE, whole, figures, decoding, batch=GOP)


def _sample(count: int, case: BenchCase, seconds: float, **selection: Any) -> Result:
    path = clip_file(count)
    indices = selection.get("indices") or range(0, count, selection["step"])
    ours = _Candidate("samepix", partial(_with_samepix, path, case.device, **selection))
    peers = [_Candidate("VideoCapture.grab, OpenCV", partial(_with_video_capture, path, indices))]
    name, skipped = "torchcodec, torchvision", {}
    if reason := import_error(("torchvision", "torchcodec.decoders")):
        skipped[name] = reason.splitlines()[0]
    else:
        use_threads(thread_count(), ["torch"])
        peers.append(_Candidate(name, partial(_with_torchcodec, path, indices)))
    _race(indices, seconds, ours, *peers)
    figures = ours.speeds_over(peers)
    return result_of(case, _ORACLE, [ours, *peers], figures, skipped=skipped, batch=len(indices))


def _kernel(case: BenchCase, seconds: float) -> Result:
    """Time decoded frames, and the same samples as W3's NV12 buffers."""
    frames = list(read_video(clip_file(GOP)))
    with av.open(clip_file(GOP)) as container:
        buffers = [Image(x.to_ndarray(format="nv12"), "nv12") for x in container.decode(video=0)]

    def tensors(images: list[Image], is_tested: bool) -> Iterator[Any]:
        for image in images:
            tensor = _YOLO(image, device=case.device).to("cpu")
            yield tensor if is_tested else None

    ours = _Candidate("samepix", partial(tensors, frames, True))
    w3 = _Candidate("samepix on NV12, as in W3", partial(tensors, buffers, False))
    _race(range(GOP), seconds, ours, w3)
    figures = {
        "microseconds a frame": ours.median * 1e6 / GOP,
        "time over W3's": ours.median / w3.median,
    }
    return result_of(case, _ORACLE, [ours], figures, [w3], batch=GOP)


def _memory(case: BenchCase, seconds: float) -> Result:
    """Measure the resident memory once it has settled, and its peak from then to the end."""
    path, resident = clip_file(_MEMORY_FRAMES, _MEMORY_SIZE), []

    def tensors() -> Iterator[Any]:
        frames = read_video(path, end=_MEMORY_FRAMES / FRAME_RATE)
        for index, batch in enumerate(_YOLO.batches(frames, 1, device=case.device), 1):
            if index >= _SETTLED_FRAMES and index % 100 == 0:
                resident.append(_resident_bytes())
            yield batch.to("cpu") if index <= GOP else None

    ours = _Candidate("samepix", tensors, _MEMORY_SIZE)
    ours.time_frames(range(_MEMORY_FRAMES))
    ours.peak_bytes = max(resident) or None
    growth = {f"MiB more than at frame {_SETTLED_FRAMES:,}": (max(resident) - resident[0]) / 2**20}
    return result_of(case, _ORACLE, [ours], growth if resident[0] else {}, batch=_MEMORY_FRAMES)


def _resident_bytes() -> int:
    """Return the process's resident memory, or 0 if the system is not Linux."""
    path = Path("/proc/self/statm")
    return int(path.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") if path.exists() else 0


_TWO_MINUTES = 120 * FRAME_RATE
_SPREAD = np.linspace(0, _TWO_MINUTES - 1, 32).round().astype(int).tolist()
_ROWS: dict[str, Callable[[BenchCase, float], Result]] = {
    "every-frame": _every_frame,
    "every-5th": partial(_sample, 3 * GOP, step=5),
    "32-frames": partial(_sample, _TWO_MINUTES, indices=_SPREAD),
    "kernel": _kernel,
    "memory": _memory,
}


def run(case: BenchCase, seconds: float) -> Result:
    return _ROWS[case.row.name](case, seconds)
