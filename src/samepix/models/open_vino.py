"""The `openvino` engine, for ONNX and IR models on host memory."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from samepix.core.dtypes import STORAGE
from samepix.core.views import View, host_view
from samepix.errors import DeviceError, InputError, brief, install_hint, one_of
from samepix.models import failures
from samepix.models.engine import Engine, Port, Settings
from samepix.models.failures import failed_load, failed_run, file_of, not_numbers, one_line
from samepix.models.onnx_runtime import parsed
from samepix.runtime.threads import thread_count

_PRECISION = "INFERENCE_PRECISION_HINT"
_TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "bf16": "bfloat16",
    "boolean": "bool",
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}


def runtime() -> Any:
    """Import OpenVINO with its telemetry turned off."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    # Versions of its telemetry from before that variable are silent only in CI.
    before, os.environ["CI"] = os.environ.get("CI"), "true"
    try:
        import openvino
    except ImportError as error:
        raise DeviceError("this needs OpenVINO", hint=install_hint("openvino")) from error
    finally:
        del os.environ["CI"]
        if before is not None:
            os.environ["CI"] = before
    return openvino


class _Compiled(Engine):
    def __init__(self, source: Any, settings: Settings) -> None:
        self._library = runtime()
        core = self._library.Core()
        model = _read(core, source)
        picked = _picked(model, settings.outputs)
        self.inputs = [_port(_name(value, "input"), value, "input") for value in model.inputs]
        if sum(port.shape is not None and port.shape[:1] == (None,) for port in self.inputs) > 1:
            axes = _first_axes(source)
            self.inputs = [_with_first_axis(port, axes.get(port.name)) for port in self.inputs]
        self.outputs = [_port(name, model.output(at), "output") for name, at in picked.items()]
        self._results = [(port.name, str(port.dtype), picked[port.name]) for port in self.outputs]
        self._indices = {port.name: index for index, port in enumerate(self.inputs)}
        self._model = _compiled(core, model, settings)
        self._idle: list[Any] = []  # a request serves one thread at a time

    def run(self, feeds: Mapping[str, View], stream: None) -> dict[str, View]:
        try:
            return self._inferred(feeds)
        except Exception as error:
            raise failed_run("OpenVINO", error) from error

    def _inferred(self, feeds: Mapping[str, View]) -> dict[str, View]:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._model.create_infer_request()
        for name, view in feeds.items():
            failures.check_32_bits("openvino", view)
            request.set_input_tensor(self._indices[name], self._in_place(view))
        request.infer(share_outputs=True)
        results = {}
        for name, dtype, index in self._results:
            array = request.get_output_tensor(index).data  # the next run overwrites this
            results[name] = host_view(np.array(array.view(STORAGE[dtype])), dtype)
        self._idle.append(request)
        return results

    def _in_place(self, view: View) -> Any:
        # OpenVINO shares only writable arrays, although it never writes to an input.
        array = (view if view.writable else view._replace(writable=True)).as_array()
        library = self._library
        if view.dtype == "bfloat16":
            return library.Tensor(array, library.Shape(view.shape), library.Type.bf16)
        return library.Tensor(array, shared_memory=True)


load = _Compiled


def _read(core: Any, source: Any) -> Any:
    if isinstance(source, runtime().Model):
        return source.clone()
    try:
        return core.read_model(source if isinstance(source, str) else source.SerializeToString())
    except Exception as error:  # each front end has errors of its own
        raise failed_load("OpenVINO cannot load the model", source, error) from error


def _first_axes(source: Any) -> dict[str, str]:
    """Return the name of each input's first axis in an ONNX model. OpenVINO drops these names."""
    is_file = isinstance(source, str)
    if isinstance(source, runtime().Model) or (is_file and not source.lower().endswith(".onnx")):
        return {}
    if find_spec("onnx") is None:
        raise DeviceError(
            "onnx is needed to read which of the model's inputs have the batch axis",
            hint="pip install onnx",
            file=file_of(source),
        )
    graph = parsed(source, weights=False).graph
    shapes = {x.name: x.type.tensor_type.shape.dim for x in graph.input}
    return {name: lengths[0].dim_param for name, lengths in shapes.items() if lengths}


def _with_first_axis(port: Port, axis: str | None) -> Port:
    return port._replace(shape=(axis, *port.shape[1:])) if axis and port.shape else port


def _name(value: Any, role: str) -> str:
    """Return the exporter's name for a value, which is its node's. A value can have many names."""
    names, own = value.get_names(), value.get_node().get_friendly_name()
    own = own.partition("/sink_port_")[0] if role == "output" else own
    name: str = own if own in names or not names else min(names)
    return name


def _picked(model: Any, names: Sequence[str] | None) -> dict[str, int]:
    """Return each name's index among the model's outputs, adding intermediate values to them."""
    declared = {_name(value, "output"): index for index, value in enumerate(model.outputs)}
    picked = {}
    for name in names or declared:
        if name in declared:
            picked[name] = declared[name]
            continue
        nodes = model.get_ops()
        values = [known for node in nodes for out in node.outputs() for known in out.get_names()]
        if name not in values:
            raise failures.no_such_value(name, values, declared)
        model.add_outputs(name)
        picked[name] = next(at for at, out in enumerate(model.outputs) if name in out.get_names())
    return picked


def _port(name: str, value: Any, role: str) -> Port:
    type_name, shape = value.get_element_type().get_type_name(), value.get_partial_shape()
    if type_name not in _TYPES:
        raise not_numbers(role, name, f"tensor({type_name})")
    if shape.rank.is_dynamic:
        return Port(name, _TYPES[type_name], None)
    lengths = tuple(axis.get_length() if axis.is_static else None for axis in shape)
    return Port(name, _TYPES[type_name], lengths)


def _compiled(core: Any, model: Any, settings: Settings) -> Any:
    options, wanted = dict(settings.options), _TYPE_NAMES[settings.precision]
    target = options.pop("device", "CPU")
    if _PRECISION in options:
        raise InputError(f"leave out the option {_PRECISION}: precision= sets it")
    # By default, OpenVINO computes in bfloat16 or float16 if the hardware has them.
    properties: dict[str, Any] = {_PRECISION: wanted}
    if wanted == "f32":
        properties["EXECUTION_MODE_HINT"] = "ACCURACY"  # or it may quantise activations
    if target == "CPU":
        properties["INFERENCE_NUM_THREADS"] = thread_count()
    try:
        compiled = core.compile_model(model, target, properties | options)
    except (RuntimeError, TypeError) as error:
        raise DeviceError(
            f"OpenVINO cannot compile the model for {brief(target)} in {settings.precision} "
            f"(here it has {one_of(core.available_devices)}): {one_line(error)}"
        ) from error
    if _PRECISION in compiled.get_property("SUPPORTED_PROPERTIES"):
        used = compiled.get_property(_PRECISION).get_type_name()
        if used in _TYPES and used != wanted:
            raise DeviceError(
                f"OpenVINO's {target} cannot compute in {settings.precision} here, and would use "
                f"{_TYPES[used]}",
                hint=f"ask for precision={_TYPES[used]!r}",
            )
    return compiled
