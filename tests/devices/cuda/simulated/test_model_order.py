"""`Model`'s ordering and lifetimes, with a fake of ONNX Runtime's CUDA provider.

The fake's model is the identity. Like the real one, it queues work on the stream that it was
built with, returns at once, and overwrites an output's memory when the output is dropped.
"""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver
from numpy.testing import assert_array_equal

import samepix as sp
from tests.support.cuda_simulator.flipping import PIPE, answer, photo
from tests.support.cuda_simulator.other_library import (
    LEGACY,
    InterfaceArray,
    cuda,
    finish,
    on_gpu,
    opened,
    read_later,
    simulate,
)
from tests.support.graphs import graph

onnxruntime = pytest.importorskip("onnxruntime")
CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


def copy_on_the_gpu(target, source, nbytes, stream):
    """Emulate a device-to-device copy with the simulated driver's two deferred copies."""
    between = cuda("cuMemHostAlloc", nbytes, 0)
    cuda("cuMemcpyDtoHAsync", between, source, nbytes, stream)
    return driver.cuMemcpyHtoDAsync(target, between, nbytes, stream)


def synchronizes(options):
    try:
        return options.get_run_config_entry("disable_synchronize_execution_providers") != "1"
    except (AttributeError, RuntimeError):  # there are no options, or they lack the entry
        return True


class Value:
    def __init__(self, like):
        self.nbytes, self.shape, address = like.nbytes, lambda: like.shape, ctypes.c_uint64()
        simulate("allocate", ctypes.addressof(address), self.nbytes)
        self.data_ptr, self.device_name = lambda: address.value, lambda: "cuda"

    def __del__(self):
        if driver.cuEventQuery(self.written)[0]:
            self.on_early_drop()
        simulate("scribble", self.data_ptr(), self.nbytes)


class Binding:
    def bind_input(self, name, kind, gpu, element, shape, address):
        self.given = SimpleNamespace(place=(kind, gpu), address=address)
        self.like = np.empty(shape, element)

    def bind_output(self, name, kind, gpu):
        assert (kind, gpu) == self.given.place

    def get_outputs(self):
        return [self.output]


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    seen = SimpleNamespace(runs=[], dropped_early=[], providers=None, absent=None, fails=False)
    seen.scratch = []  # for each run, the number of runs whose pinned scratch memory is held

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, settings, providers, enable_fallback):
            super().__init__(model, settings, providers=[CPU])
            seen.providers = dict(providers)
            self.stream = seen.providers[CUDA]["user_compute_stream"]

        def get_providers(self):
            return [name for name in (*seen.providers, CPU) if name != seen.absent]

        def io_binding(self):
            return Binding()

        def run_with_iobinding(self, binding, options):
            binding.output = output = Value(binding.like)
            source = binding.given.address
            cuda("cuMemcpyDtoDAsync", output.data_ptr(), source, output.nbytes, self.stream)
            output.written = cuda("cuEventCreate", 0)
            output.on_early_drop = lambda: seen.dropped_early.append(source)
            cuda("cuEventRecord", output.written, self.stream)
            seen.runs.append(binding.given)
            seen.scratch.append(1 + sum(seen.scratch[-1:]))
            if seen.fails:
                raise RuntimeError("out of order")
            if synchronizes(options):
                cuda("cuStreamSynchronize", self.stream)
                seen.scratch[-1] = 0

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
    monkeypatch.setattr(driver, "cuMemcpyDtoDAsync", copy_on_the_gpu)
    yield seen
    assert not seen.dropped_early


def identity(shape="N, 3, H, W", kind="uint8", preprocess=PIPE, device="cuda", **settings):
    model = graph(f"({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Identity(x) }}")
    return sp.Model(model, preprocess=preprocess, device=device, **settings)


def address(batch, stream=-1):
    return opened(batch.__dlpack__(stream=stream)).address


@pytest.mark.parametrize(("device", "ordinal"), [("cuda", 0), ("cuda:1", 1)])
def test_the_engine_is_bound_to_the_pipelines_buffer(engine, simulator, device, ordinal):
    model, downloads = identity(device=device), simulator["downloads"]
    outputs = model(photo())
    assert [vars(run) for run in engine.runs] == [
        {"place": ("cuda", ordinal), "address": address(outputs.inputs["x"])}
    ]
    assert simulator["downloads"] == downloads + 2  # the fake's work, and the output's copy
    assert (outputs["y"].device, engine.providers[CUDA]["device_id"]) == (device, ordinal)
    assert_array_equal(outputs["y"].numpy(), answer())


def test_the_call_only_queues_and_the_callers_stream_follows_it(streams):
    batch = identity()(photo(), stream=streams[0])["y"]
    assert (read_later(address(batch), answer(), streams[1])() != answer()).any()
    assert_array_equal(read_later(address(batch), answer(), streams[0])(), answer())


def test_the_engines_scratch_memory_is_freed_by_an_occasional_wait(engine):
    model = identity()
    for _ in range(300):
        model(photo())
    assert max(engine.scratch) <= 128
    assert engine.scratch.count(0) == 2


def test_a_consumer_on_another_stream_waits(streams):
    batch = identity()(photo(), stream=streams[0])["y"]
    assert_array_equal(read_later(address(batch, streams[1]), answer(), streams[1])(), answer())


def test_a_dropped_input_is_not_reused_before_the_engine_has_read_it(any_driver, streams):
    model, kept = identity(), []
    for seed in range(40):  # more than may be in flight
        kept.append(model(photo(seed), stream=streams[0])["y"])
        for stream in streams[:2]:
            PIPE(photo(99), device="cuda", stream=stream)
        finish(streams[1])
    del model
    for seed, batch in enumerate(kept):
        assert_array_equal(batch.numpy(), answer(seed))


@pytest.mark.parametrize("then", ["dropped", "overwritten"])
def test_a_misaligned_array_is_copied_in_time(engine, streams, then):
    array = InterfaceArray(answer(), streams[0])
    if then == "dropped":
        finish()
    batch = identity(preprocess=None)(array, stream=streams[1])["y"]
    assert engine.runs[0].address % 64 == 0 != array.address % 64
    if then == "dropped":
        del array
    else:
        array.fill(answer(1))
        finish(streams[0])
    assert_array_equal(batch.numpy(), answer())


def test_an_aligned_array_is_kept_alive_and_its_stream_waits(engine, streams):
    values = np.arange(256, dtype=np.uint8).reshape(1, 256)
    arrays = [InterfaceArray(values, streams[0]) for _ in range(2)]
    finish()
    model = identity("N, 256", preprocess=None)
    results = [model(array, stream=streams[1])["y"] for array in arrays]
    assert [run.address for run in engine.runs] == [array.address for array in arrays]
    arrays[0].fill(255 - values)
    del arrays[1]
    finish(streams[0])
    for batch in results:
        assert_array_equal(batch.numpy(), values)


def test_host_arrays_of_any_type_are_uploaded():
    values = np.arange(6).reshape(3, 2) << 40
    batch = identity("N, 2", "int64", preprocess=None)(values)["y"]
    assert_array_equal(batch.numpy(), values, strict=True)


@pytest.mark.parametrize(("fixed", "count"), [(1, 3), (4, 1), (2, 5)])
def test_fixed_batches_are_split_and_joined_on_the_gpu(engine, streams, fixed, count):
    model = identity(f"{fixed}, 3, 9, 11")
    batch = model([photo(seed) for seed in range(count)], stream=streams[0])["y"]
    expected = np.concatenate([answer(seed) for seed in range(count)])
    assert_array_equal(read_later(address(batch, LEGACY), expected, LEGACY)(), expected)
    assert {run.address % 64 for run in engine.runs} == {0}


def test_sizes_that_differ():
    given = [photo(), photo(1)[:5], photo(2)]
    for tensor, pixels in zip(identity()(given)["y"], given, strict=True):
        assert_array_equal(tensor.numpy(), PIPE(pixels)[0].numpy())


def test_a_failed_run_leaves_the_model_usable(engine):
    model, engine.fails = identity(), True
    with pytest.raises(sp.DeviceError, match="out of order"):
        model(photo())
    engine.fails = False
    assert_array_equal(model(photo(1))["y"].numpy(), answer(1))


def test_a_dropped_models_stream_is_used_again(engine):
    handles = []
    for _ in range(3):
        identity()(photo())["y"].numpy()
        handles.append(engine.providers[CUDA]["user_compute_stream"])
    assert len(set(handles)) == 1
    with on_gpu():
        cuda("cuStreamSynchronize", handles[0])


def test_tf32_is_off_and_tensorrt_gets_the_same_stream(engine, monkeypatch):
    identity()
    assert engine.providers[CUDA]["use_tf32"] == 0
    identity(precision="float16", options={"providers": [(TENSORRT, {"trt_dla_core": 1}), CPU]})
    first, second = engine.providers.values()
    assert list(engine.providers) == [TENSORRT, CUDA]
    assert (first["trt_fp16_enable"], first["trt_dla_core"]) == (True, 1)
    assert first["user_compute_stream"] == second["user_compute_stream"]
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    with pytest.raises(sp.DeviceError, match="NVIDIA_TF32_OVERRIDE=0"):
        identity(options={"providers": [TENSORRT]})
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    identity(options={"providers": [TENSORRT]})


@pytest.mark.parametrize(
    ("providers", "cause"),
    [
        ([CPU], "put those first"),
        ([(CUDA, {"enable_cuda_graph": 1})], "replay"),
        ([(CUDA, {"device_id": 1})], "device= and stream="),
    ],
)
def test_providers_that_would_break_the_binding_are_refused(providers, cause):
    with pytest.raises(sp.DeviceError, match=cause):
        identity(options={"providers": providers})


def test_a_provider_that_does_not_start_is_no_fallback(engine):
    engine.absent = CUDA
    with pytest.raises(sp.DeviceError, match="could not start its CUDAExecutionProvider"):
        identity()


def test_an_array_on_another_gpu_is_not_moved_unasked():
    batch = PIPE(photo(), device="cuda:1")
    with pytest.raises(sp.InputError, match=r"on cuda:1, but the model runs on cuda;"):
        identity(preprocess=None)(batch)


def test_regions_and_none():
    model, boxes = identity(), np.array([[0, 0, 4, 3], [2, 1, 11, 9]])
    for tensor, crop in zip(model(photo(), boxes)["y"], PIPE(photo(), regions=boxes), strict=True):
        assert_array_equal(tensor.numpy(), crop.numpy())
    empty = model(photo(), boxes[:0])["y"]
    assert (empty.device, empty.numpy().shape) == ("cuda", (0, 3, 9, 11))
