"""Ways in which the other side may have reduced the bit depth, each as a change to our side."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.io.depth import MAX_BITS, MIN_BITS
from samepix.ops.interface import for_image
from samepix.ops.lowering import Lowering
from samepix.parity.diagnosis.changes import Change, Requantize, with_fields
from samepix.parity.diagnosis.trial import Trial, is_plain

_DEPTHS = (16, 12, 10, 14)  # the common depths of sensors and files
_WHEN = {False: "", True: "after its geometry, "}  # by `is_late`
Levels = Callable[[Array], Array]


def depth_changes(trial: Trial) -> Iterator[Change]:
    spec = trial.spec()
    if spec.stacked:
        return
    can_split = is_plain(trial.original.ops) and not trial.is_batchwise
    timings = [] if spec.format in YUV_FORMATS else [False]
    timings += [True] if can_split else []
    if spec.dtype == "uint16" and spec.format not in YUV_FORMATS:
        for is_late in timings:
            yield from _from_16_bits(trial, spec, is_late)
    elif spec.dtype == "uint8":
        for bits in range(7, 0, -1):
            for is_late in timings:
                yield from _from_8_bits(bits, is_late)


def _change(text: str, fix: str, levels: Levels, white: int = 255, is_late: bool = False) -> Change:
    """Return a change of depth. ``levels`` maps each unsigned value to the other side's."""
    requantize = Requantize(levels, white, is_late)
    return Change("depth", (("bit-depth", text),), with_fields(requantize=requantize), fix)


def _from_16_bits(trial: Trial, spec: ImageSpec, is_late: bool) -> Iterator[Change]:
    depth = spec.provenance.depth
    reduces = Lowering([for_image(op, 0) for op in trial.original.ops], spec).reduces_depth
    own = (depth and depth.bits) or MAX_BITS
    ours = f"ours keeps {_top_bits(own)}" if reduces else "ours keeps every bit"
    fix = "leave the values at their full depth there"
    if reduces:
        fix = f"reduce them with (x >> {own - 8}).astype(numpy.uint8) there"
        fix += " before the geometry" if is_late else ""

    def change(does: str, levels: Levels, white: int = 255) -> Change:
        text = f"{_WHEN[is_late]}the other side {does}; {ours}"
        return _change(text, fix, levels, white, is_late)

    for bits in range(MAX_BITS, MIN_BITS, -1):
        if reduces and bits == own and not is_late:
            continue
        shifted = change(f"keeps {_top_bits(bits)}", partial(_shifted, bits - 8))
        if reduces and not is_late:  # unless the values do not fit, or the file states its depth
            either = f"{fix}, or pass bits={bits} to Pipeline"
            yield shifted._replace(apply=with_fields(bits=bits), fix=either)
        yield shifted
    yield change("clips values over 255 to white, as Pillow's convert does", _clipped)
    yield change("keeps the low byte, as astype(numpy.uint8) does", partial(_shifted, 0))
    for bits in _DEPTHS:
        white = (1 << bits) - 1
        scales = "divides by 257" if bits == 16 else f"multiplies by 255 / {white}"
        yield change(f"{scales} and truncates", partial(_scaled, white, 255, np.floor))
        yield change(f"{scales} and rounds", partial(_scaled, white, 255, np.rint))
        if bits < 16 or reduces:
            yield change(f"divides by {1 << bits - 8} and rounds", partial(_rounded, bits - 8))
        if reduces and not is_late:
            yield change(f"keeps all {bits} bits, with white at {white}", np.copy, white)


def _top_bits(bits: int) -> str:
    return f"the top 8 of {bits} bits (>> {bits - 8})"


def _from_8_bits(bits: int, is_late: bool) -> Iterator[Change]:
    shift, white = 8 - bits, (1 << bits) - 1
    unit = "bit" if bits == 1 else "bits"
    text = f"{_WHEN[is_late]}the other side quantises the pixels to {bits} {unit}"
    change = partial(_change, text, "keep all 8 bits there", is_late=is_late)
    nearest = partial(_scaled, 255, white, np.rint)
    yield change(lambda x: x >> shift << shift)
    yield change(lambda x: (x >> shift << shift) + (1 << shift - 1))
    yield change(lambda x: x >> shift)
    yield change(lambda x: x >> shift, white)
    yield change(lambda x: _scaled(white, 255, np.floor, x >> shift))
    yield change(nearest, white)
    yield change(lambda x: _scaled(white, 255, np.rint, nearest(x)))
    yield change(lambda x: _scaled(white, 255, np.floor, nearest(x)))


def _shifted(shift: int, x: Array) -> Array:
    return (x >> shift).astype(np.uint8)


def _clipped(x: Array) -> Array:
    clipped: Array = np.minimum(x, 255).astype(np.uint8)
    return clipped


def _rounded(shift: int, x: Array) -> Array:
    return _clipped(np.rint(x / (1 << shift)))


def _scaled(old_white: int, new_white: int, to_whole: Levels, x: Array) -> Array:
    return _clipped(to_whole(x * float(new_white) / old_white))
