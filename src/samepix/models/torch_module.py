"""The `torch` engine, which calls a module as it is."""

import copy
import inspect
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import is_dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from samepix.core import dlpack
from samepix.core.interop import LEGACY_STREAM
from samepix.core.views import HOST, View
from samepix.errors import DeviceError, InputError, brief
from samepix.models.engine import Engine, Port, Settings
from samepix.models.failures import (
    failed_load,
    failed_run,
    is_out_of_memory,
    no_such_value,
    not_numbers,
)
from samepix.models.memory import torch_view

if TYPE_CHECKING:
    torch: Any
else:
    import torch

_Parameter = inspect.Parameter
_NO_STREAM = -1
# cuDNN's TF32 setting is global to the process, so work is queued only while this is held.
_cudnn_lock = threading.RLock()


class _Module(Engine):
    def __init__(self, module: Any, settings: Settings) -> None:
        self._kind, _, ordinal = settings.device.partition(":")
        self._device = torch.device("cpu" if self._kind == HOST else f"cuda:{ordinal or 0}")
        self._module = module = _on_device(module, self._device)
        self._precision = getattr(torch, settings.precision)
        self._picked, self._options = settings.outputs, dict(settings.options)
        self._positional, self.inputs = _arguments(module, self._options)
        self.likely_input = _first_layers_input(module, self.inputs)
        self._layers = dict(module.named_modules())
        self._state = {_storage(tensor) for tensor in chain(module.parameters(), module.buffers())}
        self._lock = threading.RLock()
        self._read_only: dict[str, bool] = {}  # for each input that the module has been given

    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        try:
            return self._run(feeds, stream)
        except Exception as error:  # the user's code may raise anything
            raise failed_run("torch", error) from error

    def _run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        tensors = {name: _host_tensor(view) for name, view in feeds.items()}
        taken = self._state | {_storage(tensor) for tensor in tensors.values()}
        return {
            name: _view(name, tensor.clone() if _storage(tensor) in taken else tensor)
            for name, tensor in self._called(tensors).items()
        }

    def after_fork(self) -> None:
        torch.set_num_threads(1)  # as a DataLoader does: OpenMP would wait for the parent's threads

    def _called(self, tensors: dict[str, Any]) -> dict[str, Any]:
        inner: dict[str, Any] = {}
        with torch.inference_mode(False):  # inference tensors have no version counter
            tensors = {n: t if self._read_only.get(n) else t.clone() for n, t in tensors.items()}
        versions = {name: _version(t) for name, t in tensors.items() if not t.is_inference()}
        keywords = self._options | tensors
        arguments = [keywords.pop(name) for name in self._positional]
        with self._lock, torch.no_grad(), ExitStack() as stack:
            self._prepare(stack, inner)
            returned = self._module(*arguments, **keywords)
            for name, version in versions.items():
                is_intact = _version(tensors[name]) == version
                self._read_only[name] = self._read_only.get(name, True) and is_intact
        values = dict(_flattened("", returned))
        if _is_one_images_dict(returned):
            self.unbatched = tuple(values)
        if not values and not self._picked:
            raise DeviceError(f"the torch module returned no tensor, but {brief(returned)}")
        if self._picked:
            values = self._pick(inner, values)
        if self._precision is torch.float32:
            return values
        return {n: t.float() if t.dtype == self._precision else t for n, t in values.items()}

    def _prepare(self, stack: ExitStack, inner: dict[str, Any]) -> None:
        """Set the module up for one call. The stack restores it afterwards."""
        lowered = self._precision is not torch.float32
        if lowered or torch.is_autocast_enabled(self._kind):
            dtype = self._precision if lowered else None
            stack.enter_context(torch.autocast(self._kind, dtype, enabled=lowered))
        # Walking the module costs more than the rest of a call, so it is done only when needed.
        if any(getattr(layer, "training", False) for layer in self._layers.values()):
            for layer in self._module.modules():
                stack.callback(setattr, layer, "training", layer.training)
                layer.training = False
        caller = threading.get_ident()
        for name in {self._layer_of(name) for name in self._picked or ()} - {""}:

            def keep(layer: Any, given: Any, value: Any, name: str = name) -> None:
                if threading.get_ident() == caller:  # others may be calling the module too
                    # The next layer may work in place.
                    inner.update((key, tensor.clone()) for key, tensor in _flattened(name, value))

            try:
                stack.enter_context(self._layers[name].register_forward_hook(keep))
            except RuntimeError as error:
                raise DeviceError(f"the layer {name!r} does not support hooks: {error}") from error

    def _layer_of(self, name: str) -> str:
        while name not in self._layers:
            name = name.rpartition(".")[0]
        return name

    def _pick(self, inner: dict[str, Any], returned: dict[str, Any]) -> dict[str, Any]:
        values = inner | returned
        for name in self._picked or ():
            if name not in values:
                others = [known for known in (*values, *self._layers) if known != name]
                raise no_such_value(name, others, list(values) or list(self._layers), DeviceError)
        return {name: values[name] for name in self._picked or ()}


class _CudaModule(_Module):
    """Runs on torch's current stream, as the surrounding torch code expects."""

    def __init__(self, module: Any, settings: Settings) -> None:
        from samepix.models.cuda_memory import CudaMemory

        self._memory = CudaMemory(settings.device)
        super().__init__(module, settings)

    def _run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        memory, results = self._memory, {}
        handle = torch.cuda.current_stream(self._device).cuda_stream or LEGACY_STREAM
        memory.stream(handle)  # this rejects a stream that is being captured
        reading = memory.reading(feeds.values(), stream, handle)
        with _cudnn_lock, reading as own, ExitStack() as stack:
            if self._precision is torch.float32:
                _without_tf32(stack)
            tensors = {name: _cuda_tensor(view) for name, view in feeds.items()}
            for name, tensor in self._called(tensors).items():
                view = _view(name, tensor)
                if view.device == HOST:
                    results[name] = memory.upload(view, own)
                else:  # torch reuses its memory only for later work on this stream
                    results[name] = memory.copied([view], view.shape, own)
        return results


def load(source: Any, settings: Settings) -> Engine:
    return (_Module if settings.device == HOST else _CudaModule)(source, settings)


def _on_device(module: Any, device: Any) -> Any:
    """Return the module if its weights are on the device, and else a copy that is moved there."""
    if all(weight.device == device for weight in chain(module.parameters(), module.buffers())):
        return module
    try:
        return copy.deepcopy(module).to(device)
    except Exception as error:
        failure = failed_load(f"the torch module cannot be copied to {device}", module, error)
        raise failure._replace(hint="move it there") from error


def _without_tf32(stack: ExitStack) -> None:
    """Stop convolutions from rounding float32 operands to 10 bits, which is torch's default."""
    cudnn = torch.backends.cudnn
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:  # the program has set it for each kind of layer
        return
    if allowed:
        stack.callback(setattr, cudnn, "allow_tf32", True)
        cudnn.allow_tf32 = False


def _parameters(module: Any) -> list[_Parameter]:
    forward = getattr(module, "_orig_mod", module).forward  # torch.compile hides the signature
    if not hasattr(forward, "schema"):
        return list(inspect.signature(forward).parameters.values())
    return [
        _Parameter(
            argument.name,
            _Parameter.POSITIONAL_OR_KEYWORD,
            default=None if argument.has_default_value() else _Parameter.empty,
        )
        for argument in forward.schema.arguments[1:]
    ]


def _arguments(module: Any, options: Mapping[str, Any]) -> tuple[list[str], list[Port]]:
    """Return the names of the positional arguments, and the inputs that options do not supply."""
    parameters = _parameters(module)
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not named and parameters:
        named = [_Parameter("input", _Parameter.POSITIONAL_ONLY)]
    if all(p.kind != p.VAR_KEYWORD for p in parameters):
        for name in options.keys() - {p.name for p in named}:
            raise InputError(f"options go to the module's forward, which takes no {brief(name)}")
    positional = [p.name for p in named if p.default is p.empty and p.kind != p.KEYWORD_ONLY]
    inputs = [p for p in named if p.name not in options]
    return positional, [Port(p.name, None, None, p.default is not p.empty) for p in inputs]


def _first_layers_input(module: Any, inputs: Sequence[Port]) -> Port | None:
    first = next((m for m in module.modules() if any(True for _ in m.parameters(False))), None)
    if not (inputs and isinstance(first, torch.nn.Conv2d)):
        return None
    dtype = str(first.weight.dtype).removeprefix("torch.")
    return Port(inputs[0].name, dtype, ("N", first.in_channels, "H", "W"))


def _is_one_images_dict(value: Any) -> bool:
    """Return whether this is a detector's result for one image: a list with one dict."""
    return isinstance(value, list) and len(value) == 1 and isinstance(value[0], Mapping)


def _flattened(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield every tensor in a result, named by its keys, fields and positions."""
    items: Any
    if isinstance(value, torch.Tensor):
        yield path or "output", value
        return
    if _is_one_images_dict(value):
        value = value[0]
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        items = zip(value._fields, value, strict=True)
    elif isinstance(value, tuple | list):
        path, items = path or "output", enumerate(value)
    else:
        items = vars(value).items() if is_dataclass(value) else ()
    for key, item in items:
        yield from _flattened(f"{path}.{key}" if path else str(key), item)


def _version(tensor: Any) -> int:
    return int(tensor._version)  # noqa: SLF001


def _storage(tensor: Any) -> int:
    try:
        return int(tensor.untyped_storage().data_ptr())
    except (RuntimeError, ValueError):  # a sparse, quantised or lazy tensor has no such storage
        return 0


def _host_tensor(view: View) -> Any:
    array = view.as_array()
    tensor = torch.from_numpy(array if view.writable else array.copy())  # tensors are writable
    return tensor.view(torch.bfloat16) if view.dtype == "bfloat16" else tensor


def _cuda_tensor(view: View) -> Any:
    capsule = dlpack.export(view._replace(writable=True), _NO_STREAM, None, None, None)
    return torch.from_dlpack(capsule)


def _view(name: str, tensor: Any) -> View:
    try:
        return torch_view(tensor)
    except (InputError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise not_numbers("output", name, f"{tensor.layout} {tensor.dtype}", DeviceError) from error
