"""The interface of an inference engine, and the table that finds one by name."""

import importlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from samepix.core.device_traits import GPU_NAMES
from samepix.core.interop import is_instance
from samepix.core.views import HOST, View
from samepix.errors import DeviceError, InputError, brief, one_of
from samepix.runtime.fork_safety import no_fork

# An axis has a fixed length, or is dynamic: with a name, or without one.
Length = int | str | None
ONNX_BFLOAT16 = 16  # its number among ONNX's element types
PRECISIONS = ("float32", "float16", "bfloat16")


class Port(NamedTuple):
    """An input or output, as the model declares it. None means undeclared."""

    name: str
    dtype: str | None
    shape: tuple[Length, ...] | None
    optional: bool = False

    def __str__(self) -> str:
        return f"{format_shape(self.shape)} {self.dtype or 'any type'}"


def format_shape(shape: Sequence[Length] | None) -> str:
    if shape is None:
        return "any shape of"
    return f"({', '.join('?' if length is None else str(length) for length in shape)})"


class Settings(NamedTuple):  # pickles of format 1 name this class
    device: str  # whose memory the engine reads and writes: the host's or a GPU's
    precision: str
    outputs: Sequence[str] | None
    options: Mapping[str, Any]


class Engine:
    """A loaded network. Each engine's module creates one in ``load(source, settings)``."""

    inputs: Sequence[Port]
    outputs: Sequence[Port] | None = None  # None if only a run can tell
    likely_input: Port | None = None  # a guess, where the model declares nothing
    unbatched: Collection[str] = ()  # outputs that runs have shown to belong to one image
    # Returns the shapes of a run's outputs without running, if the engine supports that.
    infer_outputs: Callable[[Mapping[str, View]], dict[str, View]] | None = None

    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        """Read contiguous arrays in place. Return contiguous outputs that no later run changes."""
        raise NotImplementedError

    def after_fork(self) -> None:
        """Prepare a forked child for loading the same source again."""


class _EngineInfo(NamedTuple):
    sources: tuple[str, ...]
    modules: Mapping[str, str]  # for each type of device that it supports


_ONNX, _IR, _MODULE = "an ONNX model", "an OpenVINO model", "a torch module"
# A source's default engine is the first that supports it, on the given device if any does.
_ENGINES = {
    "onnxruntime": _EngineInfo((_ONNX,), {HOST: "onnx_runtime", "cuda": "onnx_cuda"}),
    "openvino": _EngineInfo((_ONNX, _IR), {HOST: "open_vino"}),
    "torch": _EngineInfo((_MODULE,), dict.fromkeys((HOST, "cuda"), "torch_module")),
    "samepix": _EngineInfo((_ONNX,), dict.fromkeys(GPU_NAMES, "native")),
}


def load_engine(name: str | None, source: Any, settings: Settings) -> Engine:
    if isinstance(source, str | os.PathLike):
        source = os.fsdecode(source)
    device_type = settings.device.partition(":")[0]
    info = _ENGINES[_chosen(name, _kind_of(source), device_type)]
    if isinstance(source, str) and not os.path.isfile(source):
        raise InputError("there is no model file of this name", file=source)
    module = importlib.import_module(f"samepix.models.{info.modules[device_type]}")
    # Loading takes the engine's global locks, which a forked child would need.
    with no_fork if settings.device == HOST else nullcontext():
        engine: Engine = module.load(source, settings)
    return engine


def check_picklable(source: Any) -> None:
    if is_instance(source, "openvino", "Model"):
        raise InputError(
            "an openvino.Model cannot be pickled",
            hint="write it with openvino.save_model(model, path, compress_to_fp16=False), and "
            "give Model that path",
        )


def default_device(source: Any) -> str:
    """Return the device of a torch module's weights, or else the host."""
    weight = next(source.parameters(), None) if is_torch_module(source) else None
    return HOST if weight is None else str(weight.device)


def is_torch_module(source: Any) -> bool:
    return is_instance(source, "torch.nn", "Module")


def _kind_of(source: Any) -> str:
    if isinstance(source, str):
        if source.lower().endswith((".pt", ".pth", ".pt2", ".ckpt", ".safetensors")):
            raise InputError(
                "it holds torch's weights or code, which samepix does not load",
                file=source,
                hint="pass the torch module itself, or export it to ONNX",
            )
        return _IR if source.lower().endswith(".xml") else _ONNX
    if is_instance(source, "onnx", "ModelProto"):
        return _ONNX
    if is_instance(source, "openvino", "Model"):
        return _IR
    if is_torch_module(source):
        return _MODULE
    raise InputError(
        "a model is an ONNX file or onnx.ModelProto, an OpenVINO .xml file or openvino.Model, or "
        f"a torch.nn.Module, not a {type(source).__name__}"
    )


def _chosen(name: str | None, source: str, device: str) -> str:
    usable = [engine for engine, kind in _ENGINES.items() if source in kind.sources]
    if name is None:
        name = next((engine for engine in usable if device in _ENGINES[engine].modules), usable[0])
    if not isinstance(name, str) or name not in _ENGINES:
        raise DeviceError(f"engine must be {one_of(_ENGINES)}, not {brief(name)}")
    if name not in usable:
        raise DeviceError(f"the engine {name!r} cannot run {source}", hint=f"use {one_of(usable)}")
    if device in _ENGINES[name].modules:
        return name
    local = [engine for engine, kind in _ENGINES.items() if device in kind.modules]
    if device == HOST:
        hint = f"use engine={one_of(local)}"
        raise DeviceError(f"the engine {name!r} runs only on GPUs", hint=hint)
    others = [engine for engine in local if engine in usable]
    choice = f"engine={one_of(others)}" if others else f"an ONNX export with engine={local[0]!r}"
    raise DeviceError(
        f"the engine {name!r} cannot take a {device} buffer",
        hint=f"use {choice}, which can, or device='cpu'",
    )
