"""W1: a BGR frame to a detector's 640x640 input."""

from functools import cache
from typing import Any

import numpy as np

from samepix.bench import libraries
from samepix.bench.libraries import cv2, cvcuda, cykooz, dali, kornia, openvino, torch, vision
from samepix.bench.workload import PHOTOS, UHD, Job, Peer, Workload, as_batch, from_host, one_size
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.importers import load

SIDE, FILL = 640, 114
_GRAY = float(np.float32(FILL) / 255)
# The indices of red, green and blue in a pixel.
Order = tuple[int, int, int]
BGR, RGB = (2, 1, 0), (0, 1, 2)


def fitted(size: Size, side: int = SIDE) -> Size:
    scale = side / max(size)
    return round(size[0] * scale), round(size[1] * scale)


def _margins(size: Size, side: int = SIDE) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right margins around a resized image."""
    down, across = side - size[0], side - size[1]
    return down // 2, down - down // 2, across // 2, across - across // 2


def _inside(output: Any, size: Size) -> Any:
    """Fill the margins of an array or tensor ``(..., side, side)``, and return the area inside."""
    (height, width), side = size, output.shape[-1]
    top, _, left, _ = _margins(size, side)
    if height < side:
        output[..., :top, :] = output[..., top + height :, :] = _GRAY
    if width < side:
        output[..., :left] = output[..., left + width :] = _GRAY
    return output[..., top : top + height, left : left + width]


def _padded_planes(small: Array, order: Order, side: int = SIDE) -> Array:
    output = np.empty((3, side, side), np.float32)
    planes = cv2.split(small)
    for channel, target in zip(order, _inside(output, planes[0].shape), strict=True):
        cv2.addWeighted(planes[channel], 1 / 255, planes[channel], 0, 0, target, cv2.CV_32F)
    return output


def boxed(image: Array, side: int) -> Any:
    size = fitted(image.shape[:2], side)
    small = cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR)
    return cv2.copyMakeBorder(small, *_margins(size, side), cv2.BORDER_CONSTANT, value=(FILL,) * 4)


def with_numpy(image: Array, order: Order = BGR, side: int = SIDE) -> Array:
    planes = boxed(image, side).transpose(2, 0, 1)
    output = np.ascontiguousarray(planes[::-1] if order == BGR else planes).astype(np.float32)
    output /= 255
    return output


def with_opencv(image: Array, order: Order = BGR, side: int = SIDE) -> Array:
    return _padded_planes(cv2.resize(image, fitted(image.shape[:2], side)[::-1]), order, side)


@cache
def _blob_settings(order: Order, side: int) -> Any:
    settings = cv2.dnn.Image2BlobParams()
    settings.scalefactor = (1 / 255,) * 3
    settings.size = side, side
    settings.swapRB = order == BGR
    settings.paddingmode = cv2.dnn.DNN_PMODE_LETTERBOX
    settings.borderValue = (FILL,) * 3
    return settings


def with_blob(image: Array, order: Order = BGR, side: int = SIDE) -> Any:
    return cv2.dnn.blobFromImageWithParams(image, _blob_settings(order, side))


def with_kornia(image: Array, order: Order = BGR, side: int = SIDE) -> Array:
    size = fitted(image.shape[:2], side)
    planes = kornia.pipeline.resize_normalize_to_tensor(image, size, (0, 0, 0), (1, 1, 1))
    output = np.empty((3, side, side), np.float32)
    _inside(output, size)[...] = planes[::-1] if order == BGR else planes
    return output


def _two_taps(options: Any) -> None:
    # ResizeAlg has no constructor for the algorithm without antialiasing.
    options.rust_options = options.rust_options.set_resize_alg(
        cykooz.Algorithm.interpolation.value, cykooz.FilterType.bilinear.value, 2
    )


def _with_cykooz(image: Any) -> Array:
    size = fitted((image.height, image.width))
    return _padded_planes(libraries.cykooz_resize(image, size, _two_taps), BGR)


def with_torchvision(images: Any, order: Order = BGR) -> Any:
    """Letterbox an NCHW tensor. On the CPU, uint8 with channels last in memory is fastest."""
    size = fitted(images.shape[2:])
    small = vision.resize(images, list(size), antialias=False)
    output = torch.empty((len(images), 3, SIDE, SIDE), dtype=torch.float32, device=images.device)
    inside = _inside(output, size)
    for target, channel in enumerate(order):
        torch.div(small[:, channel], 255, out=inside[:, target])
    return output


def for_compiling(planes: Any, order: Order = BGR) -> Any:
    """Letterbox NCHW floats with no in-place operation, so that torch.compile fuses it all."""
    size = fitted(planes.shape[2:])
    top, bottom, left, right = _margins(size)
    small = torch.nn.functional.interpolate(planes, size, mode="bilinear")
    scaled = (small.flip(1) if order == BGR else small) / 255
    return torch.nn.functional.pad(scaled, (left, right, top, bottom), value=_GRAY).contiguous()


def with_cvcuda(images: Any, order: Order = BGR) -> Any:
    """Letterbox a CV-CUDA NHWC tensor. Its fused operator cannot pad, so it only converts."""
    count, height, width, _ = images.shape
    size = fitted((height, width))
    top, bottom, left, right = _margins(size)
    small = cvcuda.resize(images, (count, *size, 3), cvcuda.Interp.LINEAR)
    boxed = cvcuda.copymakeborder(
        small, cvcuda.Border.CONSTANT, [FILL] * 3, top=top, bottom=bottom, left=left, right=right
    )
    planes = cvcuda.resize_crop_convert_reformat(
        boxed,
        (SIDE, SIDE),
        cvcuda.Interp.NEAREST,
        cvcuda.RectI(0, 0, SIDE, SIDE),
        layout="NCHW",
        data_type=cvcuda.Type.F32,
        manip=cvcuda.ChannelManip.REVERSE if order == BGR else cvcuda.ChannelManip.NO_OP,
        scale=1 / 255,
    )
    return libraries.from_cvcuda(planes)


def _dali_graph(images: Any) -> Any:
    fn, types = dali.fn, dali.types
    small = fn.resize(images, resize_longer=SIDE, interp_type=types.INTERP_LINEAR, antialias=False)
    swapped = fn.color_space_conversion(small, image_type=types.BGR, output_type=types.RGB)
    return fn.crop_mirror_normalize(
        swapped,
        crop=(SIDE, SIDE),
        std=255.0,
        out_of_bounds_policy="pad",
        fill_values=_GRAY,
        rounding="truncate",
    )


def openvino_steps(source: Any, size: Size, format: str = "BGR") -> None:
    formats, resizing = openvino.preprocess.ColorFormat, openvino.preprocess.ResizeAlgorithm
    source.tensor().set_spatial_static_shape(*size).set_color_format(getattr(formats, format))
    steps = source.preprocess()
    if format != "BGR":
        steps.convert_color(formats.RGB)
    steps.resize(resizing.RESIZE_LINEAR, *fitted(size)).convert_layout(openvino.Layout("NCHW"))
    if format == "BGR":
        steps.convert_color(formats.RGB)
    top, bottom, left, right = _margins(fitted(size))
    constant = openvino.preprocess.PaddingMode.CONSTANT
    steps.convert_element_type(openvino.Type.f32).scale(255.0)
    steps.pad([0, 0, top, left], [0, 0, bottom, right], _GRAY, constant)


def _with_openvino(job: Job) -> Any:
    return openvino.run(openvino_steps, SIDE, job, job[0].shape[:2])


def needed_rows(size: Size) -> Array:
    """Return the rows of the input that contribute to the output."""
    count = fitted(size)[0]
    centres = np.clip((np.arange(count) + 0.5) * size[0] / count - 0.5, 0, size[0] - 1)
    return np.union1d(np.floor(centres), np.ceil(centres)).astype(int)


FULL_HD = one_size(1080, 1920, gpu_batch=64)
WORKLOAD = Workload(
    name="W1",
    pipeline=load("yolo"),
    format="bgr",
    rows=(
        PHOTOS,
        FULL_HD,
        one_size(720, 1280),
        one_size(1014, 1802, gpu_batch=64),
        one_size(*UHD),
        as_batch(FULL_HD, 8),
        *from_host(FULL_HD),
    ),
    exact=Peer("OpenCV, NumPy", with_numpy, ("cv2",)),
    peers=(
        Peer("OpenCV addWeighted", with_opencv, ("cv2",)),
        Peer("OpenCV blobFromImage", with_blob, ("cv2",)),
        libraries.torch_peer(
            "torchvision v2", lambda batches: with_torchvision(batches[0].permute(0, 3, 1, 2))
        ),
        Peer("cykooz.resizer", _with_cykooz, ("cykooz_resizer", "cv2"), libraries.cykooz_image),
        Peer("kornia-rs", with_kornia, ("kornia_rs",)),
        libraries.openvino_peer(_with_openvino),
        *libraries.dali_peers(_dali_graph),
        libraries.compiled_peer(lambda batch: for_compiling(batch.permute(0, 3, 1, 2).float())),
        libraries.cvcuda_peer(lambda batches: with_cvcuda(cvcuda.as_tensor(batches[0], "NHWC"))),
    ),
    needed_bytes=cache(lambda size: len(needed_rows(size)) * size[1] * 3),
)
