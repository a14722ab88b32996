"""An identity model, run through `Model` and directly. Importing this needs ONNX Runtime."""

from functools import cache
from typing import Any

import onnx

from samepix.errors import DeviceError
from samepix.models import Model
from samepix.models.onnx_runtime import CPU, runtime
from samepix.pipeline import Pipeline
from samepix.runtime.threads import thread_count

try:
    _runtime = runtime()
except DeviceError as error:
    raise ModuleNotFoundError(name="onnxruntime") from error

_GRAPH = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 18]>
    identity (float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Identity(x) }
""")


def model(pipe: Pipeline, device: str) -> Model:
    return Model(_GRAPH, preprocess=pipe, device=device)


@cache
def session() -> Any:
    options = _runtime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    return _runtime.InferenceSession(_GRAPH.SerializeToString(), options, providers=[CPU])
