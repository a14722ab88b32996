"""Decides whether samepix's own decoder takes a JPEG file, and packs the tables that it needs.

It takes only headers that libjpeg accepts without a warning and reads in the same way.
"""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from samepix.kernels.jpeg.decoder import BaselineScan
from samepix.kernels.jpeg.layout import (
    COEFFICIENTS,
    MAX_CODE_BITS,
    MAX_COMPONENTS,
    MAX_MCU_BLOCKS,
    MAX_SYMBOLS,
    BlockSpec,
    HuffmanSpec,
    McuFormat,
    Parameters,
)

HUFFMAN_TABLES, QUANTIZATION_TABLES, RESTART_INTERVAL = 0xC4, 0xDB, 0xDD
JFIF, ADOBE = 0xE0, 0xEE
TABLE_MARKERS = frozenset([HUFFMAN_TABLES, QUANTIZATION_TABLES, RESTART_INTERVAL, JFIF, ADOBE])
MAX_SIDE = 65500
_SAMPLINGS = {b"\x11\x11\x11": (1, 1), b"\x21\x11\x11": (1, 2), b"\x22\x11\x11": (2, 2)}
_WHOLE_SPECTRUM = b"\x00\x3f\x00"
_AC, _TABLE_IDS = 0x10, range(4)
_MIN_UPSAMPLED_WIDTH = 5  # libjpeg repeats narrower chroma, and does not interpolate it

# Each one's marker and contents, in the file's order.
HeaderSegments = tuple[tuple[int, bytes], ...]


class NeedsPillow(Exception):
    """The file is left to Pillow. The message says why, as a phrase for `explain`."""


class _Coding(NamedTuple):
    sampling: McuFormat
    parameters: bytes
    restart_interval: int
    shares_tables: bool


def baseline_scan(
    frame: bytes, segments: HeaderSegments, scan_header: bytes, luma_only: bool
) -> BaselineScan:
    """Return the description of a sequential Huffman file's scan.

    Args:
        frame: The contents of its only start-of-frame segment.
        segments: Those with one of `TABLE_MARKERS`.
        luma_only: Whether only the first component of a YCbCr file is wanted.

    Raises:
        NeedsPillow: If the decoder does not take it.
    """
    height, width = frame[1] << 8 | frame[2], frame[3] << 8 | frame[4]
    coding = _coding(frame[5:], segments, scan_header, luma_only)
    sampling, parameters, interval, shares_tables = coding
    if max(height, width) > MAX_SIDE:
        raise NeedsPillow(f"a side over {MAX_SIDE:,}")
    if sampling.across > 1 and width < _MIN_UPSAMPLED_WIDTH:
        raise NeedsPillow(f"subsampled and under {_MIN_UPSAMPLED_WIDTH} pixels wide")
    return BaselineScan(height, width, sampling, interval, parameters, shares_tables)


def _require(condition: bool) -> None:
    if not condition:
        raise NeedsPillow("an irregular header")


@lru_cache(maxsize=32)  # the files of one camera or encoder often share their tables
def _coding(
    components: bytes, segments: HeaderSegments, scan_header: bytes, luma_only: bool
) -> _Coding:
    count, ids = components[0], components[1::3]
    if count not in (1, 3):
        raise NeedsPillow("four components")
    if scan_header[:1] != components[:1]:
        raise NeedsPillow("several scans")
    _require(len(components) == 1 + 3 * count and len(set(ids)) == count)
    _require(len(scan_header) == 4 + 2 * count and scan_header[1:-3:2] == ids)
    _require(scan_header.endswith(_WHOLE_SPECTRUM))
    huffman: dict[int, bytes] = {}
    quantizers: dict[int, bytes] = {}
    interval = 0
    for marker, contents in segments:
        if marker == HUFFMAN_TABLES:
            _read_huffman_tables(contents, huffman)
        elif marker == QUANTIZATION_TABLES:
            _read_quantizers(contents, quantizers)
        elif marker == RESTART_INTERVAL:
            _require(len(contents) == 2)
            interval = int.from_bytes(contents)
    sampling = _sampling(components[2::3], count == 3 and _is_rgb(ids, segments), luma_only)
    try:
        own_quantizers = [quantizers[index] for index in components[3::3]]
        own_tables = [
            (huffman[both >> 4 if both < 0x40 else -1], huffman[_AC | both & 15])
            for both in scan_header[2:-3:2]
        ]
    except KeyError:
        raise NeedsPillow("a table is missing") from None
    shares_tables = count > 1 and len(set(own_tables)) == 1
    return _Coding(sampling, _packed(sampling, own_quantizers, own_tables), interval, shares_tables)


def _sampling(factors: bytes, is_rgb: bool, luma_only: bool) -> McuFormat:
    if len(factors) == 1:  # alone in its scan, it has one block in an MCU whatever its factors
        _require(1 <= factors[0] >> 4 <= 4 and 1 <= factors[0] & 15 <= 4)
        return McuFormat(1, 1, 1, "luma")
    if factors not in _SAMPLINGS:
        raise NeedsPillow("sampling other than 4:4:4, 4:2:2 or 4:2:0")
    if is_rgb and luma_only:
        raise NeedsPillow("stored as RGB and read as gray")
    down, across = _SAMPLINGS[factors]
    return McuFormat(3, down, across, "luma" if luma_only else "stored" if is_rgb else "converted")


def _is_rgb(ids: bytes, segments: HeaderSegments) -> bool:
    """Return whether libjpeg takes three components for RGB, and not for YCbCr."""
    is_rgb = ids == b"RGB"
    for marker, contents in segments:
        if marker == JFIF and len(contents) >= 14 and contents.startswith(b"JFIF\0"):
            return False
        if marker == ADOBE and len(contents) >= 12 and contents.startswith(b"Adobe"):
            is_rgb = contents[11] == 0
    return is_rgb


def _read_huffman_tables(contents: bytes, tables: dict[int, bytes]) -> None:
    """Add each table as the bytes of a `HuffmanSpec`."""
    start = 0
    while start < len(contents):
        kind, symbols = contents[start], start + 1 + MAX_CODE_BITS
        end = symbols + sum(contents[start + 1 : symbols])
        _require(kind & ~_AC in _TABLE_IDS and end <= min(len(contents), symbols + MAX_SYMBOLS))
        spec = bytes([kind >= _AC]) + contents[start + 1 : end]
        tables[kind], start = spec.ljust(ctypes.sizeof(HuffmanSpec), b"\0"), end


def _read_quantizers(contents: bytes, tables: dict[int, bytes]) -> None:
    """Add each table as native uint16."""
    start = 0
    while start < len(contents):
        is_wide, index = divmod(contents[start], 16)
        end = start + 1 + (COEFFICIENTS << is_wide)
        _require(is_wide <= 1 and index in _TABLE_IDS and end <= len(contents))
        values = np.frombuffer(contents, ">u2" if is_wide else "u1", COEFFICIENTS, start + 1)
        tables[index], start = values.astype(np.uint16).tobytes(), end


def _packed(
    sampling: McuFormat, quantizers: Sequence[bytes], tables: Sequence[tuple[bytes, bytes]]
) -> bytes:
    """Return the bytes of `Parameters`, from each component's quantizers and DC and AC tables."""
    distinct = list(dict.fromkeys([table for pair in tables for table in pair]))
    blocks = [
        bytes([component, *map(distinct.index, tables[component])])
        for component in sampling.block_components
    ]
    fields = (
        b"".join(quantizers).ljust(2 * MAX_COMPONENTS * COEFFICIENTS, b"\0"),
        b"".join(blocks).ljust(MAX_MCU_BLOCKS * ctypes.sizeof(BlockSpec), b"\0"),
        bytes([len(distinct)]),
        *distinct,
    )
    return b"".join(fields).ljust(ctypes.sizeof(Parameters), b"\0")
