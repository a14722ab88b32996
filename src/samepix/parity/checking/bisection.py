"""Finds the node at which two models part. One inner value of each is held at a time."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from samepix.core.views import View, host_view, on_host
from samepix.errors import InputError
from samepix.models import Model
from samepix.models.engine import Engine, load_engine
from samepix.parity.checking.calls import alias
from samepix.parity.checking.graphs import Graph, InnerValue, graph_of
from samepix.testing.evidence import Evidence, Tolerance, compared
from samepix.testing.host_arrays import HostArray, of_view

Feeds = Mapping[str, View]  # on the host
# An inner value has parted if its error, as a share of its size, is this much of the output's.
_SHARE_OF_OUTPUT_ERROR = 0.1


def first_node(
    ours: Model,
    theirs: Model,
    call: Callable[[Model], object],
    output: int,
    tolerance_for: Callable[[HostArray, HostArray], Tolerance],
    noise: float,
) -> str | None:
    """Describe the first node on the way to a differing output, or None if none can be named.

    Args:
        call: Makes the call whose output differed. Both models then get what its engine got.
        output: The output's place among both models' outputs.
        noise: The error, as a share of a value's size, that their precision may explain.
    """
    for feeds in _feeds_of(ours, call):
        try:
            (name, actual), (_, expected) = (
                list(_run(model, model._engine, feeds, ours).items())[output]
                for model in (ours, theirs)
            )
        except InputError:  # the other model takes another input
            return None
        if not (evidence := compared(actual, expected, tolerance_for(actual, expected))):
            share = min(noise, _SHARE_OF_OUTPUT_ERROR * _relative_error(evidence))
            return _Search(ours, theirs, feeds, share).node_before(name, evidence)
    return None


def bisect(
    graph: Graph, differing: str, differs: Callable[[str], bool | None], unseen: Iterable[str] = ()
) -> tuple[str, bool]:
    """A value that differs although those that it reads agree, and whether all of those were seen.

    ``differs`` gives None for a value that cannot be seen, and is not asked for the ``unseen``.
    """
    known: dict[str, bool | None] = dict.fromkeys(unseen)
    cleared: set[str] = set()
    while True:
        suspects = [v for v in _ancestors(graph, differing) if v not in known and v not in cleared]
        # A value may agree though one before it differs, as after a Relu. So the inputs of the
        # last suspect are looked at even if they were cleared.
        nearest = _ancestors(graph, differing, through=lambda value: known.get(value, 0) is None)
        suspects = suspects or [value for value in nearest if value not in known]
        if not suspects:
            return differing, all(known[value] is not None for value in nearest)
        middle = suspects[len(suspects) // 2]
        known[middle] = differs(middle)
        if known[middle]:
            differing, cleared = middle, set() if middle in cleared else cleared
        elif known[middle] is not None:
            cleared.update(_ancestors(graph, middle))


def _ancestors(graph: Graph, value: str, through: Callable[[str], bool] = bool) -> list[str]:
    wanted = set(graph[value].inputs)
    for name in reversed(graph):
        if name in wanted and through(name):
            wanted.update(graph[name].inputs)
    return [name for name in graph if name in wanted]


class _Search:
    def __init__(self, ours: Model, theirs: Model, feeds: Feeds, share: float) -> None:
        self._ours, self._theirs, self._feeds, self._share = ours, theirs, feeds, share
        self._seen: dict[str, Evidence] = {}

    def node_before(self, output: str, evidence: Evidence) -> str | None:
        try:
            graph, other = self._graph(self._ours), self._graph(self._theirs)
        except ImportError:  # ONNX Runtime runs a model without the package that reads its graph
            return None
        if not graph.keys() & other.keys():
            return None
        self._seen[output] = evidence
        graph.setdefault(output, InnerValue("the code after the last layer", list(graph)[-1:]))
        value, sure = bisect(graph, output, self._differs, unseen=graph.keys() - other.keys())
        found = self._seen[value]
        if len(self._seen) == 1 and not sure:
            return None
        how = found.fault or f"it differs by up to {found.max_error:.3g}"
        how = "it has a NaN or an infinity" if found.non_finite else how
        node = f"{graph[value].label}, which gives {value!r}: {how}"
        return f"{node}, and its inputs agree" if sure else f"{node}; its inputs cannot all be seen"

    def _graph(self, model: Model) -> Graph:
        return graph_of(model._source, partial(self._values, model, None))

    def _values(self, model: Model, name: str | None) -> dict[str, HostArray]:
        settings = model._settings._replace(outputs=None if name is None else [name])
        engine = load_engine(model._engine_name, model._source, settings)
        return _run(model, engine, self._feeds, self._ours)

    def _differs(self, name: str) -> bool | None:
        try:
            actual, expected = (self._values(m, name)[name] for m in (self._ours, self._theirs))
        except InputError:  # as when an engine has folded the value away
            return None
        # NaN that a later node drops may be on both sides by design.
        if expected.array.shape == actual.array.shape and expected.array.dtype.kind == "f":
            both = np.isnan(actual.array) & np.isnan(expected.array)
            actual, expected = (
                HostArray(np.where(both, 0, v.array), "") for v in (actual, expected)
            )
        self._seen[name] = evidence = compared(actual, expected, Tolerance())
        return _relative_error(evidence) > self._share


def _relative_error(evidence: Evidence) -> float:
    if evidence.fault:
        return math.inf
    peak = max(side.peak for side in (evidence.actual, evidence.expected))
    return evidence.max_error / peak if peak else evidence.max_error


def _run(model: Model, engine: Engine, feeds: Feeds, ours: Model) -> dict[str, HostArray]:
    """Where the two models' inputs have other names, they correspond in order."""
    names = {name: name for name in feeds}
    if not feeds.keys() <= model._ports.keys():
        names = dict(zip(ours._ports, model._ports, strict=False))
    stream = model._place.stream(None)
    given = {
        names.get(name, name): model._place.brought(_host_copy(view), stream)
        for name, view in feeds.items()
    }
    return {name: of_view(view) for name, view in engine.run(given, stream).items()}


class _Recorder(Engine):
    def __init__(self, engine: Engine) -> None:
        self.inputs, self.outputs, self.foresee = engine.inputs, engine.outputs, engine.foresee
        self.feeds: list[Feeds] = []
        self._engine = engine

    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        self.feeds.append({name: _host_copy(view) for name, view in feeds.items()})
        return self._engine.run(feeds, stream)


def _feeds_of(model: Model, call: Callable[[Model], object]) -> list[Feeds]:
    """What the engine gets in each of its runs, after the rows are cut and padded to fit."""
    watched, recorder = alias(model), _Recorder(model._engine)
    watched._runner = copy.copy(model._runner)
    watched._runner._engine = recorder
    call(watched)
    return recorder.feeds


def _host_copy(view: View) -> View:
    """A copy, since a model may write to its input."""
    return host_view(on_host(view).as_array().copy(), view.dtype)
