"""Ways in which the other side may have confused its axes, each as a change to our side."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.spec import YUV_FORMATS
from samepix.ops import CenterCrop, Flip, Layout, Letterbox, Op, Pad, Resize, Rotate90
from samepix.parity.diagnosis.changes import Change, Rearrange, Setup, editing, with_fields
from samepix.parity.diagnosis.trial import Trial
from samepix.parity.solving.editing import after_reading
from samepix.parity.solving.geometry_ops import Ops

_SIZED = (Resize, Letterbox, CenterCrop, Pad)
_USUAL = ("CHW", "HWC")
_ORDERS = dict.fromkeys([*_USUAL, "CWH", *map("".join, itertools.permutations("WHC"))])


def axis_changes(trial: Trial) -> Iterator[Change]:
    ours = trial.pair(trial.witnesses[0], trial.original).axes
    if ours is None:
        return
    yield from _layouts(ours)
    yield from _reshapes(ours)
    yield from _swapped_sizes(trial.original.ops)
    text = "height and width are swapped: the other side transposes the image first"
    yield editing("transpose", "layout", text, _transposed, Rotate90, Flip)
    if trial.spec().format not in YUV_FORMATS and trial.spec().channels > 1:
        yield from _misreadings(trial)


def _with_layout(axes: str, ops: Ops) -> Ops:
    return *[op for op in ops if not isinstance(op, Layout)], Layout(axes)


def _layouts(ours: str) -> Iterator[Change]:
    for axes in _ORDERS:
        if axes != ours:
            text = f"the other side's axes are {axes}, and ours are {ours}"
            if (axes.index("W") < axes.index("H")) != (ours.index("W") < ours.index("H")):
                text += ", so height and width are swapped"
            yield editing("layout", "layout", text, partial(_with_layout, axes), Layout)


def _reshapes(ours: str) -> Iterator[Change]:
    def reshaped(axes: str, setup: Setup) -> Setup:
        ops = setup.ops if axes == ours else _with_layout(axes, setup.ops)
        return setup._replace(ops=ops, reshapes=True)

    for axes in _USUAL:
        text = f"the other side reshapes its result, whose values still lie in {axes} order"
        fix = "transpose there in place of its reshape, or "
        fix += "reshape ours too" if axes == ours else f'use Layout("{axes}") and reshape too'
        yield Change("layout", (("layout", text),), partial(reshaped, axes), fix)


def _swapped_sizes(ops: Ops) -> Iterator[Change]:
    def swapped(kinds: tuple[type[Op], ...], ops: Ops) -> Ops:
        return tuple(
            replace(op, size=size[::-1])  # type: ignore[call-arg]
            if isinstance(op, kinds) and isinstance(size := getattr(op, "size", None), tuple)
            else op
            for op in ops
        )

    text = "height and width are swapped in a size: cv2.resize and Pillow take (width, height)"
    edits = [partial(swapped, kinds) for kinds in (_SIZED, *[(kind,) for kind in _SIZED])]
    for result, edit in {edit(ops): edit for edit in edits}.items():
        if result != ops:
            change = editing("geometry", "size", text, edit, *_SIZED)
            yield change
            reason = "size", f"{text}; the other side then reshapes its result to our shape"
            fix = "swap the two there, and leave the reshape out"
            yield Change("geometry", (reason,), partial(_then_reshaped, change), fix)


def _then_reshaped(change: Change, setup: Setup) -> Setup:
    return change.apply(setup)._replace(reshapes=True)


def _transposed(ops: Ops) -> Ops:
    index = after_reading(ops)
    return *ops[:index], Rotate90(1), Flip("vertical"), *ops[index:]


def _misreadings(trial: Trial) -> Iterator[Change]:
    """Yield the ways to misinterpret the axes of the input's memory."""

    def change(text: str, fix: str, rearrange: Rearrange) -> Change:
        return Change("layout", (("layout", text),), with_fields(rearrange=rearrange), fix)

    for have, taken, reshape in ("CHW", "HWC", _chw_reshaped), ("HWC", "CHW", _hwc_reshaped):
        text = f"the other side reshapes {have} input to {taken}, which scrambles its pixels"
        yield change(text, "transpose there in place of its reshape", Rearrange(reshape))
    spec, shape = trial.spec(), trial.expected[trial.witnesses[0]].shape
    mistakes = ("CHW", "HWC", spec.width, (2, 0, 1)), ("HWC", "CHW", spec.height, (1, 2, 0))
    for have, taken, channels, order in mistakes:
        if channels in shape:  # no op changes the length of the channel axis
            text = f"the other side processes {have} data as if it were {taken}"
            fix = f"transpose the array to {taken} there first"
            transpose = partial(np.transpose, axes=order)
            yield from (change(text, fix, Rearrange(transpose, axes)) for axes in _USUAL)


def _chw_reshaped(pixels: Array) -> Array:
    return pixels.transpose(2, 0, 1).reshape(pixels.shape)


def _hwc_reshaped(pixels: Array) -> Array:
    return pixels.reshape(-1, *pixels.shape[:2]).transpose(1, 2, 0)
