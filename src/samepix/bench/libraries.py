"""Imports the peers' libraries on first use, and converts images to their containers."""

import importlib
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from samepix.bench.workload import Job, Peer, UnsupportedRow
from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.runtime.threads import thread_count


class LazyModule:
    """A module that may be absent. After its first use, an attribute is as fast as usual."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


# These modules of samepix load a peer in a special way, and fail to import if it is absent.
OPENVINO, PILLOW_SIMD = "samepix.bench.open_vino", "samepix.bench.pillow_simd"

cv2 = LazyModule("cv2")
cvcuda = LazyModule("cvcuda")
dali = LazyModule("nvidia.dali")
cykooz = LazyModule("cykooz_resizer")
kornia = LazyModule("kornia_rs")
openvino = LazyModule(OPENVINO)
pillow = LazyModule("PIL.Image")
pillow_simd = LazyModule(PILLOW_SIMD)
simplejpeg = LazyModule("simplejpeg")
torch = LazyModule("torch")
vision = LazyModule("torchvision.transforms.v2.functional")
vision_io = LazyModule("torchvision.io")


def import_error(modules: tuple[str, ...]) -> str | None:
    """Return why one of these modules cannot be used, or None if all can."""
    for module in modules:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            return f"{error.name or module} is not installed"
        except (ImportError, OSError, RuntimeError) as error:
            return f"{module} does not load: {error}"
    return None


def torch_supports(device: str) -> bool:
    is_gpu = traits_of(device).is_gpu
    return import_error(("torch",)) is None and (not is_gpu or torch.cuda.is_available())


def whole_job(job: Job, device: str) -> Job:
    return job


def stacked(job: Job) -> list[Any]:
    """Return the job as one batch if the sizes match, and otherwise one for each image."""
    if len(job) > 1 and len({image.shape for image in job}) == 1:
        return [np.stack(job)]
    return [image[None] for image in job]


def torch_batches(job: Job, device: str) -> list[Any]:
    """Return `stacked` as uint8 tensors on the device with the channels last."""
    return [torch.from_numpy(batch).to(device) for batch in stacked(job)]


def torch_peer(
    name: str,
    run: Callable[[list[Any]], Any],
    needs: tuple[str, ...] = ("torchvision",),
    devices: tuple[str, ...] = ("cpu", "cuda"),
) -> Peer:
    """Return a peer that takes `torch_batches`."""
    return Peer(name, run, ("torch", *needs), torch_batches, devices, batches=True)


def compiled_peer(function: Callable[[Any], Any]) -> Peer:
    """Return a peer that runs ``torch.compile`` on a function of one batch, for each shape."""
    compiled = cache(lambda: torch.compile(function, dynamic=False))

    def run(batches: list[Any]) -> Any:
        if len(batches) > 1:
            raise UnsupportedRow("on a ragged batch it would compile for each size")
        return compiled()(batches[0])

    return torch_peer("torch.compile", run, (), ("cuda",))


def cvcuda_peer(run: Callable[[list[Any]], Any]) -> Peer:
    return torch_peer("CV-CUDA", run, ("cvcuda",), ("cuda",))


def from_cvcuda(tensor: Any) -> Any:
    return torch.as_tensor(tensor.cuda(), device="cuda")


def openvino_peer(run: Callable[[Job], Any]) -> Peer:
    return Peer("OpenVINO", run, (OPENVINO,), whole_job, batches=True, one_size=True)


def dali_peers(graph: Callable[[Any], Any], layout: str = "HWC") -> tuple[Peer, Peer]:
    """Return peers that run a graph on the CPU and on CUDA, into DALI's own buffers."""

    def on_host(job: Job) -> Any:
        return dali_pipeline(graph, layout, len(job), thread_count()).run(images=list(job))[0]

    def on_gpu(batches: list[Any]) -> Any:
        images = batches[0] if len(batches) == 1 else [batch[0] for batch in batches]
        gpu_index = batches[0].device.index
        pipeline = dali_pipeline(graph, layout, len(images), thread_count(), gpu_index, "gpu")
        return pipeline.run(images=images)[0]

    return (
        Peer("DALI", on_host, ("nvidia.dali",), whole_job, batches=True),
        torch_peer("DALI", on_gpu, ("nvidia.dali",), ("cuda",)),
    )


@cache
def dali_pipeline(
    graph: Callable[[Any], Any],
    layout: str | None,
    batch: int,
    threads: int,
    gpu_index: int | None = None,
    inputs: str = "cpu",
) -> Any:
    """Return a pipeline that does all its work within ``run(images=...)``."""
    synchronous = {"prefetch_queue_depth": 1, "exec_async": False, "exec_pipelined": False}
    pipeline = dali.Pipeline(batch, threads, device_id=gpu_index, **synchronous)
    with pipeline:
        source = dali.fn.external_source(name="images", device=inputs, layout=layout, no_copy=True)
        pipeline.set_outputs(graph(source))
    pipeline.build()
    return pipeline


def pillow_image(job: Job, device: str) -> Any:
    return pillow.fromarray(job[0])


def pillow_simd_image(job: Job, device: str) -> Any:
    return pillow_simd.Image.fromarray(job[0])


def cykooz_image(job: Job, device: str) -> Any:
    height, width, _ = job[0].shape
    return cykooz.ImageData(width, height, cykooz.PixelType.U8x3, job[0].tobytes())


def torch_tensor(job: Job, device: str) -> Any:
    return torch.from_numpy(job[0])


def cykooz_resize(
    image: Any, size: Size, set_algorithm: Callable[[Any], None], box: Sequence[float] = ()
) -> Array:
    """Return the image, or its ``box``, resized by a resizer that belongs to this thread."""
    resizer, options = _cykooz_resizer(set_algorithm, thread_count(), threading.get_ident())
    if box:
        options.crop_box = cykooz.CropBox(*box)
    small = cykooz.ImageData(size[1], size[0], cykooz.PixelType.U8x3)
    resizer.resize(image, small, options)
    return np.frombuffer(small.get_buffer(), np.uint8).reshape(*size, 3)


@cache
def _cykooz_resizer(set_algorithm: Callable[[Any], None], threads: int, _: int) -> tuple[Any, Any]:
    pool = cykooz.ResizerThreadPool(threads) if threads > 1 else None
    options = cykooz.ResizeOptions(use_alpha=False, thread_pool=pool)
    set_algorithm(options)
    return cykooz.Resizer(), options
