"""Run an ONNX model on the engine `samepix`, and on ONNX Runtime for comparison."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from samepix.core.views import host_view, on_host
from samepix.models.engine import Settings, load_engine
from samepix.models.loaded import memory_of
from tests.support import graphs  # noqa: F401  (it disables ONNX Runtime's telemetry)


def run(model, feeds, device, precision="float32"):
    """Return the engine's outputs for whole arrays, without `Model`'s splitting into rows."""
    engine = load_engine("samepix", model, Settings(device, precision, None, {}))
    memory = memory_of(device)
    stream = memory.stream(None)
    views = {
        name: memory.upload(host_view(np.array(array, order="C"), array.dtype.name), stream)
        for name, array in feeds.items()
    }
    return [on_host(view).as_array() for view in engine.run(views, stream).values()]


def expected(model, feeds):
    source = model if isinstance(model, str) else model.SerializeToString()
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return runtime.InferenceSession(source, options).run(None, feeds)


def gaussian(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def with_weights(model, **weights):
    from onnx import numpy_helper

    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def ppocr(kind):
    """Return the path of PP-OCR's ``det``, ``cls`` or ``rec`` model."""
    spec = find_spec("rapidocr")
    if spec is None:
        pytest.skip("the PP-OCR models come with rapidocr")
    return str(next(Path(spec.origin).parent.glob(f"models/*_{kind}_*.onnx")))


def assert_close_in_float16(actual, wanted):
    assert np.isfinite(actual).all()
    assert np.isclose(actual, wanted, rtol=0.05, atol=0.05).mean() >= 0.97
