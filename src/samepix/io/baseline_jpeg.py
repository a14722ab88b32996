"""Runs samepix's own JPEG decoder on a file's bytes, in pooled memory."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate

from samepix.core.geometry import Rect
from samepix.core.views import HOST, View
from samepix.devices import host
from samepix.errors import DeviceError
from samepix.io.formats.jpeg import Jpeg
from samepix.io.formats.jpeg_tables import Unsupported
from samepix.kernels.jpeg.decoder import Coefficients, IrregularStream, target_pitch
from samepix.kernels.lang.isa import chosen_isa

_ALIGNMENT = 64
_MAX_ROUNDED_BYTES = 4 << 20


def decode(header: Jpeg, luma_only: bool, window: Rect | None, threads: int) -> View:
    """Return the rows of a whole image, of which only ``window`` holds its pixels.

    Raises:
        Unsupported: If Pillow must decode the file.
    """
    scan, isa = header.baseline_scan(luma_only), chosen_isa()
    if window is None:
        window = Rect(0, 0, scan.height, scan.width)
    start = (ctypes.cast(header.data, ctypes.c_void_p).value or 0) + header.scan_start  # type: ignore[arg-type]
    nbytes, bottom = len(header.data) - header.scan_start, window.top + window.height
    pitch, step = target_pitch(scan), scan.sampling.pixel_bytes
    try:
        coefficients = Coefficients(scan, start, nbytes, bottom, threads, _reserve, isa)
        # Pages outside the window are never touched. They make any stray read harmless.
        address, owner = host.allocate(scan.height * pitch)
        coefficients.write(window, address, pitch, threads)
    except IrregularStream:
        raise Unsupported("damaged or irregular data") from None
    except DeviceError:
        raise Unsupported("too little memory") from None
    return View(address, (scan.height, scan.width, step), (pitch, step, 1), "uint8", HOST, owner)


def describe_decoder(header: Jpeg, luma_only: bool) -> str:
    """Return which decoder reads this file. The only way to be sure is to decode it."""
    try:
        decode(header, luma_only, None, 1)
    except Unsupported as reason:
        return f"Pillow ({reason})"
    return "samepix's JPEG decoder, only where the pipeline reads"


def _reserve(sizes: Sequence[int]) -> tuple[Sequence[int], object]:
    *offsets, total = accumulate([size + -size % _ALIGNMENT for size in sizes], initial=0)
    # With few distinct sizes, the next file gets the same block while it is still in the cache.
    rounded = 1 << total.bit_length() if total < _MAX_ROUNDED_BYTES else total
    address, owner = host.allocate(rounded)
    return [address + offset for offset in offsets], owner
