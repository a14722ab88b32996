"""What all GPUs share: launches, moves, and work that is split to fit their limits."""

import math
import sys
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import samepix as sp
from samepix.core.device_traits import DEVICES
from samepix.core.geometry import ROTATIONS
from samepix.core.spec import YUV_FORMATS
from samepix.devices import get_device
from samepix.devices.gpu import planning, table_cache
from samepix.devices.wgpu import WgpuDevice, best_adapter
from samepix.image import make_image, planes_of
from samepix.kernels.lang.dialects import DIALECTS, render
from tests.support.cases import (
    CORES,
    assert_matches_reference,
    assert_same_rows,
    random_boxes,
    restrided,
    yuv_planes,
)
from tests.support.noise import noise


@pytest.fixture
def launches(gpu, monkeypatch):
    """Record the kernel of each launch from now on."""
    device, seen = get_device(gpu), []
    launch = device._launch
    monkeypatch.setattr(
        device, "_launch", lambda own, *rest: (seen.append(own[0].kernel), launch(own, *rest))
    )
    return seen


def photos():
    sideways = sp.Image(noise(300, 400, 3), "rgb")
    sideways = make_image(sideways._spec._replace(orientation=ROTATIONS[3]), planes_of(sideways))
    return [
        *[noise(*size, 3) for size in [(375, 500), (500, 333), (900, 400), (1500, 2000)]],
        noise(240, 330),
        sp.Image(noise(333, 250, 4), "bgra"),
        sideways,
    ]


@pytest.mark.parametrize("preset", ["imagenet", "clip", "yolo", "ppocr-det"])
def test_a_preset_is_one_launch_for_a_ragged_batch(gpu, launches, preset):
    # Among them are photos that already have the size, and need no resampling.
    images = [*photos(), noise(480, 640, 3), noise(256, 300, 3), noise(224, 224, 3)]
    assert_matches_reference(sp.load(preset), images, gpu)
    assert len(launches) == 1
    assert "1 launch for the batch" in sp.load(preset).explain(images, gpu)


def test_explain_counts_the_launches_that_happen(gpu, launches):
    pipe = sp.Pipeline(
        sp.Convert("rgb"), sp.Resize(30, **CORES["linear"]), sp.Resize(9, **CORES["fixed"])
    )
    images = [sp.Image(noise(20, 20, 3), "rgb"), sp.Image(noise(30, 20), "nv12")]
    assert_matches_reference(pipe, images, gpu)
    assert f"{len(launches)} launches" in pipe.explain(images, gpu)


@pytest.fixture
def grids(gpu, monkeypatch):
    """Record the grid of each dispatch from now on."""
    device, seen = get_device(gpu), []
    launch = device._launch
    monkeypatch.setattr(
        device, "_launch", lambda own, *rest: (seen.extend(x.grid for x in own), launch(own, *rest))
    )
    return seen


@pytest.mark.parametrize(
    "ops",
    [[], [sp.GaussianBlur(window=7, like="opencv")], [sp.Sobel((0, 1))]],
    ids=["copy", "stencil", "sliding"],
)
def test_a_ragged_batch_launches_few_idle_blocks(gpu, grids, ops):
    pipe = sp.Pipeline(*ops)
    images = [noise(*size, 3) for size in [(5, 2000), (2000, 3), (300, 200), (9, 9), (70, 500)]]
    for image in images:
        pipe(image, device=gpu)
    needed = sum(map(math.prod, grids))
    grids.clear()
    assert_matches_reference(pipe, images, gpu)
    assert len(grids) == 1
    assert needed <= math.prod(grids[0]) <= 1.3 * needed


def test_images_in_separate_buffers_are_one_dispatch(gpu, grids):
    images = [sp.Image(noise(9 + index, 31 - index, 3)) for index in range(7)]
    clip = sp.Image(noise(3, 8, 9, 3))
    pipe = sp.Pipeline(sp.CenterCrop(7), sp.Resize(5, **CORES["linear"]))
    moved = [image.to(gpu) for image in images]
    result = pipe([*moved, clip.to(gpu), moved[0], images[1]], device=gpu)
    assert len(grids) == 1
    expected = pipe([*images, clip, *images[:2]], device="reference")
    np.testing.assert_array_equal(result.numpy(), expected.numpy())


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize(
    "ops",
    [
        [sp.Flip("horizontal")],
        [sp.Resize((9, 40), **CORES["linear"]), sp.Layout("CHW")],
        [sp.Resize((9, 40), **CORES["fixed"])],
        [sp.Laplacian(3)],
    ],
    ids=["copy", "linear", "tiled", "sliding"],
)
def test_dense_narrow_results_are_stored_as_whole_words(gpu, monkeypatch, ops, dtype):
    """The kernels here lack the store of a single value, which takes two atomics in WGSL."""
    device, dialect = get_device(gpu), get_device(gpu).traits.dialect
    monkeypatch.setattr(DIALECTS[dialect], "store", lambda *arguments: None)
    compiled = cache(lambda x: device._compile(render(x, device.traits), x.interface))
    monkeypatch.setattr(device, "_compiled", compiled)
    image = noise(21, 52, 3, seed=len(ops) + len(dtype))
    assert_matches_reference(sp.Pipeline(*ops, sp.Cast(dtype)), [image, 255 - image], gpu)


@pytest.mark.parametrize(
    ("op", "channels"),
    [
        (sp.Laplacian(5, dtype="float32", like="opencv"), 3),
        (sp.Sobel((1, 0), window=1), 1),
        (sp.GaussianBlur(window=5, like="opencv"), 4),
    ],
    ids=["laplacian", "sobel", "gaussian"],
)
def test_a_small_filter_is_right_at_every_edge(gpu, launches, op, channels):
    sizes = [(1, 1), (2, 3), (23, 5), (25, 31), (5, 43), (193, 33), (3, 129)]
    arrays = [noise(*size, channels) for size in sizes]
    images = [sp.Image(array) for array in (*arrays, arrays[3][::-1], arrays[4][1:, 1:])]
    result = sp.Pipeline(op)([image.to(gpu) for image in images])
    assert_same_rows(result, sp.Pipeline(op)(images, device="reference"), repr(op))
    assert all(shader.window for shader in launches)


@pytest.mark.parametrize("core", ["linear", "fixed"])
@pytest.mark.parametrize("layout", ["rgb", "gray", "rgba", "planar", "padded"])
def test_words_are_right_at_every_alignment_and_length(gpu, launches, core, layout):
    """Odd rows start at every offset in a word. The last reduction has over 32 taps."""
    channels = {"gray": 1, "rgba": 4, "padded": 4}.get(layout, 3)
    arrays = [noise(7, width, channels) for width in (9, 13, 37, 55, 101, 203, 411)]
    if layout == "planar":
        arrays = [restrided(array, "planar") for array in arrays]
    images = [sp.Image(array[..., 1:] if layout == "padded" else array) for array in arrays]
    pipe = sp.Pipeline(sp.Resize((9, 35), **CORES[core]))
    result = pipe([image.to(gpu) for image in images])
    assert_same_rows(result, pipe(images, device="reference"), layout)
    assert "source_x" in dict(launches[0].known)


def test_a_launch_takes_as_constants_only_the_strides_that_its_images_share(gpu, launches):
    pipe = sp.Pipeline(sp.Convert("rgb"), sp.Resize(9, **CORES["linear"]), sp.Layout("CHW"))
    rgb, bgr = (sp.Image(noise(20, 30, 3), format) for format in ("rgb", "bgr"))
    for images in ([rgb], [rgb, bgr], [rgb, sp.Image(noise(20, 1, 3), "rgb")]):
        assert_matches_reference(pipe, images, gpu)
    alone, mixed, narrow = (dict(shader.known) for shader in launches)
    assert alone == {**mixed, "channel_0": 0, "channel_2": 2}
    assert mixed == {**narrow, "source_x": 3, "channel_1": 1}


@pytest.mark.parametrize("core", ["linear", "fixed"])
def test_pixels_of_three_and_four_bytes_share_a_launch(gpu, launches, core):
    """Pillow holds RGB in four bytes, so its images have an array's offsets but not its stride."""
    images = [noise(20, 30, 3), noise(21, 31, 4)[..., :3]]
    assert_matches_reference(sp.Pipeline(sp.Resize((19, 29), **CORES[core])), images, gpu)
    (known,) = (dict(shader.known) for shader in launches)
    assert "channel_2" in known
    assert "source_x" not in known


def test_new_sizes_use_the_same_kernel(gpu, launches):
    for step in range(5):
        resize = sp.Resize(20 + step, **CORES["fixed"])
        sp.Pipeline(resize, sp.Normalize(step / 9))(noise(31 + 9 * step, 77 - step, 3), device=gpu)
    assert len(set(launches)) == 1


@pytest.mark.opengl_smoke
def test_an_image_is_uploaded_once_and_used_where_it_is(gpu):
    frame = sp.Image.from_planes(yuv_planes("nv12", 37, 51), "nv12", matrix="bt709")
    moved = frame.to(gpu)
    assert moved.device == gpu
    for pipe in (sp.load("yolo"), sp.Pipeline(sp.Convert("gray"))):
        result = pipe([moved, frame, frame.to(gpu)])
        assert result.device == gpu
        np.testing.assert_array_equal(result.numpy(), pipe([frame] * 3, device="reference").numpy())
        np.testing.assert_array_equal(pipe(moved.to("cpu")).numpy()[0], result[0].numpy())


def test_an_input_on_a_gpu_is_not_copied_to_another_device(gpu):
    with pytest.raises(
        sp.InputError, match=f"image 1: it is on {gpu}, but the pipeline runs on cpu"
    ):
        sp.Pipeline()([noise(2, 2), sp.Image(noise(2, 2)).to(gpu)], device="cpu")


def test_a_new_gpu_needs_only_a_dialect_a_device_and_a_row(gpu, monkeypatch):
    traits = get_device(gpu).traits
    if traits.has_pointers:
        pytest.skip("the new GPU borrows a wgpu adapter")
    module = SimpleNamespace(open_device=lambda name: WgpuDevice(name, best_adapter(gpu)))
    monkeypatch.setitem(DIALECTS, "new", DIALECTS[traits.dialect])
    monkeypatch.setitem(sys.modules, "samepix.devices.new", module)
    monkeypatch.setitem(DEVICES, "new", traits._replace(opener="new.open_device", dialect="new"))
    monkeypatch.setattr("samepix.devices._opened", {})
    pipe, image = sp.Pipeline(sp.Resize(9, **CORES["linear"]), sp.Normalize()), noise(20, 30, 3)
    assert pipe(sp.Image(image).to("new")).device == "new"
    assert sp.check(pipe, image, devices=["new"])
    assert str(pipe.explain(image, "new")) == str(pipe.explain(image, gpu)).replace(gpu, "new")


def test_a_result_leaves_the_gpu_only_when_asked(gpu):
    batch = sp.Pipeline()(noise(2, 2), device=gpu)
    with pytest.raises(sp.DeviceError, match=r"\.numpy\(\)"):
        np.asarray(batch)
    np.testing.assert_array_equal(np.asarray(batch.to("cpu"))[0], noise(2, 2))


@pytest.mark.opengl_smoke
def test_out_leaves_neighbouring_bytes_alone(gpu):
    """Rows of 15 bytes share words with their neighbours."""
    first, second = noise(3, 1, 5, 3), noise(1, 5, 3, seed=1)
    batch = sp.Pipeline()(first, device=gpu)
    sp.Pipeline()([second], device=gpu, out=[batch[1]])
    np.testing.assert_array_equal(batch.numpy(), [first[0], second, first[2]])


@pytest.mark.opengl_smoke
@pytest.mark.parametrize("resident", [False, True])
def test_work_is_split_to_fit_small_limits(gpu, launches, monkeypatch, resident):
    device = get_device(gpu)
    monkeypatch.setattr(device, "chunk_bytes", 60_000)
    if device.max_binding_bytes is not None:
        monkeypatch.setattr(device, "max_binding_bytes", 60_000)
    pipe = sp.Pipeline(
        sp.Resize(50, **CORES["linear"]), sp.Resize(31, **CORES["fixed"]), sp.Normalize()
    )
    images = [sp.Image(noise(21, 40, 45, 3)), *[sp.Image(noise(33, 20 + i, 3)) for i in range(9)]]
    expected = pipe(images, device="reference").numpy()
    result = pipe([image.to(gpu) for image in images] if resident else images, device=gpu)
    np.testing.assert_array_equal(result.numpy(), expected)
    assert len(launches) > 4


def test_more_images_than_a_grid_has_layers(gpu):
    images = noise(66_000, 1, 1, 1)
    np.testing.assert_array_equal(sp.Pipeline()(images, device=gpu).numpy(), images)


def test_a_4k_copy_is_equal_to_the_last_pixel(gpu):
    frame = noise(2160, 3840, 3)
    np.testing.assert_array_equal(sp.Pipeline()(frame, device=gpu).numpy()[0], frame)


@pytest.mark.slow
def test_a_result_past_the_smallest_binding_limit(gpu):
    frames = noise(29, 2, 2, 3)
    pipe = sp.Pipeline(sp.Pad(640), sp.Normalize(), sp.Layout("CHW"))
    result = pipe(frames, device=gpu).numpy()
    assert result.nbytes > 128 << 20
    np.testing.assert_array_equal(result, pipe(frames, device="cpu").numpy())


def test_what_cannot_be_split_is_refused(gpu, monkeypatch):
    device = get_device(gpu)
    sp.Pipeline()(noise(2, 2, 3), device=gpu)  # allocates the tables, which exceed the limit too
    monkeypatch.setattr(device, "max_binding_bytes", 1000)
    with pytest.raises(sp.DeviceError, match="one image spans 1,200 bytes"):
        sp.Pipeline()(noise(20, 20, 3), device=gpu)
    monkeypatch.setattr(device, "loop_limit", 100)
    with pytest.raises(sp.DeviceError, match="longer loops"):
        sp.Pipeline(sp.Resize(1, **CORES["fixed"]))(noise(1, 900, 1), device=gpu)


@pytest.mark.parametrize("core", ["area", "fixed"])
def test_a_long_loop_is_split_on_hardware_too(gpu, launches, monkeypatch, core):
    monkeypatch.setattr(get_device(gpu), "loop_limit", None)
    monkeypatch.setattr(planning, "WATCHDOG_LOOP_LIMIT", 1000)
    assert_matches_reference(sp.Pipeline(sp.Resize(1, **CORES[core])), noise(601, 703, 1), gpu)
    assert len(launches) == 2


@pytest.mark.parametrize(
    ("op", "images"),
    [
        (sp.Flip("vertical"), [noise(900, 700, 1), noise(9, 2500, 1), *noise(3, 5, 5, 1)]),
        (sp.Laplacian(3), [sp.Image(noise(1100, 2, 3), axes="DHW")]),
    ],
    ids=["images", "volume"],
)
def test_a_long_launch_is_split_where_a_watchdog_runs(gpu, grids, monkeypatch, op, images):
    monkeypatch.setattr(get_device(gpu), "loop_limit", 60_000)
    monkeypatch.setattr("samepix.devices.gpu.WATCHDOG_LAUNCH_LIMIT", 1)
    assert_matches_reference(sp.Pipeline(op), images, gpu)
    assert len(grids) > 1
    assert max(map(math.prod, grids)) <= 1.3 * 64


def test_a_hardware_adapter_has_a_loop_limit(gpu):
    if get_device(gpu).traits.is_cuda:
        pytest.skip("the simulated driver has its own test")
    real = best_adapter(gpu)
    adapter = SimpleNamespace(
        info={**real.info, "adapter_type": "DiscreteGPU"},
        limits=real.limits,
        request_device_sync=real.request_device_sync,
    )
    assert WgpuDevice(gpu, adapter).loop_limit == planning.WATCHDOG_LOOP_LIMIT


@pytest.fixture
def uploads(gpu, monkeypatch):
    """Record the size in bytes of each upload of pixels from now on."""
    device, seen = get_device(gpu), []
    send = device._upload
    monkeypatch.setattr(
        device,
        "_upload",
        lambda packed, *rest, **named: (
            seen.append(packed.nbytes),
            send(packed, *rest, **named),
        )[1],
    )
    return seen


def assert_regions_match_cpu(pipe, images, regions, gpu):
    ours, expected = (pipe(images, regions=regions, device=name).numpy() for name in (gpu, "cpu"))
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize(
    "fit",
    [sp.Resize(8, **CORES["linear"]), sp.Resize(8, **CORES["fixed"]), sp.Letterbox(8)],
    ids=["linear", "fixed", "letterbox"],
)
def test_regions_of_many_frames_are_one_launch(gpu, launches, uploads, fit):
    pipe = sp.Pipeline(sp.Convert("rgb"), fit, sp.Normalize(), sp.Layout("CHW"))
    sizes = [(40, 50), (61, 47), (48, 64)]
    frames = [sp.Image.from_planes(yuv_planes("nv12", *size), "nv12") for size in sizes]
    special = [[1, 1, 9, 9], [3, 0, 19, 16], [0, 2, 8, 33]]  # the size, twice it, and one side
    regions = [np.concatenate([random_boxes(100, *size), special]) for size in sizes]
    regions = [boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= 5] for boxes in regions]
    assert_regions_match_cpu(pipe, frames, regions, gpu)
    assert len(launches) == len(uploads) == 1
    assert "1 launch for the batch" in pipe.explain(frames, gpu, regions=regions)


def test_more_kinds_of_box_are_not_more_launches(gpu, launches):
    pipe = sp.Pipeline(sp.Resize(2, **CORES["fixed"]))
    assert_regions_match_cpu(pipe, noise(9, 9, 1), random_boxes(20_000, 9, 9), gpu)
    assert len(launches) == 1


def test_a_frame_larger_than_a_chunk_is_not_sent_for_each_box(gpu, uploads, monkeypatch):
    monkeypatch.setattr(get_device(gpu), "chunk_bytes", 80_000)
    pipe = sp.Pipeline(sp.Resize(8, **CORES["linear"]))
    assert_regions_match_cpu(pipe, noise(200, 200, 3), random_boxes(20, 200, 200), gpu)
    assert len(uploads) == 1


@pytest.mark.parametrize("frames", [1, 40])
def test_the_tap_tables_of_new_boxes_fit_a_chunk(gpu, monkeypatch, frames):
    device, sent, plan = get_device(gpu), [], table_cache.TableCache.plan
    own = table_cache.TableCache(device)
    monkeypatch.setattr(device, "chunk_bytes", 1 << 18)
    monkeypatch.setattr(device, "_table_cache", lambda stream: own)

    def counting(*arguments):
        entries, end, tables = plan(*arguments)
        sent.append(tables.nbytes)
        return entries, end, tables

    monkeypatch.setattr(table_cache.TableCache, "plan", counting)
    pipe = sp.Pipeline(sp.Resize((2, 32), **CORES["fixed"]))
    boxes = np.array([[0, 0, 40 + 9 * step, 2] for step in range(80)]).reshape(frames, -1, 4)
    assert_regions_match_cpu(pipe, [noise(2, 800, 1)] * frames, list(boxes), gpu)
    assert len(sent) > 1
    assert 0 < max(sent) <= 1 << 18


def test_a_row_wider_than_the_grid_is_refused(gpu, monkeypatch):
    monkeypatch.setattr(get_device(gpu), "max_grid_width", 3)
    with pytest.raises(sp.DeviceError, match=r"too long a side.*device='cpu'"):
        sp.Pipeline()(noise(1, 101), device=gpu)


def resized(core, *size):
    return [sp.Convert("rgb"), sp.Resize(size, **CORES[core])]


@pytest.mark.parametrize(
    ("ops", "format", "strides", "share"),
    [
        (resized("linear", 40, 200), "rgb", "dense", 1 / 3),
        (resized("linear", 30, 200), "rgb", "planar", 1 / 2),
        (resized("linear", 17, 200), "bgr", "reversed", 33 / 120),
        (resized("linear", 120, 20), "rgb", "fortran", 40 / 200),
        ([sp.Rotate90(), *resized("linear", 200, 40)], "rgb", "dense", 1 / 3),
        (resized("pick", 10, 200), "rgba", "dense", 1 / 12),
        (resized("cubic", 10, 200), "rgb", "dense", 1 / 3),
        (resized("linear", 40, 200), "nv12", "dense", 2 / 4.5),
        ([*resized("linear", 40, 200), sp.Flip("vertical")], "i420", "reversed", 2 / 4.5),
        (resized("linear", 40, 200), "yuyv", "dense", 1 / 3),
        ([sp.Convert("rgb"), sp.CenterCrop((58, 50))], "nv12", "dense", 58 / 120 / 4),
        ([*resized("fixed", 60, 100), sp.CenterCrop(30)], "rgb", "dense", 66 * 66 / 120 / 200),
    ],
)
def test_only_what_is_read_of_a_host_image_is_sent(gpu, uploads, ops, format, strides, share):
    if format in YUV_FORMATS:
        planes = [restrided(plane, strides) for plane in yuv_planes(format, 120, 200)]
        image = sp.Image.from_planes(planes, format)
    else:
        planes = [restrided(noise(120, 200, len(format)), strides)]
        image = sp.Image(planes[0], format)
    assert_matches_reference(sp.Pipeline(*ops), image, gpu)
    assert uploads == [pytest.approx(share * sum(plane.nbytes for plane in planes), rel=0.04)]


def test_pixels_of_four_bytes_are_uploaded_with_their_padding(gpu, uploads):
    padded = noise(300, 400, 4)
    assert_matches_reference(sp.load("imagenet"), padded[..., :3], gpu)
    assert uploads[0] < 0.7 * padded.nbytes


def test_a_sparse_array_is_made_dense_first(gpu, uploads):
    sparse = noise(100, 4000, 3)[:, ::20]
    assert_matches_reference(sp.Pipeline(), sparse, gpu)
    assert uploads == [sparse.size]


def test_the_images_of_a_host_array_are_uploaded_a_few_at_a_time(
    gpu, uploads, launches, monkeypatch
):
    monkeypatch.setattr(get_device(gpu), "upload_bytes", 100_000)
    pipe = sp.Pipeline(*resized("linear", 60, 200))
    assert_matches_reference(pipe, sp.Image(noise(5, 180, 200, 3), "rgb"), gpu)
    assert uploads == [72_000, 72_000, 36_000]
    assert len(launches) == 3


@pytest.mark.parametrize("fit", [sp.Resize(8, **CORES["linear"]), sp.Letterbox(8)])
@pytest.mark.parametrize("strides", ["dense", "reversed"])
def test_only_the_rows_under_the_boxes_are_sent(gpu, uploads, fit, strides):
    planes = [restrided(plane, strides) for plane in yuv_planes("nv12", 200, 64)]
    boxes = np.array([[3, 101, 30, 120], [40, 110, 64, 141]])
    pipe = sp.Pipeline(sp.Convert("rgb"), fit)
    assert_regions_match_cpu(pipe, sp.Image.from_planes(planes, "nv12"), boxes, gpu)
    assert uploads == [(40 + 21) * 64]


def test_transfers_on_wgpu_make_no_buffers(gpu, monkeypatch):
    if get_device(gpu).traits.is_cuda:
        pytest.skip("the simulated driver counts its own")
    frame, made = noise(1700, 1700, 3), []
    sp.Image(frame).to(gpu)
    device = get_device(gpu)._device
    monkeypatch.setattr(device, "create_buffer", lambda **settings: made.append(settings))
    for method in ("write_buffer", "read_buffer"):
        monkeypatch.setattr(device.queue, method, lambda *given: made.append(given))
    back = sp.Image(frame).to(gpu).to("cpu")
    assert not made
    np.testing.assert_array_equal(sp.Pipeline()(back).numpy()[0], frame)


def test_a_bind_group_is_reused_until_one_of_its_buffers_is_freed(gpu):
    device = get_device(gpu)
    if device.traits.has_pointers:
        pytest.skip("this device has no bind groups")
    pipe, image = sp.Pipeline(sp.Flip("vertical")), noise(21, 23, 3)
    resident = sp.Image(image).to(gpu)
    sp.empty_cache()
    for _ in range(20):
        np.testing.assert_array_equal(pipe(resident).numpy()[0], image[::-1])
    assert 0 < len(device._bind_groups) < 5
    sp.empty_cache()
    assert not device._bind_groups
