"""Errors carry fields, and their messages are built from them."""

import pickle

import numpy as np
import PIL.Image
import pytest

import samepix as sp

IMAGE = np.zeros((9, 9, 3), np.uint8)


def fields(error):
    return error.image, error.region, error.step, error.op, error.file


def test_a_refusal_by_a_step_names_everything(tmp_path):
    path = tmp_path / "small.png"
    PIL.Image.fromarray(IMAGE).save(path)
    pipe = sp.Pipeline(sp.Flip("vertical"), sp.Crop(top=0, left=0, height=5, width=5))
    with pytest.raises(sp.PipelineError) as raised:
        pipe([IMAGE, path], regions=[[], [[0, 0, 9, 9], [0, 0, 2, 2]]])
    error = raised.value
    assert fields(error) == (1, 1, 2, "Crop", str(path))
    assert error.hint == "Pad or Resize it first"
    assert str(error) == f"image 1 ({path}), region 1, step 2, Crop: {error.reason}; {error.hint}"
    error.add_note("from a worker")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_a_broken_file_has_the_same_fields_in_a_call_and_in_a_stream(tmp_path):
    path = tmp_path / "image 0: odd\n.png"
    path.touch()
    with pytest.raises(sp.InputError) as raised:
        sp.Pipeline()([IMAGE, path])
    (batch,) = sp.Pipeline().batches([IMAGE, path], 2, on_error="skip")
    for error in raised.value, batch.errors[1]:
        assert fields(error) == (1, None, None, None, str(path))
        assert str(error) == f"image 1: {str(path)!r}: the file is empty"


def test_a_bad_region_is_named():
    with pytest.raises(sp.InputError) as raised:
        sp.Pipeline()(IMAGE, regions=[[0, 0, 2, 2], [0, 0, 2, 20]])
    assert fields(raised.value) == (0, 1, None, None, None)
    assert raised.value.hint.startswith("put CropBoxes() first, or use np.rint")


SAMPLING = {"filter": "nearest", "border": "constant", "like": "opencv"}
LONG = "data:image/png;base64," + "A" * 46_000


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: sp.Warp(np.ones((20, 2, 3)), 8, **SAMPLING),
        lambda: sp.Warp(np.ones((200, 2, 3)).tolist(), 8, **SAMPLING),
        lambda: sp.Resize(list(range(9999)), filter="nearest", like="pillow"),
        lambda: sp.Resize(8, filter=LONG, like="pillow"),
        lambda: sp.Resize(8, filter="nearest", like=LONG),
        lambda: sp.Normalize([200.0] * 9999),
        lambda: sp.Layout(LONG),
        lambda: sp.Pipeline([sp.Flip("vertical")] * 999),
        lambda: sp.Pipeline()(LONG),
        lambda: sp.Pipeline()(IMAGE, device=LONG),
        lambda: sp.Image(IMAGE, LONG),
        lambda: sp.load(LONG),
    ],
)
def test_a_vast_value_gives_a_short_message(mistake):
    with pytest.raises(sp.SamepixError) as raised:
        mistake()
    assert len(str(raised.value)) < 800
