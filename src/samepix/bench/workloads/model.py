"""Measures the overhead of `Model` over calling its pipeline and its engine directly.

The job is small and the model is the identity, so that their noise does not hide the difference.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from samepix.bench.libraries import LazyModule
from samepix.bench.workload import Peer, Workload, one_size
from samepix.core.dtypes import Array
from samepix.errors import DeviceError
from samepix.models import Model
from samepix.models.onnx_runtime import CPU, runtime
from samepix.ops import Layout, Normalize, Resize
from samepix.pipeline import Pipeline
from samepix.runtime.threads import thread_count

_parser = LazyModule("onnx.parser")
_IDENTITY = """
    <ir_version: 9, opset_import: ["" : 18]>
    identity (float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Identity(x) }
"""
_PIPELINE = Pipeline(Resize((32, 32), filter="bilinear", like="opencv"), Normalize(), Layout("CHW"))


def _why_unavailable() -> str | None:
    try:
        runtime()
    except DeviceError:
        return "onnxruntime is not installed"
    return None


@cache
def _session() -> Any:
    return session(_parser.parse_model(_IDENTITY).SerializeToString())


def session(graph: bytes) -> Any:
    options = runtime().SessionOptions()
    options.intra_op_num_threads = thread_count()
    return runtime().InferenceSession(graph, options, providers=[CPU])


def _directly(image: Array) -> Any:
    return _session().run(None, {"x": _PIPELINE(image).numpy()})[0][0]


def _through_model(device: str) -> Callable[[Array], Any]:
    model = Model(_parser.parse_model(_IDENTITY), preprocess=_PIPELINE, device=device)
    return lambda image: model(image)["y"]


WORKLOAD = Workload(
    name="model",
    pipeline=_PIPELINE,
    format="rgb",
    rows=(one_size(48, 64),),
    exact=Peer("pipeline, then ONNX Runtime", _directly, ("onnx",)),
    host_call=_through_model,
    needs=("onnx",),
    why_unavailable=_why_unavailable,
)
