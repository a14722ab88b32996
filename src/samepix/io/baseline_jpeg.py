"""Runs samepix's own JPEG decoder on a file's bytes, in pooled memory."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import PIL.features

from samepix.core.geometry import Rect
from samepix.core.spec import ImageSpec
from samepix.core.views import HOST, View
from samepix.core.yuv import Planes
from samepix.devices import host
from samepix.errors import DeviceError
from samepix.io.formats.jpeg import Jpeg
from samepix.io.formats.jpeg_tables import NeedsPillow
from samepix.io.naming import blamed_on
from samepix.kernels.jpeg.decoder import BaselineScan, Coefficients, IrregularStream, row_layout
from samepix.kernels.lang.isa import chosen_isa

# Below these, building the tables and checking the restarts take longer than Pillow does.
_MIN_PIXELS, _MIN_RESTART_BLOCKS = 80 * 80, 3
_ALIGNMENT = 64
_MAX_ROUNDED_BYTES = 2 << 20
_OVERREAD_BYTES = 4096  # a kernel may read this, or a row's length, past its last pixel
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyBytes_AsString", ctypes.pythonapi)
)


def decode(header: Jpeg, spec: ImageSpec, window: Rect | None, threads: int) -> Planes:
    """Return the planes of a whole image, whose pixels outside ``window`` are undefined.

    Raises:
        NeedsPillow: If Pillow must decode the file.
    """
    whole = Rect(0, 0, *spec.size)
    coefficients = _coefficients(header, spec, window or whole, threads)
    # Pages outside the window are never touched, but they make any read of the image harmless.
    return _pixels(coefficients, spec, window or whole, whole, threads, is_kept=window is None)


class JpegInput(ABC):
    """The `WindowDecoder` of a JPEG file, or of a Pillow image that has one open."""

    spec: ImageSpec
    name: str | None

    @abstractmethod
    def jpeg_header(self) -> Jpeg:
        """Return the header with all the file's bytes, or raise `NeedsPillow`."""

    def strips(self, window: Rect, threads: int) -> Callable[[Rect], Planes | None] | None:
        with blamed_on(self.name):
            try:
                coefficients = _coefficients(self.jpeg_header(), self.spec, window, threads)
            except NeedsPillow:
                return None

        def decode_strip(strip: Rect) -> Planes | None:
            with suppress(NeedsPillow):
                return _pixels(coefficients, self.spec, strip, strip, 1)
            return None

        return decode_strip

    def describe_decoder(self) -> str:
        with blamed_on(self.name):
            try:  # the only way to be sure is to decode it
                decode(self.jpeg_header(), self.spec, None, 1)
            except NeedsPillow as reason:
                return f"Pillow ({reason})"
        return "samepix's JPEG decoder, only where the pipeline reads"


@cache
def _pillow_has_libjpeg_turbo() -> bool:
    """Return whether Pillow's pixels are the decoder's. IJG's libjpeg 9 upsamples differently."""
    return bool(PIL.features.check_feature("libjpeg_turbo"))


def _check_faster(scan: BaselineScan) -> None:
    """Raise `NeedsPillow` where Pillow's decoder is the faster one on some processors."""
    if 0 < scan.restart_interval * scan.sampling.mcu_blocks < _MIN_RESTART_BLOCKS:
        raise NeedsPillow("faster for so many restart markers")
    if scan.height * scan.width < _MIN_PIXELS:
        raise NeedsPillow("faster for a tiny image")
    if scan.shares_tables and not scan.restart_interval:
        raise NeedsPillow("faster where all components have the same Huffman tables")


def _coefficients(header: Jpeg, spec: ImageSpec, window: Rect, threads: int) -> Coefficients:
    scan, isa = header.baseline_scan(spec.format == "gray"), chosen_isa()
    if not _pillow_has_libjpeg_turbo():
        raise NeedsPillow("it is not built with libjpeg-turbo")
    _check_faster(scan)
    start, nbytes = (
        _address_of(header.data) + header.scan_start,
        len(header.data) - header.scan_start,
    )
    try:
        return Coefficients(scan, start, nbytes, window.top + window.height, threads, _reserve, isa)
    except (IrregularStream, DeviceError) as error:
        raise _unsupported(error) from None


def _pixels(
    coefficients: Coefficients,
    spec: ImageSpec,
    window: Rect,
    allocated: Rect,
    threads: int,
    is_kept: bool = False,
) -> Planes:
    """Decode ``window`` into memory for the rectangle ``allocated``, and view it as the image."""
    step = coefficients.scan.sampling.pixel_bytes
    first_column, pitch = row_layout(allocated, step)
    nbytes = (allocated.height + 1) * pitch + _OVERREAD_BYTES
    try:
        address, owner = host.allocate(nbytes if is_kept else _rounded(nbytes))
        origin = address - allocated.top * pitch - first_column * step
        coefficients.write(window, origin, pitch, threads)
    except (IrregularStream, DeviceError) as error:
        raise _unsupported(error) from None
    shape = 1, spec.height, spec.width, spec.channels
    return (View(origin, shape, (0, pitch, step, 1), "uint8", HOST, owner, False),)


def _unsupported(error: Exception) -> NeedsPillow:
    is_memory = isinstance(error, DeviceError)
    return NeedsPillow("too little memory" if is_memory else "damaged or irregular data")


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
