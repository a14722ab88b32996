"""Plans the launches and the arena of a graph for given input shapes. It needs no device."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samepix.errors import DeviceError
from samepix.executor.arena import Lifetime, plan_arena
from samepix.executor.fusion import LaunchRecorder, PlannedLaunch
from samepix.executor.graph import Network
from samepix.executor.guards import Guards, words_of
from samepix.executor.nodes import Node, naming_errors
from samepix.executor.operators import OPERATORS
from samepix.executor.tensors import (
    Deferred,
    Shape,
    Storage,
    TensorView,
    Value,
    dense_tensor,
    type_of,
)

InputSpecs = Mapping[str, tuple[Shape, str]]  # each input's shape and type


class NetworkPlan(NamedTuple):
    steps: list[PlannedLaunch]
    inputs: dict[str, Storage]
    outputs: dict[str, TensorView]  # each is the whole of a storage of its own
    constants: list[Storage]
    lifetimes: list[Lifetime]
    slots: dict[Storage, int]  # offsets into the arena
    arena_bytes: int
    guard_messages: Sequence[str] = ()  # the error for each flag in the output `GUARD_FLAGS`


def plan_run(graph: Network, specs: InputSpecs, half: bool = False) -> NetworkPlan:
    rec, inputs = LaunchRecorder(half), input_tensors(specs)
    values: dict[str, Value] = {**graph.constants, **inputs}
    returned = set(graph.outputs.values())
    guards = Guards(rec)
    for name in filter(lambda name: words_of(name) in inputs, inputs):
        guards.check_input(name, inputs[words_of(name)])
    for node in graph.nodes:
        rec.node = str(node)
        with naming_errors(node, DeviceError):
            for name, value in _results(rec, node, values, guards).items():
                if isinstance(value, Deferred) and name not in graph.fused:
                    value = rec.tensor(value, OPERATORS[node.kind].wide or name in returned)
                values[name] = value
    taken, outputs = {tensor.storage for tensor in inputs.values()}, {}
    for name, source in graph.outputs.items():
        rec.node = f"the output {name!r}"
        with naming_errors(rec.node, DeviceError):
            outputs[name] = _as_output(rec, values[source], taken)
        taken.add(outputs[name].storage)
    plan = finish_plan(rec, inputs, outputs | guards.outputs())
    return plan._replace(guard_messages=guards.messages)


def input_tensors(specs: InputSpecs) -> dict[str, TensorView]:
    return {
        name: dense_tensor(Storage(dtype, math.prod(shape)), dtype, shape)
        for name, (shape, dtype) in specs.items()
    }


def _results(
    rec: LaunchRecorder, node: Node, values: Mapping[str, Value], guards: Guards
) -> dict[str, Value]:
    arguments = [values[name] if name else None for name in node.inputs]
    if node.on_host is not None:
        return dict(zip(filter(None, node.outputs), node.on_host(*arguments), strict=True))
    results = OPERATORS[node.kind].lower(rec, node, *arguments)
    results = results if isinstance(results, list) else [results]
    if node.kind != "Shape":
        guards.check_result(node, arguments, results[0])
    if any(node.outputs[len(results) :]):
        raise ValueError(f"only its first {len(results)} output(s) can be computed")
    return {name: value for name, value in zip(node.outputs, results, strict=False) if name}


def _as_output(rec: LaunchRecorder, value: Value, taken: set[Storage]) -> TensorView:
    """Store the value in memory of its own, so that it can be returned to the caller."""
    if isinstance(value, TensorView) and value.dense:
        storage = value.storage
        if storage not in taken and storage.constant is None and storage.dtype == value.dtype:
            return value
    return rec.write(value, rec.empty(value.shape, type_of(value), wide=True))


def finish_plan(
    rec: LaunchRecorder, inputs: Mapping[str, TensorView], outputs: dict[str, TensorView]
) -> NetworkPlan:
    outside = {tensor.storage for tensor in (*inputs.values(), *outputs.values())}
    spans: dict[Storage, Lifetime] = {}
    constants: dict[Storage, None] = {}
    for index, step in enumerate(rec.steps):
        for storage in (tensor.storage for tensor in step.operands.values()):
            if storage.constant is not None:
                constants[storage] = None
            elif storage not in outside:
                first = spans[storage].first_step if storage in spans else index
                spans[storage] = Lifetime(storage.nbytes, first, index)
    lifetimes = list(spans.values())
    arena = plan_arena(lifetimes)
    slots = dict(zip(spans, arena.offsets, strict=True))
    storages = {name: tensor.storage for name, tensor in inputs.items()}
    return NetworkPlan(
        rec.steps, storages, outputs, list(constants), lifetimes, slots, arena.nbytes
    )
