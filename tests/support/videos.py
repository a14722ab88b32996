"""Makes small clips and frames, and reads them with PyAV alone for comparison."""

import http.server
import io
import threading
import zlib
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache
from itertools import pairwise

import av
import numpy as np

import samepix as sp
from samepix.image import frame_info, planes_of
from tests.support.noise import noise

RGB = sp.Pipeline(sp.Convert("rgb"))
LOSSLESS = {"libx264": {"qp": "0", "preset": "ultrafast"}}
GOP = 12
_X264 = f"keyint={GOP}:min-keyint={GOP}:scenecut=0:bframes=3:b-adapt=0:threads=1"
_X265 = f"keyint={GOP}:scenecut=0:bframes=3:b-adapt=0:log-level=none:pools=none:frame-threads=1"
# Each kind of stream: its encoder, and that encoder's options.
STREAMS = {
    "h264": ("libx264", {"x264-params": _X264}),
    "h264 without B-frames": ("libx264", {"x264-params": f"{_X264}:bframes=0"}),
    "h264 open GOP": ("libx264", {"x264-params": f"{_X264}:open-gop=1"}),
    "h264 intra refresh": ("libx264", {"x264-params": f"{_X264}:bframes=0:ref=1:intra-refresh=1"}),
    "h264 interlaced": ("libx264", {"x264-params": f"{_X264}:interlaced=1"}),
    "h264 CAVLC": ("libx264", {"x264-params": f"{_X264}:cabac=0"}),
    "hevc": ("libx265", {"preset": "ultrafast", "x265-params": _X265}),
    "hevc layers": (
        "libx265",
        {"preset": "ultrafast", "x265-params": f"{_X265}:temporal-layers=3"},
    ),
    "vp8": ("libvpx", {"g": str(GOP), "auto-alt-ref": "1", "lag-in-frames": "8", "cpu-used": "8"}),
    "vp9": ("libvpx-vp9", {"g": str(GOP), "cpu-used": "8", "deadline": "realtime"}),
    "av1": ("libsvtav1", {"g": str(GOP), "preset": "13"}),
    "mpeg2": ("mpeg2video", {"g": str(GOP), "bf": "2"}),
    "mpeg4": ("mpeg4", {"g": str(GOP), "bf": "2"}),
    "mjpeg": ("mjpeg", {"strict": "unofficial"}),
    "ffv1": ("ffv1", {"g": "1"}),
}
_SOUND_CODECS = {"flv": "aac", "ogg": "flac", "rm": "ac3"} | dict.fromkeys(
    ("asf", "mp4", "mpeg", "nut", "vcd", "wtv"), "mp2"
)


def noisy_frame(format="yuv420p", height=18, width=34, seed=0, **tags):
    """Return a frame with noise in every byte, including the padding of its rows."""
    frame = av.VideoFrame(width, height, format)
    for index, plane in enumerate(frame.planes):
        junk = noise(plane.buffer_size, seed=4 * seed + index)
        if format.endswith("p10le"):
            junk[1::2] &= 3
        plane.update(junk)
    for name, value in tags.items():
        setattr(frame, name, value)
    return frame


def noisy_frames(count=12, **arguments):
    return [noisy_frame(seed=seed, **arguments) for seed in range(count)]


def write(path, frames, codec="libx264", *, rotation=None, start=0, options=None, **tags):
    """Encode the frames at 25 a second, losslessly where the codec can."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=25, options=LOSSLESS.get(codec))
        stream.height, stream.width = frames[0].height, frames[0].width
        stream.pix_fmt = frames[0].format.name
        if rotation:
            stream.set_display_rotation(*rotation)
        for index, frame in enumerate(frames):
            frame.pts = start + index
            for name, value in tags.items():
                setattr(frame, name, value)
                if not index:
                    setattr(stream.codec_context, name, value)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@cache
def encoded(
    kind, format, count=60, *, first=0, variable_rate=False, size=(64, 96), colorspace=2, **muxing
):
    """Return a clip of a moving texture at 25 frames a second, as bytes.

    Args:
        first: The first frame's timestamp. In an MP4, an edit list hides those below 0.
    """
    (codec, options), file = STREAMS[kind], io.BytesIO()
    height, width = size
    texture = noise(height * 3 // 8, width // 4 + count).repeat(4, 0).repeat(4, 1)
    intervals = np.random.default_rng(0).choice([1, 1, 2, 5], count) if variable_rate else 1
    timestamps = first + np.cumsum(np.broadcast_to(intervals, count))
    with av.open(file, "w", format, container_options=muxing) as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.height, stream.width = size
        stream.codec_context.colorspace = colorspace
        for index, timestamp in enumerate(timestamps - timestamps[0] + first):
            planes = np.ascontiguousarray(texture[:, 3 * index : 3 * index + width])
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.colorspace = colorspace
            frame.pts, frame.time_base = int(timestamp), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


@cache
def in_container(format, codec, *, is_irregular=False, **muxing):
    """Return a clip of 40 frames. An irregular one has sound, and frames at uneven intervals."""
    file, texture = io.BytesIO(), noise(24, 64).repeat(4, 0).repeat(4, 1)
    intervals = np.random.default_rng(0).choice([1, 1, 2, 5, 12] if is_irregular else [1], 40)
    with av.open(file, "w", format, container_options=muxing) as container:
        options = {"g": str(GOP), "strict": "unofficial", "deadline": "realtime"}
        video = container.add_stream(codec, rate=25, options=options, height=64, width=96)
        video.pix_fmt = "rgb8" if codec == "gif" else "yuv420p"
        sound_codec = _SOUND_CODECS.get(format) if is_irregular else None
        sound = sound_codec and container.add_stream(sound_codec, rate=48000, layout="mono")
        for index, (start, end) in enumerate(pairwise([0, *np.cumsum(intervals).tolist()])):
            planes = np.ascontiguousarray(texture[:, 3 * index : 3 * index + 96])
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts, frame.time_base = start, Fraction(1, 25)
            container.mux(video.encode(frame))
            if sound:
                silence = np.zeros((1, 1920 * (end - start)), np.int16)
                samples = av.AudioFrame.from_ndarray(silence, layout="mono")
                samples.rate, samples.pts = 48000, 1920 * start
                container.mux(sound.encode(samples))
        for stream in container.streams:
            container.mux(stream.encode())
    return file.getvalue()


def packets(data):
    """Return each packet's byte position, size and whether it is a key frame."""
    with av.open(io.BytesIO(data)) as container:
        return [(p.pos, p.size, p.is_keyframe) for p in container.demux(video=0) if p.size]


def luma_by_pyav(data):
    """Return a checksum of each frame's Y plane, from plain decoding."""
    with av.open(io.BytesIO(data)) as container:
        planes = [frame.planes[0] for frame in container.decode(video=0)]
    return [zlib.crc32(np.ascontiguousarray(np.from_dlpack(plane))) for plane in planes]


def luma(image):
    """Return a checksum of a frame's Y plane."""
    as_yuv = frame_info(image).as_yuv
    image = as_yuv() if as_yuv else image
    return zlib.crc32(np.ascontiguousarray(planes_of(image)[0].as_array()))


def summary(images):
    return [(image.index, image.time, luma(image)) for image in images]


class Pipe:
    """A stream of bytes that cannot seek."""

    def __init__(self, data):
        self.read = io.BytesIO(data).read


@contextmanager
def serving(data, stall_at=None, ranges=False):
    """Serve the bytes on the loopback interface, and yield their URL."""
    done = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start, end = 0, len(data)
            self.send_response(206 if ranges else 200)
            if ranges:
                first, last = self.headers.get("Range", "=0-").partition("=")[2].split("-")
                start, end = int(first), min(int(last or end) + 1, end)
                self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(data)}")
            self.send_header("Content-Length", str(end - start))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(data[start:end][:stall_at])
            if stall_at is not None:
                done.wait()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/clip.mp4"
        finally:
            done.set()
            server.shutdown()
