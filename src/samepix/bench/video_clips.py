"""Makes 1080p H.264 files of any length, at about 4 Mbit/s, since none ships with the package."""

import io
from functools import cache
from itertools import islice
from pathlib import Path

import av
import numpy as np

from samepix.bench.photos import scratch_folder, synthetic_photo

FRAME_RATE = 30
GOP = 60  # frames from one key frame to the next: two seconds, as is usual for streaming
_HEIGHT, _WIDTH = 1080, 1920
_BITS_PER_SECOND = 4_000_000
_PAN = 2  # pixels a frame


@cache
def _one_gop() -> bytes:
    """Encode a slow pan over a photo, with B-frames, and on one thread to be repeatable."""
    photo = synthetic_photo((_HEIGHT + _PAN * GOP, _WIDTH + _PAN * GOP))
    planes = np.asarray(photo).transpose(2, 0, 1)
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        rate = f"vbv-maxrate={_BITS_PER_SECOND // 1000}:vbv-bufsize={_BITS_PER_SECOND // 4000}"
        options = {"preset": "veryfast", "x264-params": f"keyint={GOP}:threads=1:{rate}"}
        stream = container.add_stream("libx264", FRAME_RATE, options)
        stream.height, stream.width, stream.bit_rate = _HEIGHT, _WIDTH, _BITS_PER_SECOND
        for shift in range(0, _PAN * GOP, _PAN):
            luma, u, v = planes[:, shift : shift + _HEIGHT, shift : shift + _WIDTH]
            samples = np.concatenate([luma.ravel(), u[::2, ::2].ravel(), v[::2, ::2].ravel()])
            frame = av.VideoFrame.from_ndarray(samples.reshape(-1, _WIDTH), "yuv420p")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


@cache
def clip_file(frames: int) -> str:
    """Return the path of an MP4 that repeats one GOP's packets until it has at least so many."""
    path = str(Path(scratch_folder(), f"{frames}.mp4"))
    with av.open(path, "w") as target:
        stream = None
        for first in range(0, frames, GOP):
            with av.open(io.BytesIO(_one_gop()), "r") as source:
                template = source.streams.video[0]
                stream = stream or target.add_stream_from_template(template)
                shift = first * (template.duration or 0) // GOP
                for packet in islice(source.demux(template), GOP):
                    assert packet.pts is not None and packet.dts is not None
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    target.mux(packet)
    return path
