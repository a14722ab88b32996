"""Run exported graphs in ONNX Runtime, and compare them with `reference`."""

import os

import numpy as np
import onnx
import pytest

import samepix as sp
from samepix.core.spec import RGB_FORMATS
from tests.support.noise import noise

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
runtime = pytest.importorskip("onnxruntime")
LEVELS = {
    "optimised": runtime.GraphOptimizationLevel.ORT_ENABLE_ALL,
    "as written": runtime.GraphOptimizationLevel.ORT_DISABLE_ALL,
}


def session(path, level="optimised"):
    options = runtime.SessionOptions()
    options.graph_optimization_level = LEVELS[level]
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def reference(pipe, array, source="rgb"):
    return pipe(sp.Image(array, source), device="reference").numpy()


def assert_same_bits(actual, expected, note=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), note
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits), note)


def assert_exports(pipe, sizes, folder, source="rgb"):
    """Assert that the exported graph matches `reference` at each size, including its errors."""
    path = folder / "pipeline.onnx"
    sp.export_onnx(pipe, path, source=source)
    onnx.checker.check_model(path, full_check=True)
    sessions = {level: session(path, level) for level in LEVELS}
    compared = 0
    for size in sizes:
        array = noise(*size, len(RGB_FORMATS[source]))
        try:
            expected = reference(pipe, array, source)
        except sp.PipelineError:
            for running in sessions.values():
                with pytest.raises(Exception, match=r"step \d+, \w+: "):
                    running.run(None, {"image": array[None]})
            continue
        for level, running in sessions.items():
            (actual,) = running.run(None, {"image": array[None]})
            assert_same_bits(actual, expected, f"{size} {source}, {level}, {pipe!r}")
        compared += 1
    assert compared


def dims(value):
    return [x.dim_value or None for x in value.type.tensor_type.shape.dim]
