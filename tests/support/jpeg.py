"""JPEG files for the decoder's tests, and a way to run the decoder between guard pages."""

import io
import struct
from functools import cache

import numpy as np
import PIL.Image

from samepix.core.geometry import Rect
from samepix.io.formats.jpeg import Jpeg
from samepix.io.formats.jpeg_tables import NeedsPillow
from samepix.kernels.jpeg.decoder import Coefficients, IrregularStream, row_layout
from samepix.kernels.lang.isa import chosen_isa
from tests.support.encoding import encode, segment

SUBSAMPLINGS = ("4:4:4", "4:2:2", "4:2:0")
AC_SYMBOLS = [0x00, 0xF0, *[run << 4 | size for size in range(1, 16) for run in range(16)]]
DC_SYMBOLS = list(range(15))


def picture(height, width, seed=0, noise=12):
    """Return a Pillow image with gradients, saturated edges, a flat area and noise."""
    rng = np.random.default_rng(seed)
    y, x = np.ogrid[:height, :width]
    waves = [np.sin(x * rng.uniform(0, 0.3) + y * rng.uniform(0, 0.3)) for _ in range(3)]
    pixels = 128 + 170 * np.stack(waves, axis=-1) + rng.normal(0, noise, (height, width, 3))
    pixels[(x // 11 + y // 7) % 5 == 0] = rng.choice([0, 255], 3)
    pixels[height // 2 : height * 3 // 4, width // 3 :] = 200
    return PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def photo_jpeg(height, width, subsampling="4:2:0", seed=0, **options):
    image = picture(height, width, seed)
    if subsampling == "gray":
        return encode(image.convert("L"), "JPEG", **options)
    return encode(image, "JPEG", subsampling=subsampling, **options)


def pillow_pixels(data):
    return np.atleast_3d(np.asarray(PIL.Image.open(io.BytesIO(data))))


def random_code_lengths(symbols, rng):
    """Return a valid code length for each symbol, from very short to 16 bits."""
    lengths, room = dict.fromkeys(symbols, 16), (1 << 16) - 1 - len(symbols)
    for symbol in rng.permutation(symbols).tolist():
        length = int(rng.integers(1, 17))
        if (1 << 16 - length) - 1 <= room:
            lengths[symbol], room = length, room - (1 << 16 - length) + 1
    return lengths


class _Table:
    def __init__(self, lengths):
        ordered = sorted(lengths, key=lengths.get)
        self.bytes = bytes([*map(list(lengths.values()).count, range(1, 17)), *ordered])
        self.codes, code, previous = {}, 0, 0
        for symbol in ordered:
            code, previous = code << lengths[symbol] - previous, lengths[symbol]
            self.codes[symbol], code = f"{code:0{previous}b}", code + 1

    def coded(self, run, value):
        size = abs(value).bit_length()
        bits = f"{value if value > 0 else value + (1 << size) - 1:0{size}b}" if size else ""
        return self.codes[run << 4 | size] + bits


def _stuffed(bits):
    bits += "1" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")


def write_jpeg(size, factors, block_of, tables, quantizers=None, interval=0, ids=None, extra=b""):
    """Encode a baseline file from its coefficients.

    Args:
        factors: Each component's sampling factors, as the byte of the frame header.
        block_of: Returns a component's next block: its DC, and (run of zeros, value) for its AC.
        tables: For each component, the code lengths of its DC table and of its AC table.
        quantizers: For each component, 64 values in zigzag order. They are stored in 16 bits.
    """
    count = len(factors)
    ids, tables = ids or range(1, count + 1), [[*map(_Table, pair)] for pair in tables]
    head, frame, scan = b"\xff\xd8" + extra, struct.pack(">BHHB", 8, *size, count), bytes([count])
    for index, (dc, ac) in enumerate(tables):
        values = [1] * 64 if quantizers is None else quantizers[index]
        head += segment(0xDB, struct.pack(">B64H", 0x10 | index, *values))
        head += segment(0xC4, bytes([index]) + dc.bytes + bytes([0x10 | index]) + ac.bytes)
        frame += bytes([ids[index], factors[index], index])
        scan += bytes([ids[index], 0x11 * index])
    head += segment(0xC1, frame) + segment(0xDD, interval.to_bytes(2))
    across, down = divmod(factors[0], 16) if count > 1 else (1, 1)
    components = [0] * (across * down) + [*range(1, count)]
    coded, bits, predictions = [], [], [0] * count
    for mcu in range(-(-size[0] // (8 * down)) * -(-size[1] // (8 * across))):
        if interval and mcu and mcu % interval == 0:
            coded += _stuffed("".join(bits)), bytes([0xFF, 0xD0 + (mcu // interval - 1) % 8])
            bits, predictions = [], [0] * count
        for component in components:
            (dc, runs), (dc_table, ac_table) = block_of(component), tables[component]
            bits.append(dc_table.coded(0, dc - predictions[component]))
            bits += [ac_table.coded(*pair) for pair in runs]
            if sum(run + 1 for run, _ in runs) < 63:
                bits.append(ac_table.coded(0, 0))
            predictions[component] = dc
    coded.append(_stuffed("".join(bits)))
    return head + segment(0xDA, scan + b"\0\x3f\0") + b"".join(coded) + b"\xff\xd9"


def random_jpeg(rng, size, amplitude=60, interval=0):
    """Return a file with random coefficients, and different random tables for each component."""
    factors = [[0x11], [0x32], [0x11] * 3, [0x21, 0x11, 0x11], [0x22, 0x11, 0x11]][rng.integers(5)]

    def block_of(component):
        runs, used, density = [], 0, rng.choice([0, 0.7, 0.9, 1])
        while used < 63 and rng.random() < density:  # the last run may pass the block's end
            run = int(rng.choice([0, 0, 0, 0, 1, 2, 7, 15]))
            value = int(rng.integers(-amplitude, amplitude + 1)) >> int(rng.integers(6))
            runs.append((run, value if value or run == 15 else 1))
            used += run + 1
        return int(rng.integers(-300, 301)), runs

    tables = [
        [random_code_lengths(each, rng) for each in (DC_SYMBOLS, AC_SYMBOLS)] for _ in factors
    ]
    quantizers = rng.integers(0, 4, (len(factors), 64)).tolist()
    return write_jpeg(size, factors, block_of, tables, quantizers, interval)


class _Fenced:
    """Gives out buffers that start or end at a guard page, and that hold their previous junk."""

    def __init__(self):
        self._regions, self._used = [], 0

    def reset(self, side):
        self._side, self._used = side, iter(range(1 << 30))

    def take(self, nbytes):
        from tests.support.guard_pages import fenced_bytes

        index = next(self._used)
        self._regions += [np.empty(0)] * (index + 1 - len(self._regions))
        if self._regions[index].size < nbytes:
            self._regions[index] = fenced_bytes(2 * nbytes + -2 * nbytes % (1 << 16), "start")
        region = self._regions[index]
        return region[:nbytes] if self._side == "start" else region[region.size - nbytes :]

    def reserve(self, sizes):
        buffers = [self.take(size) for size in sizes]
        return [buffer.ctypes.data for buffer in buffers], buffers


@cache
def _fenced():
    return _Fenced()


def header_of(data):
    header = Jpeg(io.BytesIO(data))
    header.data = data
    return header


def guarded_pixels(data, window=None, *, side="end", threads=1, luma_only=False, isa=None):
    """Return a window as samepix's decoder gives it, or None if it leaves the file to Pillow.

    The file, the target's rows and every buffer lie against a guard page.
    """
    header, memory = header_of(data), _fenced()
    memory.reset(side)
    try:
        scan = header.baseline_scan(luma_only)
        top, left, height, width = window = window or Rect(0, 0, *header.size)
        source = memory.take(max(len(data) - header.scan_start, 1))
        source[: len(data) - header.scan_start] = np.frombuffer(data, np.uint8)[header.scan_start :]
        coefficients = Coefficients(
            *(scan, source.ctypes.data, len(data) - header.scan_start, top + height),
            *(threads, memory.reserve, isa or chosen_isa()),
        )
        step = scan.sampling.pixel_bytes
        first_column, pitch = row_layout(window, step)
        rows = memory.take(height * pitch)
        origin = rows.ctypes.data - top * pitch - first_column * step
        coefficients.write(window, origin, pitch, threads)
    except (NeedsPillow, IrregularStream):
        return None
    return rows.reshape(height, -1, step)[:, left - first_column :][:, :width, :3].copy()


def random_window(rng, height, width):
    top, left = int(rng.integers(height)), int(rng.integers(width))
    return Rect(top, left, int(rng.integers(height - top)) + 1, int(rng.integers(width - left)) + 1)


def cropped(pixels, window):
    top, left, height, width = window
    return pixels[top : top + height, left : left + width]
