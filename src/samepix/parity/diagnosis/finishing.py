"""Once the pixels agree: solves for the other side's type, value map and padding."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from samepix.arithmetic.values import NORMALIZATIONS, cast
from samepix.dtypes import INTEGER_RANGE, STORAGE, Array
from samepix.ops import Cast, Convert, Layout, Letterbox, Normalize, Pad, Resize
from samepix.parity.diagnosis.options import with_constants_swapped
from samepix.parity.diagnosis.trial import Change, Changes, Trial, editing, joined, last_mixing
from samepix.parity.solving.editing import fill_byte, filled_with_pixel, filled_with_value
from samepix.parity.solving.framing import Ops
from samepix.parity.solving.pixels import by_channel, padding_color
from samepix.parity.solving.search import CLOSE
from samepix.parity.solving.spelling import literal_code
from samepix.parity.solving.values import Line, fit, per_channel, solve

_HALVES = ("bfloat16", "float16")
_AS_GOOD = 1.2  # an error within this factor of the least is no reason to change more
_OTHER_SCALE = 30  # stds differ by less than this factor, and a division by 255 by more


def finished(trial: Trial, changes: Changes) -> Changes:
    """The changes, with those to type, values and fill that bring the witnesses nearest."""
    swaps = [with_constants_swapped(change) for change in changes if change.slot == "channels"]
    starts = [changes, *[joined(changes, swap) for swap in swaps]]
    candidates = sorted((_finished(trial, start) for start in starts), key=len)
    return _simplest(trial, candidates, padding=True)


def _finished(trial: Trial, changes: Changes) -> Changes:
    dtype = _type_of([trial.expected[index] for index in trial.witnesses])
    for change in _precisions(trial, changes, dtype):
        changes = joined(changes, change)
    options = [joined(changes, change) for change in _value_maps(trial, changes, dtype)]
    changes = _simplest(trial, [changes, *options], padding=False)
    options = [joined(changes, change) for change in _fills(trial, changes)]
    return _simplest(trial, [changes, *options], padding=True)


def _simplest(trial: Trial, candidates: Iterable[Changes], padding: bool) -> Changes:
    """The first that is about as good as any."""
    errors = {}
    for changes in candidates:
        errors[changes] = trial.error(changes, padding)
        if errors[changes] == 0:
            break
    least = min(errors.values())
    return next(changes for changes, error in errors.items() if error <= least * _AS_GOOD)


def _type_of(arrays: list[Array]) -> str:
    """The type that the values were last rounded to, even if they are held in a wider one."""
    name = arrays[0].dtype.name
    if arrays[0].dtype.kind != "f":
        return name if name in STORAGE else "int32"
    if name != "float16" and all((np.rint(array) == array).all() for array in arrays):
        return "float32"
    halves = ["float16"] if name == "float16" else _HALVES
    return next((t for t in halves if all((cast(x, t) == x).all() for x in arrays)), "float32")


def _precisions(trial: Trial, changes: Changes, dtype: str) -> Iterator[Change]:
    ops, theirs = trial.setup(changes).ops, trial.expected[trial.witnesses[0]]
    final = [op for op in ops[last_mixing(ops) + 1 :] if isinstance(op, Cast)]
    ours = next((op.dtype for op in final if op.dtype in _HALVES), "float32")

    def rounded(ops: Ops) -> Ops:
        last = last_mixing(ops)
        kept = [op for i, op in enumerate(ops) if i <= last or not isinstance(op, Cast)]
        place = len(kept) - any(isinstance(op, Layout) for op in kept[-1:])
        is_float = any(isinstance(op, Normalize) for op in kept)
        casts = [] if dtype == "float32" and is_float else [Cast(dtype)]
        return *kept[:place], *casts, *kept[place:]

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
    """Our pixels and the other side's values, if the one is nearly a line through the other."""
    pairs = trial.pairs(changes, bare=True)
    if pairs is None or any(pair.axes is None for pair in pairs):
        return None
    contents = [pair.contents() for pair in pairs]
    if len({ours.shape[2] for ours, _ in contents}) > 1 or not all(x.size for x, _ in contents):
        return None
    x, y = (np.hstack([by_channel(pair[side]) for pair in contents]) for side in (0, 1))
    return (x, y) if fit(x, y).misfit < CLOSE else None


def _value_maps(trial: Trial, changes: Changes, dtype: str) -> Iterator[Change]:
    ours = tuple(op for op in trial.setup(changes).ops if isinstance(op, Normalize))
    if any(op._rows() for op in ours):
        return
    maps: list[Ops] = []
    if ours:
        first, *later = ours
        divisors = [first.divisor * 255, *([first.divisor / 255] if first.divisor >= 255 else [])]
        maps += [(replace(first, divisor=divisor), *later) for divisor in divisors]
    if (samples := _samples(trial, changes)) is not None:
        like = ours[-1].like if ours else "totensor"
        x, y = samples
        solutions = solve(x, y.astype(np.float32), dtype, like)[:1]
        maps += [values.ops(x.dtype.name, dtype) for values in solutions]
    elif len(ours) == 1:
        maps += [(replace(ours[0], like=like),) for like in NORMALIZATIONS]
    for theirs in maps:
        shown = (Normalize, Cast) if any(isinstance(op, Cast) for op in theirs) else (Normalize,)
        change = editing("values", "", "", partial(_normalised, theirs), *shown)
        yield change._replace(reasons=tuple(_value_reasons(ours, theirs)))


def _normalised(values: Ops, ops: Ops) -> Ops:
    """The ops with these in place of their own normalisation."""
    last = last_mixing(ops)
    ends = (Normalize, Cast, Layout)
    place = next((i for i, op in enumerate(ops) if isinstance(op, Normalize)), None)
    if place is None:
        place = next((i for i, op in enumerate(ops) if i > last and isinstance(op, ends)), len(ops))
    if place > last:  # the constants are in the order of the result's channels
        place = max([place, *[i + 1 for i, op in enumerate(ops) if isinstance(op, Convert)]])
    before, after = (
        [op for op in part if not isinstance(op, Normalize)] for part in (ops[:place], ops[place:])
    )
    return *before, *[op for op in values if op not in after], *after


def _line_of(ops: Ops) -> Line:
    gain, bias = np.ones(1), np.zeros(1)
    for op in ops:
        if isinstance(op, Normalize):
            mean, std = np.array(op.mean), np.array(op.std)
            gain, bias = gain / op.divisor / std, (bias / op.divisor - mean) / std
    return Line(gain, bias)


def _value_reasons(ours: Ops, theirs: Ops) -> Iterator[tuple[str, str]]:
    here, there = _line_of(ours), _line_of(theirs)
    ratio = float(np.abs(there.gain).mean() / np.abs(here.gain).mean())
    scale = 255 if ratio > _OTHER_SCALE else 1 / 255 if ratio < 1 / _OTHER_SCALE else 1
    if scale != 1:
        more, fewer = ("ours", "the other side") if scale > 1 else ("the other side", "ours")
        twice = min(np.abs(line.gain).mean() for line in (here, there)) < 1 / 255 / _OTHER_SCALE
        text = f"{more} divides by 255 twice, and {fewer} once"
        yield "scale", text if twice else f"{more} divides by 255, and {fewer} does not"
    comparable = 1 in (here.gain.size, there.gain.size) or here.gain.size == there.gain.size
    if not (
        comparable
        and np.allclose(here.gain * scale, there.gain, rtol=1e-6, atol=0)
        and np.allclose(here.bias, there.bias, rtol=1e-6, atol=1e-7)
    ):
        yield "mean-std", f"the other side has {_constants(theirs)}; ours has {_constants(ours)}"
    elif scale == 1:
        yield "arithmetic", "the other side normalises in another order, which moves the last bits"


def _constants(ops: Ops) -> str:
    steps = [op for op in ops if isinstance(op, Normalize)]
    if not steps:
        return "no normalisation"
    gain, bias, _ = _line_of(ops)
    unit = float(np.prod([op.divisor for op in steps]))
    mean, std = (
        literal_code(per_channel(np.array([float(f"{x + 0.0:.8g}") for x in numbers])))
        for numbers in (-bias / gain / unit, 1 / gain / unit)
    )
    return f"mean {mean} and std {std}, of " + ("x" if unit == 1 else f"x / {unit:g}")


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
    # Where our side had no padding, the fill is part of the change that brought some.
    padded = any(isinstance(op, Pad | Letterbox) for op in trial.original.ops)
    for words, edit in fills.items():
        text = f"the other side pads with {words}"
        change = editing("fill", "pad-value", text, edit, Resize, Letterbox, Pad)
        yield change if padded else change._replace(reasons=())
