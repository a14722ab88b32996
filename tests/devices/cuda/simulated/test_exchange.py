"""Arrays in and out: what the protocols describe, and which GPU holds them."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.devices import get_device
from samepix.devices.cuda import driver
from tests.support.cuda_simulator.flipping import PIPE, answer, photo
from tests.support.cuda_simulator.other_library import (
    LEGACY,
    WITH_A_STREAM,
    DLPackArray,
    InterfaceArray,
    OldDLPackArray,
    finish,
    opened,
    read_later,
    relabelled,
)
from tests.support.noise import noise


def interface(array, **changes):
    described = array.__cuda_array_interface__ | changes
    return SimpleNamespace(__cuda_array_interface__=described, owner=array)


@pytest.mark.parametrize(("version", "name"), [(None, "dltensor"), ((1, 0), "dltensor_versioned")])
def test_a_result_leaves_in_either_capsule(version, name):
    batch = PIPE(photo(), device="cuda")
    capsule = batch.__dlpack__(max_version=version, dl_device=(2, 0), copy=False)
    tensor = opened(capsule)
    assert f'"{name}"' in repr(capsule)
    assert (tensor.device, tensor.dtype, tensor.shape) == ((2, 0), (1, 8), (1, 3, 9, 11))
    assert_array_equal(read_later(tensor.address, answer(), LEGACY)(), answer())


def test_an_export_never_copies():
    batch = PIPE(photo(), device="cuda")
    for options in ({"copy": True}, {"dl_device": (1, 0)}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError):
            batch.__dlpack__(**options)


@pytest.mark.parametrize("kind", [DLPackArray, OldDLPackArray])
def test_bfloat16_goes_in_and_out(kind):
    bits = (photo().astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    array = kind(bits)
    array.code = 4
    tensor = opened(capsule := sp.Pipeline(sp.Flip("vertical"))(array).__dlpack__())
    assert tensor.dtype == (4, 16)
    assert_array_equal(read_later(tensor.address, bits, LEGACY)(), bits[::-1])
    del capsule


@pytest.mark.parametrize("kind", [*WITH_A_STREAM, DLPackArray])
def test_a_device_input_is_used_in_place(simulator, kind):
    array = kind(photo())
    before = simulator["uploads"], simulator["downloads"], simulator["syncs"]
    batch = PIPE(array)
    table = 1
    assert simulator["uploads"] == before[0] + table
    assert (simulator["downloads"], simulator["syncs"]) == before[1:]
    assert batch.device == "cuda"
    assert_array_equal(batch.numpy(), answer())


@pytest.mark.parametrize("preset", ["imagenet", "clip", "yolo", "ppocr-det", "ppocr-det-lite"])
def test_a_preset_is_one_launch_that_reads_only_its_ragged_inputs(simulator, preset):
    """Each input ends at an unmapped page."""
    photos = [noise(*size, 3) for size in [(250, 301), (333, 230), (31, 1000), (224, 224)]]
    launches = simulator["launches"]
    batch = sp.load(preset)([InterfaceArray(photo) for photo in photos])
    assert simulator["launches"] == launches + 1
    for ours, expected in zip(batch, sp.load(preset)(photos, device="reference"), strict=True):
        assert_array_equal(ours.numpy(), expected.numpy())


def test_strides_of_the_interface_are_followed():
    array = InterfaceArray(photo()[::-1])
    upright = interface(array, data=(array.address + 8 * 33, True), strides=(-33, 3, 1))
    assert_array_equal(PIPE(upright).numpy(), answer())


def test_pinned_host_memory_is_host_memory():
    class Pinned:
        def __dlpack_device__(self):
            return 3, 0

        def __dlpack__(self, *, stream=None, max_version=None):
            assert stream is None
            return relabelled(photo().__dlpack__(max_version=max_version), (3, 0))

    assert sp.Image(Pinned()).device == "cpu"
    assert_array_equal(PIPE(Pinned(), device="cuda").numpy(), answer())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stream": 0}, "forbids stream 0"),
        ({"mask": "any"}, "masked"),
        ({"typestr": "<f8"}, "float64 is not supported"),
        ({"data": (4096, False)}, "memory that no GPU holds"),
        ({"shape": (0, 3, 3), "data": (0, False)}, "no pixels"),
        ({"typestr": "<u2", "shape": (3, 3), "strides": (7, 2)}, "must be aligned"),
    ],
)
def test_a_bad_interface_is_refused(changes, message):
    with pytest.raises(sp.InputError, match=message):
        PIPE(interface(InterfaceArray(photo()), **changes))
    assert_array_equal(PIPE(photo(), device="cuda").numpy(), answer())


def test_a_bad_out_is_refused():
    array = InterfaceArray(answer())
    for image, out, message in [
        (photo(), answer(), "out is on cpu"),
        (photo(), InterfaceArray(answer(), gpu=1), "out is on cuda:1"),
        (photo(), interface(array, data=(array.address, True)), "read-only"),
        (interface(array, shape=(9, 11, 3)), array, "shares memory"),
    ]:
        with pytest.raises(sp.InputError, match=message):
            PIPE(image, device="cuda", out=out)


@pytest.mark.parametrize("kind", [*WITH_A_STREAM, DLPackArray])
def test_the_second_gpu(kind):
    array = kind(photo(), gpu=1)
    finish(gpu=1)
    batch = PIPE(array)
    assert (batch.device, batch.__dlpack_device__()) == ("cuda:1", (2, 1))
    assert opened(batch.__dlpack__()).device == (2, 1)
    assert_array_equal(batch.numpy(), answer())
    for device in ("cuda", "cpu"):
        with pytest.raises(sp.InputError, match=f"on cuda:1, but the pipeline runs on {device};"):
            PIPE(array, device=device)


def test_a_result_moves_between_gpus():
    batch = sp.Pipeline()(photo(), device="cuda")
    assert opened(batch.to("cuda:0").__dlpack__()).address == opened(batch.__dlpack__()).address
    result = PIPE(batch.to("cuda:1"))
    assert result.device == "cuda:1"
    assert_array_equal(result.numpy(), answer())


def test_a_gpu_that_cannot_be_used_says_why(simulator):
    with pytest.raises(sp.DeviceError, match="no cuda:2: this machine has 2"):
        get_device("cuda:2")
    simulator["architecture"] = 35
    with pytest.raises(sp.DeviceError, match="cannot compile for sm_35"):
        get_device("cuda")
    simulator["version"] = 1000 * (driver.nvrtc().nvrtcVersion()[1] - 1)
    with pytest.raises(sp.DeviceError, match="update the driver"):
        get_device("cuda")


def test_an_image_too_long_for_a_grid_is_refused(monkeypatch):
    monkeypatch.setattr("samepix.core.limits.LIMITS.side", 1 << 23)
    with pytest.raises(sp.DeviceError, match="too long a side"):
        PIPE(np.zeros((128 * 65535 + 1, 1, 3), np.uint8), device="cuda")


def test_a_forked_child_is_told_what_to_do():
    batch = PIPE(photo(), device="cuda")
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            for action in (batch.numpy, lambda: PIPE(photo(), device="cuda")):
                with pytest.raises(sp.DeviceError) as error:
                    action()
                os.write(writer, f"{error.value}\n".encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as messages:
        assert [line.startswith("cuda cannot be used in a") for line in messages] == [True, True]
    os.waitpid(child, 0)
    assert_array_equal(batch.numpy(), answer())
