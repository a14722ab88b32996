"""W6: JPEG files to a classifier's input. Its floor is decoding alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from samepix.bench import libraries
from samepix.bench.libraries import (
    PILLOW_SIMD,
    cv2,
    cykooz,
    dali,
    kornia,
    pillow,
    pillow_simd,
    simplejpeg,
    torch,
    vision_io,
)
from samepix.bench.photos import photo_file
from samepix.bench.workload import PHOTOS, Job, Peer, Workload, as_batch
from samepix.bench.workloads import imagenet
from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.importers import load
from samepix.runtime.threads import thread_count


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _by_simplejpeg(path: str) -> Any:
    return simplejpeg.decode_jpeg(_content(path))


def _by_opencv(path: str) -> Any:
    return cv2.imdecode(np.frombuffer(_content(path), np.uint8), cv2.IMREAD_COLOR_RGB)


def _by_pillow(path: str) -> Any:
    image = pillow.open(path)
    image.load()
    return image


def _by_kornia(path: str) -> Any:
    return kornia.io.decode_image_jpegturbo(_content(path), "rgb")


def _by_torchvision(path: str) -> Any:
    return vision_io.decode_jpeg(vision_io.read_file(path)).permute(1, 2, 0)


def _then_cykooz(decode: Callable[[str], Array]) -> Callable[[str], Array]:
    def run(path: str) -> Array:
        pixels = decode(path)
        height, width, _ = pixels.shape
        image = cykooz.ImageData(width, height, cykooz.PixelType.U8x3, pixels.tobytes())
        return imagenet.with_cykooz(image)

    return run


def _with_torchvision(path: str) -> Any:
    return imagenet.with_torchvision([_by_torchvision(path).permute(2, 0, 1)[None]])


def _with_device(job: Job, device: str) -> tuple[Job, str]:
    return job, device


def _with_nvjpeg(given: tuple[Job, str]) -> Any:
    paths, device = given
    images = vision_io.decode_jpeg([vision_io.read_file(path) for path in paths], device=device)
    return imagenet.with_torchvision([image[None] for image in images])


def _dali_on_host(encoded: Any) -> Any:
    return imagenet.dali_graph(dali.fn.decoders.image(encoded))


def _dali_on_card(encoded: Any) -> Any:
    return imagenet.dali_graph(dali.fn.decoders.image(encoded, device="mixed"))


def _with_dali(given: tuple[Job, str]) -> Any:
    paths, device = given
    card = (torch.device(device).index or 0) if traits_of(device).is_gpu else None
    graph = _dali_on_host if card is None else _dali_on_card
    pipeline = libraries.dali_pipeline(graph, None, len(paths), thread_count(), card)
    return pipeline.run(images=[np.frombuffer(_content(path), np.uint8) for path in paths])[0]


_CYKOOZ, _VISION = ("cykooz_resizer", "cv2"), ("torch", "torchvision")
WORKLOAD = Workload(
    name="W6",
    pipeline=load("imagenet"),
    format="rgb",
    make=photo_file,
    rows=(
        PHOTOS,
        replace(as_batch(PHOTOS, 32), gpu_batch=256, memory="pageable"),
    ),
    exact=Peer("Pillow, NumPy", lambda path: imagenet.with_numpy(pillow.open(path)), ("PIL",)),
    peers=(
        Peer(
            "Pillow-SIMD box=",
            lambda path: imagenet.with_box(pillow_simd.Image.open(path)),
            (PILLOW_SIMD, "cv2"),
        ),
        Peer("simplejpeg, cykooz.resizer", _then_cykooz(_by_simplejpeg), ("simplejpeg", *_CYKOOZ)),
        Peer("OpenCV, cykooz.resizer", _then_cykooz(_by_opencv), _CYKOOZ),
        Peer("torchvision, crop first", _with_torchvision, _VISION),
        Peer("torchvision, nvJPEG", _with_nvjpeg, _VISION, _with_device, ("cuda",), batches=True),
        Peer("DALI", _with_dali, ("nvidia.dali",), _with_device, ("cpu", "cuda"), batches=True),
    ),
    floors=(
        Peer("floor: Pillow's decode", _by_pillow, ("PIL",)),
        Peer("floor: simplejpeg's decode", _by_simplejpeg, ("simplejpeg",)),
        Peer("floor: OpenCV's decode", _by_opencv, ("cv2",)),
        Peer("floor: kornia-rs's decode", _by_kornia, ("kornia_rs",)),
        Peer("floor: torchvision's decode", _by_torchvision, _VISION),
    ),
    needed_bytes=lambda size: size[0] * size[1] * 3,
)
