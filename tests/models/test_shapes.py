"""Mean and scale through an identity model, against OpenVINO's own PrePostProcessor: on each
engine and input type, for whole inputs, one region, a list of regions, and several inputs."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import samepix as sp
from tests.support.graphs import graph

pytestmark = pytest.mark.peers

ov = pytest.importorskip("openvino")  # graphs has disabled its telemetry
torch = pytest.importorskip("torch")

MEAN, SCALE = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
STEPS = {"mean": (MEAN, None), "scale": (None, SCALE), "both": (MEAN, SCALE)}
TYPES = ["uint8", "int32", "float16", "float32"]
SHAPE = "N, H, W, 3"
ONE = f"(float[{SHAPE}] x) => (float[{SHAPE}] y) {{ y = Identity(x) }}"
SEVERAL = f"""(float[{SHAPE}] x, float[N, h, w, 3] other, int64[N, 2] tags)
    => (float[{SHAPE}] y, float[N, h, w, 3] z, int64[N, 2] kept)
    {{ y = Identity(x) z = Identity(other) kept = Identity(tags) }}"""
BOXES = np.array([[0, 0, 5, 4], [3, 2, 16, 12], [11, 8, 16, 12]])


class One(torch.nn.Module):
    def forward(self, x):
        return {"y": x}


class Several(torch.nn.Module):
    def forward(self, x, other, tags):
        return {"y": x, "z": other, "kept": tags}


def identity(engine, pipe, several=False):
    if engine == "torch":
        source = Several() if several else One()
    else:
        source = graph(SEVERAL if several else ONE)
    preprocess = {"x": pipe, "other": pipe} if several else pipe
    return sp.Model(source, preprocess=preprocess, engine=engine)


def normalizing(steps):
    mean, scale = STEPS[steps]
    return sp.Pipeline(sp.Normalize(mean or 0, scale or 1, divisor=1))


def photo(dtype, seed):
    return np.random.default_rng(seed).uniform(0, 255.99, (12, 16, 3)).astype(dtype)


def with_preprocessor(steps, dtype, computing_in):
    mean, scale = STEPS[steps]
    pixels = ov.opset13.parameter([1, -1, -1, 3], np.float32)
    processor = ov.preprocess.PrePostProcessor(ov.Model([pixels], [pixels]))
    processor.input().tensor().set_element_type(ov.Type(np.dtype(dtype))).set_layout(
        ov.Layout("NHWC")
    )
    added = processor.input().preprocess().convert_element_type(computing_in)
    if mean:
        added.mean(list(mean))
    if scale:
        added.scale(list(scale))
    return processor.build()


@cache
def oracle(steps, dtype):
    model = with_preprocessor(steps, dtype, ov.Type.f32)
    compiled = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda pixels: compiled(np.ascontiguousarray(pixels[None]))[0][0]


def crops(pixels, boxes):
    return [pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("engine", ["onnxruntime", "openvino", "torch"])
def test_every_shape_of_inference_agrees_with_openvino(engine, steps, dtype):
    def agrees(batch, images):
        for tensor, pixels in zip(batch, images, strict=True):
            expected = oracle(steps, dtype)(pixels)
            assert_allclose(tensor.numpy(), expected, rtol=0, atol=1e-5, strict=True)

    first, second = photo(dtype, 1), photo(dtype, 2)
    model = identity(engine, normalizing(steps))
    agrees(model([first, second])["y"], [first, second])
    agrees(model(first, regions=BOXES[1:2])["y"], crops(first, BOXES[1:2]))
    agrees(model(first, regions=BOXES)["y"], crops(first, BOXES))

    tags = [np.array([row, -(1 << 30)]) for row in range(3)]
    outputs = identity(engine, normalizing(steps), several=True)(
        {"x": first, "other": second, "tags": tags}, {"x": BOXES, "other": BOXES[::-1]}
    )
    agrees(outputs["y"], crops(first, BOXES))
    agrees(outputs["z"], crops(second, BOXES[::-1]))
    assert_array_equal(outputs["kept"].numpy(), np.stack(tags), strict=True)


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino", "torch"])
def test_no_regions_give_empty_outputs(engine):
    resize = sp.Resize((4, 6), filter="bilinear", like="opencv")
    model = identity(engine, sp.Pipeline(resize, sp.Cast("float32")))
    batch = model(photo("uint8", 1), regions=BOXES[:0])["y"]
    assert (len(batch), batch.numpy().shape, batch.dtype) == (0, (0, 4, 6, 3), np.float32)


def float16_difference(steps):
    """Return the largest difference from OpenVINO's float16 result, over every byte value."""
    pixels = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 16, 16, 3)
    model = with_preprocessor(steps, "uint8", ov.Type.f16)
    model.reshape([*pixels.shape])
    # Its reference kernels round each step to float16, on any processor.
    result = ov.Tensor(ov.Type.f32, pixels.shape)
    assert model.evaluate([result], [ov.Tensor(pixels)])
    return float(np.abs(result.data - normalizing(steps)(pixels).numpy()).max())


@pytest.mark.parametrize(("steps", "stated"), [("mean", 0.075), ("scale", 0.003), ("both", 0.0028)])
def test_the_manual_states_what_float16_would_cost(steps, stated):
    assert float16_difference(steps) == pytest.approx(stated, rel=0.05)
