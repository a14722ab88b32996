"""The common ways in which two sides' pixels differ, each as a change to our side."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from samepix.arithmetic.sizes.aspect import CENTER_CROPS
from samepix.arithmetic.sizes.rules import rules_with
from samepix.core.spec import MATRICES, RANGES, YUV_FORMATS, ImageSpec
from samepix.core.yuv import YUV_RULES, yuv_rule
from samepix.errors import PipelineError
from samepix.image import spec_of
from samepix.ops import Cast, CenterCrop, Convert, Flip, Layout, Letterbox, Normalize, Op, Pad
from samepix.ops.read_as import ReadAs, chosen_yuv_rule, reading_op
from samepix.ops.resampling import method_of
from samepix.ops.resize import Resize
from samepix.ops.warp import Warp
from samepix.parity.diagnosis.axes import axis_changes
from samepix.parity.diagnosis.changes import Change, Setup, editing, with_fields
from samepix.parity.diagnosis.input_changes import SWAPPED_CHROMA
from samepix.parity.diagnosis.trial import Trial
from samepix.parity.solving.editing import after_reading, expanded_letterbox, spec_before
from samepix.parity.solving.geometry_ops import ALIGNMENTS, Ops
from samepix.parity.solving.resizers import LATEST, RARER, Resampler
from samepix.parity.solving.search import GRAYS

_SWAPPED = {"rgb": "bgr", "bgr": "rgb", "rgba": "bgra", "bgra": "rgba"}
_ROUNDED = {"torchvision": "down", "ultralytics": "to the nearest", "mmcv": "half up"}
_MATRIX_NAMES = {None: "BT.601", "bt601": "BT.601", "bt709": "BT.709", "bt2020": "BT.2020"}
_YUV_RULE_NAMES = {
    "ffmpeg": "with FFmpeg's swscale, as PyAV, cv2.VideoCapture and torchcodec do",
    "opencv": "with cv2.cvtColor's arithmetic",
    None: "by the standard's formula",
}


def common_changes(trial: Trial) -> Iterator[Change]:
    ops = trial.original.ops
    specs = [spec_of(trial.image(index, trial.original)) for index in trial.witnesses]
    yield from axis_changes(trial)
    yield from _orientations(trial, specs)
    yield from _yuv_rules(trial, specs)
    yield from _yuv_readings(specs, chosen_yuv_rule(ops))
    yield from _channel_orders(ops, specs)
    yield from _roundings(ops)
    yield from _positions(ops)
    yield from _filters(ops, specs[0])
    yield from _grays(ops)
    yield from _flips(ops)


def _setting(kind: type[Op], **settings: Any) -> Callable[[Ops], Ops]:
    """Return an edit that gives these settings to each op of this type."""
    return lambda ops: tuple(replace(op, **settings) if isinstance(op, kind) else op for op in ops)


def _on_expanded(edit: Callable[[Ops], Ops]) -> Callable[[Ops], Ops]:
    return lambda ops: edit(expanded_letterbox(ops))


def _orientations(trial: Trial, specs: list[ImageSpec]) -> Iterator[Change]:
    other = trial.original._replace(orient=not trial.original.orient)
    if specs != [spec_of(trial.image(index, other)) for index in trial.witnesses]:
        text = "the other side ignores the EXIF orientation, as PIL.Image.open does"
        if other.orient:
            text = "the other side rotates the image by its EXIF orientation"
        elif specs[0].provenance.container == "frame":
            text = "the other side ignores the video's display rotation, as PyAV does"
        fix = f"pass orient={other.orient} to Pipeline"
        yield Change("exif", (("exif", text),), with_fields(orient=other.orient), fix)
    if trial.has_pillow_images:
        text = "the other side rotates the image by its EXIF orientation"
        fix = "pass the file's path, or PIL.ImageOps.exif_transpose(image)"
        yield Change("exif", (("exif", text),), with_fields(orients_pillow=True), fix)


def _yuv_rules(trial: Trial, specs: list[ImageSpec]) -> Iterator[Change]:
    """Yield the other libraries' arithmetic. A frame that FFmpeg has converted is RGB by now."""
    ops = trial.original.ops
    spec = next(
        (s for s in specs if s.format in YUV_FORMATS or s.provenance.container == "frame"), None
    )
    if spec is None and chosen_yuv_rule(ops) is None:
        return
    ours = chosen_yuv_rule(ops) if spec is None else yuv_rule(spec, chosen_yuv_rule(ops))
    for rule in YUV_RULES:
        # OpenCV's rule drops a buffer's matrix and range, and `_yuv_readings` says which matters.
        if rule != ours and (ours, rule) != (None, "opencv"):
            text = (
                f"the other side converts YUV {_YUV_RULE_NAMES[rule]}, not {_YUV_RULE_NAMES[ours]}"
            )
            yield editing("yuv", "yuv-arithmetic", text, partial(_with_yuv_rule, rule), Convert)


def _with_yuv_rule(rule: str, ops: Ops) -> Ops:
    edited = _setting(Convert, yuv=rule)(ops)
    if chosen_yuv_rule(edited) == rule:
        first = next(index for index, op in enumerate(ops) if isinstance(op, Convert))
        return *edited[: first + 1], *ops[first + 1 :]
    reading = reading_op(ops)
    return Convert((reading and reading.files) or "rgb", yuv=rule), *ops


def _yuv_readings(specs: list[ImageSpec], chosen_rule: str | None) -> Iterator[Change]:
    spec = next((spec for spec in specs if spec.format in YUV_FORMATS), None)
    if spec is None:
        return
    ours = str(spec.format)
    if other := SWAPPED_CHROMA.get(ours):
        text = f"U and V are swapped: the other side reads {other.upper()}, not {ours.upper()}"
        fix = f'pass the frames as Image(frame, "{other}")'
        yield Change("chroma", (("chroma-order", text),), with_fields(swaps_chroma=True), fix)
    is_frame = spec.provenance.container == "frame"
    # FFmpeg's arithmetic is the same with and without the tags that it would assume.
    is_ffmpeg = yuv_rule(spec, chosen_rule) == "ffmpeg"
    own = (
        (spec.matrix or "bt601", spec.range or "limited")
        if is_ffmpeg
        else (spec.matrix, spec.range)
    )
    tagged = [(matrix, range) for matrix in MATRICES for range in RANGES]
    for matrix, range in tagged if is_ffmpeg else [(None, None), *tagged]:
        if (matrix, range) == own:
            continue
        fix = f'pass the frames as Image(..., matrix="{matrix}", range="{range}")'
        if is_frame:
            fix = f"decode with PyAV, and tag each frame as {matrix}, {range} range"
        yield Change(
            "colorimetry",
            tuple(_yuv_reasons(spec, matrix, range)),
            with_fields(colorimetry=(matrix, range)),
            fix if matrix else "leave matrix and range out of Image(...), to convert as OpenCV",
        )


def _yuv_reasons(
    spec: ImageSpec, matrix: str | None, range: str | None
) -> Iterator[tuple[str, str]]:
    theirs, ours = _MATRIX_NAMES[matrix], _MATRIX_NAMES[spec.matrix]
    other_range = (range or "limited") != (spec.range or "limited")
    if theirs != ours:
        yield "color-matrix", f"the other side converts YUV by {theirs}, not {ours}"
    elif not other_range:
        whose = "the standard's" if matrix else "OpenCV's"
        yield "color-matrix", f"the other side converts YUV with {whose} constants for BT.601"
    if other_range:
        yield "color-range", f"the other side reads the YUV as {range or 'limited'} range"


def _channel_orders(ops: Ops, specs: list[ImageSpec]) -> Iterator[Change]:
    if all(spec.channels < 3 for spec in specs):
        return
    start = int(any(isinstance(op, ReadAs) for op in ops[:1]))
    if start and after_reading(ops) == start:  # it may say what a bare array is
        specs = [spec_before(ops, start, spec) for spec in specs]
    bare = all(spec.format is None for spec in specs)

    def swapped(ops: Ops) -> Ops:
        converts = [(index, op) for index, op in enumerate(ops) if isinstance(op, Convert)]
        if not converts:
            order = specs[0].format or ("bgra" if specs[0].channels == 4 else "bgr")
            convert = Convert(_SWAPPED.get(order, order), source=order if bare else None)
            return *ops[:start], convert, *ops[start:]
        index, op = converts[0] if bare else converts[-1]
        if bare and op.source:
            op = replace(op, source=_SWAPPED.get(op.source, op.source))
        else:
            op = replace(op, to=_SWAPPED.get(op.to, op.to))
        return *ops[:index], op, *ops[index + 1 :]

    text = "red and blue are swapped: one side is RGB, and the other BGR"
    yield editing("channels", "channel-order", text, swapped, Convert)


def with_constants_swapped(change: Change) -> Change:
    """Return a change of channel order in which means, stds and fills stay with their colours."""

    def reordered(op: Op) -> Op:
        names = {Normalize: ("mean", "std"), Pad: ("fill",), Letterbox: ("fill",)}.get(type(op), ())
        given = {name: getattr(op, name) for name in names}
        return replace(op, **{k: v[2::-1] + v[3:] for k, v in given.items() if type(v) is tuple})

    def apply(setup: Setup) -> Setup:
        setup = change.apply(setup)
        return setup._replace(ops=tuple(map(reordered, setup.ops)))

    return change._replace(apply=apply, fix=(Convert, Normalize, Pad, Letterbox))


def _roundings(ops: Ops) -> Iterator[Change]:
    resize = next((op for op in expanded_letterbox(ops) if isinstance(op, Resize)), None)
    if resize is None:
        return
    for rounding in dict.fromkeys([*_ROUNDED, *rules_with("rounding")]):
        if rounding != resize.rounding:
            text = f"the other side rounds the resized size as {rounding} does"
            if rounding in _ROUNDED and not resize.multiple_of:
                text = f"the other side rounds the resized size {_ROUNDED[rounding]}"
            edit = _on_expanded(_setting(Resize, rounding=rounding))
            yield editing("rounding", "size-rounding", text, edit, Resize, Letterbox, Pad)


def _positions(ops: Ops) -> Iterator[Change]:
    for like in CENTER_CROPS if any(isinstance(op, CenterCrop) for op in ops) else ():
        text = f"the crop is one pixel off: the other side halves an odd margin as {like} does"
        yield editing("crop", "crop-offset", text, _setting(CenterCrop, like=like), CenterCrop)
    pads = [op for op in expanded_letterbox(ops) if isinstance(op, Pad)]
    for align in ALIGNMENTS if pads and not any(op.edges for op in pads) else ():
        if align != pads[0].align:
            text = f"the other side puts the image at the {align} of its padding"
            edit = _on_expanded(_setting(Pad, align=align))
            yield editing("align", "pad-position", text, edit, Resize, Letterbox, Pad)


def resampler_of(ops: Ops, source: ImageSpec) -> Resampler | None:
    """Return how the first resize resamples such an input."""
    for index, op in enumerate(ops):
        if isinstance(op, Letterbox):
            return next(r for r in (*LATEST, *RARER) if r.letterboxes and r.like == op.like)
        if isinstance(op, Resize):
            method = method_of(op, spec_before(ops, index, source) if op.on_tensors else source)
            return Resampler(method.filter, method.like, method.antialias)
    return None


def filter_change(theirs: Resampler, ours: Resampler) -> Change:
    def resampled(op: Op) -> Ops:
        if isinstance(op, Letterbox) and theirs.letterboxes:
            return (replace(op, like=theirs.like),)
        if isinstance(op, Resize) and (adaptive := _for_both_inputs(op, theirs)):
            return (adaptive,)
        resize, *padding = expanded_letterbox((op,))
        return (*theirs.applied_to(resize), *padding) if isinstance(resize, Resize) else (op,)

    def edit(ops: Ops) -> Ops:
        return tuple(part for op in ops for part in resampled(op))

    text = f"the other side resizes with {theirs}, not {ours}"
    shown = (Resize, Letterbox, Pad, Cast) if theirs.on_floats else (Resize, Letterbox, Pad)
    return editing("filter", "filter", text, edit, *shown)


def _for_both_inputs(resize: Resize, theirs: Resampler) -> Resize | None:
    """Return a resize that also has a rule for tensors, with this filter in both of its rules."""
    if resize.on_tensors is None or theirs.on_floats:
        return None
    like, _, antialias = resize.on_tensors
    if theirs.like == resize.like != like or (theirs.like, theirs.antialias) == (like, antialias):
        with suppress(PipelineError):  # one of the two libraries lacks the filter
            return replace(
                resize, filter=theirs.filter, on_tensors=(like, theirs.filter, antialias)
            )
    return None


def _filters(ops: Ops, spec: ImageSpec) -> Iterator[Change]:
    if (ours := resampler_of(ops, spec)) is not None:
        yield from (filter_change(other, ours) for other in (*LATEST, *RARER) if other != ours)
    elif any(isinstance(op, Warp) for op in ops):
        for filter in ("bilinear", "bicubic", "nearest"):
            for major in (5, 4):
                text = f"the other side warps with OpenCV {major}'s {filter}"
                edit = _setting(Warp, filter=filter, like=f"opencv-{major}")
                yield editing("filter", "filter", text, edit, Warp)


def _grays(ops: Ops) -> Iterator[Change]:
    convert = next((op for op in ops if isinstance(op, Convert)), None)
    if convert is None:
        return
    for like in GRAYS:
        text = f"the other side converts to gray as {like} does"
        yield editing("gray", "gray", text, _setting(Convert, to="gray", like=like), Convert)
    if convert.to == "gray":
        text = "the other side keeps its colours"
        yield editing("gray", "gray", text, _setting(Convert, to="rgb"), Convert)


def _flips(ops: Ops) -> Iterator[Change]:
    def flipped(flip: Flip, first: bool, ops: Ops) -> Ops:
        if flip in ops:
            return tuple(op for op in ops if op != flip)
        if first:
            position = after_reading(ops)
        else:
            position = len(ops) - any(isinstance(op, Layout) for op in ops[-1:])
        return *ops[:position], flip, *ops[position:]

    for direction in ("horizontal", "vertical"):
        for first in (False, True):
            edit = partial(flipped, Flip(direction), first)
            yield editing("flip", "flip", f"one side has a {direction} flip", edit, Flip)
