import cv2
import numpy as np
import onnx
import PIL.Image
import pytest
import yaml

import samepix as sp
from tests.support.pictures import ENCODINGS, assert_gives, pictures
from tests.support.recipes import letterbox

METADATA = {
    "description": "Ultralytics YOLO11n model trained on coco.yaml",
    "author": "Ultralytics",
    "stride": 32,
    "task": "detect",
    "head": "Detect",
    "batch": 1,
    "imgsz": [96, 128],
    "names": {0: "person"},
    "args": {"batch": 1, "dynamic": False, "opset": None},
    "channels": 3,
}


@pytest.fixture
def export(tmp_path):
    """Write a model with this metadata changed. None leaves a key out."""

    def export(element=onnx.TensorProto.FLOAT, **changes):
        ports = [[onnx.helper.make_tensor_value_info(name, element, None)] for name in "xy"]
        nodes = [onnx.helper.make_node("Identity", ["x"], ["y"])]
        model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "yolo", *ports))
        values = (METADATA | changes).items()
        onnx.helper.set_model_props(model, {k: str(v) for k, v in values if v is not None})
        onnx.save(model, tmp_path / "yolo.onnx")
        return tmp_path / "yolo.onnx"

    return export


def as_input(bgr):
    return np.atleast_3d(bgr)[..., ::-1].transpose(2, 0, 1).astype(np.float32) / 255


def letterboxed(bgr):
    return letterbox(bgr, (96, 128))


def stretched(bgr):
    return cv2.resize(bgr, (128, 96))


def pillow(bgr, size):
    return np.asarray(PIL.Image.fromarray(bgr).resize(size[::-1], PIL.Image.BILINEAR))


def center_cropped(bgr):
    size = [int(64 * side / min(bgr.shape[:2])) for side in bgr.shape[:2]]
    top, left = (round((side - 64) / 2) for side in size)
    return pillow(bgr, size)[top : top + 64, left : left + 64]


@pytest.mark.parametrize(
    ("changes", "recipe"),
    [
        *[({"task": task}, letterboxed) for task in ("detect", "segment", "pose", "obb")],
        ({"args": {"dynamic": True}, "stride": 16}, lambda bgr: letterbox(bgr, (96, 128), 16)),
        ({"channels": 1}, lambda bgr: letterboxed(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY))),
        ({"head": "RTDETRDecoder"}, stretched),
        ({"head": None, "description": "Ultralytics rt-detr-l model trained on x"}, stretched),
        ({"head": None, "description": "Ultralytics best model trained on rtdetr"}, letterboxed),
        ({"task": "depth"}, stretched),
        ({"task": "classify", "imgsz": [64, 64]}, center_cropped),
        ({"task": "classify"}, lambda bgr: pillow(bgr, (96, 128))),
    ],
)
def test_same_bytes(export, changes, recipe):
    pipe = sp.load(export(**changes))
    for bgr in pictures():
        assert_gives(pipe, bgr, as_input(recipe(bgr)))


def test_the_usual_export_is_the_preset(export):
    assert sp.load(export(imgsz=[640, 640])).ops[1:] == sp.load("yolo").ops
    on_pillow = sp.load(export(imgsz=[640, 640]), like="pillow")
    assert on_pillow.ops[1:] == sp.load("yolo", like="pillow").ops


def test_a_half_precision_model_gets_halves(export):
    bgr = pictures()[0]
    expected = as_input(letterboxed(bgr)).astype(np.float16)
    assert_gives(sp.load(export(onnx.TensorProto.FLOAT16)), bgr, expected)


def test_explain_lists_what_an_old_export_leaves_out(export):
    text = sp.load(export(channels=None, args=None, head=None)).explain()
    for assumed in ("channels = 3", "args.dynamic = False", "not RT-DETR"):
        assert assumed in text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_folder_with_metadata_yaml(export, tmp_path, encoding):
    (tmp_path / "metadata.yaml").write_bytes(ENCODINGS[encoding](yaml.safe_dump(METADATA)))
    assert sp.load(tmp_path) == sp.load(export())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "caption"}, "task 'caption' is not understood.*custom="),
        ({"task": None}, "'task' is missing"),
        ({"imgsz": None}, "does not describe its preprocessing"),
        ({"imgsz": [640]}, "imgsz must be an integer or"),
        ({"imgsz": "max(1, 2)"}, "'imgsz' is not a plain value"),
        ({"channels": 10}, "channels is 10"),
    ],
)
def test_refusals(export, changes, message):
    with pytest.raises(sp.PipelineError, match=rf"yolo\.onnx: .*{message}"):
        sp.load(export(**changes))


def test_custom_handles_a_task(export):
    custom = {"detect": lambda metadata: [sp.Letterbox(metadata["imgsz"])]}
    assert sp.load(export(channels=10), custom=custom).ops == (sp.Letterbox((96, 128)),)


def test_a_truncated_file(export):
    path = export()
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(sp.PipelineError, match=r"yolo\.onnx: not an ONNX model"):
        sp.load(path)
