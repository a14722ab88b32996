"""Small ONNX graphs with known results. Importing this module disables the engines' telemetry."""

import os

import numpy as np
import pytest

import samepix as sp

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

CHW = sp.Pipeline(sp.Cast("float32"), sp.Layout("CHW"))


def graph(text):
    onnx = pytest.importorskip("onnx")
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> model {text}')


def negation(shape="N, 3, H, W", result=None):
    return graph(f"(float[{shape}] x) => (float[{result or shape}] y) {{ y = Neg(x) }}")


def negation_without_neg(result="N, 3, H, W"):
    """Return a negation made of Add and Sub, which every engine supports."""
    return graph(f"(float[N, 3, H, W] x) => (float[{result}] y) {{ d = Add(x, x) y = Sub(x, d) }}")


def scaled(batch):
    return graph(f"""(float[{batch}, 3, 4, 5] x, float[{batch}, 1, 1, 1] gain, float bias)
        => (float[{batch}, 3, 4, 5] y) {{ product = Mul(x, gain) y = Add(product, bias) }}""")


def images(count, height=4, width=5):
    return np.random.default_rng(count).integers(0, 256, (count, height, width, 3), np.uint8)


def planes(pixels):
    return np.moveaxis(pixels, -1, -3).astype(np.float32)
