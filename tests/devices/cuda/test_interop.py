"""torch, CuPy and JAX on a real GPU. Each test is skipped without its library or a GPU."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.core.interop import view_of
from samepix.devices.cuda.transfers import is_pinned
from tests.support.noise import noise

PIPE = sp.Pipeline(
    sp.Resize((48, 64), filter="bilinear", like="opencv"), sp.Normalize(), sp.Layout("CHW")
)
DELAY = 2_000_000  # cycles: a millisecond or so, by which time the host has queued the rest
ROUNDS = 200


def photo(seed=0):
    return noise(120, 160, 3, seed=seed)


def answer(seed=0):
    return PIPE(photo(seed), device="reference").numpy()


@pytest.fixture(scope="module", autouse=True)
def compiled_kernel(real_gpu):
    """Compile the kernel first, because compiling during a test would hide a race."""
    PIPE(photo(), device="cuda").numpy()


@pytest.fixture(scope="module")
def cupy(real_gpu):
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def jax(real_gpu):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most memory
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return jax


def on_gpu(torch, arrays):
    tensors = [torch.from_numpy(array).cuda() for array in arrays]
    torch.cuda.synchronize()
    return tensors


def test_torch_in_and_out_without_a_copy(torch):
    (image,) = on_gpu(torch, [photo()])
    batch = PIPE(image)
    tensor = torch.from_dlpack(batch)
    assert (batch.device, tensor.device) == ("cuda", torch.device("cuda:0"))
    assert_array_equal(tensor.cpu().numpy(), answer())
    tensor.zero_()
    assert not batch.numpy().any()


def test_a_long_list_of_torch_tensors_may_be_dropped_at_once(torch):
    pipe = sp.load("imagenet")
    images = [noise(40 + index, 90 - 2 * index, 3) for index in range(20)]
    given = [torch.from_numpy(image).cuda() for image in images]
    batch = pipe(given, stream=torch.cuda.Stream())
    del given
    for image in images:
        torch.zeros(image.shape, dtype=torch.uint8, device="cuda")
    assert_array_equal(batch.numpy(), pipe(images).numpy())


def test_torch_views_and_wide_types(torch):
    (planar,) = on_gpu(torch, [noise(3, 130, 170)])
    inset = planar.permute(1, 2, 0)[5:125, 3:163]
    expected = PIPE(inset.cpu().numpy(), device="reference").numpy()
    assert_array_equal(PIPE(inset).numpy(), expected)
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.int32):
        wide = inset.to(dtype)
        flipped = torch.from_dlpack(sp.Pipeline(sp.Flip("vertical"))(wide))
        assert flipped.dtype == dtype
        assert torch.equal(flipped[0], wide.flip(0))


@pytest.mark.parametrize("ours", ["default", "side"])
def test_torch_input_filled_late_freed_at_once_and_read_elsewhere(torch, ours):
    photos, results = on_gpu(torch, [photo(seed) for seed in range(3)]), []
    filler, reader = torch.cuda.Stream(), torch.cuda.Stream()
    stream = torch.cuda.Stream() if ours == "side" else None
    for round in range(ROUNDS):
        with torch.cuda.stream(filler):
            torch.cuda._sleep(DELAY)
            batch = PIPE(photos[round % 3].clone(), stream=stream)
            torch.zeros_like(photos[0])  # it would get the input's memory, were that free
        with torch.cuda.stream(reader):
            results.append(torch.from_dlpack(batch).clone())
    torch.cuda.synchronize()
    answers = [answer(seed) for seed in range(3)]
    for round, result in enumerate(results):
        assert_array_equal(result.cpu().numpy(), answers[round % 3], f"round {round}")


def test_a_torch_prefetcher_may_drop_results_that_it_still_reads(torch):
    """The result is imported on one stream, and read, late, on another."""
    side, main, results = torch.cuda.Stream(), torch.cuda.current_stream(), []
    photos = [photo(seed) for seed in range(7)]
    for round in range(49):
        with torch.cuda.stream(side):
            tensor = torch.from_dlpack(PIPE(photos[round % 7], device="cuda", stream=side))
        main.wait_stream(side)
        torch.cuda._sleep(DELAY)
        results.append(tensor.clone())
        del tensor
    answers = [answer(seed) for seed in range(7)]
    for round, result in enumerate(results):
        assert_array_equal(result.cpu().numpy(), answers[round % 7], f"round {round}")


def test_a_torch_input_may_be_overwritten_at_once(torch):
    (image,), side = on_gpu(torch, [photo()]), torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(20 * DELAY)
    batch = PIPE(image, stream=side)
    image.zero_()
    assert_array_equal(batch.numpy(), answer())


def test_a_torch_out_is_ready_on_torchs_stream(torch):
    out, side = torch.zeros(2, 3, 48, 64, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(20 * DELAY)
    PIPE([photo(0), photo(1)], device="cuda", out=out, stream=side)
    assert_array_equal(out.cpu().numpy(), np.concatenate([answer(0), answer(1)]))
    PIPE([photo(2), photo(3)], device="cuda", out=[out[1], out[0]], stream=side)
    assert_array_equal(out.cpu().numpy(), np.concatenate([answer(3), answer(2)]))


def test_a_call_does_not_wait_for_the_gpu(torch):
    (image,), side = on_gpu(torch, [photo()]), torch.cuda.Stream()
    with torch.cuda.stream(side):
        for _ in range(3):  # so that the pools have their memory
            PIPE(image, stream=side).to("cpu", side)
        torch.cuda._sleep(1000 * DELAY)
        batch = PIPE(image, stream=side)
        assert not side.query()
    assert_array_equal(batch.numpy(), answer())


def test_a_pinned_torch_tensor_is_a_host_input(torch):
    frame = noise(480, 640, 3)  # large enough to be copied directly
    pinned, expected = torch.from_numpy(frame).pin_memory(), PIPE(frame).numpy()
    assert is_pinned([view_of(pinned)])
    assert PIPE(pinned).device == "cpu"
    batch = PIPE(pinned, device="cuda")
    pinned.zero_()
    assert_array_equal(batch.numpy(), expected)
    whole = sp.Pipeline()(pinned.copy_(torch.from_numpy(frame)), device="cuda")
    pinned.zero_()
    assert_array_equal(whole.numpy()[0], frame)


def test_torchs_second_gpu(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is one GPU")
    image = torch.from_numpy(photo()).to("cuda:1")
    tensor = torch.from_dlpack(PIPE(image))
    assert (tensor.device, torch.cuda.current_device()) == (image.device, 0)
    assert_array_equal(tensor.cpu().numpy(), answer())
    with pytest.raises(sp.InputError, match="is on cuda:1"):
        PIPE(image, device="cuda")


def test_cupy_on_its_own_streams(cupy):
    delay = cupy.RawKernel(
        'extern "C" __global__ void delay() {'
        f"  long long start = clock64(); while (clock64() - start < {DELAY}) {{}} }}",
        "delay",
    )
    photos, results = [cupy.asarray(photo(seed)) for seed in range(3)], []
    filler, ours, reader = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))
    cupy.cuda.Device().synchronize()
    for round in range(ROUNDS):
        with filler:
            delay((1,), (1,), ())
            batch = PIPE(photos[round % 3].copy(), stream=ours)
            cupy.zeros_like(photos[0])
        with reader:
            results.append(cupy.from_dlpack(batch).copy())
    cupy.cuda.Device().synchronize()
    answers = [answer(seed) for seed in range(3)]
    for round, result in enumerate(results):
        assert_array_equal(result.get(), answers[round % 3], f"round {round}")


def test_cupy_reversed_input_and_out(cupy):
    image = cupy.asarray(photo()[::-1].copy())[::-1]
    out = cupy.zeros((1, 3, 48, 64), cupy.float32)
    batch = PIPE(image, out=out, stream=(stream := cupy.cuda.Stream(non_blocking=True)))
    assert_array_equal(out.get(), answer())
    assert cupy.from_dlpack(batch).data.ptr == out.data.ptr
    stream.synchronize()


def test_jax_in_and_out(jax):
    for seed in range(5):
        image = 255 - jax.numpy.asarray(255 - photo(seed))  # still being computed
        batch = PIPE(image)
        del image
        assert batch.device == "cuda"
        assert_array_equal(np.asarray(jax.dlpack.from_dlpack(batch) * 2), answer(seed) * 2)
