"""Builds peers from a list of ops: the same steps as OpenCV's calls, and as torchvision's."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from samepix import ops
from samepix.bench.libraries import cv2, torch, vision
from samepix.bench.workload import Peer, UnsupportedRow
from samepix.bench.workloads.imagenet import normalized
from samepix.bench.workloads.letterbox import boxed
from samepix.ops.interface import arguments_of, name_of

Step = Callable[[Any], Any]
_FLAGS = {"nearest": 0, "bilinear": 1, "bicubic": 2, "area": 3}  # OpenCV's
_DEPTHS = {None: -1, "uint8": 0, "int16": 3, "float32": 5}


def _in_opencv(op: ops.Op, is_planar: bool) -> Step | None:
    """Return an op's fastest calls. With ``is_planar``, `Normalize` also moves the channels."""
    given: Any = op
    match op:
        case ops.Flip():
            return partial(cv2.flip, flipCode=int(op.direction == "horizontal"))
        case ops.Rotate90():
            return partial(cv2.rotate, rotateCode=3 - op.turns)
        case ops.Pad():
            return lambda x: cv2.copyMakeBorder(x, *given.edges, cv2.BORDER_CONSTANT)
        case ops.Crop():
            return lambda x: x[op.top : op.top + op.height, op.left : op.left + op.width]
        case ops.Letterbox():
            return partial(boxed, side=given.size[0])
        case ops.Convert():
            return partial(cv2.cvtColor, code=getattr(cv2, f"COLOR_{op.source}2{op.to}".upper()))
        case ops.Resize() if op.like.startswith("opencv"):
            return partial(cv2.resize, dsize=given.size[::-1], interpolation=_FLAGS[op.filter])
        case ops.Warp():
            matrix, flags = np.reshape(op.matrix, (2, 3)), _FLAGS[op.filter]
            return partial(cv2.warpAffine, M=matrix, dsize=given.size[::-1], flags=flags)
        case ops.GaussianBlur():
            return partial(cv2.GaussianBlur, ksize=(op.window,) * 2, sigmaX=op.sigma or 0)
        case ops.Sobel():
            return lambda x: cv2.Sobel(x, _DEPTHS[op.dtype], *given.orders[::-1], ksize=op.window)
        case ops.Laplacian():
            return partial(cv2.Laplacian, ddepth=_DEPTHS[op.dtype], ksize=op.window)
        case ops.SeparableFilter():
            down, across = (np.array(taps, np.float32) for taps in given.taps)
            return partial(cv2.sepFilter2D, ddepth=-1, kernelX=across, kernelY=down)
        case ops.Cast() if op.dtype != "float16":
            return cv2.convertScaleAbs if op.dtype == "uint8" else lambda x: x.astype(op.dtype)
        case ops.Normalize() if is_planar:
            return partial(normalized, means=given.mean, stds=given.std)
        case ops.Normalize():  # of one mean and one std
            gain, offset = 1 / (255 * given.std), -given.mean / given.std
            return lambda x: cv2.addWeighted(x, gain, x, 0, offset, dtype=cv2.CV_32F)
        case ops.Layout():
            return (
                (lambda x: x) if is_planar else lambda x: np.ascontiguousarray(x.transpose(2, 0, 1))
            )
    return None


def _in_torchvision(op: ops.Op, is_planar: bool) -> Step | None:
    """Return an op's call on a CHW tensor."""
    given: Any = op
    match op:
        case ops.Flip():
            return getattr(vision, f"{op.direction}_flip")  # type: ignore[no-any-return]
        case ops.Rotate90():
            return lambda x: torch.rot90(x, op.turns, (1, 2))
        case ops.Pad():
            return partial(vision.pad, padding=[given.edges[side] for side in (2, 0, 3, 1)])
        case ops.Crop():
            return partial(vision.crop, **arguments_of(op))
        case ops.CenterCrop():
            return partial(vision.center_crop, output_size=list(given.size))
        case ops.Resize() if op.filter != "area":
            mode, antialias = vision.InterpolationMode(op.filter), not op.like.startswith("opencv")
            return lambda x: vision.resize(x, list(given.size), mode, antialias=antialias)
        case ops.Cast():
            return lambda x: x.to(getattr(torch, op.dtype))
        case ops.Normalize():
            mean, std = (255 * torch.tensor(each).view(-1, 1, 1) for each in (op.mean, op.std))
            planes = partial(torch.Tensor.to, dtype=torch.float32, copy=True)
            return lambda x: planes(x, memory_format=torch.contiguous_format).sub_(mean).div_(std)
        case ops.Layout():
            return lambda x: x
    return None


def peers(steps: Sequence[ops.Op]) -> tuple[Peer, ...]:
    """Return the peers for these ops. One that lacks an op is skipped when it is first fed."""
    is_chw = isinstance(steps[-1], ops.Layout)
    is_planar = is_chw and any(isinstance(op, ops.Normalize) for op in steps)

    def peer(name: str, module: str, convert: Any, first: Step, last: Step) -> Peer:
        calls: list[Step] = []

        def feed(job: Sequence[Any], device: str) -> Any:
            for op in steps[len(calls) :]:
                if (call := convert(op, is_planar)) is None:
                    raise UnsupportedRow(f"it has no equivalent of some {name_of(op)} ops")
                calls.append(call)
            return first(job[0])

        return Peer(
            name, lambda x: last(reduce(lambda x, call: call(x), calls, x)), (module,), feed
        )

    def to_tensor(image: Any) -> Any:
        return torch.from_numpy(image).permute(2, 0, 1)

    def from_tensor(x: Any) -> Any:
        return (x if is_chw else x.permute(1, 2, 0)).contiguous()

    def from_opencv(x: Any) -> Any:
        return np.ascontiguousarray(x if x.ndim == 3 else x[..., None])

    return (
        peer("OpenCV", "cv2", _in_opencv, np.asarray, from_opencv),
        peer("torchvision v2", "torchvision", _in_torchvision, to_tensor, from_tensor),
    )
