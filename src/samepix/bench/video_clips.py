"""Makes 1080p H.264 files of any length, at about 4 Mbit/s, since none ships with the package."""

import io
import math
from functools import cache
from itertools import islice
from pathlib import Path

import av
import numpy as np

from samepix.bench.photos import scratch_folder, synthetic_photo
from samepix.core.geometry import Size

FRAME_RATE = 30
GOP = 60  # frames from one key frame to the next: two seconds, as is usual for streaming
FULL_HD = 1080, 1920
_MAX_KILOBITS = 5400  # a second. In so short a clip, x264 stays about a quarter below it.


@cache
def _one_gop(size: Size) -> bytes:
    """Encode a slow pan over a photo, with B-frames. One thread makes it repeatable."""
    height, width = size
    kilobits = _MAX_KILOBITS * height * width // math.prod(FULL_HD)
    photo = synthetic_photo((height + 2 * GOP, width + 2 * GOP))
    planes, file = np.asarray(photo).transpose(2, 0, 1), io.BytesIO()
    rate = f"bitrate={kilobits}:vbv-maxrate={kilobits}:vbv-bufsize={kilobits // 2}"
    options = {"preset": "veryfast", "x264-params": f"keyint={GOP}:threads=1:{rate}"}
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", FRAME_RATE, options)
        stream.height, stream.width = size
        for shift in range(0, 2 * GOP, 2):
            luma, u, v = planes[:, shift : shift + height, shift : shift + width]
            samples = np.concatenate([luma.ravel(), u[::2, ::2].ravel(), v[::2, ::2].ravel()])
            frame = av.VideoFrame.from_ndarray(samples.reshape(-1, width), "yuv420p")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


@cache
def clip_file(frames: int, size: Size = FULL_HD) -> str:
    """Return the path of an MP4 that repeats one GOP's packets until it has at least so many."""
    path = str(Path(scratch_folder(), f"{frames}-{size[0]}p.mp4"))
    with av.open(path, "w") as target:
        stream = None
        for first in range(0, frames, GOP):
            with av.open(io.BytesIO(_one_gop(size)), "r") as source:
                template = source.streams.video[0]
                stream = stream or target.add_stream_from_template(template)
                shift = first * (template.duration or 0) // GOP
                for packet in islice(source.demux(template), GOP):
                    assert packet.pts is not None and packet.dts is not None
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    target.mux(packet)
    return path
