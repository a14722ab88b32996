"""Converts to RGB with FFmpeg's swscale, for the frames that the kernels cannot convert like it."""

import threading

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from samepix.errors import InputError

_RESERVED = 3
# ITU-T H.273's code points. On YUV, 0 (RGB) and 3 (reserved) say no more than 2 (unspecified).
MATRICES = {2: None, 0: None, _RESERVED: None, 1: "bt709", 5: "bt601", 6: "bt601", 9: "bt2020"}
_UNSUPPORTED_MATRICES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 14: "ICtCp"}
_ABORTING_FORMATS = ("yaf32le", "yaf32be")  # swscale fails an assertion, which ends the process
_local = threading.local()


class Converter:
    """Converts as PyAV's ``to_ndarray`` does, and keeps swscale's tables between frames."""

    def __init__(self, threads: int) -> None:
        self._reformatter, self._threads = VideoReformatter(), threads

    def to_rgb(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return the frame as ``rgb24``, or as ``rgba`` with the same colours if it has alpha."""
        format, matrix = frame.format, int(frame.colorspace)
        if format.name in _ABORTING_FORMATS:
            raise InputError(f"FFmpeg cannot convert the pixel format {format.name} to RGB")
        assumed = Colorspace.ITU601 if matrix == _RESERVED else None
        try:
            return self._reformatter.reformat(
                frame,
                format="rgba" if _has_alpha(frame) else "rgb24",
                src_colorspace=assumed,
                dst_colorspace=assumed,
                # Demosaicing treats each thread's band of rows as an image of its own.
                threads=1 if format.is_bayer else self._threads,
            )
        except av.MemoryError:
            raise
        except av.FFmpegError as error:
            name = _UNSUPPORTED_MATRICES.get(matrix, f"number {matrix}")
            tag = "" if matrix in MATRICES else f" with the colour matrix {name}"
            raise InputError(
                f"FFmpeg cannot convert the pixel format {format.name}{tag} to RGB"
            ) from error


def thread_converter() -> Converter:
    """Return this thread's converter. It starts no threads, which a forked child would lack."""
    if not hasattr(_local, "converter"):
        _local.converter = Converter(1)
    converter: Converter = _local.converter
    return converter


def _has_alpha(frame: av.VideoFrame) -> bool:
    if frame.format.has_palette:
        return bool((np.frombuffer(memoryview(frame.planes[1]), np.uint32) >> 24 != 255).any())
    return any(component.is_alpha for component in frame.format.components)
