"""Limits that reject a mistaken or hostile size before anything is allocated."""

from dataclasses import dataclass

from samepix.core.spec import ImageSpec
from samepix.errors import Hint, InputError

# Beyond this, float32 cannot tell a pixel's centre (x + 0.5) from its edge.
_LONGEST_POSSIBLE_SIDE = 1 << 23
_MAX_CHANNELS = 1 << 14  # every four are planned as a job of their own


@dataclass
class Limits:
    side: int = 1 << 20
    pixels: int = 1 << 29
    batch: int = 1 << 20
    output_bytes: int = 1 << 34


LIMITS = Limits()


def set_limits(
    *,
    side: int | None = None,
    pixels: int | None = None,
    batch: int | None = None,
    output_bytes: int | None = None,
) -> None:
    """Change the size limits of this process. Limits that are not given keep their values.

    Args:
        side: The longest side of any image at any step. The default is 1,048,576.
        pixels: The most pixels in any image at any step. The default is 536,870,912.
        batch: The most images in one call. The default is 1,048,576.
        output_bytes: The largest result of one call. The default is 16 GiB.

    Examples:
        >>> sp.set_limits(batch=1 << 20)
    """
    given = {"side": side, "pixels": pixels, "batch": batch, "output_bytes": output_bytes}
    changes = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        if type(value) is not int or value < 1:
            raise InputError(f"set_limits: {name} must be a positive integer, not {value!r}")
    if side is not None and side > _LONGEST_POSSIBLE_SIDE:
        raise InputError(f"set_limits: side cannot exceed {_LONGEST_POSSIBLE_SIDE:,}")
    vars(LIMITS).update(changes)


def limit_error(name: str, what: str) -> InputError:
    """Return the error for something that is over the limit called ``name``."""
    advice = "if that is intended, raise it with"
    return InputError(
        f"{what} is past the limit {name}={getattr(LIMITS, name):,}",
        hint=Hint(f"{advice} samepix.set_limits({name}=...)", f"{advice} --limit {name}=..."),
    )


def size_error(height: int, width: int) -> InputError | None:
    """Return the error for an image of this size, or None if it is within the limits."""
    if height > LIMITS.side or width > LIMITS.side:
        return limit_error("side", f"a size of {height}x{width}")
    if height * width > LIMITS.pixels:
        return limit_error("pixels", f"a size of {height}x{width}")
    return None


def spec_error(spec: ImageSpec) -> InputError | None:
    """Return the limit error for any image, or None. A clip is checked frame by frame."""
    if spec.depth > LIMITS.side:
        return limit_error("side", f"a depth of {spec.depth}")
    if spec.channels > _MAX_CHANNELS:
        reason = f"{spec.channels:,} channels are past the limit of {_MAX_CHANNELS:,}"
        return InputError(reason, hint=Hint("if its axes are in another order, use Image(axes=)"))
    if spec.depth > 1 and spec.depth * spec.height * spec.width > LIMITS.pixels:
        return limit_error("pixels", f"a size of {spec.depth}x{spec.height}x{spec.width}")
    if spec.frames > LIMITS.batch:
        return limit_error("batch", f"a clip of {spec.frames:,} frames")
    return size_error(spec.height, spec.width)
