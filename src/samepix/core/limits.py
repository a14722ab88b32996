"""Limits that stop a mistaken or hostile size before anything is allocated."""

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
    """Change the limits of this process; those left out stay as they are.

    Args:
        side: The longest side of any image at any step. 1,048,576 at first.
        pixels: The most pixels in any image at any step. 536,870,912 at first.
        batch: The most images in one call. 1,048,576 at first.
        output_bytes: The largest result of one call. 16 GiB at first.
    """
    given = {"side": side, "pixels": pixels, "batch": batch, "output_bytes": output_bytes}
    changes = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        if type(value) is not int or value < 1:
            raise InputError(f"set_limits: {name} must be a positive integer, not {value!r}")
    if side is not None and side > _LONGEST_POSSIBLE_SIDE:
        raise InputError(f"set_limits: side cannot exceed {_LONGEST_POSSIBLE_SIDE:,}")
    vars(LIMITS).update(changes)


def past_limit(name: str, what: str) -> InputError:
    """Return the error for something that is over the limit called ``name``."""
    advice = "if that is intended, raise it with"
    return InputError(
        f"{what} is past the limit {name}={getattr(LIMITS, name):,}",
        hint=Hint(f"{advice} samepix.set_limits({name}=...)", f"{advice} --limit {name}=..."),
    )


def size_fault(height: int, width: int) -> InputError | None:
    """Why an image of this size is refused, or None if it is within the limits."""
    if height > LIMITS.side or width > LIMITS.side:
        return past_limit("side", f"a size of {height}x{width}")
    if height * width > LIMITS.pixels:
        return past_limit("pixels", f"a size of {height}x{width}")
    return None


def spec_fault(spec: ImageSpec) -> InputError | None:
    """`size_fault` for any image. A volume counts as one, and each frame of a clip as one."""
    if spec.depth > LIMITS.side:
        return past_limit("side", f"a depth of {spec.depth}")
    if spec.channels > _MAX_CHANNELS:
        reason = f"{spec.channels:,} channels are past the limit of {_MAX_CHANNELS:,}"
        return InputError(reason, hint=Hint("if its axes are in another order, use Image(axes=)"))
    if spec.depth > 1 and spec.depth * spec.height * spec.width > LIMITS.pixels:
        return past_limit("pixels", f"a size of {spec.depth}x{spec.height}x{spec.width}")
    if spec.frames > LIMITS.batch:
        return past_limit("batch", f"a clip of {spec.frames:,} frames")
    return size_fault(spec.height, spec.width)
