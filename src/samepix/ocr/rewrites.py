"""Rewrites of PP-OCR's graphs that compute the same function with less work.

Each looks for one pattern, and leaves a graph that lacks the pattern unchanged.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from samepix.core.dtypes import Array

STANDARD = ("", "ai.onnx")
_GROUP = 128  # classes that are searched together
_IMPOSSIBLE = -1e4  # a logit whose probability is zero


class Editor:
    """A graph in which nodes can be found by their outputs, and replaced."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = model.graph
        self.opset = next(one.version for one in model.opset_import if one.domain in STANDARD)
        self._weights = {weight.name: weight for weight in self.graph.initializer}
        self._producers = {name: node for node in self.graph.node for name in node.output}
        self._added: list[onnx.NodeProto] = []
        self._names = 0

    def origin(self, name: str) -> str:
        """Return the value that this one is a copy of, through Identity nodes."""
        for _ in self._producers:  # a broken graph may have a cycle
            node = self._producers.get(name)
            if node is None or node.op_type != "Identity" or not node.input:
                break
            name = node.input[0]
        return name

    def producer(self, name: str, op_type: str, inputs: int) -> onnx.NodeProto | None:
        """Return the node that computes a value, if it has this type and number of inputs."""
        node = self._producers.get(self.origin(name))
        fits = node and (node.op_type, len(node.input)) == (op_type, inputs)
        return node if node and fits and node.domain in STANDARD else None

    def constant(self, name: str) -> Array | None:
        tensor = self._weights.get(self.origin(name))
        if node := self.producer(name, "Constant", 0):
            tensor = attributes_of(node).get("value")
        return None if tensor is None else numpy_helper.to_array(tensor)

    def add(self, op_type: str, *inputs: str | Array, **attributes: Any) -> str:
        """Create a node, which the next `replace` inserts, and return its output."""
        names = [x if isinstance(x, str) else self._weight(x) for x in inputs]
        self._added.append(helper.make_node(op_type, names, [self._name()], **attributes))
        return str(self._added[-1].output[0])

    def reduce_max(self, x: str, axis: int) -> str:
        if self.opset < 18:
            return self.add("ReduceMax", x, axes=[axis])
        return self.add("ReduceMax", x, _integers(axis))

    def replace(self, node: onnx.NodeProto | None) -> None:
        """Replace a node by the added ones, the last of which takes its output. None appends."""
        index = len(self.graph.node)
        if node is not None:
            index = next(n for n, each in enumerate(self.graph.node) if each.output == node.output)
            self._added[-1].output[0] = node.output[0]
            del self.graph.node[index]
        for added in reversed(self._added):
            self.graph.node.insert(index, added)
        self._added = []
        self._producers = {name: each for each in self.graph.node for name in each.output}

    def prune(self) -> None:
        """Remove the nodes and weights that the output no longer needs."""
        wanted = {port.name for port in (*self.graph.output, *self.graph.input)}
        for index in reversed(range(len(self.graph.node))):
            if wanted.isdisjoint(self.graph.node[index].output):
                del self.graph.node[index]
            else:
                wanted.update(self.graph.node[index].input)
        for index in reversed(range(len(self.graph.initializer))):
            if self.graph.initializer[index].name not in wanted:
                del self.graph.initializer[index]

    def _name(self) -> str:
        self._names += 1
        return f"samepix.{self._names}"

    def _weight(self, array: Array) -> str:
        self.graph.initializer.append(numpy_helper.from_array(array, self._name()))
        return str(self.graph.initializer[-1].name)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _integers(*values: int) -> Array:
    return np.array(values, np.int64)


def _nodes_of_type(editor: Editor, op_type: str, inputs: int) -> list[onnx.NodeProto]:
    names = [name for node in editor.graph.node if node.op_type == op_type for name in node.output]
    return [node for name in names if (node := editor.producer(name, op_type, inputs))]


def optimize(model: onnx.ModelProto, on_cpu: bool, best_class: bool = False) -> None:
    editor = Editor(model)
    pool_before_conv(editor)
    if on_cpu:  # a GPU's kernels fuse the two
        fuse_gate(editor)
    if best_class:
        keep_best_class(editor, on_cpu)
    editor.prune()


def pool_before_conv(editor: Editor) -> None:
    """Move the average pooling of ``shortcut + conv(x) + bias`` before the 1x1 convolution."""
    for pool in _nodes_of_type(editor, "AveragePool", 1):
        window, joined = attributes_of(pool), editor.producer(pool.input[0], "Add", 2)
        if joined is None or any(window.get("pads", ())) or window.get("count_include_pad"):
            continue
        for branch, shortcut in (joined.input, joined.input[::-1]):
            biased = editor.producer(branch, "Add", 2)
            conv = biased and editor.producer(biased.input[0], "Conv", 2)
            if not (biased and conv and _is_pointwise(editor, conv, biased.input[1])):
                continue
            smaller = editor.add("AveragePool", conv.input[0], **window)
            product = editor.add("Conv", smaller, conv.input[1], **attributes_of(conv))
            total = editor.add("Add", product, biased.input[1])
            editor.add("Add", total, editor.add("AveragePool", shortcut, **window))
            editor.replace(pool)
            break


def _is_pointwise(editor: Editor, conv: onnx.NodeProto, bias: str) -> bool:
    arrays, own = [editor.constant(name) for name in (conv.input[1], bias)], attributes_of(conv)
    plain = not any(own.get("pads", ())) and set(own.get("strides", [1])) == {1}
    return plain and all(array is not None and array.shape[2:] == (1, 1) for array in arrays)


def fuse_gate(editor: Editor) -> None:
    """Replace ``x + x * gate`` by ``x * (1 + gate)``, which reads x once."""
    for total in _nodes_of_type(editor, "Add", 2):
        x, product = editor.origin(total.input[0]), editor.producer(total.input[1], "Mul", 2)
        if product is None or editor.origin(product.input[0]) != x:
            continue
        if gate := editor.producer(product.input[1], "HardSigmoid", 1):
            one = editor.add("HardSigmoid", gate.input[0], alpha=0.0, beta=1.0)  # 1 in x's type
            editor.add("Mul", x, editor.add("Add", product.input[1], one))
            editor.replace(total)


def keep_best_class(editor: Editor, on_cpu: bool) -> None:
    """Replace the output by ``(1, steps, 2)``: each step's best class and its probability."""
    (output,) = editor.graph.output
    grouped = _grouped_probabilities(editor, output.name) if on_cpu else None
    if grouped is None:
        index, top = editor.add("ArgMax", output.name, axis=2), editor.reduce_max(output.name, 2)
    else:
        index, top = _best_of_groups(editor, grouped)
    best = editor.add("Concat", editor.add("Cast", index, to=onnx.TensorProto.FLOAT), top, axis=2)
    editor.replace(None)
    output.CopyFrom(helper.make_tensor_value_info(best, onnx.TensorProto.FLOAT, [1, "steps", 2]))


def _grouped_probabilities(editor: Editor, probabilities: str) -> str | None:
    """Rebuild the last layer as ``(steps, groups, _GROUP)``, padded with impossible classes.

    Its bias becomes the weights of one more input, which is 1, so adding it needs no separate pass.
    """
    softmax = editor.producer(probabilities, "Softmax", 1)
    if editor.opset < 11 or softmax is None or attributes_of(softmax).get("axis") not in (2, -1):
        return None
    biased = editor.producer(softmax.input[0], "Add", 2)
    product = biased and editor.producer(biased.input[0], "MatMul", 2)
    if not (biased and product):
        return None
    weights, bias = editor.constant(product.input[1]), editor.constant(biased.input[1])
    if weights is None or bias is None or weights.ndim != 2 or bias.shape != weights.shape[1:]:
        return None
    padding = -len(bias) % _GROUP
    rows = (
        np.pad(weights, ((0, 0), (0, padding))),
        np.pad(bias, (0, padding), constant_values=_IMPOSSIBLE),
    )
    steps = editor.add("Reshape", product.input[0], _integers(-1, len(weights)))
    steps = editor.add("Pad", steps, _integers(0, 0, 0, 1), np.ones((), weights.dtype))
    softmaxed = editor.add("Softmax", editor.add("MatMul", steps, np.vstack(rows)), axis=1)
    return editor.add("Reshape", softmaxed, _integers(0, -1, _GROUP))


def _best_of_groups(editor: Editor, grouped: str) -> tuple[str, str]:
    """Find the best group first: ONNX Runtime's ArgMax is several times slower than ReduceMax."""
    maxima = editor.reduce_max(grouped, 2)
    group = editor.add("ArgMax", maxima, axis=1)
    indices = editor.add("Expand", group, _integers(1, 1, _GROUP))
    within = editor.add("ArgMax", editor.add("GatherElements", grouped, indices, axis=1), axis=2)
    index = editor.add("Add", editor.add("Mul", group, _integers(_GROUP)), within)
    return (
        editor.add("Reshape", index, _integers(1, -1, 1)),
        editor.add("Reshape", editor.reduce_max(maxima, 1), _integers(1, -1, 1)),
    )
