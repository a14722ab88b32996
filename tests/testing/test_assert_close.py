import numpy as np
import pytest

import samepix as sp
from samepix.testing import assert_close, constant, gaussian, noise, ramp
from samepix.testing.evidence import compared
from samepix.testing.host_arrays import downloaded


def message(*arguments, **settings):
    with pytest.raises(AssertionError) as failure:
        assert_close(*arguments, **settings)
    return str(failure.value)


def test_the_message_has_the_first_and_the_worst_place(device):
    pixels = constant((2, 4, 5, 3), 100)
    batch = sp.Pipeline(sp.Layout("CHW"))(pixels, device=device)
    expected = pixels.transpose(0, 3, 1, 2).copy()
    assert_close(batch, expected)
    expected[0, 2, 1, 4], expected[1, 0, 3, 2] = 101, 7
    text = message(batch, expected)
    assert "2 of 120 values differ (1.67%), by up to 93" in text
    assert "first      image 0, channel 2, y 1, x 4: 100, expected 101" in text
    assert "worst      image 1, channel 0, y 3, x 2: 100, expected 7" in text
    assert "(2, 3, 4, 5) uint8, 7 to 101" in text


def test_positions_are_printed_alike_in_every_layout():
    pixels = constant((4, 5, 3), 1)
    expected = pixels.copy()
    expected[3, 1, 2] = 0
    assert "channel 2, y 3, x 1" in message(sp.Pipeline()(pixels)[0], expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint64", "int64"])
def test_integers_never_wrap(dtype):
    low, high = (np.array([end], dtype) for end in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    assert "differ" in message(low, high, atol=1)
    assert "by up to 1;" in message(high - 1, high, atol=0.5)


def test_tolerances():
    expected = np.float32([100, 100, 100, 0])
    assert_close(expected + 1, expected, atol=1)
    assert "1 beyond the tolerance" in message(expected + 1, expected, rtol=0.01)
    assert_close(expected + 1, expected, rtol=0.01, outliers=0.25)
    message(expected + 1, expected, rtol=0.01, outliers=0.24)


def test_nan_never_passes_by_accident():
    nan, one = np.float32([np.nan, 1]), np.float32([1, 1])
    for pair in (nan, nan), (nan, one), (one, nan), (one * np.inf, one):
        assert "NaN or an infinity" in message(*pair, atol=1e30, outliers=0.9)
    assert_close(one * np.inf, one * np.inf)
    assert_close(one, nan, skip_expected_nan=True)
    message(nan, one, skip_expected_nan=True)


def test_comparing_nothing_fails():
    assert "no values were compared" in message(np.zeros((0, 3)), np.zeros((0, 3)))
    assert "no values" in message([1.0], [np.nan], skip_expected_nan=True)


def test_shapes_are_not_broadcast():
    assert "the shape is (3,), expected (1, 3)" in message(np.ones(3), np.ones((1, 3)))


def test_any_strides_and_half_precision(fused_device):
    values = gaussian((6, 7, 3), dtype="float16")
    assert_close(values[::-1, ::2].T, values[::-1, ::2].T.astype(np.float64).copy())
    for dtype, error in ("float16", 0), ("bfloat16", 2**-8):
        batch = sp.Pipeline(sp.Cast(dtype))(values.astype(np.float32), device=fused_device)
        assert_close(batch[0], values, rtol=error)
    message(batch[0], values)


def test_a_ragged_batch_is_compared_row_by_row():
    images = [noise((2, 3, 3)), noise((4, 1, 3))]
    assert_close(sp.Pipeline()(images), images)
    assert "image 1" in message(sp.Pipeline()(images), [images[0], images[1] ^ 1])


@pytest.mark.parametrize("settings", [{"atol": -1}, {"rtol": np.nan}, {"outliers": 1}])
def test_a_tolerance_that_cannot_fail_is_refused(settings):
    with pytest.raises(sp.InputError, match=next(iter(settings))):
        assert_close([1], [1], **settings)


def test_the_inputs():
    assert ramp((2, 3, 4))[1, 2, 3] == 23
    with pytest.raises(sp.InputError, match="wider dtype"):
        ramp((20, 20), dtype="uint8")
    assert constant((2, 2, 3), (1, 2, 3))[1, 1].tolist() == [1, 2, 3]
    for pattern in gaussian, noise:
        assert_close(pattern(50, seed=1), pattern(50, seed=1))
        message(pattern(50, seed=1), pattern(50, seed=2))
    drawn = gaussian(100_000, mean=3, std=2)
    assert (round(float(drawn.mean()), 1), round(float(drawn.std()), 1)) == (3, 2)
    assert np.ptp(noise(10_000)) == 255


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        (np.float32([np.nan, 1]), np.float32([np.nan, 1]), True),
        (np.float32([-0.0, 1]), np.float32([0.0, 1]), False),
        (np.float32([1]), np.float64([1]), False),
        (np.uint8([[1, 2], [3, 4]]).T, np.uint8([[1, 3], [2, 4]]), True),
    ],
)
def test_a_bitwise_comparison_needs_the_same_type_and_bits(actual, expected, agrees):
    sides = downloaded(actual, "actual"), downloaded(expected, "expected")
    assert bool(compared(*sides, bitwise=True)) is agrees
