"""`Model` on a real GPU. Each test is skipped without a GPU or its engine's CUDA build."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import samepix as sp
from tests.support.graphs import CHW, graph, images, negation, planes, scaled

DELAY = 2_000_000  # cycles: a millisecond or so, by which time the host has queued the rest


@pytest.fixture(scope="module")
def onnxruntime(real_gpu):
    onnxruntime = pytest.importorskip("onnxruntime")
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime has no CUDA")
    return onnxruntime


def module(torch, function):
    return type("Function", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()


@pytest.fixture(params=["onnxruntime", "torch"])
def negating(request):
    library = request.getfixturevalue(request.param)
    source = module(library, lambda x: -x) if request.param == "torch" else negation()
    return sp.Model(source, preprocess=CHW, device="cuda")


def test_onnx_runtime_is_bound_to_the_pipelines_buffer(onnxruntime, monkeypatch):
    bound, bind = [], onnxruntime.IOBinding.bind_input
    monkeypatch.setattr(
        onnxruntime.IOBinding, "bind_input", lambda *given: (bound.append(given), bind(*given))
    )
    outputs = sp.Model(negation(), preprocess=CHW, device="cuda")(images(3))
    assert [(given[2], given[-1]) for given in bound] == [
        ("cuda", outputs.inputs["x"]._array().address)
    ]
    assert outputs["y"].device == "cuda"
    assert_array_equal(outputs["y"].numpy(), -planes(images(3)), strict=True)


def test_torch_reads_the_pipelines_buffer(torch):
    seen = []
    net = module(torch, lambda x: (seen.append((x.is_cuda, x.data_ptr())), -x)[1])
    outputs = sp.Model(net, preprocess=CHW, device="cuda")(images(3))
    assert seen[-1] == (True, torch.from_dlpack(outputs.inputs["x"]).data_ptr())
    assert_array_equal(outputs["output"].numpy(), -planes(images(3)), strict=True)


def test_results_outlive_later_calls(negating):
    kept = [next(iter(negating(images(2) // level).values())) for level in range(1, 100)]
    for level, batch in enumerate(kept, 1):
        assert_array_equal(batch.numpy(), -planes(images(2) // level))


def test_sizes_that_differ_and_no_regions(negating):
    boxes = np.array([[0, 0, 3, 3], [1, 1, 5, 4]])
    (batch,) = negating(images(1)[0], boxes).values()
    for tensor, (x0, y0, x1, y1) in zip(batch, boxes, strict=True):
        assert_array_equal(tensor.numpy(), -planes(images(1)[0, y0:y1, x0:x1]))
    (batch,) = negating(images(1)[0], boxes[:0]).values()
    assert (len(batch), len(batch.numpy())) == (0, 0)


def test_a_delayed_producer_and_a_consumer_on_other_streams(negating, torch):
    producer, caller, consumer = (torch.cuda.Stream() for _ in range(3))
    negating(images(2))  # compiling would hide a race
    sums = []
    for level in range(100):
        with torch.cuda.stream(producer):
            torch.cuda._sleep(DELAY)
            pixels = torch.full((2, 4, 5, 3), level, dtype=torch.uint8, device="cuda")
            (batch,) = negating(pixels, stream=caller).values()
            pixels.zero_()
        with torch.cuda.stream(consumer):
            sums.append(torch.from_dlpack(batch).sum())
    torch.cuda.synchronize()
    assert [total.item() for total in sums] == [-120 * level for level in range(100)]


@pytest.mark.parametrize("batch", ["N", 1, 2, 4])
def test_several_inputs_and_fixed_batches(onnxruntime, batch):
    gain = np.float32([1, 2, 3]).reshape(3, 1, 1, 1)
    given = {"x": images(3), "gain": gain, "bias": np.float32(5)}
    outputs = sp.Model(scaled(batch), preprocess={"x": CHW}, device="cuda")(given)
    assert_array_equal(outputs["y"].numpy(), planes(images(3)) * gain + 5, strict=True)


def test_values_that_onnx_runtime_handles_on_the_host(onnxruntime):
    model = graph("""(float[N, 6] x, int64[2] to)
        => (float[A, B] y, int64[2] size, int64[2, K] at) {
        y = Reshape(x, to)
        size = Shape(y)
        at = NonZero(y)
    }""")
    values = np.float32([[0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 2]])
    outputs = sp.Model(model, device="cuda")({"x": values, "to": np.array([2, 3])})
    assert outputs["size"].numpy().tolist() == [[2, 3], [2, 3]]
    assert [row.numpy().tolist() for row in outputs["at"]] == [[[], []], [[0, 1], [1, 2]]]


def test_onnx_runtime_multiplies_in_float32(onnxruntime):
    model = graph("(float[N, 64] x, float[64, 64] w) => (float[N, 64] y) { y = MatMul(x, w) }")
    given = {"x": np.full((64, 64), 4097, np.float32), "w": np.eye(64, dtype=np.float32)}
    assert_array_equal(sp.Model(model, device="cuda")(given)["y"].numpy(), given["x"])


def test_torch_convolves_in_float32_on_a_copy_of_the_module(torch):
    torch.manual_seed(0)
    net, values = torch.nn.Conv2d(64, 64, 3), torch.randn(8, 64, 32, 32)
    result = sp.Model(net, device="cuda")(values.cuda())["output"].numpy()
    assert (net.weight.is_cuda, torch.backends.cudnn.allow_tf32) == (False, True)
    assert_allclose(result, net(values).detach(), atol=1e-4)  # TF32 is off by 1e-3


def test_torch_passes_integers_and_stays_where_its_weights_are(torch):
    table = torch.nn.Embedding(10, 4).cuda()
    indices = torch.arange(6, device="cuda").reshape(3, 2)
    result = sp.Model(table)(indices)["output"]
    assert torch.equal(torch.from_dlpack(result), table(indices))
