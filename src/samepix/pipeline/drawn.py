"""Runs images that each have their own steps, as the draws of a random transform give them."""

import struct
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from samepix.core.geometry import UPRIGHT, Rect
from samepix.core.limits import LIMITS
from samepix.core.views import HOST, View
from samepix.devices import get_device
from samepix.io.source import ColorArray, Source
from samepix.ops.drawn import Action, Drawn, reframe
from samepix.pipeline.call import call
from samepix.pipeline.planning import Planned, Planner
from samepix.pipeline.strips import is_large
from samepix.replay.layout import Row
from samepix.replay.rows import RefusedRow, Rows
from samepix.replay.signatures import Signature, Signatures
from samepix.runtime.threads import thread_count
from samepix.tensor import Batch, parts_of, result_view, whole_view

_NO_OPS, _CROP = Planner(()), reframe()


class Pass(NamedTuple):
    """Actions that are planned together, and all their numbers.

    A transform's draws are split into passes of about one stage each. Its tapes then grow with the
    number of its steps, and not with the number of their combinations.
    """

    actions: tuple[Action, ...]
    numbers: Sequence[float]


def run_passes(
    sources: Sequence[Source],
    passes: Sequence[Sequence[Pass]],
    device: str,
    stream: Any = None,
    out: Any = None,
) -> View:
    """Run each source's passes in order, and return the last results as one array.

    All passes but the last must give HWC. A source may hold several images only if it is the only
    one. Passes that are equally far from their source's last one run together.
    """
    if len(sources) == 1 and device == HOST and out is None:
        return _run_one(sources[0], passes[0])
    sources = list(sources)
    for level in range(max(map(len, passes)), 1, -1):
        due = [index for index, own in enumerate(passes) if len(own) >= level]
        inputs = [sources[index] for index in due]
        planned = _planned(inputs, [passes[index][-level] for index in due])
        views = _results(call(inputs, planned, device, None, stream), planned.bounds)
        for index, start, view in zip(due, planned.bounds, views, strict=False):
            sources[index] = _intermediate(planned.rows, start, view)
    planned = _planned(sources, [own[-1] for own in passes])
    return result_view(call(sources, planned, device, out, stream))


def _run_one(source: Source, passes: Sequence[Pass]) -> View:
    """Run one source on the CPU. Building no `Batch` saves time on a small image."""
    cpu: Any = get_device(HOST)
    if source.window_decoder is not None:
        source = _with_crop_decoded(source, passes[0])
    for each in passes:
        view: View | None = None
        if source.is_ready and source.images == 1:
            signatures, pack = _signatures(each[0], LIMITS.side, LIMITS.pixels)
            used: dict[int, Signature] = {}
            row = signatures.head(source.traits, source.words, used) + pack(*each[1])
            view = cpu.run_alone(rows := Rows(array("q", row), 1, used))
        if view is None:
            planned = _planned((source,), (each,))
            rows, view = planned.rows, result_view(call((source,), planned, HOST, None, None))
        if each is passes[-1]:
            return view
        source = _intermediate(rows, 0, view)
    raise AssertionError("there is no pass")


def _with_crop_decoded(file: Source, first: Pass) -> Source:
    """Decode a file now if its first step is a small crop, whose window then needs no planning."""
    if first.actions[0] is not _CROP or file.spec.orientation != UPRIGHT:
        return file
    window = Rect._make(first.numbers[:4])
    if is_large(window):
        return file
    return Source(file.spec, 1, file.pixels(False, window, thread_count()))


def _intermediate(rows: Rows, row: int, view: View) -> Source:
    spec = rows.signature(row).result
    if spec.channels == 3 and view.shape[0] == 1:
        return ColorArray(view.row(0), spec[2:])
    return Source(spec.sized((view.shape[1], view.shape[2])), view.shape[0], (view,))


def _results(batch: Batch, bounds: Sequence[int]) -> list[View]:
    """Return each source's rows of a result."""
    whole = whole_view(batch)
    if whole is None:
        return [part.view for part in parts_of(batch)]
    return [whole] if len(bounds) == 2 else [whole.rows(start, 1) for start in bounds[:-1]]


@lru_cache(maxsize=1024)
def _signatures(
    actions: tuple[Action, ...], *limits: int
) -> tuple[Signatures, Callable[..., bytes]]:
    """Return the signatures of the actions, and the function that packs their numbers."""
    types = [tuple([float if each == "d" else int for each in action.layout]) for action in actions]
    signatures = Signatures(tuple(map(Drawn, actions, types)), None)
    return signatures, struct.Struct(signatures.layout).pack


def _planned(sources: Sequence[Source], passes: Sequence[Pass]) -> Planned:
    used: dict[int, Signature] = {}
    packed, bounds = [], [0]
    for source, (actions, numbers) in zip(sources, passes, strict=True):
        signatures, pack = _signatures(actions, LIMITS.side, LIMITS.pixels)
        packed += [
            signatures.head(source.traits, source.words, used) + pack(*numbers)
        ] * source.images
        bounds.append(len(packed))
    if len(sources) > 1:
        nbytes = max(map(len, packed))
        packed = [row.ljust(nbytes, b"\0") for row in packed]
    rows = Rows(array("q", b"".join(packed)), len(packed), used)
    if rows.count > len(sources):
        rows.words[Row.IMAGE :: rows.width] = array("q", range(rows.count))
    planned = tuple.__new__(Planned, (rows, bounds, None, _NO_OPS))
    try:
        rows.measure()
    except RefusedRow as refusal:
        raise planned.located_error(refusal, sources)._replace(step=None, op=None) from None
    return planned
