"""Solves for the other side's type, value map and padding, once the pixels agree."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from samepix.arithmetic.normalization import NORMALIZATIONS, cast
from samepix.core.dtypes import INTEGER_RANGE, STORAGE, Array
from samepix.ops import Cast, Convert, Layout, Letterbox, Normalize, Op, Pad, Resize
from samepix.ops.interface import per_image_count
from samepix.parity.diagnosis.changes import Change, Changes, editing, joined
from samepix.parity.diagnosis.common_changes import with_constants_swapped
from samepix.parity.diagnosis.normalization import DIVISORS, reasons, typed
from samepix.parity.diagnosis.trial import Trial, last_mixing
from samepix.parity.solving.editing import fill_byte, filled_with_pixel, filled_with_value
from samepix.parity.solving.geometry_ops import Ops
from samepix.parity.solving.normalization import fit, per_channel, solve
from samepix.parity.solving.pixels import REJECTIONS, by_channel, padding_color
from samepix.parity.solving.search import CLOSE
from samepix.parity.solving.source_code import literal_code

_HALF_TYPES = ("bfloat16", "float16")
_AS_GOOD = 1.2  # an error within this factor of the smallest does not justify more changes
_SAME_SCALE = 0.25  # a divisor is worth trying if it leaves at most this fraction of the error


def with_value_changes(trial: Trial, changes: Changes) -> Changes:
    """Add the changes to type, values and fill that bring the witnesses nearest."""
    swaps = [with_constants_swapped(change) for change in changes if change.slot == "channels"]
    starts = [changes, *[joined(changes, swap) for swap in swaps]]
    candidates = sorted((_with_value_changes(trial, start) for start in starts), key=len)
    return _simplest(trial, candidates, padding=True)


def _with_value_changes(trial: Trial, changes: Changes) -> Changes:
    dtype = _type_of([trial.expected[index] for index in trial.witnesses])
    for change in _precisions(trial, changes, dtype):
        changes = joined(changes, change)
    options = [joined(changes, change) for change in _value_maps(trial, changes, dtype)]
    changes = _simplest(trial, [changes, *options], padding=False)
    options = [joined(changes, change) for change in _fills(trial, changes)]
    return _simplest(trial, [changes, *options], padding=True)


def _simplest(trial: Trial, candidates: Iterable[Changes], padding: bool) -> Changes:
    """Return the first candidate that is about as good as the best."""
    errors = {}
    for changes in candidates:
        errors[changes] = trial.error(changes, padding)
        if errors[changes] == 0:
            break
    smallest = min(errors.values())
    return next(changes for changes, error in errors.items() if error <= smallest * _AS_GOOD)


def _type_of(arrays: list[Array]) -> str:
    """Return the type that the values were last rounded to, which may not be the stored one."""
    name = arrays[0].dtype.name
    if arrays[0].dtype.kind != "f":
        return name if name in STORAGE else "int32"
    if name != "float16" and all((np.rint(array) == array).all() for array in arrays):
        return "float32"
    half_types = ["float16"] if name == "float16" else _HALF_TYPES
    return next((t for t in half_types if all((cast(x, t) == x).all() for x in arrays)), "float32")


def _precisions(trial: Trial, changes: Changes, dtype: str) -> Iterator[Change]:
    ops, theirs = trial.setup(changes).ops, trial.expected[trial.witnesses[0]]
    final = [op for op in ops[last_mixing(ops) + 1 :] if isinstance(op, Cast)]
    ours = next((op.dtype for op in final if op.dtype in _HALF_TYPES), "float32")

    def rounded(ops: Ops) -> Ops:
        last = last_mixing(ops)
        kept = [op for i, op in enumerate(ops) if i <= last or not isinstance(op, Cast)]
        at = len(kept) - any(isinstance(op, Layout) for op in kept[-1:])
        is_float = any(isinstance(op, Normalize) for op in kept)
        casts = [] if dtype == "float32" and is_float else [Cast(dtype)]
        return *kept[:at], *casts, *kept[at:]

    if dtype != ours and dtype not in INTEGER_RANGE:
        text = f"the other side rounds its values to {dtype}"
        if dtype == "float32":
            text = f"ours rounds its values to {ours}, and the other side does not"
        yield editing("precision", "precision", text, rounded, Cast)
    elif theirs.dtype == np.float64 and (theirs.astype(np.float32) != theirs).any():
        reason = "precision", "the other side's values are float64, and ours are float32"
        fix = "end the other side with .astype(numpy.float32), or allow rtol=1e-7"
        yield Change("precision", (reason,), lambda setup: setup._replace(narrows=True), fix)


def _samples(trial: Trial, changes: Changes) -> tuple[Array, Array] | None:
    """Return our pixels and the other side's values, if they are nearly linearly related."""
    pairs = trial.pairs(changes, bare=True)
    if pairs is None or any(pair.axes is None for pair in pairs):
        return None
    contents = [pair.contents() for pair in pairs]
    if len({ours.shape[2] for ours, _ in contents}) > 1 or not all(x.size for x, _ in contents):
        return None
    x, y = (np.hstack([by_channel(pair[side]) for pair in contents]) for side in (0, 1))
    return (x, y) if fit(x, y).misfit < CLOSE else None


def _value_maps(trial: Trial, changes: Changes, dtype: str) -> Iterator[Change]:
    try:
        stated = trial.stated_ops(trial.setup(changes))
    except REJECTIONS:
        return
    ours = tuple(op for op in stated if isinstance(op, Normalize))
    if any(per_image_count(op) for op in ours):
        return
    samples = _samples(trial, changes)
    white = None if samples is None else _white(samples[0], trial.spec().dtype)

    def change(theirs: Ops) -> Change:
        shown = (Normalize, Cast) if any(isinstance(op, Cast) for op in theirs) else (Normalize,)
        edit = partial(_normalised, theirs)
        if len(theirs) == len(ours) > 1 and shown == (Normalize,) and theirs[1:] == ours[1:]:
            edit = partial(_with_first_normalize, theirs[0])
        found = tuple(reasons(ours, theirs, white))
        return editing("values", "", "", edit, *shown)._replace(reasons=found)

    if ours and (error := trial.error(changes, padding=False)):
        first, *later = ours
        errors = {
            op: trial.error(joined(changes, change((op, *later))), padding=False)
            for op in [replace(first, divisor=x) for x in DIVISORS if x != first.divisor]
        }
        nearest = min(errors, key=errors.__getitem__)
        if nearest.divisor in (1, 255) or errors[nearest] <= _SAME_SCALE * error:
            yield change((nearest, *later))
        if 0 < errors[nearest] <= _SAME_SCALE * error:
            yield from (change((*ops, *later)) for ops in _other_orders(nearest))
    if samples is not None:
        like = ours[-1].like if ours else "totensor"
        x, y = samples
        for values in solve(x, y.astype(np.float32), dtype, like)[:1]:
            ops = values.ops(x.dtype.name, dtype)
            # Rounding to a half type at the end is a change of precision, which may be needless.
            is_separate = dtype in _HALF_TYPES and len(ops) > 1 and not values.formula.rounds_to
            yield change(ops[:-1] if is_separate else ops)
    if len(ours) == 1 and (samples is None or samples[0].dtype != np.uint8):
        yield from (change((replace(ours[0], like=like),)) for like in NORMALIZATIONS)


def _white(pixels: Array, source_type: str) -> float | None:
    """Return 255 for 8-bit pixels, 1 for floats in 0..1, and otherwise None."""
    if "uint8" in (pixels.dtype.name, source_type):
        return 255
    return 1 if pixels.dtype.kind == "f" and pixels.max() < 1.5 else None


def _other_orders(op: Normalize) -> Iterator[Ops]:
    """Yield the same linear map in other orders of operations, which round differently."""
    for like in dict.fromkeys([op.like, *NORMALIZATIONS]):
        yield (replace(op, like=like),)
        if op.divisor == 255 * 255:
            mean, std = (per_channel(typed(np.multiply(x, 255))) for x in (op.mean, op.std))
            yield (Normalize(mean, std, divisor=255, like=like),)
            yield Normalize(divisor=255, like=like), replace(op, divisor=255, like=like)


def _with_first_normalize(first: Op, ops: Ops) -> Ops:
    at = next(index for index, op in enumerate(ops) if isinstance(op, Normalize))
    return *ops[:at], first, *ops[at + 1 :]


def _normalised(values: Ops, ops: Ops) -> Ops:
    """Return the ops with ``values`` in place of their own normalisation."""
    last = last_mixing(ops)
    ends = (Normalize, Cast, Layout)
    at = next((i for i, op in enumerate(ops) if isinstance(op, Normalize)), None)
    if at is None:
        at = next((i for i, op in enumerate(ops) if i > last and isinstance(op, ends)), len(ops))
    if at > last:  # the constants are in the order of the result's channels
        at = max([at, *[i + 1 for i, op in enumerate(ops) if isinstance(op, Convert)]])
    before = [op for op in ops[:at] if not isinstance(op, Normalize)]
    after = [op for op in ops[at:] if not isinstance(op, Normalize)]
    return *before, *[op for op in values if op not in after], *after


def _fills(trial: Trial, changes: Changes) -> Iterator[Change]:
    pairs, samples = trial.pairs(changes), _samples(trial, changes)
    if pairs is None or samples is None:
        return
    colors = (padding_color(pair.pictures()[1], pair.content) for pair in pairs)
    color = next((color for color in colors if color is not None), None)
    if color is None or not np.isfinite(color).all():
        return
    pixel = fill_byte(color, fit(*samples))
    value = literal_code(per_channel(np.array([float(str(number)) for number in color])))
    fills = {
        f"{literal_code(per_channel(pixel))}": partial(filled_with_pixel, pixel=pixel),
        f"{value} after normalising": partial(filled_with_value, color=color),
    }
    # If our side had no padding, the fill belongs to the change that added it.
    padded = any(isinstance(op, Pad | Letterbox) for op in trial.original.ops)
    for words, edit in fills.items():
        text = f"the other side pads with {words}"
        change = editing("fill", "pad-value", text, edit, Resize, Letterbox, Pad)
        yield change if padded else change._replace(reasons=())
