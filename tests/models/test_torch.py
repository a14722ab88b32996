"""`Model` on torch modules, on the CPU."""

from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from tests.support.graphs import CHW, images, planes

pytestmark = pytest.mark.peers

torch = pytest.importorskip("torch")
nn = torch.nn


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def small_net():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(24, 2))


def by_hand(net, pixels):
    with torch.no_grad():
        return net.eval()(torch.from_numpy(np.ascontiguousarray(planes(pixels)))).numpy()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
def test_the_module_reads_the_pipelines_buffer(dtype):
    seen = []
    module = Function(lambda x: (seen.append((x.data_ptr(), x.dtype)), x)[1])
    outputs = sp.Model(module, preprocess=sp.Pipeline(sp.Cast(dtype)))(images(4))
    given, result = torch.from_dlpack(outputs.inputs["x"]), torch.from_dlpack(outputs["output"])
    assert seen[-1] == (given.data_ptr(), getattr(torch, dtype))
    assert result.dtype == given.dtype
    assert_array_equal(result.float(), images(4))


def test_a_training_module_runs_as_in_eval_and_is_left_alone():
    net = small_net()
    net[3].eval()
    logits = sp.Model(net, preprocess=CHW)(images(4))["output"]
    assert [layer.training for layer in net] == [True, True, True, False, True, True]
    assert net[1].num_batches_tracked == 0
    assert_array_equal(logits.numpy(), by_hand(net, images(4)), strict=True)


def test_inner_values_are_taken_before_a_layer_changes_them():
    net = small_net()
    outputs = sp.Model(net, preprocess=CHW, outputs=["1", "output"])(images(4))
    assert list(outputs) == ["1", "output"]
    assert outputs["1"].numpy().min() < 0
    assert_array_equal(outputs["1"].numpy(), by_hand(net[:2], images(4)))
    assert not net[1]._forward_hooks
    with pytest.raises(sp.DeviceError, match="no value 'outptu'; try 'output'"):
        sp.Model(net, preprocess=CHW, outputs=["outptu"])(images(1))


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: (x, -x), ["output.0", "output.1"]),
        (lambda x: {"same": x, "loss": None, "more": [-x]}, ["same", "more.0"]),
        (lambda x: namedtuple("Pair", "same negated")(x, -x), ["same", "negated"]),
    ],
)
def test_outputs_are_named_by_their_place(function, names):
    outputs = sp.Model(Function(function), preprocess=CHW)(images(2))
    assert list(outputs) == names
    assert_array_equal(outputs[names[1]].numpy(), -planes(images(2)), strict=True)


def test_a_detectors_list_of_dicts_gives_each_image_its_own():
    def detect(batch):
        return [{"found": (image > 200).nonzero(), "any": (image > 200).any()} for image in batch]

    outputs = sp.Model(Function(detect), preprocess=CHW)(images(3))
    for tensor, image in zip(outputs["found"], planes(images(3)), strict=True):
        assert_array_equal(tensor.numpy(), np.argwhere(image > 200), strict=True)
    assert_array_equal(outputs["any"].numpy(), np.ones(3, bool), strict=True)


class Keywords(nn.Module):
    def forward(self, pixels=None, shift=None, *, gain=1, **ignored):
        return pixels * gain + (0 if shift is None else shift[:, None, None, None])


@pytest.mark.parametrize("wrap", [torch.tensor, np.array])
def test_optional_inputs_and_options(wrap):
    model = sp.Model(Keywords(), preprocess=CHW, options={"gain": 2})
    assert_array_equal(model(images(4))["output"].numpy(), 2 * planes(images(4)))
    shifted = model({"pixels": images(4), "shift": wrap([0, 1, 2, 3])})["output"]
    assert_array_equal(shifted[3].numpy(), 2 * planes(images(4))[3] + 3)
    with pytest.raises(sp.InputError, match="takes no 'gain'"):
        sp.Model(small_net(), options={"gain": 2})


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("source_type", ["script", "export"])
def test_scripted_and_exported_modules(source_type):
    net = small_net().eval()
    if source_type == "script":
        module = torch.jit.script(net)
    else:
        module = torch.export.export(net, (torch.zeros(1, 3, 4, 5),)).module()
    logits = sp.Model(module, preprocess=CHW)(images(3))["output"].numpy()
    np.testing.assert_allclose(logits, by_hand(net, images(3)), rtol=1e-5)


def test_a_modules_own_buffer_is_not_handed_out():
    module = Function(lambda x: module.kept.copy_(x[:1]))
    module.register_buffer("kept", torch.zeros(1, 3, 4, 5))
    model = sp.Model(module, preprocess=CHW)
    first = model(images(2))["output"]
    model(255 - images(2))
    assert_array_equal(first.numpy()[:, 0], planes(images(2)))


@pytest.mark.parametrize(("precision", "expected"), [("float32", 257), ("bfloat16", 256)])
def test_precision_holds_inside_the_callers_autocast(precision, expected):
    model = sp.Model(Function(lambda x: x @ torch.ones(1, 1)), precision=precision)
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "float32"):
        result = model(np.float32([[257]]))["output"]
    assert_array_equal(result.numpy(), np.float32([[expected]]), strict=True)


@pytest.mark.parametrize(
    ("ops", "fix"),
    [
        ((sp.Convert("rgb"), sp.Normalize()), r"\(N, \?, \?, 3\) float32; .*Layout\('CHW'\)"),
        ((sp.Convert("rgb"), sp.CenterCrop((4, 5)), sp.Layout("CHW")), r"uint8; add Normalize"),
        ((sp.Convert("gray"), *CHW.ops), r"is \(N, 3, H, W\) float32, .*Convert\('rgb'\)"),
        ((sp.CenterCrop(8), *CHW.ops), r"gives \(N, 3, 8, 8\) float32, .*1x144 and 24x2.*Resize"),
    ],
)
def test_a_pipeline_that_cannot_fit_is_refused_at_once(ops, fix):
    with pytest.raises(sp.PipelineError, match=fix):
        sp.Model(small_net(), preprocess=sp.Pipeline(*ops))


def test_a_module_may_reorder_its_own_input():
    net = nn.Sequential(Function(lambda x: x.permute(0, 3, 1, 2).contiguous()), small_net())
    pipe = sp.Pipeline(sp.Convert("rgb", source="rgb"), sp.CenterCrop((4, 5)), sp.Cast("float32"))
    logits = sp.Model(net, preprocess=pipe)(images(2))["output"]
    assert_array_equal(logits.numpy(), by_hand(net[1], images(2)))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: 1 / 0, "failed to run the model: ZeroDivisionError"),
        (lambda x: "cat", "returned no tensor, but 'cat'"),
        (lambda x: x * 1j, "'output' is a .*complex64"),
    ],
)
def test_a_modules_errors_are_named(function, cause):
    with pytest.raises(sp.DeviceError, match=cause):
        sp.Model(Function(function), preprocess=CHW)(images(1))


def test_threads_keep_their_inner_values_apart():
    net = small_net()
    model = sp.Model(net, preprocess=CHW, outputs=["0"])
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda count: model(images(count))["0"], range(1, 20))
    for count, batch in enumerate(results, 1):
        assert_array_equal(batch.numpy(), by_hand(net[:1], images(count)))


def test_a_layer_that_was_added_after_eval_runs_as_in_eval():
    net = small_net().eval()
    net[3] = nn.Dropout()
    logits = sp.Model(net, preprocess=CHW)(images(4))["output"]
    assert (net.training, net[3].training) == (False, True)
    assert_array_equal(logits.numpy(), by_hand(net, images(4)), strict=True)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("axes", [(2, 3), (1, 2, 3)])
def test_a_module_may_squeeze_a_batch_of_one_away(count, axes):
    model = sp.Model(Function(lambda x: x.amax(axes).squeeze()), preprocess=CHW)
    expected = planes(images(count)).max(axes)
    assert_array_equal(model(images(count))["output"].numpy(), expected, strict=True)


def watched(function, **settings):
    """Return a model, and a list that records the number of rows in each of its runs."""
    counts = []
    module = Function(lambda x: (counts.append(len(x)), function(x))[1])
    return sp.Model(module, **{"preprocess": CHW} | settings), counts


def rows_of(batch):
    return [row.numpy().tolist() for row in batch]


@pytest.mark.parametrize("pipe", [CHW, sp.Pipeline(sp.CenterCrop((4, 5)), *CHW.ops)])
@pytest.mark.parametrize("count", [1, 2, 3, 6])
def test_no_run_is_larger_than_the_call(pipe, count):
    model, counts = watched(lambda x: -x, preprocess=pipe)
    assert_array_equal(model(images(count))["output"].numpy(), -planes(images(count)), strict=True)
    assert max(counts) == count
    assert sum(counts) <= count + (3 if count > 1 else 1)
    counts.clear()
    model(images(count))
    assert counts == [count]


def levels(*values):
    return np.stack([np.full((4, 5, 3), value, np.uint8) for value in values])


WITHOUT_A_BATCH_AXIS = {
    "two channels": lambda x: x.amax((0, 2, 3))[:2],
    "three channels": lambda x: x.amax((0, 2, 3)),
    "the batch second": lambda x: x.amax((2, 3)).T,
    "the batch second, of two": lambda x: x.amax((2, 3)).T[:2],
    "one box an image, and none for a blank": lambda x: x.flatten(1)[:, :1][x[:, 0, 0, 0] > 0],
    "one box an image, in a dict": lambda x: [{"output": image[:1, 0]} for image in x],
}


@pytest.mark.parametrize("calls", [(1, 2, 3), (2, 2, 1, 3), (3, 2, 1), (4, 1)])
@pytest.mark.parametrize("name", WITHOUT_A_BATCH_AXIS)
def test_a_first_axis_that_equals_the_row_count_by_chance_is_not_cut(name, calls):
    function = WITHOUT_A_BATCH_AXIS[name]
    model, counts = watched(function)
    for count in calls:
        pixels = images(count) | 1
        alone = [function(torch.from_numpy(planes(image)[None])) for image in pixels]
        expected = [(row[0]["output"] if isinstance(row, list) else row).tolist() for row in alone]
        counts.clear()
        assert rows_of(model(pixels)["output"]) == expected
        assert max(counts) <= count


@pytest.mark.parametrize("values", [(9, 4), (9, 4, 7)])
def test_one_value_for_each_image_in_another_order_is_not_cut(values):
    model, _ = watched(lambda x: x.unique())
    assert rows_of(model(levels(*values))["output"]) == [[value] for value in values]


@pytest.mark.parametrize("count", [2, 3])
def test_a_squeezed_batch_in_second_place_is_not_cut(count):
    model, _ = watched(lambda x: x.amin((2, 3)).T[:count].squeeze())
    expected = planes(images(count)).min((2, 3))[:, :count]
    assert_array_equal(model(images(count))["output"].numpy(), expected, strict=True)


def test_a_module_that_squeezes_still_gets_batches():
    model, counts = watched(lambda x: x.amax((2, 3)).squeeze())
    model(images(1))
    model(images(4))
    assert counts[-1] == 4


def test_a_module_that_takes_one_row_gets_one():
    def single(x):
        (image,) = x
        return image[None]

    model, _ = watched(single)
    assert_array_equal(model(images(3))["output"].numpy(), planes(images(3)), strict=True)


@pytest.mark.parametrize("inference_mode", [False, True])
def test_a_module_that_writes_to_its_input_gets_a_copy(inference_mode):
    model = sp.Model(Function(lambda x: x.add_(1).amax((0, 2, 3))[:2]), preprocess=CHW)
    with torch.inference_mode(inference_mode):
        outputs = model(images(3))
    assert_array_equal(outputs["output"].numpy(), planes(images(3)).max((2, 3))[:, :2] + 1)
    assert_array_equal(outputs.inputs["x"].numpy(), planes(images(3)))


def raising(error):
    def fail(x):
        raise error

    return fail


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.empty(1 << 60, dtype=torch.uint8),
        raising(torch.OutOfMemoryError("the size must be smaller")),
        raising(MemoryError()),
        raising(RuntimeError("CUDA error: invalid configuration for this size")),
        raising(RuntimeError("could not create a primitive")),
        raising(OSError("the file's size does not match")),
        raising(KeyError("head")),
    ],
)
@pytest.mark.parametrize("count", [1, 3])
def test_a_failure_of_the_module_is_not_the_inputs(function, count):
    with pytest.raises(sp.DeviceError, match="torch failed"):
        sp.Model(Function(function), preprocess=CHW)(images(count))
    with pytest.raises(sp.DeviceError, match="torch failed"):
        sp.Model(Function(function), preprocess=sp.load("imagenet"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ torch.ones(7, 2),
        lambda x: x + torch.ones(7),
        lambda x: x.view(-1, 7),
        lambda x: nn.functional.max_pool2d(x, 9),
        nn.Conv2d(3, 1, 9),
        nn.Conv2d(1, 1, 1),
        nn.LayerNorm(7),
        raising(ValueError("Input image size (4*5) doesn't match model (224*224).")),
    ],
)
def test_a_refused_shape_is_an_input_error(function):
    with pytest.raises(sp.InputError, match="torch failed"):
        sp.Model(Function(function))(planes(images(3)))


def test_a_shape_that_has_run_is_not_blamed():
    model, _ = watched(lambda x: x)
    model(images(1))
    model._loaded.source.function = lambda x: x.view(7)
    with pytest.raises(sp.DeviceError, match="invalid for input"):
        model(images(1))


def test_out_of_memory_does_not_disable_batching():
    errors = [MemoryError()]
    model, counts = watched(lambda x: raising(errors.pop())(x) if errors else x)
    with pytest.raises(sp.DeviceError):
        model(images(4))
    model(images(4))
    assert counts[-1] == 4
