"""Calls that are looked up give what calls that are worked out give."""

import numpy as np
import pytest

import samepix as sp
from samepix import limits
from samepix.pipeline.repeating import repeated

PIPE = sp.Pipeline(
    sp.Convert("rgb", source="bgr"), sp.Letterbox(24), sp.Normalize(), sp.Layout("CHW")
)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def mixed(seed):
    photo = noise(30, 40, 3, seed=seed)
    return [
        photo,
        photo[::-1],
        np.asfortranarray(photo),
        noise(30, 80, 3, seed=seed)[:, ::2],
        sp.Image(photo, "rgb"),
        noise(30, 40, seed=seed),
        sp.Image(noise(30, 40, seed=seed), "nv12"),
        sp.Image(noise(30, 40, seed=seed), "nv21"),
        sp.Image(noise(30, 40, seed=seed), "i420"),
    ]


def test_arrays_of_one_shape_are_told_apart_by_strides_and_format():
    for seed in range(2):
        images = mixed(seed)
        batch, expected = (
            repeated(PIPE._planner, PIPE._reading, images),
            PIPE(images, device="reference"),
        )
        np.testing.assert_array_equal(batch.numpy(), expected.numpy())
        np.testing.assert_array_equal(batch.mask(), expected.mask())
        np.testing.assert_array_equal(batch.grid, expected.grid)
        np.testing.assert_array_equal(batch[-1].numpy(), expected[-1].numpy())
        assert batch[6].to_source([3, 4]).tolist() == expected[6].to_source([3, 4]).tolist()


def test_a_result_that_was_looked_up_feeds_another_pipeline():
    flip = sp.Pipeline(sp.Flip("horizontal"))
    batch = PIPE(mixed(0))
    np.testing.assert_array_equal(flip(batch).numpy(), batch.numpy()[..., ::-1])


def test_the_same_shape_in_another_type_is_planned_anew():
    pipe = sp.Pipeline(sp.Cast("float32"))
    words = np.full((4, 4), 0xFFFF, np.uint16)
    assert pipe(words).numpy().max() == 65535
    assert pipe(words.view(np.int16)).numpy().max() == -1


@pytest.mark.parametrize("limit", ["side", "pixels", "batch", "output_bytes"])
def test_a_lower_limit_holds_for_an_array_that_was_seen(limit, monkeypatch):
    images = [noise(30, 40, 3)] * 3
    PIPE(images)
    monkeypatch.setattr(limits.LIMITS, limit, 2)
    with pytest.raises(sp.InputError, match=f"limit {limit}"):
        PIPE(images)
