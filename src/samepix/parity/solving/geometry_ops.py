"""The ops that give a placement: first rules that suit any image, and last plain numbers."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from samepix.core.geometry import Rect, Size
from samepix.errors import PipelineError
from samepix.ops import CenterCrop, Crop, Letterbox, Op, Pad, Resize
from samepix.parity.solving.placement import Placement
from samepix.parity.solving.resizers import Resampler

Ops = tuple[Op, ...]
Sizing = dict[str, Any]  # Resize's arguments for the size

_ROUNDINGS = ("torchvision", "ultralytics", "mmcv")
_CENTERS = ("torchvision", "transformers", "transformers-pillow")
ALIGNMENTS = ("center", "top-left", "top-right", "bottom-left", "bottom-right")
_MULTIPLES = (32, 64, 28, 16, 14, 8)
_DETECTION = {"shorter": 800, "longer": 1333}


def literal(placement: Placement, resampler: Resampler) -> Ops:
    """Return ops with the placement's numbers, which suit only images of this size."""
    source, before, size, after = placement
    resize = () if size == before.size else resampler.ops(size=size)
    return *_literal_crop_and_pad(before, source), *resize, *_literal_crop_and_pad(after, size)


def rules(placement: Placement, resampler: Resampler) -> list[Ops]:
    """Return each way in which tools express the placement, most common first. Padding is zeros."""
    found = []
    for ops in dict.fromkeys(_candidates(placement, resampler)):
        with suppress(PipelineError):
            if Placement.of(ops, placement.source) == placement:
                found.append(ops)
    usual = [ops for ops in found if not _is_contrived(ops, placement)]
    in_numbers = literal(placement, resampler)
    if usual and placement == Placement.stretched(placement.source, placement.size):
        return list(dict.fromkeys([*usual, in_numbers]))  # any size may have been asked for
    return usual or found[:1] or [in_numbers]


def in_pixels(op: Op) -> bool:
    """Return whether the op's position suits only images of one size."""
    if isinstance(op, Crop):
        return bool(op.top or op.left)
    return isinstance(op, Pad) and op.edges is not None


def _is_contrived(ops: Ops, placement: Placement) -> bool:
    """Return whether the ops give the placement only with numbers that nobody would choose."""
    height, width = size = placement.size
    resize = next((op for op in ops if isinstance(op, Resize)), None)
    if resize is None or placement.before.size != placement.source:
        return any(map(in_pixels, ops))
    if resize.size == size and not resize.fit and height != width and placement.distortion < 1:
        return min(map(_roundness, size)) < _roundness(32)
    to_canvas = any(isinstance(op, Pad) and op.size for op in ops)
    return any(map(in_pixels, ops)) or bool(resize.shorter and to_canvas)


def _literal_crop_and_pad(rect: Rect, size: Size) -> Iterator[Op]:
    top, left, height, width = kept = rect.overlap(Rect(0, 0, *size))
    if kept.size != size:
        yield Crop(top=top, left=left, height=height, width=width)
    if kept != rect:
        above, beside = top - rect.top, left - rect.left
        yield Pad(edges=(above, rect.height - height - above, beside, rect.width - width - beside))


def _candidates(placement: Placement, resampler: Resampler) -> Iterator[Ops]:
    source, before, size, after = placement
    if before != Rect(0, 0, *source):
        for crop_or_pad in _crops_or_pads(before, source):
            for last in [()] if after == Rect(0, 0, *size) else _crops_or_pads(after, size):
                yield *crop_or_pad, *resampler.ops(size=size), *last
        return
    if size == source:
        yield from [()] if after == Rect(0, 0, *size) else _crops_or_pads(after, size)
    if after == Rect(0, 0, *size):
        yield from (resampler.ops(**sizing) for sizing in _sizings(placement))
        yield *resampler.ops(shorter=min(size)), CenterCrop(size)
        yield from _letterboxes(size, resampler, ALIGNMENTS[:1], _ROUNDINGS[1:2])
        return
    if not placement.crops:
        yield from _letterboxes(after.size, resampler, ALIGNMENTS, _ROUNDINGS)
    for sizing in _covering(size, after.size):
        for crop_or_pad in _crops_or_pads(after, size):
            yield *resampler.ops(**sizing), *crop_or_pad


def _crops_or_pads(rect: Rect, size: Size) -> Iterator[Ops]:
    """Yield crops and pads that might keep ``rect`` of an image of this size."""
    kept = rect.overlap(Rect(0, 0, *size))
    if kept.size != size:
        yield from ((CenterCrop(rect.size, like=like),) for like in _CENTERS)
    else:
        for align in ALIGNMENTS:
            yield (Pad(rect.size, align=align),)
            yield from ((Pad(multiple_of=step, align=align),) for step in _MULTIPLES[:2])
    yield tuple(_literal_crop_and_pad(rect, size))


def _sizings(placement: Placement) -> Iterator[Sizing]:
    """Yield ways to resize directly to the result's size."""
    size = placement.size
    if size[0] == size[1]:
        yield {"size": size}
    sides = [{"shorter": min(size)}, {"longer": max(size)}]
    sides.sort(key=lambda side: -_roundness(*side.values()))
    if max(size) in (_DETECTION["longer"] - 1, _DETECTION["longer"]):
        sides.insert(0, _DETECTION)
    yield from ({**side, "rounding": rounding} for side in sides for rounding in _ROUNDINGS)
    # A size this near the image's aspect ratio was rounded from it. Any other was requested.
    step = next((step for step in _MULTIPLES if size[0] % step == size[1] % step == 0), None)
    if step and size[0] != size[1] and 1 <= placement.distortion < 2 * step:
        roundings = ("torchvision", "rapidocr-lite", "mmcv")  # nearest, down and up
        yield from ({"multiple_of": step, "rounding": rounding} for rounding in roundings)
        yield {"size": size}
        for rounding in roundings:
            yield {"longer": max(size), "multiple_of": step, "rounding": rounding}
    yield {"size": size}


def _covering(size: Size, canvas: Size) -> Iterator[Sizing]:
    """Yield ways to reach a size that is then cropped or padded to ``canvas``."""
    for rounding in _ROUNDINGS:
        yield {"shorter": min(size), "rounding": rounding}
        if canvas[0] != canvas[1]:
            yield {"size": canvas, "fit": "outside", "rounding": rounding}
        if size[0] <= canvas[0] and size[1] <= canvas[1]:
            yield {"longer": max(size), "rounding": rounding}
    yield {"size": size}


def _letterboxes(
    canvas: Size, resampler: Resampler, aligns: tuple[str, ...], roundings: tuple[str, ...]
) -> Iterator[Ops]:
    if resampler.letterboxes:
        yield (Letterbox(canvas, fill=0, like=resampler.like),)
        yield (Letterbox(max(canvas), fill=0, stride=32, like=resampler.like),)
    for rounding in roundings:
        resize = resampler.ops(size=canvas, fit="inside", rounding=rounding)
        yield from ((*resize, Pad(canvas, align=align)) for align in aligns)


def _roundness(side: int) -> int:
    """Return a score for how likely it is that somebody chose this length."""
    return sum(side % step == 0 for step in (2, 8, 16, 32, 32, 100, 100))
