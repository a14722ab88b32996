"""W2: RGB photos to a classifier's 224x224 input."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from samepix.bench import libraries
from samepix.bench.libraries import cv2, cvcuda, cykooz, dali, openvino, pillow, torch, vision
from samepix.bench.workload import (
    PHOTOS,
    THUMBNAILS,
    UHD,
    Job,
    Peer,
    Workload,
    as_batch,
    from_host,
    one_size,
)
from samepix.core.dtypes import Array
from samepix.core.geometry import Rect, Size
from samepix.importers import load
from samepix.importers.common import IMAGENET

_SHORTER, _SIDE = 256, 224
_MEAN, _STD = IMAGENET


class Preset(NamedTuple):
    """The settings of the presets that resize and crop to 224."""

    shorter: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


_IMAGENET = Preset(_SHORTER, _MEAN, _STD)
Box = Sequence[int]  # x0, y0, x1, y1


@cache
def _per_plane(values: tuple[float, ...]) -> Array:
    return np.array(values, np.float32).reshape(3, 1, 1)


def _geometry(size: Size, shorter: int = _SHORTER) -> tuple[Size, int, int]:
    """Return the size after resizing, and the top and left of the crop from it."""
    height, width = (int(shorter * side / min(size)) for side in size)
    return (height, width), round((height - _SIDE) / 2), round((width - _SIDE) / 2)


def _box(size: Size, shorter: int = _SHORTER) -> tuple[float, float, float, float]:
    """Return the crop in the input's coordinates: left, top, width and height."""
    (height, width), top, left = _geometry(size, shorter)
    down, across = size[0] / height, size[1] / width
    return left * across, top * down, _SIDE * across, _SIDE * down


def _box_within(photo: Any, region: Box | None, shorter: int) -> tuple[float, float, float, float]:
    """Return `_box` of a photo or of a region of it, in the photo's coordinates."""
    x0, y0, x1, y1 = region or (0, 0, photo.width, photo.height)
    left, top, width, height = _box((y1 - y0, x1 - x0), shorter)
    # Rounding can push a side that spans the whole region slightly outside it.
    return x0 + left, y0 + top, min(width, x1 - x0), min(height, y1 - y0)


def _whole_box(size: Size, shorter: int = _SHORTER) -> Rect:
    left, top, width, height = map(round, _box(size, shorter))
    return Rect(top, left, height, width)


def with_numpy(photo: Any, settings: Preset = _IMAGENET) -> Array:
    """Run Pillow's resize and torchvision's ToTensor and Normalize, as the preset promises."""
    (height, width), top, left = _geometry((photo.height, photo.width), settings.shorter)
    small = photo.resize((width, height), pillow.Resampling.BICUBIC)
    pixels = np.asarray(small.crop((left, top, left + _SIDE, top + _SIDE)))
    output = np.ascontiguousarray(pixels.transpose(2, 0, 1)).astype(np.float32)
    output /= 255
    output -= _per_plane(settings.mean)
    output /= _per_plane(settings.std)
    return output


def normalized(pixels: Array, means: Sequence[float], stds: Sequence[float]) -> Array:
    """Convert HWC bytes to normalised planes, with OpenCV's fastest calls."""
    output = np.empty((3, *pixels.shape[:2]), np.float32)
    for plane, target, mean, std in zip(cv2.split(pixels), output, means, stds, strict=True):
        cv2.addWeighted(plane, 1 / (255 * std), plane, 0, -mean / std, target, cv2.CV_32F)
    return output


def with_box(photo: Any, region: Box | None = None, settings: Preset = _IMAGENET) -> Array:
    left, top, width, height = _box_within(photo, region, settings.shorter)
    box = left, top, left + width, top + height
    small = photo.resize((_SIDE, _SIDE), pillow.Resampling.BICUBIC, box)
    return normalized(np.asarray(small), settings.mean, settings.std)


def _bicubic(options: Any) -> None:
    options.resize_alg = cykooz.ResizeAlg.convolution(cykooz.FilterType.catmull_rom)


def with_cykooz(photo: Any, region: Box | None = None, settings: Preset = _IMAGENET) -> Array:
    box = _box_within(photo, region, settings.shorter)
    pixels = libraries.cykooz_resize(photo, (_SIDE, _SIDE), _bicubic, box)
    return normalized(pixels, settings.mean, settings.std)


def _pillow_to_cykooz(photo: Any) -> Array:
    return with_cykooz(cykooz.ImageData(*photo.size, cykooz.PixelType.U8x3, photo.tobytes()))


def _middle(photo: Array, shorter: int = _SHORTER) -> Array:
    """Crop to the nearest whole pixels, which is fastest for libraries that take no box."""
    return np.ascontiguousarray(photo[_whole_box(photo.shape[:2], shorter).slices])


def with_kornia(photo: Array, settings: Preset = _IMAGENET) -> Array:
    middle = _middle(photo, settings.shorter)
    small = libraries.kornia.imgproc.resize(middle, (_SIDE, _SIDE), "bicubic", True)
    return normalized(small, settings.mean, settings.std)


@cache
def _torch_constants(device: Any, settings: Preset) -> tuple[Any, Any]:
    means, stds = _per_plane(settings.mean), _per_plane(settings.std)
    return torch.from_numpy(1 / (255 * stds)).to(device), torch.from_numpy(-means / stds).to(device)


def _resize_then_crop(images: Any) -> Any:
    size, top, left = _geometry(images.shape[2:])
    small = vision.resize(images, list(size), vision.InterpolationMode.BICUBIC, antialias=True)
    return small[:, :, top : top + _SIDE, left : left + _SIDE]


def crop_then_resize(images: Any, shorter: int = _SHORTER) -> Any:
    middle = images[:, :, *_whole_box(images.shape[2:], shorter).slices]
    return vision.resize(middle, [_SIDE, _SIDE], vision.InterpolationMode.BICUBIC, antialias=True)


def normalized_tensor(pixels: Any, settings: Preset = _IMAGENET) -> Any:
    scale, shift = _torch_constants(pixels.device, settings)
    if pixels.is_cuda:  # one kernel; on the CPU separate steps are faster
        output = torch.empty(pixels.shape, dtype=torch.float32, device=pixels.device)
        return torch.addcmul(shift, pixels, scale, out=output)
    floats = pixels.to(torch.float32, memory_format=torch.contiguous_format)
    return floats.mul_(scale).add_(shift)


def with_torchvision(batches: list[Any], crop: Callable[[Any], Any] = crop_then_resize) -> Any:
    """Run the preset on NCHW tensors."""
    crops = [crop(batch) for batch in batches]
    return normalized_tensor(crops[0] if len(crops) == 1 else torch.cat(crops))


def _pillow_to_torchvision(photo: Any) -> Any:
    return with_torchvision([vision.pil_to_tensor(photo)[None]])


def _torchvision(name: str, crop: Callable[[Any], Any]) -> Peer:
    return libraries.torch_peer(
        name, lambda batches: with_torchvision([b.permute(0, 3, 1, 2) for b in batches], crop)
    )


def _for_compiling(batch: Any) -> Any:
    middle = batch[:, *_whole_box(batch.shape[1:3]).slices].permute(0, 3, 1, 2).float()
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
    """Normalise with one torch kernel, because CV-CUDA's own operators would need three."""
    return normalized_tensor(libraries.from_cvcuda(pixels).permute(0, 3, 1, 2))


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


NEEDS_CYKOOZ, NEEDS_SIMD = ("cykooz_resizer", "cv2"), (libraries.PILLOW_SIMD, "cv2")
_from_pillow = partial(Peer, feed=libraries.pillow_image)
_RAGGED = replace(PHOTOS, name="ragged", gpu_batch=256, on_host=False)
_PILLOW_PEERS = (
    _from_pillow("Pillow box=", with_box, ("PIL", "cv2")),
    Peer("Pillow-SIMD box=", with_box, NEEDS_SIMD, libraries.pillow_simd_image),
)
WORKLOAD = Workload(
    name="W2",
    pipeline=load("imagenet"),
    format="rgb",
    rows=(
        PHOTOS,
        THUMBNAILS,
        _RAGGED,
        one_size(1080, 1920, gpu_batch=64),
        one_size(*UHD),
        as_batch(PHOTOS, 32),
        *from_host(_RAGGED),
    ),
    exact=_from_pillow("Pillow, NumPy", with_numpy, ("PIL",)),
    peers=(
        *_PILLOW_PEERS,
        _torchvision("torchvision v2", _resize_then_crop),
        _torchvision("torchvision, crop first", crop_then_resize),
        Peer("cykooz.resizer", with_cykooz, NEEDS_CYKOOZ, libraries.cykooz_image),
        Peer("kornia-rs", with_kornia, ("kornia_rs", "cv2")),
        libraries.openvino_peer(_with_openvino),
        *libraries.dali_peers(dali_graph),
        libraries.compiled_peer(_for_compiling),
        libraries.cvcuda_peer(_with_cvcuda),
    ),
    needed_bytes=_needed_bytes,
)
FROM_PILLOW = replace(
    WORKLOAD,
    name="W2-pillow",
    rows=(PHOTOS,),
    custom_call=_from_pillow("samepix", WORKLOAD.pipeline, ()),
    peers=(
        *_PILLOW_PEERS,
        _from_pillow("cykooz.resizer", _pillow_to_cykooz, NEEDS_CYKOOZ),
        _from_pillow("torchvision, crop first", _pillow_to_torchvision, ("torch", "torchvision")),
    ),
)
WORKLOADS = WORKLOAD, FROM_PILLOW
