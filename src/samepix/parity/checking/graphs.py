"""A model's intermediate values, and the values that each is computed from."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, NamedTuple

from samepix.models import onnx_runtime, open_vino
from samepix.models.engine import is_torch_module

# Their results do not depend on their input's values.
_SHAPES_ALONE = ("Shape", "Size", "ShapeOf")


class InnerValue(NamedTuple):
    label: str
    inputs: Sequence[str]


Graph = dict[str, InnerValue]  # by the value's name, in topological order


def graph_of(source: Any, run: Callable[[], object]) -> Graph:
    """Return the values that depend on the inputs. ``run`` runs the source, if that is needed."""
    source = os.fsdecode(source) if isinstance(source, os.PathLike) else source
    if is_torch_module(source):
        return _of_torch(source, run)
    if isinstance(source, str) and source.lower().endswith(".xml"):
        return _of_openvino(open_vino.runtime().Core().read_model(source))
    if hasattr(source, "get_ordered_ops"):
        return _of_openvino(source)
    return _of_onnx(onnx_runtime.parsed(source, weights=False).graph)


def _of_onnx(proto: Any) -> Graph:
    inputs = onnx_runtime.true_inputs(proto)
    graph: Graph = {}
    for node in proto.node:
        read = [name for name in _read_by(node) if name in inputs or name in graph]
        if read and node.op_type not in _SHAPES_ALONE:
            label = f"the {node.op_type} node" + (f" {node.name!r}" if node.name else "")
            graph |= {value: InnerValue(label, read) for value in node.output if value}
    return graph


def _read_by(node: Any) -> Iterator[str]:
    """Yield a node's inputs. A branch or a loop's body may read any value from outside it."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)


def _of_openvino(model: Any) -> Graph:
    def name(value: Any) -> str:
        unnamed = f"{value.get_node().get_name()}:{value.get_index()}"
        return str(min(value.get_names(), default=unnamed))

    inputs = {name(value) for value in model.inputs}
    graph: Graph = {}
    for node in model.get_ordered_ops():
        read = [each for each in map(name, node.input_values()) if each in inputs or each in graph]
        if read and node.get_type_name() not in (*_SHAPES_ALONE, "Result"):
            label = f"the {node.get_type_name()} node {node.get_friendly_name()!r}"
            graph |= {name(value): InnerValue(label, read) for value in node.outputs()}
    return graph


def _of_torch(module: Any, run: Callable[[], object]) -> Graph:
    """Return the layers as a chain, in the order in which each last returns."""
    labels: dict[str, str] = {}
    with ExitStack() as hooks:
        for name, layer in list(module.named_modules())[1:]:

            def note(layer: Any, given: Any, value: Any, name: str = name) -> None:
                labels.pop(name, None)
                if isinstance(value, sys.modules["torch"].Tensor):
                    labels[name] = f"the {type(layer).__name__} layer {name!r}"

            try:
                hooks.enter_context(layer.register_forward_hook(note))
            except RuntimeError:  # a scripted module does not support hooks
                return {}
        run()
    return {name: InnerValue(labels[name], [before]) for before, name in pairwise(["", *labels])}
