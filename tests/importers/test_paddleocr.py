import numpy as np
import pytest
import yaml

import samepix as sp
from tests.support import paddle_recipes as recipes
from tests.support.contracts import source_sizes
from tests.support.noise import noise
from tests.support.pictures import ENCODINGS, ODD_SIZES, assert_gives, photos, pictures

DETECTOR = recipes.CASES["det"][0]


@pytest.fixture
def load(tmp_path):
    def load(config, **options):
        data = config if isinstance(config, bytes) else yaml.safe_dump(config).encode()
        (tmp_path / "inference.yml").write_bytes(data)
        return sp.load(tmp_path, **options)

    return load


@pytest.mark.parametrize("case", recipes.CASES)
def test_same_bytes(load, case):
    config, recipe = recipes.CASES[case]
    pipe = load(config)
    for bgr in pictures([*ODD_SIZES, (21, 151), (5, 400)]):
        assert_gives(pipe, bgr, recipe(bgr))


@pytest.mark.parametrize("case", ["det", "rec"])
def test_fused(load, case):
    config, recipe = recipes.CASES[case]
    for bgr in photos()[0], noise(9, 50, 3):
        assert_gives(load(config), bgr, recipe(bgr), "cpu")


@pytest.mark.parametrize("limit_type", ["max", "min", "resize_long"])
def test_detector_sizes_are_capped(load, limit_type):
    pipe = load(recipes.detector(recipes.V5, {"limit_side_len": 736, "limit_type": limit_type}))
    for size in source_sizes(100, 6000)[1:]:
        [shape] = pipe.shapes(np.broadcast_to(np.uint8(0), (*size, 3)))
        assert shape[1:] == recipes.detector_size(size, limit_type, 736), size


def test_lines_are_padded_to_the_widest(load):
    lines = [noise(20, 30, 3), noise(10, 101, 3)]
    short, long = (recipes.line(bgr, 48, 320) for bgr in lines)
    expected = [np.pad(short, [(0, 0), (0, 0), (0, 484 - 320)]), long]
    pipe = load(recipes.CASES["rec"][0])
    np.testing.assert_array_equal(pipe(lines, device="reference").numpy(), expected)


def test_explain_lists_the_defaults(load):
    text = load(recipes.CASES["det-default"][0]).explain()
    assert "limit_side_len = 960" in text
    assert "limit_type = 'max'" in text
    assert "img_mode = 'RGB'" in load(recipes.CASES["cls-line"][0]).explain()


def test_like_and_orientation(load):
    decode = {"DecodeImage": {"ignore_orientation": True}}
    pipe = load(recipes.config(None, decode, {"DetResizeForTest": None}), like="pillow-11.3")
    resize = sp.Resize(
        shorter=736,
        only="enlarge",
        multiple_of=32,
        rounding="paddlex",
        filter="bilinear",
        like="pillow-11.3",
    )
    assert pipe == sp.Pipeline(
        sp.ReadAs("opencv"), sp.Convert("rgb", source="bgr"), resize, orient=False
    )


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings(load, encoding):
    text = yaml.safe_dump({**DETECTOR, "PostProcess": {"dict": ["字"]}}, allow_unicode=True)
    assert load(ENCODINGS[encoding](text)) == load(DETECTOR)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"ResizeTableImage": {"max_len": 488}}, "'ResizeTableImage' is not understood.*custom="),
        ({"RecAug": None}, "'RecAug' is random"),
        ({"DetResizeForTest": {"stride": 64}}, "'DetResizeForTest.stride' is not understood"),
        ({"DetResizeForTest": {"keep_ratio": True}}, "keep_ratio is not supported.*custom="),
        ({"DetResizeForTest": {"limit_type": "mean"}}, "limit_type is 'mean'"),
        ({"DetResizeForTest": {"resize_long": 0}}, "resize_long must be from 1"),
        ({"RecResizeImg": {"image_shape": [1, 32, 100]}}, r"\[3, height, width\]"),
        ({"RecResizeImg": None}, "'RecResizeImg.image_shape' is missing"),
        ({"ResizeImage": {"size": 9, "interpolation": "random"}}, "interpolation='random'"),
        ({"NormalizeImage": {"scale": "1/0"}}, "scale must be a positive number"),
        ({"DecodeImage": {"img_mode": "GRAY"}}, "img_mode is 'GRAY'"),
        ({"ToCHWImage": None, "mean": 0}, "one name with its settings indented"),
    ],
)
def test_refusals(load, step, message):
    with pytest.raises(sp.PipelineError, match=rf"inference\.yml: .*{message}"):
        load(recipes.config(None, step))


def test_custom_steps(load):
    config = recipes.config(None, recipes.DECODE, {"PaddingTableImage": {"size": [9, 12]}})
    pipe = load(config, custom={"PaddingTableImage": lambda step: [sp.Pad(step["size"])]})
    assert pipe.ops[1:] == (sp.Convert("bgr", source="bgr"), sp.Pad((9, 12)))


def test_scale_is_never_evaluated(load):
    with pytest.raises(sp.PipelineError, match="scale must be a positive number"):
        load(recipes.config(None, {"NormalizeImage": {"scale": "float(1) / 255"}}))


def test_a_broken_file_gives_its_line(load):
    with pytest.raises(sp.PipelineError, match=r"inference\.yml, line 3.*not valid YAML"):
        load(b"PreProcess:\n  transform_ops:\n\t- ToCHWImage: null\n")
