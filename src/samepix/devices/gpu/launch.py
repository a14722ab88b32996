"""The description of a kernel launch, which pipelines and networks both use on every GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from samepix.core.geometry import Size
from samepix.kernels.gpu.build import MAX_BLOCKS, Shader
from samepix.kernels.gpu.records import RECORD_BYTES
from samepix.kernels.lang.gpu import KernelSource

BINDING_ALIGNMENT = 256  # in bytes; it satisfies every device
RECORD_ALIGNMENT = 16  # this many records of a stage are a multiple of BINDING_ALIGNMENT
_MAX_LAYERS = MAX_BLOCKS - MAX_BLOCKS % RECORD_ALIGNMENT


class BufferRange(NamedTuple):
    owner: Any
    address: int
    nbytes: int


class Launch(NamedTuple):
    kernel: KernelSource
    grid: tuple[int, int, int]  # in blocks
    records: range  # its bytes within the records that are queued with it; the start is aligned
    buffers: Sequence[BufferRange]  # without pointers, one for each page of the kernel's buffers
    tables: BufferRange | None = None  # only a stage's kernel has them


def stage_launches(
    shader: Shader,
    layer: Size,
    records: range,
    buffers: Sequence[BufferRange],
    tables: BufferRange,
) -> list[Launch]:
    """Return launches with one layer of blocks for each of these record indices."""
    launches = []
    for first in records[::_MAX_LAYERS]:
        end = min(first + _MAX_LAYERS, records.stop)
        grid = *layer, end - first
        record_bytes = range(first * RECORD_BYTES, end * RECORD_BYTES)
        launches.append(tuple.__new__(Launch, (shader, grid, record_bytes, buffers, tables)))
    return launches
