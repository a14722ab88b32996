"""The `samepix` engine, which wraps the executor, and the memory of a wgpu device."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

from samepix.core.views import View
from samepix.devices import get_device
from samepix.devices.gpu import GpuDevice
from samepix.errors import DeviceError, InputError, SamepixError, brief, install_hint
from samepix.models.engine import Engine, Length, Port, Settings
from samepix.models.failures import check_32_bits, failed_run, file_of
from samepix.models.memory import HostMemory
from samepix.models.onnx_runtime import intermediate_outputs, parsed

try:
    import onnx
except ImportError as error:
    raise DeviceError("the engine 'samepix' needs onnx", hint=install_hint("onnx")) from error

from samepix import executor
from samepix.executor.graph import Network, type_name


class Native(Engine):
    def __init__(self, source: Any, settings: Settings) -> None:
        if settings.precision == "bfloat16":
            raise DeviceError(
                "the engine 'samepix' has no bfloat16", hint="use precision='float16'"
            )
        if settings.options:
            raise InputError(
                f"the engine 'samepix' takes no options, not {brief(list(settings.options))}"
            )
        model = _whole_model(source)
        declared = {value.name: value for value in model.graph.output}
        names = list(settings.outputs or declared)
        intermediate_outputs(model.graph, names)
        graph = Network(model, names)
        self.inputs = [_port(value) for value in graph.inputs]
        self.outputs = [_port(declared.get(n, onnx.ValueInfoProto(name=n))) for n in names]
        self._device = cast(GpuDevice, get_device(settings.device))
        self._executor = executor.Executor(graph, self._device, settings.precision == "float16")
        self.infer_outputs = self._executor.infer_outputs

    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        with _failures():
            return self._executor.run(feeds, stream)

    def run_each(self, feeds: Sequence[Mapping[str, View]]) -> list[dict[str, View]]:
        """Run inputs of any shapes on the default stream, with about as many launches as one."""
        with _failures():
            return self._executor.run_each(feeds, self._device.stream(None))


@contextmanager
def _failures() -> Iterator[None]:
    """Report other exceptions as `DeviceError`. The executor raises its own for a wrong shape."""
    try:
        yield
    except SamepixError:
        raise
    except Exception as error:
        raise DeviceError(failed_run("the engine 'samepix'", error).reason) from error


class WgpuMemory(HostMemory):
    def __init__(self, name: str) -> None:
        self.name = name
        self._device = cast(GpuDevice, get_device(name))

    def upload(self, view: View, stream: None) -> View:
        check_32_bits("samepix", view)
        (moved,) = self._device.upload([view if view.shape else view.batched()], stream)
        return moved._replace(shape=view.shape, strides=view.strides)

    def concatenate(self, views: Sequence[View], stream: None) -> View:
        return executor.joined(views, self._device, stream)


load = Native


def _whole_model(source: Any) -> onnx.ModelProto:
    """Load a model with its weights. onnx rejects a weight file outside the model's folder."""
    model: onnx.ModelProto = parsed(source)
    if not (model.graph.output and model.opset_import):
        raise InputError(
            "the model has no outputs or no opset", file=file_of(source), hint="is it truncated?"
        )
    attributes = [each.t for node in model.graph.node for each in node.attribute]
    for tensor in (*model.graph.initializer, *attributes):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InputError(
                f"the weight {tensor.name!r} of the model is in another file",
                file=file_of(source),
                hint="pass the model's path",
            )
    return model


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    shape = tuple(map(_length, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Port(value.name, type_name(tensor.elem_type) if tensor.elem_type else None, shape)


def _length(axis: Any) -> Length:
    if axis.HasField("dim_value") and axis.dim_value >= 0:
        return int(axis.dim_value)
    return None if axis.dim_param in ("", "?") else str(axis.dim_param)
