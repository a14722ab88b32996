"""Finds the node at which two models diverge, holding one intermediate value of each at a time."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from samepix.core.views import View, host_view, on_host
from samepix.errors import InputError
from samepix.models.engine import Engine, load_engine
from samepix.models.loaded import LoadedModel
from samepix.parity.checking.graphs import Graph, InnerValue, graph_of
from samepix.testing.evidence import Evidence, Tolerance, compared
from samepix.testing.host_arrays import HostArray, of_view

Feeds = Mapping[str, View]  # on the host
# An intermediate value differs if its relative error is at least this fraction of the output's.
_FRACTION_OF_OUTPUT_ERROR = 0.1


def first_node(
    ours: LoadedModel,
    theirs: LoadedModel,
    call: Callable[[LoadedModel], object],
    output: int,
    tolerance_for: Callable[[HostArray, HostArray], Tolerance],
    noise: float,
) -> str | None:
    """Describe the first node on the way to a differing output, or None if none can be named.

    Args:
        call: Makes the call whose output differed. Both models then get its engine's inputs.
        output: The output's index among both models' outputs.
        noise: The relative error that the models' precision can explain.
    """
    for feeds in _feeds_of(ours, call):
        try:
            (name, actual), (_, expected) = (
                list(_run(model, model.engine, feeds, ours).items())[output]
                for model in (ours, theirs)
            )
        except InputError:  # the other model takes another input
            return None
        if not (evidence := compared(actual, expected, tolerance_for(actual, expected))):
            threshold = min(noise, _FRACTION_OF_OUTPUT_ERROR * _relative_error(evidence))
            return _Search(ours, theirs, feeds, threshold).node_before(name, evidence)
    return None


def bisect(
    graph: Graph, differing: str, differs: Callable[[str], bool | None], unseen: Iterable[str] = ()
) -> tuple[str, bool]:
    """Return a value that differs although its inputs agree, and whether all those were compared.

    ``differs`` returns None for a value that cannot be read, and is not called for the ``unseen``.
    """
    known: dict[str, bool | None] = dict.fromkeys(unseen)
    cleared: set[str] = set()
    while True:
        suspects = [v for v in _ancestors(graph, differing) if v not in known and v not in cleared]
        # A value may agree although an earlier one differs, as after a Relu. So the inputs of the
        # last suspect are compared even if they were cleared.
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
    def __init__(
        self, ours: LoadedModel, theirs: LoadedModel, feeds: Feeds, threshold: float
    ) -> None:
        self._both, self._feeds, self._threshold = (ours, theirs), feeds, threshold
        self._seen: dict[str, Evidence] = {}

    def node_before(self, output: str, evidence: Evidence) -> str | None:
        try:
            graph, other = (graph_of(x.source, partial(self._values, x, None)) for x in self._both)
        except ImportError:  # ONNX Runtime works without the onnx package, which reads the graph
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
        return f"{node}, and its inputs agree" if sure else f"{node}; its inputs cannot all be read"

    def _values(self, model: LoadedModel, name: str | None) -> dict[str, HostArray]:
        settings = model.settings._replace(outputs=None if name is None else [name])
        engine = load_engine(model.engine_name, model.source, settings)
        return _run(model, engine, self._feeds, self._both[0])

    def _differs(self, name: str) -> bool | None:
        try:
            actual, expected = (self._values(model, name)[name] for model in self._both)
        except InputError:  # for example, the engine has optimised the value away
            return None
        # Both sides may have a NaN by design, which a later node drops.
        if expected.array.shape == actual.array.shape and expected.array.dtype.kind == "f":
            both = np.isnan(actual.array) & np.isnan(expected.array)
            actual = HostArray(np.where(both, 0, actual.array), "")
            expected = HostArray(np.where(both, 0, expected.array), "")
        self._seen[name] = evidence = compared(actual, expected)
        return _relative_error(evidence) > self._threshold


def _relative_error(evidence: Evidence) -> float:
    if evidence.fault:
        return math.inf
    peak = max(side.peak for side in (evidence.actual, evidence.expected))
    return evidence.max_error / peak if peak else evidence.max_error


def _run(
    model: LoadedModel, engine: Engine, feeds: Feeds, ours: LoadedModel
) -> dict[str, HostArray]:
    """Run an engine. If the two models' inputs have different names, they are matched in order."""
    names = {name: name for name in feeds}
    if not feeds.keys() <= model.ports.keys():
        names = dict(zip(ours.ports, model.ports, strict=False))
    stream = model.memory.stream(None)
    copies = {names.get(name, name): _host_copy(view) for name, view in feeds.items()}
    given = {name: model.memory.upload(view, stream) for name, view in copies.items()}
    return {name: of_view(view) for name, view in engine.run(given, stream).items()}


class _Recorder(Engine):
    def __init__(self, engine: Engine) -> None:
        self.inputs, self.outputs = engine.inputs, engine.outputs
        self.infer_outputs = engine.infer_outputs
        self.feeds: list[Feeds] = []
        self._engine = engine

    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        self.feeds.append({name: _host_copy(view) for name, view in feeds.items()})
        return self._engine.run(feeds, stream)


def _feeds_of(model: LoadedModel, call: Callable[[LoadedModel], object]) -> list[Feeds]:
    """Return the engine's inputs for each run, after the rows are split and padded into batches."""
    recording, recorder = copy.copy(model), _Recorder(model.engine)
    recording.runner = copy.copy(model.runner)
    recording.runner.engine = recorder
    call(recording)
    return recorder.feeds


def _host_copy(view: View) -> View:
    """Return a copy on the host, since a model may write to its input."""
    return host_view(on_host(view).as_array().copy(), view.dtype)
