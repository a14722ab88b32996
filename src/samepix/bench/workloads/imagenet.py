"""W2: RGB photos to a classifier's 224x224 input."""

import random
from collections.abc import Callable, Iterator
from functools import cache
from itertools import cycle
from math import isqrt
from typing import Any

import numpy as np

from samepix.bench import libraries
from samepix.bench.libraries import (
    PILLOW_SIMD,
    cv2,
    cvcuda,
    cykooz,
    dali,
    kornia,
    openvino,
    pillow,
    torch,
    torch_peer,
    vision,
)
from samepix.bench.workload import UHD, Job, Peer, Row, Workload, as_batch, from_host, one_size
from samepix.dtypes import Array
from samepix.geometry import Rect, Size
from samepix.importers import load

_SHORTER, _SIDE = 256, 224
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MEANS, _STDS = (np.array(values, np.float32).reshape(3, 1, 1) for values in (_MEAN, _STD))
_MIXED = (
    *((375, 500), (333, 500), (500, 375), (400, 500)),
    *((360, 480), (500, 334), (427, 640), (371, 493)),
)


def _new_sizes() -> Iterator[Size]:
    """Sizes near 375x500, upright or on their side, none of which comes twice."""
    seen, dice = set(_MIXED), random.Random(0)
    while True:
        spread = 60 + isqrt(len(seen)) // 2
        height, width = (max(side + dice.randint(-spread, spread), 32) for side in (375, 500))
        size = (height, width) if dice.random() < 0.75 else (width, height)
        if size not in seen:
            seen.add(size)
            yield size


# One for the process, so that a second device or run does not meet the first one's plans.
_UNSEEN = _new_sizes()


def _geometry(size: Size) -> tuple[Size, int, int]:
    """The size after resizing, and the top and left of the crop from it."""
    height, width = (int(_SHORTER * side / min(size)) for side in size)
    return (height, width), round((height - _SIDE) / 2), round((width - _SIDE) / 2)


def _box(size: Size) -> tuple[float, float, float, float]:
    """The crop in the input's coordinates: left, top, width and height."""
    (height, width), top, left = _geometry(size)
    down, across = size[0] / height, size[1] / width
    return left * across, top * down, _SIDE * across, _SIDE * down


def _whole_box(size: Size) -> Rect:
    left, top, width, height = map(round, _box(size))
    return Rect(top, left, height, width)


def with_numpy(photo: Any) -> Array:
    """Pillow's resize and torchvision's ToTensor and Normalize, which the preset promises."""
    (height, width), top, left = _geometry((photo.height, photo.width))
    small = photo.resize((width, height), pillow.Resampling.BICUBIC)
    pixels = np.asarray(small.crop((left, top, left + _SIDE, top + _SIDE)))
    output = np.ascontiguousarray(pixels.transpose(2, 0, 1)).astype(np.float32)
    output /= 255
    output -= _MEANS
    output /= _STDS
    return output


def _normalized(pixels: Array) -> Array:
    output = np.empty((3, _SIDE, _SIDE), np.float32)
    for plane, target, mean, std in zip(cv2.split(pixels), output, _MEAN, _STD, strict=True):
        cv2.addWeighted(plane, 1 / (255 * std), plane, 0, -mean / std, target, cv2.CV_32F)
    return output


def with_box(photo: Any) -> Array:
    left, top, width, height = _box((photo.height, photo.width))
    box = left, top, left + width, top + height
    return _normalized(np.asarray(photo.resize((_SIDE, _SIDE), pillow.Resampling.BICUBIC, box)))


def _bicubic(options: Any) -> None:
    options.resize_alg = cykooz.ResizeAlg.convolution(cykooz.FilterType.catmull_rom)


def with_cykooz(photo: Any) -> Array:
    resizer, options = libraries.cykooz_resizer(_bicubic)
    options.crop_box = cykooz.CropBox(*_box((photo.height, photo.width)))
    small = cykooz.ImageData(_SIDE, _SIDE, cykooz.PixelType.U8x3)
    resizer.resize(photo, small, options)
    return _normalized(np.frombuffer(small.get_buffer(), np.uint8).reshape(_SIDE, _SIDE, 3))


def _middle(photo: Array) -> Array:
    """For those that take no box, cropping first to the nearest whole pixels is quickest."""
    top, left, height, width = _whole_box(photo.shape[:2])
    return np.ascontiguousarray(photo[top : top + height, left : left + width])


def _with_kornia(photo: Array) -> Array:
    return _normalized(kornia.imgproc.resize(_middle(photo), (_SIDE, _SIDE), "bicubic", True))


@cache
def _torch_constants(device: Any) -> tuple[Any, Any]:
    scale, shift = 1 / (255 * _STDS), -_MEANS / _STDS
    return torch.from_numpy(scale).to(device), torch.from_numpy(shift).to(device)


def _resize_then_crop(images: Any) -> Any:
    size, top, left = _geometry(images.shape[2:])
    small = vision.resize(images, list(size), vision.InterpolationMode.BICUBIC, antialias=True)
    return small[:, :, top : top + _SIDE, left : left + _SIDE]


def _crop_then_resize(images: Any) -> Any:
    top, left, height, width = _whole_box(images.shape[2:])
    middle = images[:, :, top : top + height, left : left + width]
    return vision.resize(middle, [_SIDE, _SIDE], vision.InterpolationMode.BICUBIC, antialias=True)


def _normalized_tensor(pixels: Any) -> Any:
    scale, shift = _torch_constants(pixels.device)
    if pixels.is_cuda:  # one kernel; on the CPU the steps are quicker
        output = torch.empty(pixels.shape, dtype=torch.float32, device=pixels.device)
        return torch.addcmul(shift, pixels, scale, out=output)
    floats = pixels.to(torch.float32, memory_format=torch.contiguous_format)
    return floats.mul_(scale).add_(shift)


def with_torchvision(batches: list[Any], crop: Callable[[Any], Any] = _crop_then_resize) -> Any:
    """From NCHW tensors."""
    crops = [crop(batch) for batch in batches]
    return _normalized_tensor(crops[0] if len(crops) == 1 else torch.cat(crops))


def _torchvision(name: str, crop: Callable[[Any], Any]) -> Peer:
    return torch_peer(
        name, lambda batches: with_torchvision([b.permute(0, 3, 1, 2) for b in batches], crop)
    )


def _for_compiling(batch: Any) -> Any:
    top, left, height, width = _whole_box(batch.shape[1:3])
    middle = batch[:, top : top + height, left : left + width].permute(0, 3, 1, 2).float()
    small = torch.nn.functional.interpolate(middle, _SIDE, mode="bicubic", antialias=True)
    planes = zip(small.clamp(0, 255).unbind(1), _MEAN, _STD, strict=True)
    return torch.stack([(plane / 255 - mean) / std for plane, mean, std in planes], 1).contiguous()


def _with_cvcuda(batches: list[Any]) -> Any:
    boxes = [_whole_box(batch.shape[1:3]) for batch in batches]
    corners = [(top, left, top + height, left + width) for top, left, height, width in boxes]
    settings, size = {"antialias": True, "interpolation": cvcuda.Interp.CUBIC}, (_SIDE, _SIDE)
    if len(batches) == 1:
        images = cvcuda.as_tensor(batches[0], "NHWC")
        small = cvcuda.hq_resize(images, size, roi=corners[0], **settings)
    else:
        images = cvcuda.as_images([batch[0] for batch in batches], cvcuda.Format.RGB8)
        small = cvcuda.stack(cvcuda.hq_resize(images, [size] * len(boxes), roi=corners, **settings))
    return cvcuda_normalized(small)


def cvcuda_normalized(pixels: Any) -> Any:
    """By one kernel of torch's, where its own operators would take three."""
    return _normalized_tensor(libraries.from_cvcuda(pixels).permute(0, 3, 1, 2))


def dali_graph(images: Any) -> Any:
    cubic = dali.types.INTERP_CUBIC
    small = dali.fn.resize_crop_mirror(
        images, resize_shorter=_SHORTER, crop=(_SIDE, _SIDE), interp_type=cubic, antialias=True
    )
    mean, std = ([255 * value for value in values] for values in (_MEAN, _STD))
    return dali.fn.crop_mirror_normalize(small, mean=mean, std=std)


def _openvino_steps(source: Any, size: None) -> None:
    source.tensor().set_spatial_dynamic_shape()
    steps = source.preprocess().resize(openvino.preprocess.ResizeAlgorithm.RESIZE_BICUBIC_PILLOW)
    steps.convert_element_type(openvino.Type.f32).mean([255 * mean for mean in _MEAN])
    steps.scale([255 * std for std in _STD])


def _with_openvino(job: Job) -> Any:
    return openvino.run(_openvino_steps, _SIDE, [_middle(photo) for photo in job])


def _needed_bytes(size: Size) -> int:
    _, _, width, height = _box(size)
    reach = 3 * max(height / _SIDE, 1)  # bicubic's taps past the outer pixels, on both sides
    return int(min(height + reach, size[0]) * min(width + reach, size[1])) * 3


MIXED = Row("mixed", lambda: cycle(_MIXED))
_RAGGED = Row("ragged", _new_sizes, gpu_batch=256, on_host=False)
WORKLOAD = Workload(
    name="W2",
    pipeline=load("imagenet"),
    format="rgb",
    rows=(
        MIXED,
        Row("unseen", lambda: _UNSEEN, unseen=True),
        _RAGGED,
        one_size(1080, 1920, gpu_batch=64),
        one_size(150, 200),
        one_size(*UHD),
        as_batch(MIXED, 32),
        *from_host(_RAGGED),
    ),
    exact=Peer("Pillow, NumPy", with_numpy, ("PIL",), libraries.pillow_image),
    peers=(
        Peer("Pillow box=", with_box, ("PIL", "cv2"), libraries.pillow_image),
        Peer("Pillow-SIMD box=", with_box, (PILLOW_SIMD, "cv2"), libraries.pillow_simd_image),
        _torchvision("torchvision v2", _resize_then_crop),
        _torchvision("torchvision, crop first", _crop_then_resize),
        Peer("cykooz.resizer", with_cykooz, ("cykooz_resizer", "cv2"), libraries.cykooz_image),
        Peer("kornia-rs", _with_kornia, ("kornia_rs", "cv2")),
        libraries.openvino_peer(_with_openvino),
        *libraries.dali_peers(dali_graph),
        libraries.compiled_peer(_for_compiling),
        libraries.cvcuda_peer(_with_cvcuda),
    ),
    needed_bytes=_needed_bytes,
)
