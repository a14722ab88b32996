"""samepix and torch in one process."""

import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision.transforms import v2

import samepix as sp
from samepix.image import planes_of
from tests.support.cases import IMAGENET
from tests.support.noise import noise

pytestmark = pytest.mark.peers


def test_torchvision_still_imports_after_gpu_drivers_are_loaded():
    script = "import samepix; samepix.available_devices(); import torchvision"
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "bfloat16", "float32"])
def test_tensors_come_and_go_without_a_copy(dtype):
    tensor = torch.from_numpy(noise(3, 9, 14)).to(getattr(torch, dtype))
    image = sp.Image(tensor[:, 1:, ::2], "rgb", axes="CHW")
    assert planes_of(image)[0].address == tensor[:, 1:].data_ptr()
    batch = sp.Pipeline(sp.Flip("horizontal"))(image)
    shared = torch.from_dlpack(batch)
    assert shared.data_ptr() == batch._array().address
    assert torch.equal(shared[0], tensor[:, 1:, ::2].flip(2))


def test_a_tensor_is_out():
    pipe, image = sp.Pipeline(IMAGENET, sp.Cast("bfloat16"), sp.Layout("CHW")), noise(5, 7, 3)
    out = torch.empty(1, 3, 5, 7, dtype=torch.bfloat16, memory_format=torch.channels_last)
    pipe(image, out=out)
    expected = np.moveaxis(sp.Pipeline(IMAGENET)(image, device="reference").numpy(), 3, 1)
    assert torch.equal(out, torch.from_numpy(expected).bfloat16())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_regions_may_be_a_detectors_tensors(dtype):
    image = noise(20, 30, 3)
    found = torch.tensor([[-2.25, 3.5, 17.75, 12, 0.9, 1], [4, 0.5, 33, 9.25, 0.5, 7]])
    matrices = torch.tensor([[[1, 0.25], [-0.25, 1], [2, -3.5]], [[2, 0], [0.5, 1], [-7, 0]]])
    crop = sp.Pipeline(sp.CropBoxes(scale=1.2), sp.Letterbox(8))
    warp = sp.Pipeline(sp.Warp(None, 8, filter="bilinear", border="constant", like="opencv"))
    found, matrices = found.to(getattr(torch, dtype)), matrices.to(getattr(torch, dtype))
    for pipe, regions in (crop, found[:, :4]), (warp, matrices.mT):  # neither is dense
        expected = pipe(image, regions=regions.double().numpy()).numpy()
        for images, given in (image, regions), ([image] * 2, [regions[:0], regions]):
            np.testing.assert_array_equal(pipe(images, regions=given).numpy(), expected)
        assert pipe(image, regions=regions[:0]).shape == (0, 8, 8, 3)
        tracked = regions.clone().requires_grad_()
        np.testing.assert_array_equal(pipe(image, regions=tracked).numpy(), expected)
    (row,) = crop(image, regions=found[:1, :4])
    found = found.float() if dtype == "bfloat16" else found  # which NumPy lacks
    np.testing.assert_array_equal(row.to_source(found), row.to_source(found.double().numpy()))


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_boxes_before_an_imported_transform_are_pillows_crops(mode):
    steps = [v2.Resize(12), v2.CenterCrop(10), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    transform, image = v2.Compose(steps), PIL.Image.fromarray(noise(20, 30, 3)).convert(mode)
    boxes = [[2.5, 3.5, 17.5, 12.2], [4.4, 0.5, 29.6, 19]]
    boxes += [[-3.7, 8, 20, 26.5]] * (mode != "RGBA")  # Pillow's padding is transparent
    pipe = sp.Pipeline(sp.CropBoxes(outside="pad"), *sp.load(transform).ops)
    expected = torch.stack([transform(image.crop(box)) for box in boxes])
    np.testing.assert_array_equal(pipe(image, regions=boxes).numpy(), expected.numpy(), strict=True)
    tensor, (x0, y0, x1, y1) = v2.functional.pil_to_tensor(image), map(round, boxes[0])
    expected = transform(tensor[:, y0:y1, x0:x1])
    np.testing.assert_array_equal(pipe(tensor, regions=boxes[:1]).numpy()[0], expected.numpy())
