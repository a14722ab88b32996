"""Runs OpenVINO's PrePostProcessor before an identity model. Importing this needs OpenVINO."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.errors import DeviceError
from samepix.models.open_vino import runtime
from samepix.runtime.threads import thread_count

try:
    _library = runtime()
except DeviceError as error:
    raise ModuleNotFoundError(name="openvino") from error

preprocess, Layout, Type = _library.preprocess, _library.Layout, _library.Type
# Adds steps to the model's input. It is given the image's size, if they are built for one size.
Steps = Callable[[Any, Any], None]


def run(steps: Steps, side: int, images: Sequence[Array], size: Size | None = None) -> Array:
    """Return the network's input for ``HWC`` images. OpenVINO uses its own threads on each."""
    request = _request(steps, side, size, thread_count())
    output = np.empty((len(images), 1, 3, side, side), np.float32)
    for image, target in zip(images, output, strict=True):
        request.set_output_tensor(_library.Tensor(target, shared_memory=True))
        request.infer(image[None], share_inputs=True, share_outputs=True)
    return output[:, 0]


@cache
def _request(steps: Steps, side: int, size: Size | None, threads: int) -> Any:
    given = _library.opset13.parameter([1, 3, side, side], Type.f32)
    processor = preprocess.PrePostProcessor(_library.Model([given], [given]))
    source = processor.input()
    source.tensor().set_element_type(Type.u8).set_layout(Layout("NHWC"))
    source.model().set_layout(Layout("NCHW"))
    steps(source, size)
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,  # the other candidates run on this thread too
    }
    return _library.Core().compile_model(processor.build(), "CPU", settings).create_infer_request()
