"""Laplacian and GaussianBlur against DALI's CPU operators, which need no GPU."""

import numpy as np
import pytest
from nvidia import dali

import samepix as sp
from tests.support.contracts import assert_result_matches_library, enforces, run
from tests.support.filters import (
    LAYOUTS,
    SMOOTHINGS,
    laplacian_settings,
    odd,
    per_image,
    ragged,
    results,
    spatial,
)
from tests.support.noise import noise

pytestmark = pytest.mark.peers

DALI_NAMES = {"window": "window_size", "smoothing": "smoothing_size"}


def with_dali(operator, arrays, layout, each=None, **shared):
    """Run a DALI operator. ``each`` has the arguments that differ between the images."""
    if layout in ("WC", "FWC"):
        # DALI refuses this layout, so it gets the same pixels with the channels first.
        moved = [array.swapaxes(-1, -2) for array in arrays]
        filtered = with_dali(operator, moved, layout.replace("WC", "CW"), each, **shared)
        return [array.swapaxes(-1, -2) for array in filtered]

    def source(values, **settings):
        batch = [np.ascontiguousarray(value) for value in values]
        return dali.fn.external_source(lambda: batch, **settings)

    pipeline = dali.Pipeline(len(arrays), num_threads=1, device_id=None, prefetch_queue_depth=1)
    with pipeline:
        arguments = {
            DALI_NAMES.get(name, name): source(
                np.array(values, np.int32 if name in DALI_NAMES else np.float32)
            )
            for name, values in (each or {}).items()
        }
        pipeline.set_outputs(operator(source(arrays, layout=layout), **arguments, **shared))
    (output,) = pipeline.run()
    return [np.array(output[index]) for index in range(len(arrays))]


def assert_batch_matches(op, arrays, layout, expected):
    for (image, actual), wanted in zip(results(op, arrays, layout), expected, strict=True):
        assert_result_matches_library(op, image, actual, wanted)


@pytest.mark.parametrize("smoothing", SMOOTHINGS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("layout", LAYOUTS)
@enforces("filter-dali")
def test_laplacian(layout, dtype, smoothing):
    arrays = ragged(layout, dtype)
    each = laplacian_settings(layout, smoothing, len(arrays))
    expected = with_dali(dali.fn.laplacian, arrays, layout, each, normalized_kernel=True)
    assert_batch_matches(sp.Laplacian(**per_image(each), normalized=True), arrays, layout, expected)

    each["scale"] = np.random.default_rng(0).uniform(-2, 2, np.shape(each["window"]))
    expected = with_dali(dali.fn.laplacian, arrays, layout, each, dtype=dali.types.FLOAT)
    assert_batch_matches(sp.Laplacian(**per_image(each), dtype="float32"), arrays, layout, expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float32"])
@pytest.mark.parametrize("layout", ["W", "HWC", "FCDHW"])
def test_shared_arguments_and_ties(layout, dtype):
    arrays = [array // 4096 if dtype == "int32" else array for array in ragged(layout, dtype)]
    assert_batch_matches(
        sp.Laplacian(), arrays, layout, with_dali(dali.fn.laplacian, arrays, layout)
    )
    expected = with_dali(
        dali.fn.laplacian, arrays, layout, window_size=5, smoothing_size=1, scale=0.5
    )
    assert_batch_matches(sp.Laplacian(5, smoothing=1, scale=0.5), arrays, layout, expected)
    expected = with_dali(dali.fn.gaussian_blur, arrays, layout, sigma=10.0)
    assert_batch_matches(sp.GaussianBlur(10, like="dali"), arrays, layout, expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_short_floats_are_filtered_as_float32(dtype):
    pixels, op = noise(9, 14, 3, dtype="float32"), sp.Laplacian(5, normalized=True)
    widened = run([sp.Cast(dtype), sp.Cast("float32")], pixels)
    (wide,) = with_dali(dali.fn.laplacian, [widened], "HWC", window_size=5, normalized_kernel=True)
    np.testing.assert_array_equal(run([sp.Cast(dtype), op], pixels), run([sp.Cast(dtype)], wide))


@pytest.mark.parametrize("given", [("sigma",), ("window",), ("sigma", "window")], ids="+".join)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gaussian_blur(layout, dtype, given):
    arrays = ragged(layout, dtype)
    rng, shape = np.random.default_rng(list(layout.encode())), (len(arrays), len(spatial(layout)))
    drawn = {"sigma": rng.uniform(0.1, 5, shape), "window": odd(rng, 1, 31, shape)}
    each = {name: drawn[name] for name in given}
    expected = with_dali(dali.fn.gaussian_blur, arrays, layout, each)
    assert_batch_matches(sp.GaussianBlur(**per_image(each), like="dali"), arrays, layout, expected)


def test_gaussian_taps():
    """An impulse gives the taps themselves, where a last bit of ``expf`` shows."""
    sigmas = np.r_[np.random.default_rng(0).uniform(0.05, 42, 300), np.arange(1, 127) / 3]
    for each in ({"sigma": sigmas[:, None]}, {"window": np.arange(1, 256, 2)[:, None]}):
        arrays = [np.float32(np.arange(257) == 128)] * len(*each.values())
        expected = with_dali(dali.fn.gaussian_blur, arrays, "W", each)
        assert_batch_matches(sp.GaussianBlur(**per_image(each), like="dali"), arrays, "W", expected)
