"""Reads a packet's headers to tell how other frames depend on it, without decoding it."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import av

_START_CODE, _START_CODE_BYTES = re.compile(b"\0\0\1"), 3
_H264_SLICES, _H264_IGNORED = (1,), (6, 9, 12)  # SEI, access unit delimiter and filler
_HEVC_NON_REFERENCE_SLICES, _HEVC_IGNORED = (0, 2, 4, 6, 8), (35, 38, 39, 40)
_H264_IDR, _H264_PARAMETER_SETS = (5,), (7, 8)
_HEVC_IDR_AND_BLA, _HEVC_PARAMETER_SETS = range(16, 21), (32, 33, 34)
_HEVC_SLICES, _HEVC_SPS = range(32), 33
_MPEG2_FRAME_SIZE = re.compile(b"\0\0\1\xb3(...)", re.DOTALL)  # begins the sequence header
_MPEG2_PICTURE, _MPEG2_B_FRAME = 0x00, 3
_MPEG4_PICTURE, _MPEG4_B_FRAME = 0xB6, 2
_AV1_UNITS = (*range(1, 9), 15)
_AV1_HAS_SIZE, _AV1_HAS_EXTENSION, _AV1_MAX_SIZE_BYTES = 2, 4, 8

IsDisposable = Callable[[memoryview], bool]


def disposable_test(decoder: av.VideoCodecContext) -> IsDisposable:
    """Return a function that says whether leaving a packet out changes no other frame.

    FFmpeg's own ``skip_frame`` would spend a decoder thread on each frame that it skips.
    """
    name, extradata = decoder.name, decoder.extradata or b""
    length_bytes = _nal_length_bytes(decoder)
    if name == "h264":
        return lambda data: _is_disposable_h264(_nal_units(data, length_bytes))
    if name == "hevc" and (layers := _hevc_temporal_layers(extradata)):
        return lambda data: _is_disposable_hevc(_nal_units(data, length_bytes), layers)
    if name in ("mpeg1video", "mpeg2video"):
        return _is_mpeg2_b_frame
    return _is_mpeg4_b_frame if name == "mpeg4" else lambda data: False


class SequenceTracker:
    """Finds the key frames at which a stream's size, colour tags or other parameters change."""

    def __init__(self, decoder: av.VideoCodecContext) -> None:
        self._codec, self._length_bytes = decoder.name, _nal_length_bytes(decoder)
        self._parameters = b""

    def starts_sequence(self, key_frame: memoryview) -> bool:
        """Return whether this key frame has new parameters, and so needs no earlier frame."""
        previous = self._parameters
        if self._codec in ("h264", "hevc"):
            self._parameters = self._parameter_sets(key_frame) or previous
        elif self._codec in ("mpeg1video", "mpeg2video"):
            match = _MPEG2_FRAME_SIZE.search(key_frame)
            self._parameters = match[1] if match else previous
            previous = previous or self._parameters  # its GOP may be open if the size is not new
        return self._parameters != previous

    def has_parameter_sets(self, head: memoryview) -> bool | None:
        """Return whether an H.264 or HEVC packet has a parameter set. None if it may come later."""
        is_hevc = self._codec == "hevc"
        for unit in _nal_units(head, self._length_bytes):
            kind = unit[0] >> 1 if is_hevc else unit[0] & 0x1F
            if kind in (_HEVC_PARAMETER_SETS if is_hevc else _H264_PARAMETER_SETS):
                return True
            if kind in (_HEVC_SLICES if is_hevc else _H264_SLICES + _H264_IDR):
                return False
        return None

    def _parameter_sets(self, data: memoryview) -> bytes:
        """Return the parameter sets of a packet, or nothing if it may begin an open GOP."""
        is_hevc, sets = self._codec == "hevc", b""
        for unit in _nal_units(data, self._length_bytes):
            kind = unit[0] >> 1 if is_hevc else unit[0] & 0x1F
            if kind in (_HEVC_PARAMETER_SETS if is_hevc else _H264_PARAMETER_SETS):
                sets += bytes(unit).rstrip(b"\0")
            elif kind in (_HEVC_IDR_AND_BLA if is_hevc else _H264_IDR):
                return sets
        return b""


def is_hidden_vp8_frame(data: memoryview) -> bool:
    """Return whether this is a frame that others are predicted from, but that is never shown."""
    return len(data) > 0 and not data[0] & 0x10


def has_only_av1_units(data: memoryview) -> bool:
    """Return whether a packet is a chain of OBUs, each of a known type."""
    position = 0
    while position < len(data) and (header := data[position]) >> 3 in _AV1_UNITS:
        if not header & _AV1_HAS_SIZE:  # it fills the rest of the packet
            return True
        position += 2 if header & _AV1_HAS_EXTENSION else 1
        for place, byte in enumerate(data[position : position + _AV1_MAX_SIZE_BYTES]):
            position += 1 + ((byte & 0x7F) << 7 * place)
            if byte < 0x80:
                break
    return position == len(data)


def _nal_length_bytes(decoder: av.VideoCodecContext) -> int:
    """Return the size of the length before each NAL unit, or 0 if units follow start codes."""
    extradata, offset = decoder.extradata or b"", 21 if decoder.name == "hevc" else 4
    return (extradata[offset] & 3) + 1 if extradata[:1] == b"\1" and len(extradata) > offset else 0


def _nal_units(data: memoryview, length_bytes: int) -> Iterator[memoryview]:
    """Yield each NAL unit that has two bytes or more."""
    if not length_bytes:
        starts = (match.end() for match in _START_CODE.finditer(data))
        for start, following in pairwise(chain(starts, [len(data) + _START_CODE_BYTES])):
            if len(unit := data[start : following - _START_CODE_BYTES]) > 1:
                yield unit
        return
    start = length_bytes
    while start < len(data):
        length = int.from_bytes(data[start - length_bytes : start], "big")
        if len(unit := data[start : start + length]) > 1:
            yield unit
        start += length + length_bytes


def _is_disposable_h264(units: Iterator[memoryview]) -> bool:
    header = next((unit[0] for unit in units if unit[0] & 0x1F not in _H264_IGNORED), 0)
    return header & 0x1F in _H264_SLICES and header >> 5 == 0


def _is_disposable_hevc(units: Iterator[memoryview], layers: int) -> bool:
    """A "non-reference" picture may still be a reference for a higher temporal layer."""
    for first, second in (unit[:2] for unit in units):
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
