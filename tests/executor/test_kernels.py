"""Tile edges, fusion, half precision and the drivers' limits, against ONNX Runtime."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import samepix as sp
from samepix.devices import get_device
from tests.support.graphs import graph
from tests.support.networks import expected, gaussian, run, with_weights


def network(body, inputs="float[] x", outputs="float[] y", **weights):
    return with_weights(graph(f"({inputs}) => ({outputs}) {{ {body} }}"), **weights)


def assert_agrees(model, device, **feeds):
    for actual, wanted in zip(run(model, feeds, device), expected(model, feeds), strict=True):
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (31, 7, 127), (32, 8, 128), (33, 9, 129), (70, 50, 3)]
)
def test_products_are_right_at_tile_edges(gpu, sizes):
    rows, depth, columns = sizes
    model = network("y = MatMul(x, w)", w=gaussian(3, depth, columns))
    assert_agrees(model, gpu, x=gaussian(2, 1, rows, depth))


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("Conv<pads=[1,0,2,1], strides=[2,1]>", (35, 6, 3, 2)),
        ("Conv<group=2, dilations=[2,3]>", (10, 3, 3, 3)),
        ("Conv<group=6, pads=[2,2,2,2], strides=[1,2]>", (12, 1, 5, 5)),
        ('Conv<auto_pad="SAME_UPPER">', (8, 6, 2, 2)),
        ("ConvTranspose<strides=[2,3], pads=[1,0,0,1], output_padding=[1,0]>", (6, 33, 3, 2)),
        ("ConvTranspose<group=3, strides=[2,2], dilations=[2,1]>", (6, 5, 2, 2)),
        ("ConvTranspose<strides=[2,2]>", (6, 1, 2, 2)),
        ("ConvTranspose<group=2, strides=[3,2]>", (6, 11, 3, 2)),
        ('ConvTranspose<strides=[3,4], auto_pad="SAME_UPPER">', (6, 2, 2, 3)),
        ("Conv<group=3, pads=[3,0,1,1], strides=[2,1], dilations=[2,1]>", (3, 2, 3, 2)),
    ],
)
def test_convolutions(gpu, node, weights):
    assert_agrees(network(f"y = {node}(x, w)", w=gaussian(*weights)), gpu, x=gaussian(2, 6, 11, 13))


@pytest.mark.parametrize("rows", [15, 24, 47, 65, 128])
def test_tiles_of_every_height_with_channels_that_fill_no_slab(gpu, rows):
    model = network("y = Conv<pads=[1,0,2,1], strides=[1,2]>(x, w)", w=gaussian(rows, 11, 3, 2))
    assert_agrees(model, gpu, x=gaussian(2, 11, 9, 17))


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("padding", ['auto_pad="VALID"', "pads=[1,0,2,1]"])
def test_pools_that_round_up(gpu, kind, padding):
    model = network(f"y = {kind}<kernel_shape=[3,2], strides=[2,2], ceil_mode=1, {padding}>(x)")
    assert_agrees(model, gpu, x=gaussian(2, 3, 16, 7))


def test_powers_of_special_values_follow_c(gpu):
    sizes = np.array([0, 0.5, 1, 2, 3, 2.5, 2**31, np.inf], np.float32)
    values = np.concatenate([sizes, -sizes, [np.nan]], dtype=np.float32)
    feeds = {"x": values[:, None], "e": values}
    with np.errstate(all="ignore"):
        wanted = np.power(values[:, None].astype(float), values).astype(np.float32)
    (actual,) = run(network("y = Pow(x, e)", "float[] x, float[] e"), feeds, gpu)
    assert_allclose(actual, wanted, rtol=1e-5)


@pytest.mark.parametrize("length", [1, 15, 16, 33, 257, 5000])
def test_the_first_of_equal_peaks_wins_however_many_threads_look(gpu, length):
    x = gaussian(3, 5, length).round()
    model = network("y = ArgMax<axis=2>(x) z = ReduceMax(x)", outputs="int64[] y, float[] z")
    assert_agrees(model, gpu, x=x)


def test_formulas_with_two_cores_and_many_tensors_are_cut_where_needed(gpu):
    names = [f"b{index}" for index in range(9)]
    sums = " ".join(f"s{i + 1} = Add(s{i}, {name})" for i, name in enumerate(names))
    model = network(
        f"p = MatMul(x, x) q = Gemm<transA=1>(x, x) s0 = Mul(p, q) {sums} y = Sub(s9, p)",
        **{name: gaussian(5) + index for index, name in enumerate(names)},
    )
    assert_agrees(model, gpu, x=gaussian(5, 5))


def test_nan_and_infinity_pass_through_activations(gpu):
    x = np.array([np.nan, np.inf, -np.inf, 200, -200], np.float32)
    outputs = "float[] a, float[] b, float[] c, float[] d"
    model = network("a = Relu(x) b = Tanh(x) c = Sigmoid(x) d = Erf(x)", outputs=outputs)
    relu, tanh, sigmoid, erf = run(model, {"x": x}, gpu)
    assert_array_equal(relu, [np.nan, np.inf, 0, 200, 0])
    assert_allclose([tanh, erf, 2 * sigmoid - 1], [[np.nan, 1, -1, 1, -1]] * 3, atol=1e-6)


def integers(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize(
    ("rule", "rounding", "length", "result"),
    [
        ("asymmetric", "floor", 14, 16),
        ("asymmetric", "round_prefer_ceil", 26, 28),
        ("half_pixel", "floor", 11, 25),
        ("half_pixel", "round_prefer_floor", 14, 19),
        ("half_pixel", "round_prefer_floor", 20, 46),
        ("tf_half_pixel_for_nn", "round_prefer_ceil", 4, 8),
    ],
)
def test_nearest_picks_the_same_pixel_on_a_boundary(gpu, rule, rounding, length, result):
    modes = f'coordinate_transformation_mode="{rule}", nearest_mode="{rounding}"'
    none, sizes = np.zeros(0, np.float32), integers(2, result)
    model = network(f"y = Resize<{modes}>(x, none, none, sizes)", none=none, sizes=sizes)
    model.opset_import[0].version = 11
    assert_agrees(model, gpu, x=gaussian(2, length))


def test_an_old_softmax_of_a_constant_keeps_its_meaning(gpu):
    model = network("a = Softmax<axis=1>(w) y = Add(x, a)", w=gaussian(2, 3, 4))
    model.opset_import[0].version = 11
    assert_agrees(model, gpu, x=gaussian(4))


@pytest.mark.parametrize(
    "node",
    [
        *("Add(x)", 'Add(x, "")', "Identity()", "Gather(x, x)", "ConstantOfShape(vast)"),
        "MaxPool<kernel_shape=[2], auto_pad=1>(x)",
        "MaxPool<kernel_shape=[2], strides=[1.5]>(x)",
    ],
)
def test_a_malformed_node_is_named(gpu, node):
    model = network(f"a = {node} y = Add(a, x)", vast=integers(1 << 58))
    with pytest.raises(sp.SamepixError, match="node 'a'"):
        run(model, {"x": gaussian(1, 1, 4)}, gpu)


HALF_WEIGHTS = {
    "w": gaussian(4, 4, 3, 3) / 6,
    "m": gaussian(9, 9) / 3,
    "v": gaussian(9),
    "c": np.abs(gaussian(4)) + 0.5,
    "three": np.array(3, np.float32),
    "low": np.array(-1, np.float32),
    "scales": np.array([1, 1, 1.5, 2], np.float32),
    "pads": integers(0, 0, 1, 2, 0, 0, 2, 1),
    "zero": integers(0),
    "one": integers(1),
    "picks": integers(1, -1, 0),
    "flat": integers(-1, 9),
    "larger": integers(2, 1, 1, 1, 1),
    "mask": gaussian(9) > 0,
}
ALONE = [
    *(f"{kind}(a, v)" for kind in ("Add", "Sub", "Mul", "Div", "LayerNormalization")),
    *(f"{kind}(a)" for kind in ("Erf", "Exp", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu")),
    *(f"{kind}(a)" for kind in ("Sigmoid", "Softmax", "Sqrt", "Tanh", "Gelu", "Cast<to=1>")),
    *(f"{kind}(a)" for kind in ("GlobalAveragePool", "Flatten", "Transpose", "Squeeze")),
    *(f"{kind}<kernel_shape=[3,2]>(a)" for kind in ("AveragePool", "MaxPool")),
    *(f"{kind}(a, one)" for kind in ("ReduceMean", "ReduceMax", "Unsqueeze")),
    *("Conv(a, w, c)", "ConvTranspose(a, w, c)", "MatMul(a, m)", "Gemm(rows, m, v)"),
    *("BatchNormalization(a, c, c, c, c)", "Clip(a, low)", "Pow(a, three)", "Pad(a, pads)"),
    *('Resize<mode="linear">(a, "", scales)', "Slice(a, zero, one)", "Gather(a, picks)"),
    *("Reshape(a, flat)", "Expand(a, larger)", "Where(mask, a, v)", "Split<num_outputs=1>(a)"),
]


@pytest.mark.slow
@pytest.mark.parametrize("node", ALONE)
def test_each_operator_in_float16(gpu, node):
    """A graph's own input and output stay float32, so copies give the operator float16."""
    body = f"a = Concat<axis=0>(x) rows = Reshape(a, flat) b = {node} y = Concat<axis=0>(b)"
    model, feeds = network(body, **HALF_WEIGHTS), {"x": gaussian(2, 4, 7, 9)}
    model.opset_import[0].version = 20
    (actual,), (wanted,) = run(model, feeds, gpu, "float16"), expected(model, feeds)
    assert_allclose(actual, wanted, rtol=0.01, atol=0.01, strict=True)
    assert_array_equal(actual, actual.astype(np.float16))


def test_what_does_not_fit_float16_stays_float32(gpu):
    model = network(
        """a = Conv(x, w) b = BatchNormalization(a, one, one, one, variance)
        c = Pow(b, two) d = GlobalAveragePool(c) y = MatMul(d, large)""",
        w=gaussian(1, 2, 1, 1) * 1e6,
        one=np.ones(1, np.float32),
        two=np.array(2, np.float32),
        variance=np.array([9.8e7], np.float32),
        large=np.full((1, 3), 1e5, np.float32),
    )
    feeds = {"x": gaussian(1, 2, 40, 40) * 10}
    assert_allclose(run(model, feeds, gpu, "float16")[0], expected(model, feeds)[0], rtol=0.01)


def test_the_mean_of_a_white_image_in_float16(gpu):
    white = {"x": np.full((1, 1, 224, 224), 255, np.float32)}
    (mean,) = run(network("a = Relu(x) y = GlobalAveragePool(a)"), white, gpu, "float16")
    assert mean.item() == 255


def test_sums_longer_than_mesas_loops(gpu):
    x = (np.arange(70_000, dtype=np.float32) % 7)[None]
    model = network(
        "y = Gemm<transB=1>(x, x) z = ReduceMean(x) i = ArgMax<axis=1, select_last_index=1>(x)",
        outputs="float[] y, float[] z, int64[] i",
    )
    assert [out.item() for out in run(model, {"x": x}, gpu)] == [(x * x).sum(), 3, 69_999]


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_tensors_that_span_several_bindings(gpu, precision, monkeypatch):
    device = get_device(gpu)
    if device.max_binding_bytes is None:
        pytest.skip("this device has pointers")
    model = network("a = Conv<pads=[1,1,1,1]>(x, w) y = Transpose(a)", w=gaussian(4, 4, 3, 3))
    feeds = {"x": gaussian(1, 4, 25, 27)}
    (whole,) = run(model, feeds, gpu, precision)
    monkeypatch.setattr(device, "max_binding_bytes", 4096)
    monkeypatch.setattr(device, "max_bindings", min(device.max_bindings, 16))
    assert_array_equal(run(model, feeds, gpu, precision)[0], whole)
    with pytest.raises(sp.DeviceError, match="Conv node 'a' needs more memory at once"):
        run(model, {"x": gaussian(1, 4, 200, 200)}, gpu, precision)


def test_an_activation_past_128_mib(gpu):
    if get_device(gpu).max_binding_bytes is None:
        pytest.skip("this device has pointers")
    side = 5900  # 133 MiB, and more elements than 256 threads can sum within Mesa's loop limit
    model = network(
        "a = Add(x, column) y = ReduceMax(a) z = Slice(a, last, end)",
        outputs="float[] y, float[] z",
        column=np.arange(side, dtype=np.float32)[:, None],
        last=integers(-2),
        end=integers(side),
    )
    x = gaussian(side)
    peak, rows = run(model, {"x": x}, gpu)
    assert_array_equal(rows, [x + (side - 2), x + (side - 1)])
    assert peak.item() == rows.max()


def test_a_loop_that_the_driver_would_cut_short_is_refused(gpu, monkeypatch):
    monkeypatch.setattr(get_device(gpu), "loop_limit", 100)
    with pytest.raises(sp.DeviceError, match="MatMul node 'y' needs longer loops"):
        run(network("y = MatMul(x, x)"), {"x": gaussian(1000)}, gpu)
