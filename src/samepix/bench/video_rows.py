"""Runs the rows of the workload `video`: from a 1080p H.264 file to `yolo` tensors."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from samepix.bench.libraries import LazyModule, import_error
from samepix.bench.machine import use_threads
from samepix.bench.measurements import rounds, rows_of
from samepix.bench.results import Result, Timing
from samepix.bench.video_clips import FRAME_RATE, FULL_HD, GOP, clip_file
from samepix.bench.workloads import letterbox
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.image import Image
from samepix.importers import load
from samepix.io.video import read_video

torchcodec = LazyModule("torchcodec.decoders")

_YOLO = load("yolo")
_ORACLE = "PyAV, OpenCV, NumPy"
_CHECKED = (0, 5, 25, GOP - 5, GOP - 1)  # the frames of each GOP that are tested against the oracle
_MEMORY_FRAMES, _SETTLED_FRAMES = 10_000, 1_000
_MEMORY_SIZE = 360, 640  # at 1080p this row alone would take most of a minute
_MIN_SECONDS_FOR_DIFFERENCE = 6  # a difference of two times needs more runs than either
_LONG_RUN = 1.0  # seconds; so long a run is steady enough to be timed once


@dataclass
class _Candidate:
    """A way to make tensors, with its times. ``run`` yields a tensor, or None, for each frame."""

    name: str
    run: Callable[[], Iterable[Any]]
    size: Size = FULL_HD
    laps: list[list[float]] = field(default_factory=list)  # the seconds of each frame of each run
    compared: int = 0
    differing: int = 0
    max_error: float = 0.0

    def time(self, indices: Sequence[int]) -> None:
        """Time one run, less the time that it takes to test its tensors."""
        laps, start = [], time.perf_counter()
        for index, tensor in zip(indices, self.run(), strict=True):
            laps.append(time.perf_counter() - start)
            if tensor is not None and not self.laps and index % GOP in _CHECKED:
                self._test(tensor, _expected(self.size)[index % GOP])
            del tensor  # so that its memory can be reused
            start = time.perf_counter()
        self.laps.append([*laps, time.perf_counter() - start])

    def _test(self, tensor: Any, expected: Array) -> None:
        errors = np.abs(rows_of(tensor, expected.ndim)[0] - expected)
        self.compared += errors.size
        self.differing += int(np.count_nonzero(errors))
        self.max_error = max(self.max_error, float(errors.max()))

    @property
    def median(self) -> float:
        """The time of a run, from each frame's median, which a short disturbance does not move."""
        return float(np.median(self.laps, axis=0).sum())

    def timing(self, fastest_peer: "_Candidate | None") -> Timing:
        speed = round(fastest_peer.median / self.median, 4) if fastest_peer else None
        return Timing(
            self.name,
            microseconds=round(self.median * 1e6, 1),
            calls=len(self.laps),
            speed_over_fastest_peer=speed,
            exact=self.differing == 0 if self.compared else None,
            differing=self.differing / self.compared if self.compared else None,
            max_error=self.max_error if self.compared else None,
        )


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


def _decode_with_pyav(path: str, threads: int) -> Iterator[None]:
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
        for _ in container.decode(stream):
            yield None


def _with_video_capture(
    path: str, indices: Sequence[int], threads: int, retrieves: bool = True
) -> Iterator[Array | None]:
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
    frame = None
    for previous, index in itertools.pairwise([-1, *indices]):
        for _ in range(index - previous):
            capture.grab()
        if retrieves:
            frame = capture.retrieve(frame)[1]
        yield None if frame is None else letterbox.with_opencv(frame)


def _with_torchcodec(path: str, indices: Sequence[int], threads: int) -> Iterator[Any]:
    # This is its faster mode, which finds frames by the header's frame rate.
    decoder = torchcodec.VideoDecoder(path, num_ffmpeg_threads=threads, seek_mode="approximate")
    for frame in decoder.get_frames_at(list(indices)).data:
        yield letterbox.with_torchvision(frame[None], letterbox.RGB)


def _race(
    row: str,
    device: str,
    indices: Sequence[int],
    seconds: float,
    candidates: Sequence[_Candidate],
    yardsticks: Sequence[_Candidate] = (),
) -> Result:
    """Time samepix, which is the first candidate, against the others, in turns."""
    ours, *peers = candidates
    _expected(FULL_HD)
    next(iter(ours.run()))  # this compiles its kernel
    for _ in rounds(seconds):
        for candidate in (*candidates, *yardsticks):
            candidate.time(indices)
        if min(candidate.median for candidate in candidates) > max(_LONG_RUN, seconds / 3):
            break
    peers.sort(key=lambda peer: peer.median)
    fastest = next(iter(peers), None)
    return Result(
        *("video", row, device, len(indices), _ORACLE),
        samepix=ours.timing(fastest),
        peers=[peer.timing(fastest) for peer in peers],
        floor=None,
        skipped={},
        yardsticks=[yardstick.timing(None) for yardstick in yardsticks],
    )


def _every_frame(device: str, seconds: float, threads: int) -> Result:
    use_threads(threads, ["cv2"])
    path, indices = clip_file(GOP), range(GOP)
    capture = partial(_with_video_capture, path, indices, threads)
    ours = _Candidate("samepix", partial(_with_samepix, path, device))
    theirs = _Candidate("VideoCapture, OpenCV", capture)
    our_decoding = _Candidate("PyAV, decoding only", partial(_decode_with_pyav, path, threads))
    their_decoding = _Candidate("VideoCapture, decoding only", partial(capture, retrieves=False))
    result = _race(
        "every-frame",
        device,
        indices,
        max(seconds, _MIN_SECONDS_FOR_DIFFERENCE),
        [ours, theirs],
        [our_decoding, their_decoding],
    )

    def beyond(whole: _Candidate, decoding: _Candidate) -> float:
        return (whole.median - decoding.median) * 1e6 / len(indices)

    ours_beyond, theirs_beyond = beyond(ours, our_decoding), beyond(theirs, their_decoding)
    figures = {
        "microseconds a frame beyond decoding": round(ours_beyond, 1),
        "the same for VideoCapture": round(theirs_beyond, 1),
        "ratio": round(ours_beyond / theirs_beyond, 3),
    }
    return replace(result, figures=figures)


def _sample(
    row: str, count: int, selection: dict[str, Any], device: str, seconds: float, threads: int
) -> Result:
    path = clip_file(count)
    indices = selection.get("indices") or range(0, count, selection["step"])
    candidates = [
        _Candidate("samepix", partial(_with_samepix, path, device, **selection)),
        _Candidate(
            "VideoCapture.grab, OpenCV", partial(_with_video_capture, path, indices, threads)
        ),
    ]
    name, skipped = "torchcodec, torchvision", {}
    if reason := import_error(("torchvision", "torchcodec.decoders")):
        skipped[name] = reason.splitlines()[0]
    else:
        candidates.append(_Candidate(name, partial(_with_torchcodec, path, indices, threads)))
    use_threads(threads, ["cv2", "torch"])
    result = _race(row, device, indices, seconds, candidates)
    ours = result.samepix.microseconds
    figures = {f"speed over {p.name}": round(p.microseconds / ours, 3) for p in result.peers}
    return replace(result, skipped=skipped, figures=figures)


def _kernel(device: str, seconds: float, threads: int) -> Result:
    """Time decoded frames, and the same samples as W3's NV12 buffers."""
    frames = list(read_video(clip_file(GOP)))
    with av.open(clip_file(GOP)) as container:
        buffers = [Image(x.to_ndarray(format="nv12"), "nv12") for x in container.decode(video=0)]

    def run(images: list[Image], is_tested: bool) -> Iterator[Any]:
        for image in images:
            tensor = _YOLO(image, device=device).to("cpu")
            yield tensor if is_tested else None

    ours = _Candidate("samepix", partial(run, frames, True))
    w3 = _Candidate("samepix on NV12, as in W3", partial(run, buffers, False))
    result = _race("kernel", device, range(GOP), seconds, [ours], [w3])
    figures = {
        "microseconds a frame": round(ours.median * 1e6 / GOP, 1),
        "time over W3's": round(ours.median / w3.median, 3),
    }
    return replace(result, figures=figures)


def _memory(device: str, seconds: float, threads: int) -> Result:
    """Measure the resident memory once it has settled, and its peak from then to the end."""
    path, resident = clip_file(_MEMORY_FRAMES, _MEMORY_SIZE), []

    def run() -> Iterator[Any]:
        frames = read_video(path, end=_MEMORY_FRAMES / FRAME_RATE)
        for index, batch in enumerate(_YOLO.batches(frames, 1, device=device), 1):
            if index >= _SETTLED_FRAMES and index % 100 == 0:
                resident.append(_resident_bytes())
            yield batch.to("cpu") if index <= GOP else None

    ours = _Candidate("samepix", run, _MEMORY_SIZE)
    _expected(_MEMORY_SIZE)
    ours.time(range(_MEMORY_FRAMES))
    timing = replace(ours.timing(None), peak_bytes=max(resident) or None)
    growth = (max(resident) - resident[0]) / 2**20
    figures = (
        {f"MiB more than at frame {_SETTLED_FRAMES:,}": round(growth, 1)} if resident[0] else {}
    )
    return Result(
        "video", "memory", device, _MEMORY_FRAMES, _ORACLE, timing, [], None, {}, figures=figures
    )


def _resident_bytes() -> int:
    """Return the process's resident memory, or 0 if the system is not Linux."""
    path = Path("/proc/self/statm")
    return int(path.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") if path.exists() else 0


_TWO_MINUTES = 120 * FRAME_RATE
_SPREAD = np.linspace(0, _TWO_MINUTES - 1, 32).round().astype(int).tolist()
ROWS: dict[str, Callable[[str, float, int], Result]] = {
    "every-frame": _every_frame,
    "every-5th": partial(_sample, "every-5th", 3 * GOP, {"step": 5}),
    "32-frames": partial(_sample, "32-frames", _TWO_MINUTES, {"indices": _SPREAD}),
    "kernel": _kernel,
    "memory": _memory,
}
