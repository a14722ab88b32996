"""Finds why a pipeline's result differs from another. A cause is named only if its fix works.

Changes to the pixels are searched on a few images that differ, the *witnesses*, and ranked after
fitting a linear value map. Values, type and padding are then solved for, and unnecessary changes
are dropped.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from samepix.core.dtypes import Array
from samepix.image import spec_of
from samepix.parity.diagnosis.changes import Change, Changes, joined
from samepix.parity.diagnosis.common_changes import common_changes
from samepix.parity.diagnosis.depth import depth_changes
from samepix.parity.diagnosis.geometry import measured_changes
from samepix.parity.diagnosis.trial import Agrees, Trial
from samepix.parity.diagnosis.value_changes import with_value_changes
from samepix.parity.solving.editing import conventional
from samepix.parity.solving.geometry_ops import Ops
from samepix.parity.solving.source_code import op_code
from samepix.pipeline import Pipeline

_MAX_WITNESSES = 4  # the maximum number of images that are searched together
_EXPANSIONS = 6  # how many sets of changes are each tried with every other change
_DEPTH_GAIN = 0.9  # another bit depth is pursued if it leaves at most this fraction of the misfit
_MISFIT_DIGITS = 5  # beyond these, misfits differ by rounding alone
_COARSE_SLOTS = ("exif", "geometry", "transpose", "flip", "channels", "layout")
# A cause must account for most of a difference, and not just bring it under a loose tolerance.
_MIN_GAIN = 2.0
# A cause that a contract's tolerance would hide must reduce the error by this factor.
HIDDEN_GAIN = 4.0


@dataclass(frozen=True)
class Cause:
    """One reason for a difference, and the change that fixes it."""

    kind: str
    text: str
    fix: str


@dataclass(frozen=True)
class Diagnosis:
    """The causes of a difference, and the pipeline that agreed once they were fixed.

    If a cause lies in how the inputs were described, or on the other side, the pipeline agrees once
    that fix is made too.
    """

    causes: tuple[Cause, ...]
    pipeline: Pipeline


def diagnose(
    pipeline: Pipeline,
    images: Sequence[Any],
    expected: Sequence[Array],
    agrees: Agrees,
    names_hidden: bool = False,
) -> Diagnosis | None:
    """Find the changes after which every image's result agrees. None means unexplained.

    Args:
        pipeline: Our side.
        images: Its inputs, one for each row.
        expected: The other side's result for each.
        agrees: Whether our result, the first argument, is near enough to the other side's.
        names_hidden: Whether to also name causes whose effect ``agrees`` would accept.
    """
    trial = Trial(pipeline, images, expected, agrees)
    changes: Changes | None = ()
    while changes is not None:
        differing = trial.first_differing(changes, range(len(images)))
        if differing is None:
            return _diagnosis(trial, changes)
        if len(trial.witnesses) == _MAX_WITNESSES or differing in trial.witnesses:
            return None
        trial.add_witness(differing)
        changes = _fixing_changes(trial, names_hidden)
    return None


def _fixing_changes(trial: Trial, names_hidden: bool) -> Changes | None:
    """Return the changes that make the witnesses agree, if any are found."""

    def completed(changes: Changes) -> Changes | None:
        return _needed(trial, with_value_changes(trial, changes), names_hidden)

    options = list(common_changes(trial))
    best = _closest(trial, options, [()])
    fixed = completed(best)
    error = math.inf if fixed is None else trial.error(fixed)
    if error and (start := _with_nearest_depth(trial, best)) is not None:
        other = completed(_closest(trial, options, [start]) if trial.error(start) else start)
        if other is not None and _MIN_GAIN * trial.error(other) < error:
            return other
    if fixed is not None or not trial.score(best).inexact:
        return fixed
    starts = list(measured_changes(trial, options))
    options += dict.fromkeys(change for start in starts for change in start)
    return completed(_closest(trial, options, starts)) if starts else None


def _with_nearest_depth(trial: Trial, changes: Changes) -> Changes | None:
    """Return the changes with the bit depth that brings the witnesses nearest, if one helps.

    Depths are ranked separately, because a score cannot tell fewer bits from another value map.
    """

    def distance(changes: Changes) -> tuple[float, float]:
        error = trial.error(changes)
        return round(trial.misfit(changes), _MISFIT_DIGITS) if error else 0.0, error

    # Fewer bits can make a wrong filter look better than the right one.
    coarse = tuple(change for change in changes if change.slot in _COARSE_SLOTS)
    base = coarse if trial.misfit(coarse) * _MIN_GAIN < trial.misfit(()) else ()
    distances = {}
    for depth in depth_changes(trial):
        start = joined(base, depth)
        distances[start] = distance(start)
        if distances[start] == (0, 0):
            return start
    nearest = min(distances, key=distances.__getitem__, default=base)
    return nearest if trial.misfit(nearest) < _DEPTH_GAIN * trial.misfit(base) else None


def _closest(trial: Trial, options: list[Change], starts: Iterable[Changes]) -> Changes:
    """Search best-first for the changes after which only the values differ."""
    scores = {start: trial.score(start) for start in starts}
    expanded = set()  # holds scores, since changes without effect would repeat the work
    for _ in range(_EXPANSIONS):
        fresh = [changes for changes, score in scores.items() if score not in expanded]
        parent = min(fresh, key=scores.__getitem__, default=None)
        if parent is None or not scores[parent].inexact:
            break
        expanded.add(scores[parent])
        for option in options:
            child = joined(parent, option)
            scores[child] = trial.score(child)
            if not scores[child].inexact:
                break
    return min(scores, key=lambda changes: (scores[changes], len(changes)))


def _needed(trial: Trial, changes: Changes, names_hidden: bool) -> Changes | None:
    """Return only the necessary changes, or None if the changes do not remove the difference."""

    def without(dropped: Change) -> Changes:
        return tuple(change for change in changes if change is not dropped)

    if trial.first_differing(changes, trial.witnesses) is not None:
        return None
    for change in reversed(changes):
        fewer = without(change)
        is_large = names_hidden and trial.error(fewer) > HIDDEN_GAIN * trial.error(changes)
        if not is_large and trial.first_differing(fewer, trial.witnesses) is None:
            changes = fewer
    threshold = _MIN_GAIN * trial.error(changes)
    weak = [x for x in changes if x.reasons and not trial.error(without(x)) >= threshold]
    return None if weak or math.isinf(threshold) else changes


def _diagnosis(trial: Trial, changes: Changes) -> Diagnosis | None:
    if not changes:
        return None
    setup = trial.setup(changes)
    spec = spec_of(trial.image(trial.witnesses[0], setup._replace(rearrange=None)))
    setup = setup._replace(ops=conventional(setup.ops, spec, kept=trial.original.ops))
    causes = tuple(
        Cause(kind, text, _fix(change, trial.original.ops, setup.ops))
        for change in changes
        for kind, text in change.reasons
    )
    return Diagnosis(causes, setup.pipeline) if causes else None


def _fix(change: Change, old: Ops, new: Ops) -> str:
    if isinstance(change.fix, str):
        return change.fix
    before, after = ([op for op in ops if isinstance(op, change.fix)] for ops in (old, new))
    added = ", ".join(op_code(op) for op in after if op not in before)
    dropped = ", ".join(op_code(op) for op in before if op not in after)
    if added and dropped:
        return f"use {added} in place of {dropped}"
    if dropped:
        return f"remove {dropped}"
    first = next((new.index(op) for op in after if op not in before), None)
    if first is None:
        return f"put the steps in this order: {', '.join(map(op_code, new))}"
    return f"add {added} " + (f"after {type(new[first - 1]).__name__}" if first else "at the start")
