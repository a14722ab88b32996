"""Tests an accelerated processor against the original, since transformers' releases differ."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.dropin.allocation import torch
from samepix.dropin.transformers.containers import MissingOutput, packed, template_of
from samepix.dropin.transformers.stand_ins import Probe
from samepix.errors import DeviceError, InputError, PipelineError, SamepixError
from samepix.importers.transformers.live import (
    RELEASES,
    as_mapping,
    installed_release,
    is_pixels,
    is_within,
)
from samepix.importers.transformers.quirks import Quirk, Quirks, attempts
from samepix.testing.evidence import compared
from samepix.testing.host_arrays import downloaded

_ENOUGH_PROBES = 2


class Match(NamedTuple):
    """How samepix reproduces one kind of call."""

    quirks: frozenset[Quirk]
    template: Any
    absent: tuple[str, ...]  # the optional outputs that the template's probe did not have


def match(
    probes: Sequence[Probe],
    last_resort: Probe | None,
    witnesses: Callable[[set[Quirk]], Iterable[Probe]],
    ours: Callable[[Probe, Quirks], tuple[dict[str, Any], float]],
    theirs: Callable[[Probe], Any],
    dtype: str | None,
) -> Match | PipelineError:
    """Return the quirks with which both sides agree on each probe that both accept.

    If they always differ, an error that says how is returned. If no probe can be compared, not
    even ``last_resort``, the reason is raised, because it may not hold for the next call.
    ``witnesses`` gives the probes that decide some quirks, none of which may be skipped.
    """
    expected: dict[str, Any] = {}
    errors: list[SamepixError] = []

    def expected_for(probe: Probe) -> Any:
        if probe.name not in expected:
            try:
                expected[probe.name] = theirs(probe)
            except Exception as error:
                expected[probe.name] = PipelineError(f"the original fails: {error}")
        if isinstance(expected[probe.name], PipelineError):
            raise expected[probe.name]
        return expected[probe.name]

    def compare(probe: Probe, quirks: Quirks, match: Match | None) -> Match | str:
        """Return how the two sides differ, or else the match so far, which the first probe sets."""
        outputs, bound = ours(probe, quirks)
        result = expected_for(probe)
        absent = tuple(key for key, value in outputs.items() if value is None)
        match = match or Match(quirks.active, template_of(result), absent)
        try:
            found = difference(packed(outputs, match.template), result, dtype, bound)
        except (InputError, MissingOutput) as error:
            found = str(error)
        return f"samepix differs from it on {probe.name}: {found}" if found else match

    def attempt(quirks: Quirks) -> Match | str | None:
        match, count = None, 0
        for probe in [*probes, last_resort]:
            if probe is None or count >= (1 if probe is last_resort else _ENOUGH_PROBES):
                continue
            try:
                outcome = compare(probe, quirks, match)
            except DeviceError:
                raise
            except SamepixError as error:
                errors.append(error)
                continue
            if isinstance(outcome, str):
                return outcome
            match, count = outcome, count + 1
        for probe in witnesses(quirks.consulted) if match else ():
            try:
                outcome = compare(probe, quirks, None)
            except (InputError, PipelineError) as error:
                outcome = f"{probe.name} cannot be compared: {error}"
            if isinstance(outcome, str):
                return outcome
        return match

    differences = []
    for _, outcome in attempts(attempt):
        if isinstance(outcome, Match):
            return outcome
        differences += [outcome] if outcome else []
    if not differences:
        raise errors[-1 if last_resort else 0]
    return PipelineError(
        f"in transformers {installed_release()}, {differences[0]}",
        hint=f"{RELEASES}, for the classes that its manual lists",
    )


def difference(ours: Any, theirs: Any, dtype: str | None = None, bound: float = 0) -> str | None:
    """Describe the first difference between two results.

    Args:
        dtype: The type that our pixels were cast to.
        bound: How far our pixels may be from theirs, as a share of their range.
    """
    if type(ours) is not type(theirs) and isinstance(theirs, Mapping):
        return f"it returns a {type(theirs).__name__}, and samepix a {type(ours).__name__}"
    ours, theirs = as_mapping(ours), as_mapping(theirs)
    if list(ours) != list(theirs):
        return f"it returns {list(theirs)}, and samepix {list(ours)}"
    for key in theirs:
        rules = (dtype, bound) if is_pixels(key) else (None, 0)
        if found := _value_difference(key, ours[key], theirs[key], *rules):
            return found
    return None


def _value_difference(
    path: str, ours: Any, theirs: Any, dtype: str | None, bound: float
) -> str | None:
    if isinstance(theirs, np.ndarray) and _needs_torch(ours):
        theirs = torch().from_numpy(np.ascontiguousarray(theirs))
    if type(ours) is not type(theirs):
        return f"{path} is a {type(theirs).__name__}, and ours a {type(ours).__name__}"
    if isinstance(theirs, Mapping):
        return difference(ours, theirs)
    if isinstance(theirs, list | tuple) or getattr(theirs, "dtype", None) == np.dtype(object):
        if len(ours) != len(theirs):
            return f"{path} has {len(theirs)} items, and ours {len(ours)}"
        pairs = enumerate(zip(ours, theirs, strict=True))
        found = (_value_difference(f"{path}[{n}]", *pair, dtype, bound) for n, pair in pairs)
        return next(filter(None, found), None)
    if getattr(theirs, "ndim", 0):
        cast = theirs if dtype is None else _cast(theirs, dtype)
        return _array_difference(path, ours, cast, bound)
    return None if ours == theirs else f"{path} is {theirs!r}, and ours {ours!r}"


def _needs_torch(array: Any) -> bool:
    return getattr(array, "is_cuda", False) or str(getattr(array, "dtype", "")) == "torch.bfloat16"


def _cast(array: Any, dtype: str) -> Any:
    return (
        array.astype(dtype) if isinstance(array, np.ndarray) else array.to(getattr(torch(), dtype))
    )


def _array_difference(path: str, ours: Any, theirs: Any, bound: float) -> str | None:
    specs = [f"{tuple(array.shape)} {array.dtype}" for array in (ours, theirs)]
    if specs[0] != specs[1]:
        return f"{path} is {specs[1]}, and ours {specs[0]}"
    if 0 in theirs.shape or _same_bytes(ours, theirs):
        return None
    if is_within(bound, ours, theirs):
        return None
    found = compared(downloaded(ours, "our result"), downloaded(theirs, "its result"), bitwise=True)
    return f"in {path}, {found.headline}" if found.differing else None


def _same_bytes(ours: Any, theirs: Any) -> bool:
    """Return whether two host arrays are identical, faster than the comparison that explains."""
    if _needs_torch(ours):
        return False
    first, second = np.asarray(ours), np.asarray(theirs)
    return np.array_equal(first.view(f"u{first.itemsize}"), second.view(f"u{first.itemsize}"))
