import pickle

import numpy as np
import pytest

import samepix as sp
from tests.support.noise import noise

BICUBIC = {"filter": "bicubic", "like": "pillow"}
QWEN = sp.Resize(pixels=(3136, 1003520), multiple_of=28, **BICUBIC)
LLAVA = sp.Tile(20, rule="llava", image_grid_pinpoints=[[20, 60], [40, 20]], **BICUBIC)


def tile(size=20, **settings):
    return sp.Tile(size, **BICUBIC, **settings)


def resize(**settings):
    return sp.Resize(**BICUBIC, **settings)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tile(rule="donut"), "rule must be"),
        (lambda: tile(rule="llava"), "needs image_grid_pinpoints"),
        (lambda: tile(rule="llava", image_grid_pinpoints=[20, 40]), "a list of"),
        (lambda: tile(rule="llava", image_grid_pinpoints=[[20, 50]]), "20x50, not a whole"),
        (lambda: tile(rule="mllama", max_patches=3), "no setting 'max_patches'; use"),
        (lambda: tile(rule="mllama", max_image_tiles=10**6), "limit of 1,024"),
        (lambda: tile((20, 30), rule="mllama"), "square"),
        (lambda: tile(rule="internvl", min_patches=5, max_patches=4), "at most max_patches"),
        (lambda: tile(sp.PerImage([1, 2]), rule="mllama"), "same for every image"),
        (lambda: sp.Patchify(14, order="CHW", frames=2), "F too if frames"),
        (lambda: sp.Patchify(14, order="CCHW"), "once each"),
        (lambda: sp.Patchify(0), "size must be from 1"),
        (lambda: resize(pixels=9), r"\(minimum, maximum\)"),
        (lambda: resize(pixels=(9, 4)), "9 is over 4"),
        (lambda: resize(pixels=(1, 9), shorter=3), "has no setting 'shorter'"),
        (lambda: resize(pixels=(1, 9), rounding="mmcv"), "does not use pixels"),
        (lambda: resize(shorter=3, rounding="pixtral"), "has no setting 'shorter'"),
        (lambda: resize(rounding="siglip2"), "needs pixels"),
        (lambda: sp.Pipeline(sp.Patchify(2), sp.Layout("CHW")), "step 2, Layout: patches are flat"),
        (lambda: sp.Pipeline(LLAVA, LLAVA), "only one"),
    ],
)
def test_wrong_arguments_are_named(build, message):
    with pytest.raises(sp.PipelineError, match=message):
        build()


@pytest.mark.parametrize(
    ("ops", "size", "message"),
    [
        ([QWEN], (2, 401), "aspect ratio over 200"),
        ([sp.Patchify(14, merge=2)], (28, 42), "28x42 here, which is not a multiple of 28x28"),
        ([resize(longer=64, rounding="pixtral")], (1, 200), "has no pixels"),
        ([resize(pixels=(1, 9), rounding="qwen3-vl-video")], (9, 9), "2 frames or more"),
        ([resize(pixels=(2 * 10**9, 2 * 10**9))], (9, 9), "limit"),
        ([tile(rule="idefics3"), sp.Normalize((0, 0))], (47, 95), "step 2, Normalize"),
    ],
)
def test_an_image_that_does_not_fit_is_named(ops, size, message):
    with pytest.raises(sp.PipelineError, match=rf"image 0 \({size[0]}x{size[1]}.*{message}"):
        sp.Pipeline(*ops)(noise(*size, 3))


def test_too_many_repeats_are_refused_before_allocation():
    with pytest.raises(sp.InputError, match="output_bytes"):
        sp.Pipeline(sp.Patchify(2, frames=10**9))(noise(8, 8, 3))


def test_they_save_and_pickle(tmp_path):
    pipe = sp.Pipeline(QWEN, LLAVA, sp.Patchify((2, 4), order="HWFC", frames=2))
    pipe.save(tmp_path / "pipe.json")
    assert sp.load(tmp_path / "pipe.json") == pickle.loads(pickle.dumps(pipe)) == pipe
    assert eval(repr(pipe), vars(sp).copy()) == pipe
    assert tile(rule="mllama") == tile(rule="mllama", max_image_tiles=4)


def test_each_row_maps_back_and_knows_its_padding():
    batch = sp.Pipeline(LLAVA)(noise(40, 80, 3))
    whole = [0, 0, 20, 20]
    boxes = [row.to_source(whole).tolist() for row in batch]
    assert boxes == [[0, 0, 80, 40], [-20, 0, 20, 40], [20, 0, 60, 40], [60, 0, 100, 40]]
    assert batch.mask().sum(axis=(1, 2)).tolist() == [400, 200, 400, 200]
    assert batch.grid.tolist() == [[1, 1, 3]]
    patches = sp.Pipeline(sp.Pad((4, 8)), sp.Patchify(2, merge=2))(noise(3, 8, 3))
    assert [row.to_source([0, 0]).tolist() for row in patches][1:5] == [
        [2, 0],
        [0, 2],
        [2, 2],
        [4, 0],
    ]
    assert patches.mask()[2].tolist() == [[1, 1], [0, 0]]


def test_results_can_be_the_next_input():
    image = noise(40, 80, 3)
    for op in (LLAVA, sp.Patchify(4)):
        batch = sp.Pipeline(op)(image)
        np.testing.assert_array_equal(sp.Pipeline()(batch).numpy(), batch.numpy())
        np.testing.assert_array_equal(sp.Pipeline()(batch[1]).numpy()[0], batch[1].numpy())


def test_an_image_that_is_not_cut_has_a_grid_of_ones():
    assert sp.Pipeline()(noise(2, 4, 4, 3)).grid.tolist() == [[1, 1, 1]] * 2


def test_explain_shows_that_nothing_is_rearranged():
    text = sp.Pipeline(QWEN, sp.Normalize(), sp.Patchify(14, merge=2, frames=2)).explain()
    assert "1564 patches of 1176 float32 values" in text
    assert "in blocks of 14x14, 2 times each" in text
    assert "1 pass over each image, with no intermediate image" in text
    text = sp.Pipeline(LLAVA, sp.Normalize()).explain()
    assert "4 tiles of 20x20x3 HWC float32" in text
    assert "2 passes over each image, with no intermediate image" in text


def test_export_refuses_them_by_name(tmp_path):
    for op in (QWEN, LLAVA, sp.Patchify(2), resize(pixels=(0, 900), rounding="siglip2")):
        with pytest.raises(sp.PipelineError, match=f"{type(op).__name__} cannot be exported"):
            sp.export_onnx(sp.Pipeline(op), tmp_path / "pipe.onnx")
