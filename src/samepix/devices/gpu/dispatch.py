"""A launch of any kernel that brings its own source, as a network's do."""

from typing import Any, NamedTuple, Protocol


class KernelSource(Protocol):
    """It must be hashable, and equal to another only if their sources are."""

    def source(self, language: str) -> str:
        """The kernel in ``cuda`` or ``wgsl``."""


class BufferRange(NamedTuple):
    owner: Any
    address: int
    nbytes: int


class Dispatch(NamedTuple):
    kernel: KernelSource
    grid: tuple[int, int]
    records: range  # its int32 words among those of the call, from a multiple of 256 bytes
    spans: list[BufferRange]  # the memory that it uses; in WGSL, the bindings after the records
