"""The rows, tapes and fast paths inside a call change nothing that the caller sees."""

import io
import pickle
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest

import samepix as sp
from samepix.core.limits import LIMITS
from samepix.core.symbolic import Recording
from samepix.replay.layout import Register
from samepix.replay.tape import Tape
from tests.support.noise import noise

NEAREST = {"filter": "nearest", "like": "opencv"}


@pytest.mark.parametrize(
    "last",
    [
        sp.Pad(size=240),
        sp.Patchify(10),
        sp.Tile(120, rule="internvl", filter="bilinear", like="pillow"),
    ],
    ids=lambda op: op._name,
)
def test_a_result_maps_back_after_the_limits_are_lowered(last, monkeypatch):
    pipe = sp.Pipeline(sp.Resize((230, 120), **NEAREST), last)
    images = [noise(20 + more, 20, 3) for more in range(8)]
    expected = [pipe(image)[0].to_source([[1, 2]]).tolist() for image in images[:2]]
    batches = [pipe(image) for image in images]
    monkeypatch.setattr(LIMITS, "side", 100)
    rows = [batch[0] for batch in batches + pickle.loads(pickle.dumps(batches))]
    assert [row.to_source([[1, 2]]).tolist() for row in rows][8:10] == expected
    with pytest.raises(sp.PipelineError, match=r"step 1, Resize: .* side=100"):
        pipe(images[0])


@pytest.mark.parametrize("limit", [1 << 30, 10_000])
def test_many_boxes_on_a_yuv_frame_are_those_of_its_rgb(limit, monkeypatch):
    frame, boxes = sp.Image(noise(720, 640), "nv12"), [[k, k + 1, 600 + k, 470] for k in range(8)]
    pipe = sp.Pipeline(sp.Convert("rgb"), sp.Resize(16, filter="bilinear", like="pillow"))
    expected = pipe(sp.Pipeline(sp.Convert("rgb"))(frame), regions=boxes)
    monkeypatch.setattr(LIMITS, "output_bytes", limit)
    np.testing.assert_array_equal(pipe(frame, regions=boxes), expected)


def test_a_branch_that_ctrl_c_left_unlinked_is_linked_later(monkeypatch):
    def add(tape, purpose):
        recording = Recording()
        int(recording.input(Register.PURPOSE, purpose))
        return tape.add(recording, Register.ROW)

    def interrupt(*_):
        raise KeyboardInterrupt

    tape = Tape()
    with monkeypatch.context() as patch:
        patch.setattr(type(tape._root), "link", interrupt)
        with pytest.raises(KeyboardInterrupt):
            add(tape, 0)
    assert not add(tape, 0)
    assert tape._root.others[0][0].address in tape._root.words


@pytest.mark.parametrize("number", [np.int64(3), np.float32(3), Fraction(3)], ids=repr)
def test_a_symbol_is_never_silently_unequal_to_a_number(number):
    with pytest.raises(TypeError, match="only ints and floats"):
        assert Recording().input(Register.ROW, 3) == number


def test_an_array_does_not_make_others_of_its_type_arrays():
    array, file = noise(9, 9, 3), io.BytesIO()
    PIL.Image.fromarray(array).save(file, "PNG")
    file.seek(0)
    shared = SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)
    np.testing.assert_array_equal(
        sp.Pipeline()([shared, SimpleNamespace(read=file.read)]), [array] * 2
    )


def outcome(pipe, images, **keywords):
    try:
        batch = pipe(images, **keywords)
    except sp.SamepixError as error:
        return str(error)
    rows = [(row.shape, row.numpy().tobytes(), row.to_source([[1, 2]]).tolist()) for row in batch]
    return rows, batch.source_index.tolist()


@pytest.mark.parametrize(
    "ops",
    [
        [sp.Flip("horizontal")],
        [sp.Crop(top=1, left=2, height=6, width=7)],
        [sp.Pad(to_largest=True)],
        [sp.Laplacian(sp.PerImage([3]))],
        [sp.Resize(8, **NEAREST), sp.Patchify(4)],
    ],
    ids=lambda ops: ops[-1]._name,
)
def test_arrays_give_the_same_results_and_errors_as_on_the_general_path(ops, monkeypatch):
    pipe, rgb, gray = sp.Pipeline(*ops), noise(40, 50, 3), noise(40, 50)
    arrays = [rgb, rgb[::2, ::-1], gray, gray.T, rgb[:5, :5], rgb[:, :0], gray[0], rgb[None]]
    arrays += [noise(9, 9, 9), noise(3, 9, 9), rgb[:2], rgb.astype(">u2"), rgb[..., :1]]
    for limit in (LIMITS.pixels, LIMITS.pixels, 1500):
        monkeypatch.setattr(LIMITS, "pixels", limit)
        for images in (*arrays, arrays[:1], arrays[:4], arrays[1:5], []):
            general = tuple(images) if isinstance(images, list) else (images,)
            assert outcome(pipe, images) == outcome(pipe, general)


def test_a_tool_still_reads_a_flat_array_as_channels_first():
    pipe = sp.Pipeline(sp.ops.ReadAs("transformers"), sp.Layout("HWC"))
    shapes = [pipe(noise(height, 9, 4)).shape for height in (9, 9, 3)]
    assert shapes == [(1, 9, 9, 4), (1, 9, 9, 4), (1, 9, 4, 3)]


def test_an_error_has_the_filename_that_a_pillow_image_was_given():
    image = PIL.Image.new("RGB", (20, 20))
    image.filename = "cat.png"
    with pytest.raises(sp.PipelineError, match=r"image 0 \(cat.png\)"):
        sp.Pipeline(sp.Crop(top=0, left=0, height=50, width=2))(image)


def test_out_may_be_empty_when_there_are_no_regions():
    pipe, out = sp.Pipeline(sp.Resize(16, **NEAREST)), np.zeros((0, 16, 16, 3), np.uint8)
    assert pipe(noise(9, 9, 3), regions=[], out=out).shape == out.shape


def test_a_report_pickles_without_its_rows():
    image = sp.Image(noise(40, 50, 3), "rgb")
    pipe = sp.Pipeline(sp.Resize(8, filter="bilinear", like="pillow"), sp.Normalize())
    report = sp.check(pipe, [image], against=pipe(image).numpy() * 2, devices=["cpu"])
    stored = pickle.dumps(report)
    assert b"samepix.replay" not in stored
    assert str(pickle.loads(stored)) == str(report)


@pytest.mark.parametrize(
    "make", [PIL.Image.fromarray, lambda x: sp.Image(x[..., 0], "nv12")], ids=["pillow", "nv12"]
)
def test_a_lone_image_is_the_same_once_its_tape_is_recorded(make):
    pipe = sp.Pipeline(sp.Convert("rgb"), sp.Resize((8, 12), **NEAREST), sp.Patchify(4))
    for width in range(10, 30, 2):
        image = make(noise(12, width, 3))
        batch, expected = pipe(image), pipe(image, device="reference")
        np.testing.assert_array_equal(batch, expected)
        assert batch.source_index.tolist() == expected.source_index.tolist()
        assert batch[5].to_source([[1, 2]]).tolist() == expected[5].to_source([[1, 2]]).tolist()
