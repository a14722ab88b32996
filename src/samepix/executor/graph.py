"""Reads an ONNX model: rejects what cannot run, folds constants, and decides what fuses."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from samepix.core.dtypes import Array, fits_32_bits
from samepix.errors import InputError
from samepix.executor.nodes import Node, naming_errors
from samepix.executor.operators import OPERATORS
from samepix.executor.tensors import FLOATS, TYPES

MIN_OPSET = 11
_STANDARD = ("", "ai.onnx")
# These may not be folded, even if all their inputs are known.
_NEVER_ON_HOST = ("Random", "Bernoulli", "Multinomial", "Dropout", "If", "Loop", "Scan", "Sequence")
# onnx's evaluator knows only the newer meaning of these.
_REDEFINED_IN_13 = ("Softmax", "LogSoftmax", "Hardmax")
_RESULT_TYPES = {"ArgMax": "int64", "Equal": "bool", "IsNaN": "bool"}


class Network:
    """The nodes that the outputs need, in order, without those that were folded into constants."""

    def __init__(self, model: onnx.ModelProto, outputs: Sequence[str]) -> None:
        self.constants: dict[str, Array] = {}
        for tensor in model.graph.initializer:
            with naming_errors(f"a model with the weight {tensor.name!r}"):
                self.constants[tensor.name] = numpy_helper.to_array(tensor)
        self.inputs = [value for value in model.graph.input if value.name not in self.constants]
        self.nodes: list[Node] = []
        self._aliases: dict[str, str] = {}
        self._read(_needed(model.graph.node, outputs), _opset(model), outputs)
        self.outputs = {name: self._aliases.get(name, name) for name in outputs}
        self._fold_batch_norms()
        used = self._uses()
        self.constants = {name: array for name, array in self.constants.items() if used[name]}
        self.fused = self._fused()

    def _read(self, protos: Sequence[onnx.NodeProto], opset: int, outputs: Sequence[str]) -> None:
        on_host, on_device = {"", *self.constants}, {value.name for value in self.inputs}
        unsupported = [
            f"the type {name} (input {value.name!r})"
            for value in self.inputs
            if (name := type_name(value.type.tensor_type.elem_type)) not in TYPES
        ]
        types = {value.name: type_name(value.type.tensor_type.elem_type) for value in self.inputs}
        for proto in protos:
            node = _node(proto, opset)
            _check_schema(node, proto)
            node.inputs = [self._aliases.get(name, name) for name in node.inputs]
            for name in node.inputs:
                if name not in on_host and name not in on_device:
                    raise InputError(f"{node} reads {name!r}, which nothing before it computes")
            if node.kind == "Identity":
                self._aliases[node.outputs[0]] = node.inputs[0]
            elif on_host.issuperset(node.inputs) and _can_fold(node):
                on_host.update(node.outputs)
                if not unsupported:
                    self._add_host_node(node, proto)
            else:
                unsupported += _unsupported_features(node, on_host)
                (on_host if node.kind == "Shape" else on_device).update(node.outputs)
                self.nodes.append(node)
                unsupported += self._unsupported_types(node, types)
        if unsupported:
            raise InputError(
                f"the engine 'samepix' does not support {'; '.join(sorted(set(unsupported)))}",
                hint="use engine='onnxruntime' with device='cpu' or 'cuda'",
            )
        for name in outputs:
            if self._aliases.get(name, name) not in on_host | on_device:
                raise InputError(f"no node of the model computes its output {name!r}")

    def _unsupported_types(self, node: Node, types: dict[str, str]) -> Iterator[str]:
        """Yield the node's unsupported types, and add its result's type to ``types`` if known."""
        operator = OPERATORS.get(node.kind)
        if operator is None or node.kind == "Shape":
            return
        for index, name in enumerate(node.inputs):
            if name not in self.constants or index in operator.settings:
                continue
            weight = self.constants[name]
            types[name] = weight.dtype.name
            if types[name] not in TYPES and (node.kind != "BatchNormalization" or index == 0):
                yield f"the type {types[name]} ({name!r} of {node})"
            elif types[name] == "int64" and not fits_32_bits(weight):
                yield f"a constant of {node} that needs more than 32 bits"
        given = types.get(node.inputs[1 if node.kind == "Where" else 0])
        blends = node.kind == "Resize" and node.get("mode", "nearest") != "nearest"
        if given and given not in FLOATS and (operator.floats_only or blends):
            yield f"the type {given} ({node})"
        result = _RESULT_TYPES.get(node.kind, given)
        if node.kind == "Cast":
            result = type_name(node.get("to", 0))
        if result:
            types[node.outputs[0]] = result

    def _add_host_node(self, node: Node, proto: onnx.NodeProto) -> None:
        with naming_errors(node):
            if node.kind == "Constant" and "value" in node.attributes:
                self.constants[node.outputs[0]] = node.attributes["value"]
                return
            node.on_host = _evaluator(proto, node.opset)
            if all(name in self.constants for name in node.inputs if name):
                results = node.on_host(*map(self.constants.get, node.inputs))
                self.constants.update(zip(filter(None, node.outputs), results, strict=True))
            else:
                self.nodes.append(node)

    def _uses(self) -> Counter[str]:
        return Counter([*self.outputs.values(), *(x for node in self.nodes for x in node.inputs)])

    def _fold_batch_norms(self) -> None:
        """Reduce each to a scale and a shift, and fold those into a preceding convolution."""
        uses, nodes = self._uses(), []
        producers = {node.outputs[0]: node for node in self.nodes if node.kind == "Conv"}
        for node in self.nodes:
            if node.kind == "BatchNormalization" and self._has_constant_weights(node):
                with naming_errors(node):
                    gain, bias, mean, variance = (
                        self.constants[name].astype(np.float64) for name in node.inputs[1:]
                    )
                    scale = gain / np.sqrt(variance + node.get("epsilon", 1e-5))
                    shift, producer = bias - mean * scale, producers.get(node.inputs[0])
                    if (
                        producer
                        and uses[node.inputs[0]] == 1
                        and self._has_constant_weights(producer)
                    ):
                        self._scale_convolution(producer, scale, shift, node.outputs[0])
                        continue
                    folded = [self._add(x.astype(np.float32)) for x in (scale, shift)]
                    node = replace(node, inputs=[node.inputs[0], *folded])
            nodes.append(node)
        self.nodes = nodes

    def _has_constant_weights(self, node: Node) -> bool:
        known = all(name in self.constants for name in node.inputs[1:] if name)
        return known and not node.get("training_mode")

    def _scale_convolution(self, node: Node, scale: Array, shift: Array, output: str) -> None:
        weights, *bias = (self.constants[name] for name in node.inputs[1:] if name)
        scaled = weights * scale.reshape(-1, *[1] * (weights.ndim - 1))
        folded = scaled, shift + scale * (bias[0] if bias else 0)
        node.inputs[1:] = [self._add(array.astype(np.float32)) for array in folded]
        node.outputs = [output]

    def _add(self, array: Array) -> str:
        name = f"\0folded {len(self.constants)}"
        self.constants[name] = array
        return name

    def _fused(self) -> set[str]:
        """Return the values that need no memory: only one kernel's elementwise nodes read them."""
        fused: set[str] = set()
        pooled = self._pooled()
        readers: defaultdict[str, set[int | None]] = defaultdict(set)
        for name in self.outputs.values():
            readers[name].add(None)
        for index, node in reversed(list(enumerate(self.nodes))):
            kernels: set[int | None] = readers[node.outputs[0]]
            if len(node.outputs) == len(kernels) == 1 and None not in kernels:
                fused.add(node.outputs[0])
            else:
                kernels = {index}
            elementwise = node.on_host is None and OPERATORS[node.kind].elementwise
            for name in node.inputs:
                # Only a 1 by 1 feature map could fuse here, and it would need its own kernels.
                is_broadcast = name in pooled and node.outputs[0] not in pooled
                readers[name] |= kernels if elementwise and not is_broadcast else {None}
        return fused

    def _pooled(self) -> set[str]:
        """Return the values computed only from means, which are broadcast when they meet others."""
        pooled: set[str] = set()
        for node in self.nodes:
            read = {name for name in node.inputs if name and name not in self.constants}
            if node.kind in ("GlobalAveragePool", "ReduceMean") or read <= pooled:
                pooled.update(node.outputs)
        return pooled


def type_name(code: int) -> str:
    try:
        return str(helper.tensor_dtype_to_np_dtype(code).name)
    except KeyError:
        return "that is not a tensor's"


def _opset(model: onnx.ModelProto) -> int:
    opset = max((o.version for o in model.opset_import if o.domain in _STANDARD), default=0)
    newest = onnx.defs.onnx_opset_version()
    if not MIN_OPSET <= opset <= newest:
        raise InputError(
            f"the model has opset {opset}, and the engine 'samepix' takes {MIN_OPSET} to {newest}",
            hint="convert it with onnx.version_converter",
        )
    return int(opset)


def _needed(protos: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    wanted, kept = set(outputs), []
    for proto in reversed(protos):
        if wanted.intersection(proto.output):
            wanted.update(filter(None, proto.input))
            kept.append(proto)
    return kept[::-1]


def _node(proto: onnx.NodeProto, opset: int) -> Node:
    kind = proto.op_type if proto.domain in _STANDARD else f"{proto.domain}.{proto.op_type}"
    node = Node(kind, [*proto.input], [*proto.output], {}, opset, proto.name or proto.output[0])
    with naming_errors(node):
        for attribute in proto.attribute:
            value = helper.get_attribute_value(attribute)
            if isinstance(value, onnx.TensorProto):
                value = numpy_helper.to_array(value)
            node.attributes[attribute.name] = value.decode() if isinstance(value, bytes) else value
    return node


def _check_schema(node: Node, proto: onnx.NodeProto) -> None:
    """Check the node's inputs and attributes against its schema, which lowering relies on."""
    if node.kind in OPERATORS or node.kind == "Identity":
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {proto.domain: node.opset}
        try:
            onnx.checker.check_node(proto, context)
        except onnx.checker.ValidationError as error:
            raise InputError(f"{node} is not valid: {str(error).splitlines()[0]}") from error


def _can_fold(node: Node) -> bool:
    if node.kind in _REDEFINED_IN_13 and node.opset < 13:
        return False
    return onnx.defs.has(node.kind) and not node.kind.startswith(_NEVER_ON_HOST)


def _unsupported_features(node: Node, on_host: set[str]) -> Iterator[str]:
    if node.kind not in OPERATORS:
        where = " on values other than shapes" if node.kind == "ConstantOfShape" else ""
        yield f"the operator {node.kind}{where}"
        return
    for index in OPERATORS[node.kind].settings:
        if index < len(node.inputs) and node.inputs[index] not in on_host:
            yield f"a setting that is not a constant or a shape ({node.inputs[index]!r} of {node})"
    if node.kind == "Cast" and (name := type_name(node.get("to", 0))) not in TYPES:
        yield f"the type {name} ({node})"


def _evaluator(proto: onnx.NodeProto, opset: int) -> Callable[..., list[Any]]:
    from onnx.reference import ReferenceEvaluator

    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name]
        for names in (proto.input, proto.output)
    )
    graph = helper.make_graph([proto], "node", inputs, outputs)
    evaluator, names = ReferenceEvaluator(graph, opsets={"": opset}), list(proto.input)

    def evaluate(*arrays: Array | None) -> list[Any]:
        feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
        return [np.asarray(result) for result in evaluator.run(None, feeds)]

    return evaluate
