"""Builds complete ONNX models: a pipeline alone, or in front of a model's inputs."""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path

import onnx
from onnx import helper, version_converter

from samepix.core.spec import RGB_FORMATS
from samepix.errors import Hint, InputError, PipelineError, one_of
from samepix.export.graph import OLDEST_OPSET, Graph, Value, bodies, subgraphs
from samepix.export.render import Rendering
from samepix.models import compatibility
from samepix.models.engine import Port
from samepix.models.failures import one_line
from samepix.models.onnx_runtime import true_inputs
from samepix.pipeline import Pipeline

_Pipelines = Pipeline | Mapping[str, Pipeline]
INPUT, OUTPUT = "image", "pixels"
_IMAGE_NOTE = "image of any size, for"  # `is_exported` looks for this text, so it must not change
_OPSET = 13  # the first with bfloat16
_STANDARD_DOMAINS = ("", "ai.onnx")
_IR_WITH_CONSTANTS = 4  # before it, every weight was also listed as an input
# ONNX's version converter changes the positions that these operators sample.
_CHANGED_BY_CONVERSION = ("Upsample", "Resize")


def alone(pipe: Pipeline, source: str) -> onnx.ModelProto:
    graph = Graph("samepix/", _OPSET)
    image = Value(graph, INPUT, "uint8")
    rendering = Rendering(pipe.ops, image, source)
    result = rendering.result()
    nodes, constants = graph.finish([result])
    nodes[-1].output[0] = result.name = OUTPUT
    dynamic = {"H": f"{OUTPUT}_height", "W": f"{OUTPUT}_width"}
    lengths = zip(rendering.known.axes, rendering.known.shape, strict=True)
    output = result.declared([1, *[length or dynamic[axis] for axis, length in lengths]])
    inputs = [_declared_image(image, f"{INPUT}_", pipe, source)]
    return helper.make_model_gen_version(
        helper.make_graph(nodes, "preprocess", inputs, [output], constants),
        producer_name="samepix",
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )


def in_front_of(model: onnx.ModelProto, pipes: _Pipelines, source: str) -> onnx.ModelProto:
    """Return the model, modified in place if possible, with a pipeline before each named input."""
    by_input = _by_input(pipes, true_inputs(model.graph))
    model, opset = _with_supported_opset(model)
    graph = Graph(_unused_prefix(model.graph), opset)
    inputs, results = true_inputs(model.graph), []
    for name, pipe in by_input.items():
        image = Value(graph, name, "uint8")
        results.append(_checked_result(Rendering(pipe.ops, image, source), _port(inputs[name])))
        _rename(model.graph, name, results[-1].name)
        inputs[name].CopyFrom(_declared_image(image, f"{graph.prefix}{name}_", pipe, source))
    nodes, constants = graph.finish(results)
    for position, node in enumerate(nodes):
        model.graph.node.insert(position, node)
    model.graph.initializer.extend(constants)
    return model


def is_exported(path: Path) -> bool:
    """Return whether samepix wrote this ONNX file, which the note on an input shows."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    return any(_IMAGE_NOTE in value.doc_string for value in model.graph.input)


def _declared_image(image: Value, prefix: str, pipe: Pipeline, source: str) -> onnx.ValueInfoProto:
    declared = image.declared([1, f"{prefix}height", f"{prefix}width", len(RGB_FORMATS[source])])
    declared.doc_string = f"One {source} {_IMAGE_NOTE} {pipe!r}"
    return declared


def ports(model: onnx.ModelProto) -> tuple[list[Port], list[Port]]:
    """Return the inputs and the outputs, as the model declares them."""
    return [*map(_port, true_inputs(model.graph).values())], [*map(_port, model.graph.output)]


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return Port(value.name, value.type.WhichOneof("value") or "no type", None)
    name = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    dtype = {"float": "float32", "double": "float64"}.get(name, name)
    # Some exporters write a dynamic dimension as -1.
    shape = [x.dim_value if x.dim_value > 0 else x.dim_param or None for x in tensor.shape.dim]
    return Port(value.name, dtype, tuple(shape) if tensor.HasField("shape") else None)


def _by_input(pipes: _Pipelines, inputs: Mapping[str, object]) -> Mapping[str, Pipeline]:
    if not inputs:
        raise InputError("the model has no inputs")
    if isinstance(pipes, Pipeline):
        if len(inputs) > 1:
            advice = "say which takes the image, as in"
            raise PipelineError(
                f"the model has the inputs {list(inputs)}",
                hint=Hint(f"{advice} export_onnx({{NAME: pipe}}, ...)", f"{advice} --input NAME"),
            )
        return dict.fromkeys(inputs, pipes)
    for name in pipes:
        if name not in inputs:
            raise PipelineError(f"the model has no input {name!r}", hint=f"use {one_of(inputs)}")
    return pipes


def _checked_result(rendering: Rendering, port: Port) -> Value:
    compatibility.check_result(port, rendering.known)
    if port.shape is None:
        return rendering.result()
    rows, *lengths = port.shape
    if isinstance(rows, int) and rows != 1:
        raise PipelineError(
            f"the model's input {port.name!r} is {port}, but the graph takes one image",
            hint="save the model with a batch size of 1, or a dynamic one",
        )
    # A runtime checks shapes only at a graph's inputs, and this value is no longer one.
    for axis, length in zip(rendering.spec.axes, lengths, strict=True):
        if axis != "C" and isinstance(length, int):
            message = f"the pipeline's result for this image does not match the model's {port}"
            rendering.require(axis, length, message)
    return rendering.result()


def _with_supported_opset(model: onnx.ModelProto) -> tuple[onnx.ModelProto, int]:
    """Return the model and its opset. The pipeline uses that opset, so few models are converted."""
    versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    if not versions:
        model.opset_import.append(helper.make_opsetid("", _OPSET))
    opset = max(versions, default=_OPSET)
    if opset < OLDEST_OPSET:
        model, opset = _converted(model, opset), OLDEST_OPSET
    if model.ir_version < _IR_WITH_CONSTANTS:
        real = true_inputs(model.graph)
        for position in reversed(range(len(model.graph.input))):
            if model.graph.input[position].name not in real:
                del model.graph.input[position]
        model.ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", OLDEST_OPSET)])
    return model, opset


def _converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    def conversion_error(cause: object) -> InputError:
        return InputError(
            f"the model has opset {opset} and cannot be converted to {OLDEST_OPSET}: {cause}",
            hint=f"save it with opset {OLDEST_OPSET} or later",
        )

    for node in (node for graph in _graphs(model.graph) for node in graph.node):
        if node.op_type in _CHANGED_BY_CONVERSION:
            raise conversion_error(f"its {node.op_type} could give other values")
    try:
        return version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:  # its errors have no base class of their own
        raise conversion_error(one_line(error)) from error


def _graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *[body for node in graph.node for body in bodies(node)]]


def _names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (tensor.name for tensor in graph.initializer)
    yield from (tensor.values.name for tensor in graph.sparse_initializer)
    for node in graph.node:
        yield from (node.name, *node.output)
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield value.name
        yield from (length.dim_param for length in value.type.tensor_type.shape.dim)


def _unused_prefix(graph: onnx.GraphProto) -> str:
    used = {name.partition("/")[0] for part in _graphs(graph) for name in _names(part)}
    stems = (f"samepix{number or ''}" for number in count())
    return next(stem for stem in stems if stem not in used) + "/"


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    """Make every use of the value ``old`` read ``new``."""
    for value in (*graph.output, *graph.value_info):
        if value.name == old:
            value.name = new
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        for body in subgraphs(node):
            if old not in [own.name for own in (*body.input, *body.initializer)]:
                _rename(body, old, new)
