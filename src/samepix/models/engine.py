"""The contract that an inference engine meets, and the table that finds one by name."""

import importlib
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from difflib import get_close_matches
from typing import Any, NamedTuple

from samepix.core.device_traits import GPU_NAMES
from samepix.core.dtypes import fits_32_bits
from samepix.core.views import HOST, View
from samepix.errors import DeviceError, InputError, SamepixError, brief, one_of
from samepix.runtime.fork_safety import no_fork

# An axis has a length, or the name of a length that is free, or is just free.
Length = int | str | None
PRECISIONS = ("float32", "float16", "bfloat16")


class Port(NamedTuple):
    """An input or output, as the model declares it. None is what it leaves open."""

    name: str
    dtype: str | None
    shape: tuple[Length, ...] | None
    optional: bool = False

    def __str__(self) -> str:
        return f"{spelt(self.shape)} {self.dtype or 'any type'}"


def spelt(shape: Sequence[Length] | None) -> str:
    if shape is None:
        return "any shape of"
    return f"({', '.join('?' if length is None else str(length) for length in shape)})"


class Settings(NamedTuple):
    place: str  # whose memory the engine is given: the host's or a card's
    precision: str
    outputs: Sequence[str] | None
    options: Mapping[str, Any]


class Engine:
    """A loaded model. Each engine's module makes one in ``load(source, settings)``."""

    inputs: Sequence[Port]
    outputs: Sequence[Port] | None = None  # None if only a run can tell
    likely_input: Port | None = None  # a guess, where the model declares nothing
    unbatched: Collection[str] = ()  # outputs that runs have shown to belong to one image
    # Gives the shapes of a run's outputs without running, if the engine can.
    foresee: Callable[[Mapping[str, View]], dict[str, View]] | None = None

    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        """Read dense arrays in place, and give dense outputs that no later run will change."""
        raise NotImplementedError

    def left_behind(self) -> None:
        """A forked child is about to load the same source again, in place of this."""


class _Kind(NamedTuple):
    module: str
    sources: tuple[str, ...]
    places: tuple[str, ...]


_ONNX, _IR, _MODULE = "an ONNX model", "an OpenVINO model", "a torch module"
# The first that takes a source, on that device if any does, is its default.
_ENGINES = {
    "onnxruntime": _Kind("onnx_runtime", (_ONNX,), (HOST, "cuda")),
    "openvino": _Kind("open_vino", (_ONNX, _IR), (HOST,)),
    "torch": _Kind("torch_module", (_MODULE,), (HOST, "cuda")),
    "samepix": _Kind("native", (_ONNX,), GPU_NAMES),
}


def load_engine(name: str | None, source: Any, settings: Settings) -> Engine:
    if isinstance(source, str | os.PathLike):
        source = os.fsdecode(source)
    kind = _ENGINES[_chosen(name, _kind_of(source), settings.place.partition(":")[0])]
    if isinstance(source, str) and not os.path.isfile(source):
        raise InputError("there is no model file of this name", file=source)
    module = importlib.import_module(f"samepix.models.{kind.module}")
    # Loading takes locks of the engine's whole library, which a child would need.
    with no_fork if settings.place == HOST else nullcontext():
        engine: Engine = module.load(source, settings)
    return engine


def check_picklable(source: Any) -> None:
    if _is(source, "openvino", "Model"):
        raise InputError(
            "an openvino.Model cannot be pickled",
            hint="write it with openvino.save_model(model, path, compress_to_fp16=False), and "
            "give Model that path",
        )


def default_device(source: Any) -> str:
    """Where a torch module's weights are, or else the host."""
    weight = next(source.parameters(), None) if _is(source, "torch.nn", "Module") else None
    return HOST if weight is None else str(weight.device)


def _is(source: Any, module: str, name: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _kind_of(source: Any) -> str:
    if isinstance(source, str):
        if source.lower().endswith((".pt", ".pth", ".pt2", ".ckpt", ".safetensors")):
            raise InputError(
                "it holds torch's weights or code, which samepix does not load",
                file=source,
                hint="pass the torch module itself, or export it to ONNX",
            )
        return _IR if source.lower().endswith(".xml") else _ONNX
    for module, name, kind in [
        ("onnx", "ModelProto", _ONNX),
        ("openvino", "Model", _IR),
        ("torch.nn", "Module", _MODULE),
    ]:
        if _is(source, module, name):
            return kind
    raise InputError(
        "a model is an ONNX file or onnx.ModelProto, an OpenVINO .xml file or openvino.Model, or "
        f"a torch.nn.Module, not a {type(source).__name__}"
    )


def _chosen(name: str | None, source: str, place: str) -> str:
    able = [engine for engine, kind in _ENGINES.items() if source in kind.sources]
    if name is None:
        name = next((engine for engine in able if place in _ENGINES[engine].places), able[0])
    if not isinstance(name, str) or name not in _ENGINES:
        raise DeviceError(f"engine must be {one_of(_ENGINES)}, not {brief(name)}")
    if name not in able:
        raise DeviceError(f"the engine {name!r} cannot run {source}", hint=f"use {one_of(able)}")
    if place in _ENGINES[name].places:
        return name
    takers = [engine for engine, kind in _ENGINES.items() if place in kind.places]
    if place == HOST:
        raise DeviceError(
            f"the engine {name!r} runs only on GPUs", hint=f"use engine={one_of(takers)}"
        )
    others = [engine for engine in takers if engine in able]
    way = f"engine={one_of(others)}" if others else f"the ONNX form with engine={takers[0]!r}"
    raise DeviceError(
        f"the engine {name!r} cannot take a {place} buffer",
        hint=f"use {way}, which can, or device='cpu'",
    )


def no_such_value(
    name: str,
    values: Iterable[str],
    outputs: Collection[str],
    kind: type[SamepixError] = InputError,
) -> SamepixError:
    hints = get_close_matches(name, list(values)) or outputs
    return kind(f"the model computes no value {brief(name)}", hint=f"try {one_of(hints)}")


def not_numbers(
    role: str, name: str, what: str, kind: type[SamepixError] = InputError
) -> SamepixError:
    return kind(
        f"the model's {role} {name!r} is a {what}, not a tensor of a NumPy number type",
        hint="leave it out with outputs=[...]" if role == "output" else None,
    )


def check_32_bits(engine: str, view: View) -> None:
    """Refuse a host array of integers that an engine would wrap to 32 bits."""
    if view.dtype in ("int64", "uint64") and not fits_32_bits(view.as_array()):
        raise DeviceError(
            f"the engine {engine!r} computes integers in 32 bits, and an input needs more",
            hint="use engine='onnxruntime'",
        )


def file_of(source: Any) -> str | None:
    """Return the model's path, or None for a model that is in memory."""
    return source if isinstance(source, str) else None


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
