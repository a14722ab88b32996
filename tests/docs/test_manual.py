"""Run each page's Python and `samepix` commands, in a folder with the files that they name."""

import json
import re
import shlex
import shutil
import sys

import numpy as np
import onnx
import PIL.Image
import PIL.ImageDraw
import pytest
import skimage.data
import yaml

import samepix as sp
from samepix.cli import execute
from samepix.core.limits import LIMITS
from tests.conftest import require_device
from tests.support import mmdeploy_files, paddle_recipes
from tests.support.commands import ROOT, blocks, clip
from tests.support.graphs import graph

pytestmark = pytest.mark.peers

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TRAINING = """
import PIL.Image
from torchvision import transforms as T

resize = T.Resize(256, T.InterpolationMode.BICUBIC)
normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
steps = T.Compose([resize, T.CenterCrop(224), T.ToTensor(), normalize])

def preprocess(path):
    return steps(PIL.Image.open(path))
"""
TINY_CLIP = {
    "embed_dim": 8,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
    "text_cfg": {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1},
}


def network(path, input="x", channels=3, **metadata):
    model = graph(f"""(float[N, {channels}, H, W] {input}) => (float[N, {channels}] logits) {{
        means = GlobalAveragePool({input}) logits = Flatten(means) }}""")
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    (folder / "photos").mkdir()
    for name, pixels in ("cat.jpg", skimage.data.chelsea()), ("dog.jpg", skimage.data.coffee()):
        for place in folder, folder / "photos":
            PIL.Image.fromarray(pixels).save(place / name)
    shutil.copytree(folder / "photos", folder / "pets" / "indoors")
    scan = PIL.Image.new("RGB", (300, 200), "white")
    PIL.ImageDraw.Draw(scan).text((20, 80), "Same pixels", "black", font_size=40)
    for name in "scan.png", "scan.tif":
        scan.save(folder / name)
    clip(str(folder / "clip.mp4"), 3)
    np.save(folder / "tensor.npy", sp.load("imagenet")(folder / "cat.jpg").numpy())
    write(folder / "train.py", TRAINING)
    write(folder / "my-model/open_clip_config.json", json.dumps({"model_cfg": TINY_CLIP}))
    with_bgr = {"image_processor_type": "ViTImageProcessor", "to_bgr": True}
    write(folder / "bgr-model/preprocessor_config.json", json.dumps(with_bgr))
    detector = yaml.safe_dump(paddle_recipes.CASES["det"][0])
    write(folder / "PP-OCRv5_mobile_det/inference.yml", detector)
    steps = mmdeploy_files.LOAD, mmdeploy_files.NORMALIZE, {"type": "DefaultFormatBundle"}
    write(folder / "work_dir/pipeline.json", mmdeploy_files.pipeline_json(*steps))
    for name in "resnet.onnx", "work_dir/end2end.onnx":
        network(folder / name)
    network(folder / "clip.onnx", "pixel_values")
    network(folder / "yolo11n.onnx", task="detect", imgsz="[64, 64]")
    network(folder / "bands.onnx", channels=5, task="detect", imgsz="[64, 64]")
    return folder


@pytest.fixture(autouse=True)
def working_folder(files, tmp_path, monkeypatch, threads):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(LIMITS, "pixels", LIMITS.pixels)


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=page_name)
def test_python(page, capsys):
    names = {}
    for code in blocks(page, "python"):
        if 'device="vulkan")' in code:
            require_device("vulkan")
        if "import ray" not in code:  # test_ray.py runs that, where it is kept off the network
            exec(compile(code, page, "exec"), names)
    if page.name == "mismatch.md":
        (shown,) = blocks(page, "text")
        assert shown in capsys.readouterr().out


@pytest.mark.parametrize(
    "line",
    [
        line
        for page in PAGES
        for code in blocks(page, "sh")
        for line in code.splitlines()
        if line.startswith("samepix ") and not line.startswith("samepix bench")
    ],
)
def test_command(line):
    _, *arguments = shlex.split(line, comments=True)
    if "vulkan" in arguments:
        require_device("vulkan")
    assert execute(arguments) == 0


def test_the_quoted_error_for_a_pipeline_that_does_not_fit():
    model = graph("(float[N, 3, 299, 299] x) => (float[N, 3, 299, 299] y) { y = Identity(x) }")
    channels_last = sp.Pipeline(*sp.load("imagenet").ops[:-1])
    with pytest.raises(sp.PipelineError) as caught:
        sp.Model(model, preprocess=channels_last)
    (shown,) = blocks(ROOT / "docs" / "models.md", "text")
    assert " ".join(shown.split()) == str(caught.value)


def linked_files(page):
    return {ROOT / path for path in re.findall(r"\]\(([\w./]+)[#)]", page.read_text("utf-8"))}


def test_the_readme_links_to_every_page():
    api = ROOT / "docs" / "api.md"  # has content only in the built site
    assert set(PAGES[1:]) - linked_files(ROOT / "README.md") == {api}


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_outside_the_site_lead_to_files(name):
    """`mkdocs build` checks only the links under docs/."""
    assert [path for path in linked_files(ROOT / name) if not path.exists()] == []
