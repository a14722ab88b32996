"""A pipeline in front of a model, the files that are read and written, and the command."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import samepix as sp
from samepix.cli import execute
from samepix.export import files
from tests.support.cases import IMAGENET
from tests.support.exporting import assert_same_bits, dims, reference, session
from tests.support.noise import noise

RESIZE = sp.Resize(shorter=20, filter="bicubic", like="pillow")
PIPE = sp.Pipeline(sp.Convert("bgr"), RESIZE, sp.CenterCrop(20), IMAGENET, sp.Layout("CHW"))
PHOTO = noise(45, 31, 3)
WEIGHT = noise(3, 20, 20, dtype="float32")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model_of(text, opset=17, ir=8):
    return parser.parse_model(f'<ir_version: {ir}, opset_import: ["" : {opset}]> net {text}')


def weighted(shape="N,3,20,20", **versions):
    model = model_of(f"(float[{shape}] x) => (float[N,3,20,20] y) {{ y = Mul(x, w) }}", **versions)
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


def assert_weighted(path):
    onnx.checker.check_model(path, full_check=True)
    (actual,) = session(path).run(None, {"x": PHOTO[None]})
    assert_same_bits(actual, reference(PIPE, PHOTO) * WEIGHT)


def saved_with_weights_outside():
    os.mkdir("trained")
    onnx.save(weighted(), "trained/m.onnx", save_as_external_data=True, location="m.data")
    return "trained/m.onnx"


@pytest.mark.parametrize("opset", [7, 10, 11, 12, 13, 18, 21])
def test_any_opset(opset):
    model = weighted(opset=opset, ir=10)
    before = model.SerializeToString()
    sp.export_onnx(PIPE, "out.onnx", model=model)
    assert_weighted("out.onnx")
    assert onnx.load("out.onnx").opset_import[0].version == max(opset, 11)
    assert model.SerializeToString() == before


@pytest.mark.parametrize("opset", [11, 21])
def test_opencvs_bilinear_in_any_opset(opset):
    pipe = sp.Pipeline(sp.Letterbox(20), sp.Normalize(), sp.Layout("CHW"))
    sp.export_onnx(pipe, "out.onnx", model=weighted(opset=opset, ir=10))
    onnx.checker.check_model("out.onnx", full_check=True)
    (actual,) = session("out.onnx").run(None, {"x": PHOTO[None]})
    assert_same_bits(actual, reference(pipe, PHOTO) * WEIGHT)


def test_weights_that_old_models_list_as_inputs_stay_constants():
    model = weighted(opset=8, ir=3)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, WEIGHT.shape))
    sp.export_onnx(PIPE, "out.onnx", model=model)
    assert_weighted("out.onnx")
    (image,) = onnx.load("out.onnx").graph.input
    assert (image.name, dims(image)) == ("x", [1, None, None, 3])


def test_an_old_resize_is_not_converted():
    body = "{ s = Constant<value = float[4] {1, 1, 2, 2}>()  y = Resize(x, s) }"
    model = model_of(f"(float[1,3,20,20] x) => (float[1,3,40,40] y) {body}", opset=10)
    with pytest.raises(sp.InputError, match=r"opset 10 .* Resize .* opset 11 or later"):
        sp.export_onnx(PIPE, "out.onnx", model=model)


def test_names_never_clash_even_with_an_earlier_export():
    first = sp.Pipeline(sp.Resize((50, 41), filter="area", like="opencv"))
    sp.export_onnx(PIPE, "once.onnx", model=weighted())
    sp.export_onnx(first, "twice.onnx", model="once.onnx")
    onnx.checker.check_model("twice.onnx", full_check=True)
    (actual,) = session("twice.onnx").run(None, {"x": PHOTO[None]})
    assert_same_bits(actual, reference(sp.Pipeline(*first.ops, *PIPE.ops), PHOTO) * WEIGHT)


SEVERAL_INPUTS = """(float[N,3,20,20] left, bool negate, uint8[1,H,W] right)
    => (float[N,3,20,20] y, uint8[1,H,W] z) {
    y = If(negate) <
        then_branch = yes () => (float[N,3,20,20] a) { a = Neg(left) },
        else_branch = no () => (float[N,3,20,20] b) { b = Identity(left) }>
    z = Identity(right)
}"""


def test_several_inputs():
    model, other = model_of(SEVERAL_INPUTS), noise(9, 14, 3)
    gray = sp.Pipeline(sp.Convert("gray"), RESIZE, sp.Layout("HW"))
    sp.export_onnx({"left": PIPE, "right": gray}, "out.onnx", model=model)
    onnx.checker.check_model("out.onnx", full_check=True)
    feeds = {"left": PHOTO[None], "negate": np.array(True), "right": other[None]}
    y, z = session("out.onnx").run(None, feeds)
    assert_same_bits(y, -reference(PIPE, PHOTO))
    assert_same_bits(z, reference(gray, other))
    with pytest.raises(sp.PipelineError, match=r"'negate', 'right'.*say which"):
        sp.export_onnx(PIPE, "out.onnx", model=model)
    with pytest.raises(sp.PipelineError, match="no input 'up'; use 'left'"):
        sp.export_onnx({"up": PIPE}, "out.onnx", model=model)


def test_bfloat16_reaches_a_model():
    model = model_of("(bfloat16[1,3,20,20] x) => (float[1,3,20,20] y) { y = Cast<to = 1>(x) }")
    ops = *PIPE.ops, sp.Cast("bfloat16")
    sp.export_onnx(sp.Pipeline(*ops), "out.onnx", model=model)
    (actual,) = session("out.onnx").run(None, {"x": PHOTO[None]})
    assert_same_bits(actual, reference(sp.Pipeline(*ops, sp.Cast("float32")), PHOTO))


@pytest.mark.parametrize(
    ("ops", "shape", "message"),
    [
        (PIPE.ops[:-1], "N,3,20,20", r"gives \(N, 20, 20, 3\) float32; end it with Layout"),
        (PIPE.ops, "N,3,32,32", r"bring it to \(32, 32\)"),
        ((*PIPE.ops, sp.Cast("uint8")), "N,3,20,20", "add Normalize"),
        (PIPE.ops, "8,3,20,20", "batch size of 1"),
    ],
)
def test_a_pipeline_that_does_not_fit_is_refused(ops, shape, message):
    with pytest.raises(sp.PipelineError, match=message):
        sp.export_onnx(sp.Pipeline(*ops), "out.onnx", model=weighted(shape))
    assert not os.listdir()


def test_a_size_that_may_fit_is_checked_when_the_graph_runs():
    pipe, square = sp.Pipeline(RESIZE, IMAGENET, sp.Layout("CHW")), noise(33, 33, 3)
    sp.export_onnx(pipe, "out.onnx", model=weighted())
    running = session("out.onnx")
    assert_same_bits(running.run(None, {"x": square[None]})[0], reference(pipe, square) * WEIGHT)
    with pytest.raises(Exception, match="does not match the model's"):
        running.run(None, {"x": PHOTO[None]})


def test_external_weights_are_taken_in():
    model = saved_with_weights_outside()
    sp.export_onnx(PIPE, "out.onnx", model=model)
    with pytest.raises(sp.InputError, match="not loaded"):
        sp.export_onnx(PIPE, "out.onnx", model=onnx.load(model, load_external_data=False))
    os.remove("trained/m.data")
    with pytest.raises(sp.InputError, match=r"cannot read the weights .*m\.data"):
        sp.export_onnx(PIPE, "out.onnx", model=model)
    assert_weighted("out.onnx")


def test_weights_too_large_for_one_file_go_beside_it(monkeypatch):
    monkeypatch.setattr(files, "_MAX_INLINE_BYTES", 100)
    sp.export_onnx(PIPE, "out.onnx", model=weighted())
    graph, weights = sorted(os.listdir())
    assert os.path.getsize(weights) == WEIGHT.nbytes
    assert_weighted(graph)


@pytest.mark.parametrize("output", ["trained/m.onnx", "trained/m.data", "link.onnx"])
def test_the_model_is_never_overwritten(output, tmp_path):
    model = saved_with_weights_outside()
    os.symlink(model, "link.onnx")
    before = (tmp_path / output).read_bytes()
    with pytest.raises(sp.InputError, match="is the model's file"):
        sp.export_onnx(PIPE, output, model=model)
    assert (tmp_path / output).read_bytes() == before


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def replace_all_but_the_graph(draft, target):
        if target.name == "out.onnx":
            raise OSError(28, "No space left on device")
        os.replace(draft, target)

    (tmp_path / "out.onnx").write_text("old")
    monkeypatch.setattr(files, "_MAX_INLINE_BYTES", 100)
    monkeypatch.setattr(files.Path, "replace", replace_all_but_the_graph)
    with pytest.raises(sp.InputError, match=r"cannot write out\.onnx: No space"):
        sp.export_onnx(PIPE, "out.onnx", model=weighted())
    assert {x.name: x.read_text() for x in tmp_path.iterdir()} == {"out.onnx": "old"}


@pytest.mark.parametrize(
    "content", [b"", b"not a model", weighted().SerializeToString()[:900]], ids=len
)
def test_a_broken_model_is_named(content, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(sp.InputError, match=r"m\.onnx is not an ONNX model"):
        sp.export_onnx(PIPE, "out.onnx", model="m.onnx")


def test_command(capsys):
    PIPE.save("pipe.json")
    onnx.save(weighted(), "m.onnx")
    assert execute(["export", "pipe.json", "--model", "m.onnx", "-o", "out.onnx"]) == 0
    assert_weighted("out.onnx")
    assert capsys.readouterr().out == ""
    assert execute(["export", "yolo", "--source", "bgra", "-o", "out.onnx", "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert said["inputs"][0]["shape"] == [1, "image_height", "image_width", 4]
    assert said["outputs"] == [{"name": "pixels", "dtype": "float32", "shape": [1, 3, 640, 640]}]
    onnx.save(model_of(SEVERAL_INPUTS), "m.onnx")
    assert execute(["export", "pipe.json", "--model=m.onnx", "--input=left", "-o", "out.onnx"]) == 0
    assert [dims(x)[-1:] for x in onnx.load("out.onnx").graph.input] == [[3], [], [None]]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("imagenet", 2, "--output"),
        ("imagenet -o -", 2, "name of the ONNX file"),
        ("imagenet -o a.onnx --source yuv", 2, "source must be"),
        ("imagenet -o a.onnx --input x", 2, "needs --model"),
        ("imagenet -o a.onnx --model m.onnx", 2, "as in --input NAME"),
        ("imagenet -o a.onnx --model m.onnx --input left", 2, "bring it to (20, 20)"),
        ("imagenet -o m.onnx --model m.onnx", 2, "give the output another name"),
        ("imagenet -o a.onnx --model absent.onnx", 1, "cannot read the model absent.onnx"),
        ("imagenet -o absent/a.onnx", 1, "cannot write absent/a.onnx"),
    ],
)
def test_command_failures(arguments, status, message, capsys):
    onnx.save(model_of(SEVERAL_INPUTS), "m.onnx")
    assert execute(["export", *arguments.split()]) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert os.listdir() == ["m.onnx"]
