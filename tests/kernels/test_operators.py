"""Each operator has Python's meaning in every expression back end, or raises."""

import ctypes
import math
import operator
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest

from samepix.arithmetic.expression import trunc_div
from samepix.core import symbolic
from samepix.core.device_traits import traits_of
from samepix.core.symbolic import Recording, value_of
from samepix.kernels.lang import jit
from samepix.kernels.lang.dialects import DIALECTS
from samepix.kernels.lang.expr import POINTER, Type
from samepix.kernels.lang.gpu import ENTRY, BufferSpec, KernelInterface
from samepix.kernels.lang.isa import chosen_isa
from samepix.kernels.lang.llvm import Function, Module
from tests.support import cuda_simulator

INTEGERS = [-30001, -256, -7, -2, -1, 0, 1, 2, 3, 7, 255, 30000]
DIVISORS = [x for x in INTEGERS if x]
FLOATS = [-7.5, -2.5, -1.5, -1.0, -0.5, 0.0, 0.25, 0.5, 1.0, 2.5, 3.0, 1000.75]
PAIRS = list(product(range(len(INTEGERS)), repeat=2))


def _column(values, side, dtype):
    return np.array([values[pair[side] % len(values)] for pair in PAIRS], dtype)


# Each expression is evaluated on all rows. ``i`` and ``x`` meet every value of the other columns.
COLUMNS = {
    "i": _column(INTEGERS, 0, np.int32),
    "j": _column(DIVISORS, 1, np.int32),
    "bits": _column([0, 1, 4, 15], 1, np.int32),
    "x": _column(FLOATS, 0, np.float32),
    "y": _column([-4.0, -0.5, 0.25, 1.0, 2.0], 1, np.float32),  # WGSL divides by these exactly
    "odd": _column([math.nan, math.inf, -math.inf, 1.0], 1, np.float32),
}
COMPARISONS = ("<", "<=", ">", ">=")
# Every back end must compute these.
REQUIRED = [
    *[f"i {symbol} {b}" for symbol in ("+", "-", "*", "//", "%", *COMPARISONS) for b in "j7"],
    *[f"x {symbol} {b}" for symbol in ("+", "-", "*", "/", *COMPARISONS) for b in ("y", "0.5")],
    *("i // -4", "i % -4", "i >> 3", "3 - i", "1 / y", "trunc_div(i, j)", "trunc_div(i, 4)"),
    *("(i < 0) & (j < 0)", "(i < 0) | (j < 0)", "m.where(i < j, i, j)"),
    *("m.minimum(i, j)", "m.maximum(x, y)", "m.clip(i, -3, 200)", "m.floor(x)", "m.rint(x)"),
    *("m.to_int(x)", "m.to_float(i)", "m.to_int(i < j)", "m.to_float(i < j)"),
]
# A back end may raise for these.
OPTIONAL = [
    *("i / j", "i / 2", "7 / j", "7 // j", "7 % j", "x // y", "x % y", "x // 0.1"),
    *("m.floor(x) // 2", "m.floor(x) % -3", "m.to_float(i) // m.to_float(j)"),
    *("i << bits", "i >> bits", "1 << bits", "i & j", "i | j", "i ^ j", "i & -8", "~i"),
    *("i == j", "i != j", "x == y", "x != y", "-i", "-x", "abs(i)", "abs(x)"),
    *("i * 0.5", "i < 0.5", "i + x", "i < x", "(i < j) * 3", "(i < j) + 1", "(i < 0) < (j < 0)"),
    *("round(x)", "math.floor(x)", "math.ceil(x)", "math.trunc(x)", "round(i)", "math.floor(i)"),
]
NOT_FINITE = [f"x {symbol} odd" for symbol in COMPARISONS]  # WGSL leaves these undefined
EXPRESSIONS = REQUIRED + OPTIONAL + NOT_FINITE
REFUSALS = (TypeError, AssertionError)


def evaluate(expression, m, columns):
    return eval(expression, {"m": m, "math": math, "trunc_div": trunc_div, **columns})


def evaluate_all(m, columns, refusals=REFUSALS):
    results = {}
    for expression in EXPRESSIONS:
        try:
            results[expression] = evaluate(expression, m, columns)
        except refusals:
            assert expression in OPTIONAL
    return results


class Math:
    """A back end's functions, with the same names for its casts."""

    def __init__(self, functions, **own):
        self._functions = functions
        vars(self).update(own)

    def __getattr__(self, name):
        return getattr(self._functions, name)


def _scalar_math(where, minimum, maximum, **casts):
    def clip(x, low, high):
        return minimum(maximum(x, low), high)

    extremes = {"minimum": minimum, "maximum": maximum, "clip": clip}
    return Math(math, where=where, rint=round, **extremes, **casts)


def _by_row(m, convert):
    rows = [
        evaluate_all(m, {name: convert(name, x[row].item()) for name, x in COLUMNS.items()})
        for row in range(len(PAIRS))
    ]
    return {expression: [value_of(row[expression]) for row in rows] for expression in rows[0]}


@pytest.fixture(scope="module")
def expected():
    m = _scalar_math(lambda c, a, b: a if c else b, min, max, to_int=int, to_float=float)
    return _by_row(m, lambda name, value: value)


def assert_like_python(results, expected):
    assert set(results) >= set(REQUIRED)
    wrong = [x for x, values in results.items() if not all(map(operator.eq, values, expected[x]))]
    assert not wrong


def test_numpy(expected):
    m = Math(np, to_int=np.int32, to_float=np.float32)
    results = evaluate_all(m, COLUMNS)
    del results["x // 0.1"]  # in float32, 0.1 is another number
    assert_like_python({x: values.tolist() for x, values in results.items()}, expected)


def test_symbols(expected):
    """tests/replay/test_interpreter.py shows that a replay computes what the symbols did."""
    casts = {"to_int": math.trunc, "to_float": symbolic.as_float}
    m = _scalar_math(symbolic.where, symbolic.minimum, symbolic.maximum, **casts)
    recordings = {}

    def symbol(name, value):
        if name == "i":  # the first column of a new row
            recordings["row"] = Recording()
        return recordings["row"].input(list(COLUMNS).index(name), value)

    assert_like_python(_by_row(m, symbol), expected)


@pytest.mark.parametrize("opset", [11, 13])
def test_onnx(expected, opset):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    from samepix.export.graph import Graph, NotRenderableError, Value

    graph = Graph("test/", opset)
    inputs = {name: Value(graph, name, x.dtype.name) for name, x in COLUMNS.items()}
    m = Math(graph, to_int=lambda x: x.astype("int32"), to_float=graph.float32)
    values = evaluate_all(m, inputs, (TypeError, NotRenderableError))
    outputs = {x: graph.node("Identity", value, note=x) for x, value in values.items()}
    nodes, constants = graph.finish(list(outputs.values()))
    ports = [[x.declared([len(PAIRS)]) for x in side.values()] for side in (inputs, outputs)]
    model = onnx.helper.make_model_gen_version(
        onnx.helper.make_graph(nodes, "test", *ports, constants),
        opset_imports=[onnx.helper.make_opsetid("", opset)],
    )
    session = runtime.InferenceSession(model.SerializeToString())
    results = (x.tolist() for x in session.run(None, COLUMNS))
    assert_like_python(dict(zip(outputs, results, strict=True)), expected)


WORDS = np.stack([column.view(np.int32) for column in COLUMNS.values()])


def emit(builder, load, store):
    """Emit each expression that the builder supports, and return its result's NumPy type.

    ``load`` and ``store`` take the index of a column of int32 words.
    """
    columns = {
        name: builder.bitcast(load(index), "f32" if x.dtype == np.float32 else "i32")
        for index, (name, x) in enumerate(COLUMNS.items())
    }
    casts = {"to_int": "i32", "to_float": "f32"}
    m = Math(builder, **{x: lambda y, to=to: builder.convert(y, to) for x, to in casts.items()})
    dtypes = {}
    for index, (expression, value) in enumerate(evaluate_all(m, columns).items()):
        dtypes[expression] = np.float32 if value.type.is_float else np.int32
        is_bool = value.type.element == "bool"
        store(index, builder.convert(value, "i32") if is_bool else builder.bitcast(value, "i32"))
    return dtypes


def empty_output():
    return np.zeros((len(EXPRESSIONS), len(PAIRS)), np.int32)


def decoded(dtypes, output):
    return {x: output[i].view(dtype).tolist() for i, (x, dtype) in enumerate(dtypes.items())}


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


@pytest.mark.parametrize("lanes", [0, 4])
def test_llvm(expected, lanes):
    def generate(module):
        f = Function(module, jit.ENTRY, [POINTER, POINTER])
        source, target = f.arguments
        with f.loop(0, len(PAIRS), max(lanes, 1)) as row:
            dtypes = emit(
                f,
                lambda i: f.load(source + (row + i * len(PAIRS)) * 4, Type("i32", lanes)),
                lambda i, value: f.store(target + (row + i * len(PAIRS)) * 4, value),
            )
        f.finish()
        return dtypes

    module, output = Module(), empty_output()
    dtypes = generate(module)
    address = jit.compiled(str(module), chosen_isa(), generate)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)(
        *map(pointer, (WORDS, output))
    )
    assert_like_python(decoded(dtypes, output), expected)


def gpu_source(device, is_stage):
    """Return a kernel in which one thread computes all rows, and the types of its results."""
    traits, interface = traits_of(device), KernelInterface((BufferSpec("y", "int32"),), is_stage)
    k = DIALECTS[traits.dialect](interface, traits.has_float64)
    target = k.pointer(k.index(0))
    with k.when((k.thread_x + k.thread_y).equals(0)), k.loop(0, len(PAIRS)) as row:
        dtypes = emit(
            k,
            lambda i: k.word(row + i * len(PAIRS)),
            lambda i, value: k.store(target + (row + i * len(PAIRS)) * 4, value),
        )
    return k.source(), dtypes


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_cuda_c_on_the_host(expected, tmp_path):
    source, dtypes = gpu_source("cuda", is_stage=False)
    header, library = cuda_simulator.HERE / "kernel.h", tmp_path / "kernel.so"
    command = ["g++", "-std=c++20", "-shared", "-fPIC", "-include", header, "-o", library]
    subprocess.run([*command, "-xc++", "-"], input=source.encode(), check=True)
    output, records = empty_output(), np.zeros(2, np.int32)
    ctypes.CDLL(str(library))[ENTRY](*map(pointer, (WORDS, records, output)))
    assert_like_python(decoded(dtypes, output), expected)


def test_wgsl(expected, gpu):
    if gpu == "cuda":
        pytest.skip("CUDA does not run WGSL")
    import wgpu

    adapters = wgpu.gpu.enumerate_adapters_sync()
    adapter = next(x for x in adapters if x.info["backend_type"].lower() == gpu)
    device, (source, dtypes) = adapter.request_device_sync(), gpu_source(gpu, is_stage=True)
    shader = {"module": device.create_shader_module(code=source), "entry_point": ENTRY}
    pipeline = device.create_compute_pipeline(layout="auto", compute=shader)
    buffers = {
        binding: device.create_buffer_with_data(data=data, usage="STORAGE|COPY_SRC")
        for binding, data in enumerate([np.zeros(2, np.int32), empty_output(), WORDS])
    }
    entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in buffers.items()]
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    layout = pipeline.get_bind_group_layout(0)
    compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
    compute.dispatch_workgroups(1)
    compute.end()
    device.queue.submit([encoder.finish()])
    output = np.frombuffer(device.queue.read_buffer(buffers[1]), np.int32).reshape(-1, len(PAIRS))
    results = decoded(dtypes, output)
    assert_like_python({x: results[x] for x in results if x not in NOT_FINITE}, expected)
