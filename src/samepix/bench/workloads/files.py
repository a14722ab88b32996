"""W6: image files to a model's input. Its floor is the time that a library takes to decode them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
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
from samepix.bench.workload import LARGE_PHOTOS, PHOTOS, Job, Peer, Workload, any_size, as_batch
from samepix.bench.workloads import imagenet, letterbox
from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.image import planes_of
from samepix.importers import load
from samepix.io.files import read
from samepix.pipeline import Pipeline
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


def _dali_on_gpu(encoded: Any) -> Any:
    return imagenet.dali_graph(dali.fn.decoders.image(encoded, device="mixed"))


def _with_dali(given: tuple[Job, str]) -> Any:
    paths, device = given
    gpu = (torch.device(device).index or 0) if traits_of(device).is_gpu else None
    graph = _dali_on_host if gpu is None else _dali_on_gpu
    pipeline = libraries.dali_pipeline(graph, None, len(paths), thread_count(), gpu)
    return pipeline.run(images=[np.frombuffer(_content(path), np.uint8) for path in paths])[0]


def _read(path: str) -> Array:
    return planes_of(read(path))[0].as_array()


def _then(decode: Callable[[str], Any], finish: Callable[[Any], Any]) -> Callable[[str], Any]:
    return lambda path: finish(decode(path))


def _by_pillow_as_array(path: str) -> Array:
    return np.asarray(pillow.open(path))


_CYKOOZ, _VISION = ("cykooz_resizer", "cv2"), ("torch", "torchvision")
_TWELVE_MEGAPIXELS = any_size("12-megapixels", range(2900, 3101), range(3900, 4101))
_PILLOW_SIMD = Peer(
    "Pillow-SIMD box=",
    lambda path: imagenet.with_box(pillow_simd.Image.open(path)),
    (PILLOW_SIMD, "cv2"),
)
_OPENCV = Peer("OpenCV, cykooz.resizer", _then_cykooz(_by_opencv), _CYKOOZ)
_HOST_PEERS = (
    _PILLOW_SIMD,
    _OPENCV,
    Peer("simplejpeg, cykooz.resizer", _then_cykooz(_by_simplejpeg), ("simplejpeg", *_CYKOOZ)),
    Peer("torchvision, crop first", _with_torchvision, _VISION),
)
_FLOORS = (
    Peer("floor: Pillow's decode", _by_pillow, ("PIL",)),
    Peer("floor: OpenCV's decode", _by_opencv, ("cv2",)),
    Peer("floor: simplejpeg's decode", _by_simplejpeg, ("simplejpeg",)),
    Peer("floor: kornia-rs's decode", _by_kornia, ("kornia_rs",)),
    Peer("floor: torchvision's decode", _by_torchvision, _VISION),
)

_IMAGENET = Workload(
    name="W6",
    pipeline=load("imagenet"),
    format="rgb",
    make=photo_file,
    rows=(
        PHOTOS,
        replace(as_batch(PHOTOS, 32), gpu_batch=256, memory="pageable"),
        _TWELVE_MEGAPIXELS,
    ),
    exact=Peer("Pillow, NumPy", lambda path: imagenet.with_numpy(pillow.open(path)), ("PIL",)),
    peers=(
        *_HOST_PEERS,
        Peer("torchvision, nvJPEG", _with_nvjpeg, _VISION, _with_device, ("cuda",), batches=True),
        Peer("DALI", _with_dali, ("nvidia.dali",), _with_device, ("cpu", "cuda"), batches=True),
    ),
    floors=_FLOORS,
)


def _of_kind(name: str, kind: str, is_jpeg: bool = True) -> Workload:
    """Return the photos of W6 in another encoding."""
    return replace(
        _IMAGENET,
        name=f"W6-{name}",
        make=partial(photo_file, kind=kind),
        rows=(PHOTOS,),
        peers=_HOST_PEERS if is_jpeg else (_PILLOW_SIMD, _OPENCV),
        floors=_FLOORS[: 3 if is_jpeg else 2],
        time_share=0.5,
    )


_YOLO = Workload(
    name="W6-yolo",
    pipeline=load("yolo"),
    format="rgb",
    make=photo_file,
    rows=(LARGE_PHOTOS,),
    exact=Peer(
        "OpenCV, NumPy",
        _then(_by_opencv, partial(letterbox.with_numpy, order=letterbox.RGB)),
        ("cv2",),
    ),
    peers=tuple(
        Peer(
            f"{name}, OpenCV",
            _then(decode, partial(letterbox.with_opencv, order=letterbox.RGB)),
            needs,
        )
        for name, decode, needs in (
            ("OpenCV", _by_opencv, ("cv2",)),
            ("simplejpeg", _by_simplejpeg, ("simplejpeg", "cv2")),
        )
    ),
    floors=_FLOORS[:3],
    time_share=0.5,
)
_READ = Workload(
    name="W6-read",
    pipeline=Pipeline(),
    format="rgb",
    make=photo_file,
    rows=(PHOTOS,),
    custom_call=Peer("samepix", _read, ()),
    exact=Peer("Pillow", _by_pillow_as_array, ("PIL",)),
    peers=(
        Peer("simplejpeg", _by_simplejpeg, ("simplejpeg",)),
        Peer("OpenCV", _by_opencv, ("cv2",)),
        Peer("torchvision", _by_torchvision, _VISION),
    ),
    needed_bytes=None,
    time_share=0.5,
)

WORKLOADS = (
    _IMAGENET,
    _of_kind("q75", "quality 75"),
    _of_kind("q96", "quality 96"),
    _YOLO,
    _READ,
    _of_kind("progressive", "progressive"),
    _of_kind("png", "png", is_jpeg=False),
    _of_kind("webp", "webp", is_jpeg=False),
)
