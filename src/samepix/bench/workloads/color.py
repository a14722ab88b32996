"""Colour conversion alone: NV12 to RGB bytes."""

from typing import Any

from samepix.bench import libraries
from samepix.bench.libraries import cv2, cvcuda, kornia, torch
from samepix.bench.workload import Peer, Workload, one_size
from samepix.core.dtypes import Array
from samepix.ops import Convert
from samepix.pipeline import Pipeline


def with_opencv(frame: Array) -> Any:
    return cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12)


def _with_kornia(frame: Array) -> Any:
    rows, width = frame.shape
    return kornia.imgproc.rgb_from_nv12(frame.reshape(-1), width, rows // 3 * 2)


def by_cvcuda(frames: Any) -> Any:
    """Convert a tensor of NV12 frames to CV-CUDA's own tensor of RGB."""
    wrapped = cvcuda.as_tensor(frames[..., None], "NHWC")
    return cvcuda.cvtcolor(wrapped, cvcuda.ColorConversion.YUV2RGB_NV12)


def float_planes(frames: Any) -> Any:
    """Convert NV12 frames to NCHW floats from 0 to 255, by limited-range BT.601."""
    count, rows, width = frames.shape
    height = rows // 3 * 2
    # Each 2x2 block gets axes of its own, so that its chroma is broadcast and not copied.
    luma = frames[:, :height].reshape(count, 1, height // 2, 2, width // 2, 2)
    chroma = frames[:, height:].reshape(count, height // 2, width // 2, 2).float().sub_(128)
    u, v = chroma.unbind(-1)
    offsets = torch.stack([v * 1.596, torch.add(u * -0.391, v, alpha=-0.813), u * 2.018], dim=1)
    offsets.sub_(16 * 1.164)
    planes = torch.add(offsets[:, :, :, None, :, None], luma.clamp_min(16), alpha=1.164)
    return planes.clamp_(0, 255).reshape(count, 3, height, width)


def _with_torch(batches: list[Any]) -> Any:
    pixels = float_planes(batches[0]).round_().permute(0, 2, 3, 1)
    return pixels.to(torch.uint8, memory_format=torch.contiguous_format)


WORKLOAD = Workload(
    name="color",
    pipeline=Pipeline(Convert("rgb")),
    format="nv12",
    rows=(one_size(1080, 1920, gpu_batch=16),),
    exact=Peer("OpenCV cvtColor", with_opencv, ("cv2",)),
    peers=(
        Peer("kornia-rs", _with_kornia, ("kornia_rs",)),
        libraries.torch_peer("torch ops", _with_torch),
        libraries.compiled_peer(lambda frames: _with_torch([frames])),
        libraries.cvcuda_peer(lambda batches: libraries.from_cvcuda(by_cvcuda(batches[0]))),
    ),
    needed_bytes=lambda size: size[0] * size[1] * 3 // 2,
)
