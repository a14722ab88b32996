"""The `onnxruntime` engine: opening a session, and running it on host memory."""

import copy
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

from samepix.core.dtypes import ITEMSIZE
from samepix.core.views import View, host_view
from samepix.errors import DeviceError, InputError, brief, install_hint, one_of
from samepix.models.engine import ONNX_BFLOAT16, Engine, Port, Settings
from samepix.models.failures import failed_load, failed_run, no_such_value, not_numbers
from samepix.runtime.threads import thread_count

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
Providers = dict[str, dict[str, Any]]
_FATAL_ONLY = 4  # the log level at which errors are raised and not also printed
_TYPES = {f"tensor({name})": name for name in ITEMSIZE}
_TYPES |= {"tensor(float)": "float32", "tensor(double)": "float64"}


class Session(Engine):
    def __init__(self, source: Any, settings: Settings, providers: Providers) -> None:
        _set_precision(providers, settings.precision)
        options = {name: value for name, value in settings.options.items() if name != "providers"}
        model = source
        if settings.outputs:
            with suppress(ImportError):  # without onnx, the model's own outputs can still be picked
                model = _exposing(model, settings.outputs)
        if settings.precision == "float16" and TENSORRT not in providers:
            model = _in_float16(model)
        self._session = _open(model, source, options, providers)
        declared = {value.name: value for value in self._session.get_outputs()}
        self._names = list(settings.outputs or declared)
        if inner := [name for name in self._names if name not in declared]:
            raise DeviceError(
                f"{brief(inner[0])} is not an output", hint="for inner values, pip install onnx"
            )
        self.inputs = [_port(value, "input") for value in self._session.get_inputs()]
        self.outputs = [_port(declared[name], "output") for name in self._names]
        self._dtypes = {port.name: str(port.dtype) for port in self.outputs}


class _HostSession(Session):
    def __init__(self, source: Any, settings: Settings) -> None:
        super().__init__(source, settings, providers_in(settings.options, CPU))
        self._values = runtime().OrtValue
        for name, dtype in self._dtypes.items():
            if dtype == "bfloat16":
                raise not_numbers("output", name, "tensor(bfloat16)")

    def run(self, feeds: Mapping[str, View], stream: None) -> dict[str, View]:
        try:
            values = {name: self._in_place(view) for name, view in feeds.items()}
            arrays = self._session.run(self._names, values)
        except Exception as error:  # its errors have no base class of their own
            raise failed_run("ONNX Runtime", error) from error
        return {
            name: host_view(array, self._dtypes[name])
            for name, array in zip(self._names, arrays, strict=True)
        }

    def _in_place(self, view: View) -> Any:
        if view.dtype == "bfloat16":
            return self._values.ortvalue_from_numpy_with_onnx_type(view.as_array(), ONNX_BFLOAT16)
        return self._values.ortvalue_from_numpy(view.as_array())


load = _HostSession


def runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read as the library loads
    try:
        import onnxruntime
    except ImportError as error:
        raise DeviceError("Model needs ONNX Runtime", hint=install_hint("onnx")) from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def providers_in(options: Mapping[str, Any], default: str) -> Providers:
    """Return the providers that the options ask for, in order, each with its own options."""
    given = options.get("providers", [default])
    try:
        pairs: list[Any] = [(item, {}) if isinstance(item, str) else item for item in given]
        providers = {name: dict(settings) for name, settings in pairs}
    except (TypeError, ValueError):
        providers = {}
    if not providers or isinstance(given, str | Mapping):
        raise InputError(f"providers must list names or (name, dict) pairs, not {brief(given)}")
    available = runtime().get_available_providers()
    for name in providers:
        if name not in available:
            fix = f"it has {one_of(available)}"
            if name in (CUDA, TENSORRT):
                fix = "pip uninstall onnxruntime, then pip install onnxruntime-gpu"
            raise DeviceError(f"this ONNX Runtime has no {name}", hint=fix)
    return providers


def _set_precision(providers: Providers, precision: str) -> None:
    if precision == "bfloat16":
        raise DeviceError(
            "ONNX Runtime cannot lower a model to bfloat16",
            hint="use precision='float16', or engine='openvino'",
        )
    if CUDA in providers and precision == "float32":
        providers[CUDA].setdefault("use_tf32", 0)
    if TENSORRT in providers and precision == "float16":
        providers[TENSORRT].setdefault("trt_fp16_enable", True)
    elif TENSORRT in providers and os.environ.get("NVIDIA_TF32_OVERRIDE") not in ("0", "1"):
        raise DeviceError(
            "TensorRT rounds float32 operands to 10 bits (TF32), and has no option to prevent it",
            hint="set NVIDIA_TF32_OVERRIDE=0 before Python starts, or set it to 1 to accept TF32",
        )


def _open(model: Any, source: Any, options: Mapping[str, Any], providers: Providers) -> Any:
    library, settings = runtime(), _session_options(options)
    if providers.keys() & {CUDA, TENSORRT} and hasattr(library, "preload_dlls"):
        with redirect_stdout(sys.stderr):  # standard output may be carrying data
            library.preload_dlls()  # CUDA and cuDNN from their wheels are on no search path
    try:
        session = library.InferenceSession(
            model if isinstance(model, str) else model.SerializeToString(),
            settings,
            providers=list(providers.items()),
            enable_fallback=0,
        )
    except Exception as error:
        raise failed_load("ONNX Runtime cannot load the model", source, error) from error
    session.disable_fallback()
    # ONNX Runtime skips a provider whose libraries are missing, and only logs that.
    for name in providers:
        if name not in session.get_providers():
            raise DeviceError(
                f"ONNX Runtime could not start its {name}",
                hint="install the libraries that it needs, as with pip install "
                "'onnxruntime-gpu[cuda,cudnn]'",
            )
    return session


def _session_options(options: Mapping[str, Any]) -> Any:
    settings = runtime().SessionOptions()
    settings.intra_op_num_threads = thread_count()
    settings.log_severity_level = _FATAL_ONLY
    known = [name for name, member in vars(type(settings)).items() if isinstance(member, property)]
    for name, value in options.items():
        is_entry = "." in str(name)
        if name not in known and not is_entry:
            raise InputError(
                f"ONNX Runtime has no option {brief(name)}",
                hint="options takes a configuration entry such as "
                f"'session.intra_op.allow_spinning', or {one_of(['providers', *known])}",
            )
        try:
            if is_entry:
                settings.add_session_config_entry(name, value)
            else:
                setattr(settings, name, value)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"ONNX Runtime rejects the option {name}={brief(value)}") from error
    return settings


def parsed(source: Any, weights: bool = True) -> Any:
    import onnx

    if not isinstance(source, str):
        return source
    try:
        return onnx.load(source, format="protobuf", load_external_data=weights)
    except Exception as error:
        raise failed_load("onnx cannot load the model", source, error) from error


def true_inputs(graph: Any) -> dict[str, Any]:
    """Return an ONNX graph's inputs by name. Old models also list their weights as inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    return {value.name: value for value in graph.input if value.name not in weights}


def intermediate_outputs(graph: Any, names: Sequence[str]) -> list[str]:
    """Return the names that are not outputs of an ONNX graph. Raise for one that it lacks."""
    declared = [value.name for value in graph.output]
    values = [name for node in graph.node for name in node.output]
    inner = [name for name in names if name not in declared]
    for name in inner:
        if name not in values:
            raise no_such_value(name, values, declared)
    return inner


def _exposing(source: Any, names: Sequence[str]) -> Any:
    """Return the model, or a copy that also has the named intermediate values as outputs."""
    if not (inner := intermediate_outputs(parsed(source, weights=False).graph, names)):
        return source
    model = parsed(source) if isinstance(source, str) else copy.deepcopy(source)
    for name in inner:
        model.graph.output.add().name = name
    return model


def _in_float16(source: Any) -> Any:
    """Return a copy of the model that computes in float16, with the same input and output types."""
    path = sys.path.copy()
    try:
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16
    except ImportError as error:
        raise DeviceError("precision='float16' needs onnx", hint=install_hint("onnx")) from error
    finally:
        sys.path[:] = path  # that package puts its own folder there
    model = parsed(source)
    try:
        model = onnx.shape_inference.infer_shapes(model)  # exposed values have no type yet
        return convert_float_to_float16(model, keep_io_types=True)
    except Exception as error:
        raise failed_load("the model cannot be lowered to float16", source, error) from error


def _port(value: Any, role: str) -> Port:
    if value.type not in _TYPES:
        raise not_numbers(role, value.name, value.type)
    # ONNX Runtime describes a scalar and an unknown rank alike.
    return Port(value.name, _TYPES[value.type], tuple(value.shape) or None)
