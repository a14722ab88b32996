"""Regions: each is exactly as if it had been cropped first."""

import numpy as np
import pytest

import samepix as sp
from samepix.core.geometry import ROTATIONS
from samepix.image import make_image, planes_of
from tests.support.cases import CORES, IMAGENET, RESIZES, random_boxes, resize_id, yuv_planes
from tests.support.noise import noise


def nv12(height, width):
    return sp.Image.from_planes(yuv_planes("nv12", height, width), "nv12")


def assert_as_if_cropped(ops, images, regions, device):
    pipe = sp.Pipeline(sp.Convert("rgb"), *ops)
    batch = pipe(images, regions=regions, device=device)
    upright = sp.Pipeline(sp.Convert("rgb"))(images, device="reference")
    rows = [(index, box) for index, boxes in enumerate(regions) for box in boxes]
    assert batch.source_index.tolist() == [index for index, _ in rows]
    assert [row.shape for row in batch] == pipe.shapes(images, regions=regions)
    crops = [sp.Image(upright[i].numpy()[y0:y1, x0:x1], "rgb") for i, (x0, y0, x1, y1) in rows]
    for ours, expected, row in zip(
        batch.to("cpu"), pipe(crops, device="reference"), rows, strict=True
    ):
        np.testing.assert_array_equal(ours.numpy(), expected.numpy(), str(row))


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("settings", RESIZES, ids=resize_id)
def test_boxes_to_one_size(device, settings):
    # The size itself, on one axis and both; halves; thirds; and one that is filtered down first.
    special = [
        [3, 5, 23, 17],
        [0, 0, 20, 9],
        [1, 1, 9, 13],
        [1, 3, 41, 27],
        [5, 0, 65, 36],
        [7, 0, 8, 110],
    ]
    boxes = np.concatenate([random_boxes(30, 111, 90), special])
    images = [nv12(111, 90), sp.Image(noise(111, 90, 3), "bgr")]
    ops = sp.Resize((12, 20), **settings), IMAGENET, sp.Layout("CHW")
    assert_as_if_cropped(ops, images, [boxes, boxes[::-2]], device)


@pytest.mark.slow
@pytest.mark.parametrize(
    "ops",
    [
        [],
        [sp.Letterbox(24), sp.Normalize()],
        [sp.Resize(shorter=16, **CORES["fixed"]), sp.CenterCrop(14)],
        [sp.Resize((8, None), **CORES["linear"]), sp.Pad(to_largest=True)],
        [
            sp.Resize(20, **CORES["cubic"]),
            sp.CenterCrop((24, 15)),
            sp.Rotate90(),
            sp.Cast("float16"),
        ],
        [sp.Resize(20, **CORES["linear"]), sp.GaussianBlur(1, like="opencv")],
        [sp.Sobel((1, 0)), sp.Flip("vertical")],
    ],
    ids=lambda ops: "-".join(type(op).__name__ for op in ops),
)
def test_boxes_through_any_pipeline(device, ops):
    images = [nv12(41, 63), nv12(9, 9), sp.Image(noise(2, 30, 50, 4), "rgba")]
    regions = [random_boxes(12, 41, 63), [], random_boxes(3, 30, 50), [[0, 0, 50, 30]]]
    assert_as_if_cropped(ops, images, regions, device)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_boxes_are_in_the_upright_image(device, turns):
    stored = nv12(41, 63)
    image = make_image(stored._spec._replace(orientation=ROTATIONS[turns]), planes_of(stored))
    boxes = random_boxes(20, image.height, image.width)
    assert_as_if_cropped([sp.Resize(9, **CORES["fixed"])], [image], [boxes], device)


def test_new_boxes_on_every_call(device):
    for seed in range(6):
        boxes = random_boxes(10, 300, 400, seed)
        assert_as_if_cropped([sp.Resize(17, **CORES["linear"])], [nv12(300, 400)], [boxes], device)


def test_no_boxes_give_an_empty_batch(device):
    pipe = sp.load("imagenet")
    for images, regions in [(noise(9, 9, 3), []), ([noise(9, 9, 3)] * 2, [np.zeros((0, 4)), []])]:
        batch = pipe(images, regions=regions, device=device)
        assert (len(batch), batch.device, batch.source_index.shape) == (0, device, (0,))
        assert batch.numpy().shape == batch.to("cpu").to(device).shape == (0, 3, 224, 224)
        assert batch.mask().shape == (0, 224, 224)
        assert len(sp.Pipeline(sp.Flip("vertical"))(batch)) == 0


def test_regions_go_to_out(device):
    pipe, boxes = sp.Pipeline(sp.Resize(5, **CORES["linear"])), random_boxes(4, 20, 20)
    expected = pipe(noise(20, 20, 3), regions=boxes, device="reference").numpy()
    for shape in (lambda batch: batch, list):
        out = pipe(noise(4, 2, 2, 3), device=device)
        pipe(noise(20, 20, 3), regions=boxes, device=device, out=shape(out))
        np.testing.assert_array_equal(out.numpy(), expected)


def test_boxes_may_be_on_the_device(device):
    pipe, boxes = sp.Pipeline(sp.Resize(5, **CORES["linear"])), random_boxes(4, 20, 20)
    expected = pipe(noise(20, 20, 3), regions=boxes, device="reference").numpy()
    there = sp.Pipeline()(boxes.astype(np.int32), device=device)[0]
    np.testing.assert_array_equal(
        pipe(noise(20, 20, 3), regions=there, device=device).numpy(), expected
    )


@pytest.mark.parametrize(
    "after",
    [
        [sp.CenterCrop(10)],
        [sp.Rotate90(), sp.Crop(top=1, left=2, height=9, width=4)],
        [sp.CenterCrop(12), sp.Resize(7, **CORES["fixed"])],
        [sp.GaussianBlur(1, like="opencv")],
        [sp.Warp([[1, 0.1, 0], [0, 1, 2]], 9, filter="nearest", border="constant", like="opencv")],
    ],
    ids=lambda ops: "-".join(type(op).__name__ for op in ops),
)
def test_boxes_that_already_have_the_size(device, after):
    stored = nv12(61, 63)
    rotated = make_image(stored._spec._replace(orientation=ROTATIONS[1]), planes_of(stored))
    exact, ops = (
        [[3, 5, 23, 21], [40, 42, 60, 58]],
        [sp.Resize((16, 20), **CORES["linear"]), *after],
    )
    for boxes in (exact, [[0, 0, 50, 7], *exact[::-1]]):
        assert_as_if_cropped(ops, [stored, rotated], [boxes, boxes], device)
