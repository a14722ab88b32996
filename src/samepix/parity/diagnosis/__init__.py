"""Why a pipeline's result differs from another's: a change is named only once it has mended it.

Changes to the pixels are searched on a few images that differ, and ranked with the value map
fitted out. Values, type and padding are then solved for, and whatever is not needed is dropped.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from samepix.core.dtypes import Array
from samepix.image import spec_of
from samepix.parity.diagnosis.depth import depth_changes
from samepix.parity.diagnosis.finishing import finished
from samepix.parity.diagnosis.geometry import measured_changes
from samepix.parity.diagnosis.options import usual_changes
from samepix.parity.diagnosis.setups import Change, Changes, joined
from samepix.parity.diagnosis.trial import Trial
from samepix.parity.solving.divisors import conventional
from samepix.parity.solving.geometry_ops import Ops
from samepix.parity.solving.spelling import op_code
from samepix.pipeline import Pipeline

_WITNESSES = 4  # the most images that are searched on together
_EXPANSIONS = 6  # how many sets of changes are each tried with every other change
_DEPTH_GAIN = 0.9  # another bit depth is followed up if it leaves this share of the misfit, or less
_MISFIT_DIGITS = 5  # beyond these, misfits differ by rounding alone
_COARSE_SLOTS = ("exif", "framing", "transpose", "flip", "channels", "layout")
# A cause has to account for most of a difference, and not just tip it under a loose tolerance.
_MIN_GAIN = 2.0
# A cause that a contract's tolerance would hide has to account for this much more.
HIDDEN_GAIN = 4.0


@dataclass(frozen=True)
class Cause:
    """One reason for a difference, and the change that mends it."""

    kind: str
    text: str
    fix: str


@dataclass(frozen=True)
class Diagnosis:
    """The causes of a difference, and the pipeline that was seen to agree without them.

    Where a cause lies in how the inputs were described, or on the other side, the pipeline agrees
    once that fix is made too.
    """

    causes: tuple[Cause, ...]
    pipeline: Pipeline


def diagnose(
    pipeline: Pipeline,
    images: Sequence[Any],
    expected: Sequence[Array],
    agrees: Callable[[Array, Array], bool],
    names_hidden: bool = False,
) -> Diagnosis | None:
    """Find the changes after which every image's result agrees. None means unexplained.

    Args:
        pipeline: Our side.
        images: Its inputs, one for each row.
        expected: The other side's result for each.
        agrees: Whether our result, the first argument, is near enough to the other side's.
        names_hidden: Whether to name causes too whose effect ``agrees`` would accept.
    """
    trial = Trial(pipeline, images, expected, agrees)
    changes: Changes | None = ()
    while changes is not None:
        differing = trial.first_differing(changes, range(len(images)))
        if differing is None:
            return _diagnosis(trial, changes)
        if len(trial.witnesses) == _WITNESSES or differing in trial.witnesses:
            return None
        trial.add_witness(differing)
        changes = _mending(trial, names_hidden)
    return None


def _mending(trial: Trial, names_hidden: bool) -> Changes | None:
    """The changes that the witnesses need, if any are found."""

    def completed(changes: Changes) -> Changes | None:
        return _needed(trial, finished(trial, changes), names_hidden)

    options = list(usual_changes(trial))
    best = _closest(trial, options, [()])
    mended = completed(best)
    error = math.inf if mended is None else trial.error(mended)
    if error and (start := _with_nearest_depth(trial, best)) is not None:
        other = completed(_closest(trial, options, [start]) if trial.error(start) else start)
        if other is not None and _MIN_GAIN * trial.error(other) < error:
            return other
    if mended is not None or not trial.score(best).inexact:
        return mended
    starts = list(measured_changes(trial, options))
    options += dict.fromkeys(change for start in starts for change in start)
    return completed(_closest(trial, options, starts)) if starts else None


def _with_nearest_depth(trial: Trial, changes: Changes) -> Changes | None:
    """Return changes with the bit depth that brings the witnesses nearest, if another one helps.

    Depths are ranked apart, because a score cannot tell fewer bits from another value map.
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
    """A best-first search for the changes after which only the values differ."""
    scores = {start: trial.score(start) for start in starts}
    expanded = set()  # scores, since changes that do nothing here would only repeat the work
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
    """Those without which a witness differs, or None if they do not mend it."""

    def without(dropped: Change) -> Changes:
        return tuple(change for change in changes if change is not dropped)

    if trial.first_differing(changes, trial.witnesses) is not None:
        return None
    for change in reversed(changes):
        is_large = names_hidden and trial.error(without(change)) > HIDDEN_GAIN * trial.error(
            changes
        )
        if not is_large and trial.first_differing(without(change), trial.witnesses) is None:
            changes = without(change)
    least = _MIN_GAIN * trial.error(changes)
    weak = [x for x in changes if x.reasons and not trial.error(without(x)) >= least]
    return None if weak or math.isinf(least) else changes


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
