"""Reads a packet's headers to tell whether other frames can refer to it, without decoding it."""

import re
from collections.abc import Callable, Iterator

import av

_START_CODE = re.compile(b"\0\0\1")
_H264_SLICES, _H264_IGNORED = (1,), (6, 9, 12)  # SEI, access unit delimiter and filler
_HEVC_NON_REFERENCE_SLICES, _HEVC_IGNORED = (0, 2, 4, 6, 8), (35, 38, 39, 40)
_HEVC_SPS = 33
_MPEG2_PICTURE, _MPEG2_B_FRAME = 0x00, 3
_MPEG4_PICTURE, _MPEG4_B_FRAME = 0xB6, 2

IsDisposable = Callable[[memoryview], bool]


def disposable_test(decoder: av.VideoCodecContext) -> IsDisposable:
    """Return a function that says whether leaving a packet out changes no other frame.

    FFmpeg's own ``skip_frame`` would spend a decoder thread on each frame that it skips.
    """
    name, extradata = decoder.name, decoder.extradata or b""
    has_lengths = extradata[:1] == b"\1" and len(extradata) > (22 if name == "hevc" else 4)
    if name == "h264":
        length_bytes = (extradata[4] & 3) + 1 if has_lengths else 0
        return lambda data: _is_disposable_h264(_nal_headers(data, length_bytes))
    if name == "hevc" and (layers := _hevc_temporal_layers(extradata)):
        length_bytes = (extradata[21] & 3) + 1 if has_lengths else 0
        return lambda data: _is_disposable_hevc(_nal_headers(data, length_bytes), layers)
    if name in ("mpeg1video", "mpeg2video"):
        return _is_mpeg2_b_frame
    return _is_mpeg4_b_frame if name == "mpeg4" else lambda data: False


def is_hidden_vp8_frame(data: memoryview) -> bool:
    """Return whether this is a frame that others are predicted from, but that is never shown."""
    return len(data) > 0 and not data[0] & 0x10


def _nal_headers(data: memoryview, length_bytes: int) -> Iterator[tuple[int, int]]:
    """Yield the first two bytes of each NAL unit. Units follow a length, or else a start code."""
    if not length_bytes:
        for match in _START_CODE.finditer(data):
            if match.end() + 1 < len(data):
                yield data[match.end()], data[match.end() + 1]
        return
    start = length_bytes
    while start + 1 < len(data):
        yield data[start], data[start + 1]
        start += int.from_bytes(data[start - length_bytes : start], "big") + length_bytes


def _is_disposable_h264(headers: Iterator[tuple[int, int]]) -> bool:
    header = next((first for first, _ in headers if first & 0x1F not in _H264_IGNORED), 0)
    return header & 0x1F in _H264_SLICES and header >> 5 == 0


def _is_disposable_hevc(headers: Iterator[tuple[int, int]], layers: int) -> bool:
    """A "non-reference" picture may still be a reference for a higher temporal layer."""
    for first, second in headers:
        if first >> 1 not in _HEVC_IGNORED:
            return first >> 1 in _HEVC_NON_REFERENCE_SLICES and second & 7 == layers
    return False


def _hevc_temporal_layers(extradata: bytes) -> int | None:
    """Return the number of temporal layers in the sequence parameter set, if there is one."""
    # The unit's header follows a start code, or in an MP4 its type, its count and its length.
    prefix = b"(?:\0\0\1|[\x21\xa1]\0\1..)"
    match = re.search(prefix + bytes([_HEVC_SPS << 1, 1]) + b"(.)", extradata, re.DOTALL)
    return None if match is None else (match[1][0] >> 1 & 7) + 1


def _is_mpeg2_b_frame(data: memoryview) -> bool:
    is_picture = len(data) > 5 and data[:4] == bytes([0, 0, 1, _MPEG2_PICTURE])
    return is_picture and data[5] >> 3 & 7 == _MPEG2_B_FRAME


def _is_mpeg4_b_frame(data: memoryview) -> bool:
    is_picture = len(data) > 4 and data[:4] == bytes([0, 0, 1, _MPEG4_PICTURE])
    return is_picture and data[4] >> 6 == _MPEG4_B_FRAME
