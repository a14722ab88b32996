"""ONNX's own node tests, for every operator of the engine."""

import importlib
import warnings
from functools import cache

import numpy as np
import pytest

from tests.support.networks import expected, run

onnx = pytest.importorskip("onnx")

from samepix.executor.operators import OPERATORS  # noqa: E402
from samepix.executor.tensors import TYPES  # noqa: E402

ON_HOST = {"Constant": (), "ConstantOfShape": (0,), "Identity": ()}
SETTINGS = {name: operator.settings for name, operator in OPERATORS.items()} | ON_HOST
MODULES = {"BatchNormalization": "batch_normalization"}
# These are compared with ONNX Runtime instead of with the outputs that come with them.
DISPUTED = {
    # It divides by taps that hang over the padded input. ONNX Runtime and torch do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # Their outputs differ between onnx 1.23 and 1.24.
    "test_resize_downsample_scales_linear_align_corners",
    "test_resize_downsample_scales_cubic_align_corners",
}


@cache
def cases_of(kind):
    """Importing an operator's module makes its cases; collecting all would take many seconds."""
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(f"{node.__name__}.{MODULES.get(kind, kind.lower())}")
    return [
        case
        for case in node._NodeTestCases
        if [each.op_type for each in case.model.graph.node] == [kind]
        and "expanded" not in case.name
    ]


def has_supported_types(case):
    values = [*case.model.graph.input, *case.model.graph.output]
    codes = [value.type.tensor_type.elem_type for value in values]
    return all(code and onnx.helper.tensor_dtype_to_np_dtype(code).name in TYPES for code in codes)


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def check(case, device):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    ((inputs, outputs),), (node,) = case.data_sets, model.graph.node
    feeds = {v.name: as_array(x) for v, x in zip(model.graph.input, inputs, strict=True)}
    for index, name in enumerate(node.input):
        if name and index in SETTINGS[node.op_type]:  # a model has these as constants
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
    if case.name in DISPUTED:
        model.ir_version, model.opset_import[0].version = 10, 19
        outputs = expected(model, feeds)
    for actual, wanted in zip(run(model, feeds, device), map(as_array, outputs), strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, rtol=case.rtol, atol=case.atol)
        else:
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("kind", sorted(SETTINGS))
def test_operator_passes_its_node_tests(gpu, kind):
    cases, failures = list(filter(has_supported_types, cases_of(kind))), []
    assert cases
    for case in cases:
        try:
            check(case, gpu)
        except Exception as error:
            failures.append(f"{case.name}: {error!r:.400}")
    assert not failures, "\n".join(failures)
