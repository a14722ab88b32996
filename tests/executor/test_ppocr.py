"""The PP-OCR models, whole."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import samepix as sp
from samepix.devices import get_device
from tests.support.networks import assert_close_in_float16, expected, ppocr, run

pytestmark = pytest.mark.slow

SIZES = {"det": (64, 96), "cls": (48, 96), "rec": (48, 96)}
PIPE = sp.Pipeline(sp.Normalize(0.5, 0.5), sp.Layout("CHW"))


def page(height, width):
    image = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(image).text((8, 6), "Pixel", "black", ImageFont.load_default(30))
    return np.asarray(image)


@pytest.mark.parametrize("kind", SIZES)
def test_models_agree_with_onnx_runtime(gpu, kind):
    feeds = {"x": PIPE(page(*SIZES[kind])).numpy()}
    (wanted,) = expected(ppocr(kind), feeds)
    assert wanted.max() > 0.5
    np.testing.assert_allclose(run(ppocr(kind), feeds, gpu)[0], wanted, rtol=0, atol=1e-3)
    assert_close_in_float16(run(ppocr(kind), feeds, gpu, "float16")[0], wanted)


@pytest.mark.parametrize("kind", SIZES)
def test_a_new_size_compiles_nothing_and_moves_only_pixels(gpu, kind):
    if gpu == "opengl":
        pytest.skip("it has Vulkan's kernels and transfers")
    model = sp.Model(ppocr(kind), preprocess=PIPE, device=gpu, engine="samepix")
    model(page(*SIZES[kind]))
    device = get_device(gpu)
    kernels = device._compiled.cache_info().currsize
    uploads, downloads = device.uploads, device.downloads
    pages = [page(32 if kind == "det" else 48, 32)] * 2
    (result,) = model(pages).values()
    assert (device._compiled.cache_info().currsize, device.uploads, device.downloads) == (
        kernels,
        uploads + 1,
        downloads,
    )
    (wanted,) = expected(ppocr(kind), {"x": PIPE(pages).numpy()})
    np.testing.assert_allclose(result.numpy(), wanted, rtol=0, atol=1e-3)
    assert device.downloads == downloads + 1
