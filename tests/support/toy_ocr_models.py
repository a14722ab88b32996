"""Tiny networks with PP-OCR's interfaces. Their text is a row of blue, green and red blocks."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytest.importorskip("pyclipper")

from onnx import numpy_helper, parser  # noqa: E402

BLOCK = 24
_HEADER = '<ir_version: 8, opset_import: ["" : {}]> '


def _save(path, text, opset=11, characters=None, **weights):
    model = parser.parse_model(_HEADER.format(opset) + text)
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    if characters:
        model.metadata_props.add(key="character", value=characters)
    onnx.save(model, path)


def write(folder, opset=11, characters="b\ng\nr"):
    # A block has one channel at 1 and two at -1; white, black and gray have no spread.
    spread = np.float32([[2, -1, -1], [-1, 2, -1], [-1, -1, 2]])
    _save(
        folder / "toy_det.onnx",
        """g (float[N,3,H,W] x) => (float[M,1,H,W] y) {
            a = Conv(x, w)  b = Relu(a)  c = Conv(b, v, bias)  y = Sigmoid(c) }""",
        w=spread.reshape(3, 3, 1, 1),
        v=np.full((1, 3, 1, 1), 4, np.float32),
        bias=np.float32([-8]),
    )
    _save(
        folder / "toy_cls.onnx",
        """g (float[N,3,48,192] x) => (float[N,2] y) {
            a = GlobalAveragePool(x)  b = Flatten(a)  c = MatMul(b, w)  y = Softmax(c) }""",
        w=np.zeros((3, 2), np.float32),
    )
    _save(
        folder / "toy_rec.onnx",
        """g (float[N,3,48,W] x) => (float[N,T,5] y) {
            a = AveragePool <kernel_shape = [48, 8], strides = [48, 8]> (x)
            b = Reshape(a, shape)  c = Transpose <perm = [0, 2, 1]> (b)
            d = MatMul(c, w)  e = Add(d, bias)  y = Softmax <axis = 2> (e) }""",
        opset,
        characters,
        shape=np.int64([0, 3, -1]),
        w=np.pad(10 * spread, ((0, 0), (1, 1))),
        bias=np.float32([5, 0, 0, 0, 0]),
    )
    return folder


def page(lines, size=(160, 320)):
    """Return a white BGR page, with each text's top left corner at its ``(x, y)``."""
    pixels = np.full((*size, 3), 255, np.uint8)
    for (x, y), text in lines.items():
        for place, letter in enumerate(text):
            left = x + place * BLOCK
            pixels[y : y + BLOCK // 2, left : left + BLOCK] = 255 * np.eye(3)["bgr".index(letter)]
    return pixels
