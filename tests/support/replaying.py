"""Replay tapes and list their launches without running them, which needs no device or pixels."""

from functools import partial
from types import SimpleNamespace

import numpy as np

import samepix as sp
from samepix.devices import cpu, host
from samepix.devices.gpu import planning
from samepix.devices.gpu.planning import GpuLimits
from samepix.io.inputs import gather
from samepix.kernels.cpu import build
from samepix.kernels.lang.isa import chosen_isa
from samepix.replay.layout import Replay, Row
from samepix.replay.runs import Purpose, new_run, replay
from samepix.replay.signatures import signatures_of
from samepix.replay.store import TableStore

PILLOW = {"filter": "bilinear", "like": "pillow"}
OPENCV = {"filter": "bilinear", "like": "opencv"}
TILE_SETTINGS = {
    "llava": {"image_grid_pinpoints": 64 * np.array([(1, 2), (2, 1), (2, 2), (1, 3), (3, 1)])},
    "internvl": {"max_patches": 6},
    "idefics3": {},
    "mllama": {},
    "cohere2": {"max_patches": 6},
    "gemma3": {"pan_and_scan_min_crop_size": 64},
}
# Each is a purpose, and the upload mode of its rows.
_CUDA = GpuLimits("cuda", True, planning.MAX_IMAGE_BYTES, 65535, None)
_WGPU = GpuLimits("vulkan", False, 1 << 30, 65535, 65535)
PURPOSES = {
    "cpu": (Purpose(partial(cpu._record, chosen_isa())), 0),
    "cuda": (planning.purpose_for(_CUDA), planning.UploadMode.UNCHANGED),
    "wgpu, from the host": (planning.purpose_for(_WGPU), planning.UploadMode.PARTIAL),
}
_PIXELS = np.empty(2100 * 2100 * 3, np.uint8)  # they are never read
_TARGET_BASE = 1 << 32
_kernels = {}


def without_cpu_kernels(monkeypatch):
    """Skip compiling CPU kernels, and use a serial number as each kernel's address."""

    def compiled(key, *_):
        return _kernels.setdefault(key, len(_kernels))

    monkeypatch.setattr(build, "jit", SimpleNamespace(compiled=compiled))


def with_new_tapes(pipe):
    signatures_of.cache_clear()
    return sp.Pipeline(*pipe.ops)


def image(height, width):
    return _PIXELS[: height * width * 3].reshape(height, width, 3)


def random_images(count, min_side, max_side, seed=0):
    sizes = np.random.default_rng(seed).integers(min_side, max_side, (count, 2), endpoint=True)
    return [image(*size) for size in sizes.tolist()]


def measured(pipe, images, regions=None):
    return pipe._planner.planned(gather(images, pipe._reading), regions).rows


def new_store():
    return TableStore(16 << 20, host.allocate)


def listed(rows, index, name, store):
    """Return the words of one row's launches, or None if the store is full."""
    purpose, mode = PURPOSES[name]
    rows.table[index, Row.UPLOAD_MODE] = 0 if rows.signature(index).cuts else mode
    rows.table[index, Row.BETWEEN] = 1 << 40
    words, run = np.empty(1 << 14, np.int64), new_run(rows, purpose, index, index + 1)
    run[Replay.TARGET_BASE], run[Replay.STORE] = _TARGET_BASE, store.address
    run[Replay.OUTPUT], run[Replay.OUTPUT + 1] = words.ctypes.data, words.nbytes
    return None if replay(run, rows, purpose, {}) else words[: run[Replay.LISTED] // 8]


def leaves(rows):
    return sum(signature.tape.leaves for signature in rows.signatures.values())
