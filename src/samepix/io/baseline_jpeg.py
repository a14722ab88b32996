"""Runs samepix's own JPEG decoder on a file's bytes, in pooled memory."""

import ctypes
from collections.abc import Sequence

from samepix.core.geometry import Rect
from samepix.core.views import HOST, View
from samepix.devices import host
from samepix.errors import DeviceError
from samepix.io.formats.jpeg import Jpeg
from samepix.io.formats.jpeg_tables import Unsupported
from samepix.kernels.jpeg.decoder import Coefficients, IrregularStream, target_pitch
from samepix.kernels.lang.isa import chosen_isa

_ALIGNMENT = 64
_MAX_ROUNDED_BYTES = 2 << 20
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyBytes_AsString", ctypes.pythonapi)
)


def decode(header: Jpeg, luma_only: bool, window: Rect | None, threads: int) -> View:
    """Return the rows of a whole image, of which only ``window`` holds its pixels.

    Raises:
        Unsupported: If Pillow must decode the file.
    """
    scan, isa = header.baseline_scan(luma_only), chosen_isa()
    pitch, step = target_pitch(scan), scan.sampling.pixel_bytes
    # Pages outside the window are never touched, but they make any stray read harmless.
    image_bytes = scan.height * pitch if window is None else _rounded(scan.height * pitch)
    window = Rect(0, 0, scan.height, scan.width) if window is None else window
    start, nbytes = (
        _address_of(header.data) + header.scan_start,
        len(header.data) - header.scan_start,
    )
    try:
        bottom = window.top + window.height
        coefficients = Coefficients(scan, start, nbytes, bottom, threads, _reserve, isa)
        address, owner = host.allocate(image_bytes)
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


def _rounded(nbytes: int) -> int:
    """With few distinct sizes, the next file gets the same block while it is still in the cache."""
    return 1 << nbytes.bit_length() if nbytes < _MAX_ROUNDED_BYTES else nbytes


def _reserve(sizes: Sequence[int]) -> tuple[Sequence[int], object]:
    address, owner = host.allocate(_rounded(sum(sizes) + _ALIGNMENT * len(sizes)))
    addresses = []
    for size in sizes:
        addresses.append(address)
        address += size + -size % _ALIGNMENT
    return addresses, owner
