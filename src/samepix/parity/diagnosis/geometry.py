"""Changes of geometry that are measured from the other side's result, not picked from a list."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from samepix.core.geometry import Rect, Size
from samepix.image import spec_of
from samepix.ops import Cast, CenterCrop, Convert, Crop, Layout, Letterbox, Normalize, Pad, Resize
from samepix.ops.interface import per_image_count
from samepix.ops.read_as import ReadAs
from samepix.parity.diagnosis.changes import Change, Changes, editing, joined
from samepix.parity.diagnosis.common_changes import filter_change, resampler_of
from samepix.parity.diagnosis.trial import Trial
from samepix.parity.solving.editing import after_reading, filled_with_pixel, filled_with_value
from samepix.parity.solving.equivalents import equivalents
from samepix.parity.solving.geometry_ops import Ops, in_pixels, rules
from samepix.parity.solving.pixels import REJECTIONS, as_hwc
from samepix.parity.solving.placement import Placement
from samepix.parity.solving.search import CLOSE, SURE, Guess, Search

_GEOMETRY = (Resize, Letterbox, CenterCrop, Crop, Pad)
_FOR_ONE_SIZE = ". That is only the effect at this size; check images of other sizes too"


def measured_changes(trial: Trial, options: list[Change]) -> Iterator[Changes]:
    """Yield sets of changes that give a witness the geometry and the filter of the other side."""
    ops = trial.original.ops
    others = ReadAs, Convert, Normalize, Cast, Layout
    if not all(isinstance(op, _GEOMETRY + others) for op in ops):
        return
    if any(map(per_image_count, ops)) or sum(isinstance(x, Resize | Letterbox) for x in ops) > 1:
        return
    layouts = [(), *[(option,) for option in options if option.slot == "layout"]]
    decodings = [(), *[(option,) for option in options if option.slot in ("exif", "chroma")]]
    for index in trial.witnesses:
        readings = [decoding + layout for layout in layouts for decoding in decodings]
        if (found := _best_guess(trial, index, readings)) is None:
            continue
        changes, guess = found
        ours = resampler_of(ops, spec_of(trial.image(index, trial.original)))
        if ours is not None and guess.resampler != ours:
            changes = joined(changes, filter_change(guess.resampler, ours))
        own = _own_placement(ops, guess.placement.source)
        kind, text = _difference(own, guess.placement)
        if kind == "crop-offset" and any(isinstance(op, CenterCrop) for op in ops):
            yield joined(changes, _off_centre(own.after, guess.placement.after))
        for geometry in rules(guess.placement, ours or guess.resampler):
            edit = partial(_with_geometry, geometry)
            is_general = guess.placement.before.size == guess.placement.source
            caveat = "" if is_general and not any(map(in_pixels, geometry)) else _FOR_ONE_SIZE
            yield joined(changes, editing("geometry", kind, text + caveat, edit, *_GEOMETRY))


def _off_centre(ours: Rect, theirs: Rect) -> Change:
    """Return a change that moves the centre crop by the same offset in an image of any size."""
    shifts = theirs.top - ours.top, theirs.left - ours.left
    # Even margins do not change how the centre is rounded.
    margins = [abs(shift) + shift % 2 for shift in shifts]
    top, left = (margin + shift for margin, shift in zip(margins, shifts, strict=True))
    wider = ours.height + 2 * margins[0], ours.width + 2 * margins[1]
    crop = Crop(top=top, left=left, height=ours.height, width=ours.width)

    def moved(ops: Ops) -> Ops:
        parts = ((replace(op, size=wider), crop) if type(op) is CenterCrop else (op,) for op in ops)
        return tuple(chain.from_iterable(parts))

    text = f"the other side's crop is off the centre by {shifts[0]} row(s), {shifts[1]} column(s)"
    return editing("geometry", "crop-offset", text, moved, *_GEOMETRY)


def _best_guess(trial: Trial, index: int, readings: list[Changes]) -> tuple[Changes, Guess] | None:
    best, best_misfit = None, CLOSE
    for changes in readings:
        setup = trial.setup(changes)
        try:
            axes = trial.pair(index, setup).axes
        except REJECTIONS:
            continue
        theirs = trial.expected[index]
        while axes and theirs.ndim > len(axes) and len(theirs) == 1:
            theirs = theirs[0]
        if axes is None or theirs.ndim not in (2, len(axes)) or setup.reshapes or setup.rearrange:
            continue
        pixels = as_hwc(theirs, axes if theirs.ndim == 3 else axes.replace("C", ""))
        if pixels.shape[2] > 4 or not pixels.size or not np.isfinite(pixels).all():
            continue
        search = Search(trial.image(index, setup), pixels)
        for locate in (search.locator.usual, search.locator.anywhere):
            if best_misfit > SURE and (located := locate()) is not None:
                guess = search.best(located)
                if search.score(guess).misfit < best_misfit:
                    best = changes, equivalents(search, guess)[0]
                    best_misfit = search.score(guess).misfit
    return best


def _own_placement(ops: Ops, source: Size) -> Placement:
    geometry = tuple(op for op in ops if isinstance(op, _GEOMETRY))
    return Placement.of(filled_with_pixel(geometry, np.zeros(1)), source)


def _with_geometry(geometry: Ops, ops: Ops) -> Ops:
    """Return the ops with this geometry in place of their own, keeping their fill."""
    indices = [index for index, op in enumerate(ops) if isinstance(op, _GEOMETRY)]
    start = indices[0] if indices else after_reading(ops)
    for own in ops:
        if isinstance(own, Resize) and own.on_tensors:  # each kind of input keeps its filter
            method = {x: getattr(own, x) for x in ("filter", "like", "antialias", "on_tensors")}
            geometry = tuple(replace(x, **method) if isinstance(x, Resize) else x for x in geometry)
    later = [op for op in ops[start:] if not isinstance(op, _GEOMETRY)]
    changed = *ops[:start], *geometry, *later
    for index, op in enumerate(ops):
        if isinstance(op, Pad | Letterbox):
            if any(isinstance(earlier, Normalize) for earlier in ops[:index]):
                return filled_with_value(changed, np.atleast_1d(op.fill))
            return filled_with_pixel(changed, np.atleast_1d(op.fill))
    return changed


def _difference(ours: Placement, theirs: Placement) -> tuple[str, str]:
    """Return the kind of cause and its description."""
    height, width = theirs.source
    lead = f"for a {height}x{width} image, the other side"
    sizes = {(each.before.size, each.size, each.after.size) for each in (ours, theirs)}
    if len(sizes) == 1:
        moved = "before" if ours.before != theirs.before else "after"
        there, here = (getattr(each, moved)[:2] for each in (theirs, ours))
        if theirs.crops:
            return "crop-offset", f"{lead} crops from row and column {there}, not {here}"
        there, here = ((-top, -left) for top, left in (there, here))
        return "pad-position", f"{lead} puts the image at row and column {there}, not {here}"
    text = f"{lead} {_description(theirs)}; ours {_description(ours)}"
    distances = [abs(a - b) for a, b in zip(ours.size, theirs.size, strict=True)]
    if _operations(ours) != _operations(theirs):
        return "fit", text
    is_rounding = ours.before == theirs.before and sorted(distances) == [0, 1]
    return "size-rounding" if is_rounding else "size", text


def _operations(placement: Placement) -> tuple[bool, ...]:
    crops_first = placement.before.size != placement.source
    return placement.crops, placement.pads, placement.stretches, crops_first


def _description(placement: Placement) -> str:
    def reframing(old: Size, new: Size) -> Iterator[str]:
        if old != new:
            verb = "pads" if new[0] >= old[0] and new[1] >= old[1] else "crops"
            yield f"{verb} to {new[0]}x{new[1]}"

    source, before, size, after = placement
    verb = "stretches" if placement.stretches else "resizes"
    resize = [f"{verb} to {size[0]}x{size[1]}"] if size != before.size else []
    parts = [*reframing(source, before.size), *resize, *reframing(size, after.size)]
    return " and ".join(parts) or "keeps its size"
