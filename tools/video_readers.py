"""Prints the table in docs/video.md of how far other readers' RGB is from PyAV's."""

import tempfile
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import skimage.data

import samepix as sp

# Each clip's pixel format, size, tags and encoder options.
CLIPS = {
    "4:2:0, untagged": ("yuv420p", (288, 448), {}, {}),
    "4:2:0, BT.709": ("yuv420p", (288, 448), {"colorspace": 1, "color_range": 1}, {}),
    "4:2:0, BT.709, full range": ("yuv420p", (288, 448), {"colorspace": 1, "color_range": 2}, {}),
    "4:2:2": ("yuv422p", (288, 448), {}, {}),
    "4:2:0, 450 wide": ("yuv420p", (288, 450), {}, {}),
    "4:2:0, odd height": ("yuv420p", (287, 448), {}, {}),
    "4:2:0, interlaced": ("yuv420p", (288, 448), {}, {"x264-params": "interlaced=1"}),
    "4:4:4": ("yuv444p", (288, 448), {}, {}),
    "10-bit 4:2:0, BT.709": ("yuv420p10le", (288, 448), {"colorspace": 1}, {}),
    "10-bit 4:2:0, BT.2020 HLG": (
        *("yuv420p10le", (288, 448)),
        *({"colorspace": 9, "color_primaries": 9, "color_trc": 18}, {}),
    ),
}


def write_clip(name: str, folder: Path) -> Path:
    """Encode two frames of a photo."""
    format, (height, width), tags, options = CLIPS[name]
    path = folder / "clip.mkv"
    with av.open(path, "w") as container:
        codec = "ffv1" if height % 2 else "libx264"
        stream = container.add_stream(
            codec, 25, options, width=width, height=height, pix_fmt=format
        )
        for tag, value in tags.items():
            setattr(stream.codec_context, tag, value)
        for index in range(2):
            pixels = np.ascontiguousarray(skimage.data.chelsea()[index:][:height, :width])
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format=format)
            frame.pts, frame.time_base = index, Fraction(1, 25)
            for tag, value in tags.items():
                setattr(frame, tag, value)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def by_pyav(path: Path) -> np.ndarray:
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def by_samepix(path: Path, yuv: str | None = None) -> np.ndarray:
    return sp.Pipeline(sp.Convert("rgb", yuv=yuv))(list(sp.read_video(path))).numpy()


def by_video_capture(path: Path) -> np.ndarray:
    capture = cv2.VideoCapture(str(path))
    return np.stack([capture.read()[1][..., ::-1] for _ in range(2)])


def by_torchcodec(path: Path) -> np.ndarray:
    from torchcodec.decoders import VideoDecoder

    return VideoDecoder(path, dimension_order="NHWC")[:].numpy()


READERS = {
    "samepix": by_samepix,
    "`cv2.VideoCapture`": by_video_capture,
    "torchcodec": by_torchcodec,
    '`yuv="opencv"`': lambda path: by_samepix(path, "opencv"),
}


def describe(pixels: np.ndarray, expected: np.ndarray) -> str:
    errors = np.abs(pixels.astype(int) - expected)
    return f"{np.mean(errors > 0):.0%}, up to {errors.max()}" if errors.any() else "same"


def main() -> None:
    print(f"| Clip | {' | '.join(READERS)} |\n|---{'|---' * len(READERS)}|")
    with tempfile.TemporaryDirectory() as folder:
        for name in CLIPS:
            path = write_clip(name, Path(folder))
            cells = [describe(read(path), by_pyav(path)) for read in READERS.values()]
            print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
