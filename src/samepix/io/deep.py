"""Decodes the 16-bit samples that Pillow mishandles: colour, and gray in which 0 is white."""

import numpy as np
import PIL.Image

from samepix.errors import Hint, InputError
from samepix.io.depth import CERTAINLY_16_BITS, MAX_BITS, check_16_bits
from samepix.io.formats.base import Header
from samepix.io.modes import ALPHA_MODES


def inverted(image: PIL.Image.Image, bits: int | None) -> PIL.Image.Image:
    """Return 16-bit gray with black and white exchanged."""
    values, bits = np.asarray(image, np.uint16), bits or MAX_BITS
    check_16_bits(int(values.max()), bits)
    return PIL.Image.fromarray(np.uint16((1 << bits) - 1) - values)


def decode_16_bit_color(header: Header, bits: int | None, rounds: bool) -> PIL.Image.Image:
    """Decode 16-bit colour to 8 bits, with the same rule and checks that `Convert` has for gray.

    Args:
        header: A header whose ``has_low_bytes`` is true.
        bits: How many bits are in use, if that is known.
        rounds: Whether samples are rounded to the nearest level, and not truncated.
    """
    image = header.load()
    key = image.info.pop("transparency", None)
    color_channels = slice(-1 if image.mode in ALPHA_MODES else None)
    high = np.atleast_3d(np.asarray(image))
    is_full = bits == MAX_BITS or (
        bits is None and high[..., color_channels].max() >= CERTAINLY_16_BITS >> 8
    )
    if is_full and key is None and not rounds:
        return image
    low = header.load_low_bytes()
    if low is None:
        advice = "if all 16 bits are in use, or else convert it to PNG"
        raise InputError(
            "it has 16-bit colour whose low bytes matter, and Pillow decodes only the high ones",
            hint="convert it to PNG"
            if rounds or header.stated_bits
            else Hint(f"pass bits=16 {advice}", f"add --bits 16 {advice}"),
        )
    samples = high.astype(np.uint16) << 8 | np.asarray(low)
    check_16_bits(int(samples[..., color_channels].max()), bits)
    bits = bits or MAX_BITS
    white = (1 << bits) - 1
    levels = (samples * np.uint32(255) + white // 2) // white if rounds else samples >> (bits - 8)
    pixels = np.minimum(levels, 255).astype(np.uint8)  # alpha may use all 16 bits
    image = PIL.Image.frombytes(image.mode, image.size, pixels.tobytes())
    if key is not None:
        image.putalpha(PIL.Image.fromarray((samples != key).any(axis=-1)))
    return image
