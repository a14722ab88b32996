"""Checks that an image of more than 8 bits can be reduced to 8 without a silent mistake."""

from samepix.core.spec import ImageSpec
from samepix.core.yuv import Planes
from samepix.errors import Hint, InputError

MIN_BITS, MAX_BITS = 8, 16
# Cameras and scanners put 10 or 12 bits in the low end of 16, and masks put small ids there.
CERTAINLY_16_BITS = 1 << 12


def checked_bits(bits: object) -> int | None:
    """Validate the ``bits`` argument, and return it."""
    if bits is not None and (type(bits) is not int or not MIN_BITS <= bits <= MAX_BITS):
        raise InputError(f"bits must be an integer from {MIN_BITS} to {MAX_BITS}, not {bits!r:.40}")
    return bits


def bits_up_to(white: object) -> int | None:
    """Return the bit depth whose maximum is ``white``, such as 12 for 4095, if there is one."""
    return next((n for n in range(MIN_BITS, MAX_BITS + 1) if white == (1 << n) - 1), None)


def measured(spec: ImageSpec, planes: Planes) -> ImageSpec:
    """Return a decoded image's spec, with its range of values if it has more than 8 bits."""
    depth = spec.provenance.depth
    if depth is None or depth.levels is not None:
        return spec
    gray = planes[0].as_array()[..., 0]
    depth = depth._replace(levels=(gray.min().item(), gray.max().item()))
    return spec._replace(provenance=spec.provenance._replace(depth=depth))


def check_reducible(spec: ImageSpec, planes: Planes) -> None:
    """Reject an image whose values contradict the bit depth that `Convert` will assume."""
    depth = measured(spec, planes).provenance.depth
    assert depth is not None and depth.levels is not None
    low, high = depth.levels
    if depth.dtype == "uint16":
        is_stored_low = depth.is_inverted and depth.bits is None
        check_16_bits(int(0xFFFF - low if is_stored_low else high), depth.bits)
    elif not 0 <= low <= high <= 255 or (depth.dtype == "float32" and 0 < high <= 1):
        raise InputError(
            f"its {depth.dtype} values run from {low:g} to {high:g}, and do not say what white is; "
            "they become 8 bits only if they are levels from 0 to 255",
            hint=Hint(
                "scale them to 8 bits, or keep them with a pipeline that has no Convert",
                command_line="scale them to 8 bits, or use a saved pipeline that has no Convert",
            ),
        )


def check_16_bits(highest: int, bits: int | None) -> None:
    """Reject 16-bit values that do not fit in ``bits``, or if it is None, are suspiciously low."""
    if bits is not None and highest >> bits:
        raise InputError(
            f"it has the value {highest}, which does not fit in {bits} bits",
            hint="give more bits, or if the file itself states that depth, correct the file",
        )
    if bits is None and 0 < highest < CERTAINLY_16_BITS:
        raise InputError(
            f"it has 16 bits but no value above {highest}, so its high byte would be almost black",
            hint=Hint(
                "pass bits=12 to load, Pipeline or read if 12 bits are in use, or bits=16 if it "
                "really is that dark; for labels, use a pipeline that does not convert it",
                command_line="add --bits 12 if 12 bits are in use (bits=12 in Python), or "
                "--bits 16 if it really is that dark",
            ),
        )
