"""The interface that every device implements."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from samepix.core.device_traits import DeviceTraits
from samepix.core.yuv import Planes
from samepix.errors import DeviceError
from samepix.replay.rows import Rows


class Work(NamedTuple):
    """Consecutive measured rows of a call, whose pixels are decoded and outputs allocated."""

    rows: Rows
    inputs: Sequence[Planes]  # a device that works in host memory needs only the rows
    bounds: Sequence[int]  # the first row of each input, and then the row after the last
    target_base: int
    owners: Sequence[Any]  # of the outputs' memory: one for all rows, or one for each


class Device(Protocol):
    name: str
    traits: DeviceTraits
    place: str  # the name of its memory, which `cpu` and `reference` share
    chunk_bytes: int  # how much decoded input it should be given at once

    @property
    def description(self) -> str:
        """The hardware or driver behind the name."""

    def stream(self, stream: object) -> Any:
        """Check the caller's stream, and convert it to what the other methods take."""

    def allocate(self, nbytes: int, stream: Any) -> tuple[int, object]:
        """Return an address, and an owner that keeps the memory from being reused."""

    def empty_cache(self) -> None:
        """Free the memory that it keeps for reuse, apart from the shared pool of host memory."""

    def run(self, work: Work, stream: Any) -> None:
        """Do the work, or queue it. Host inputs have been read when this returns."""


def no_stream(device: str, stream: object) -> None:
    if stream is not None:
        raise DeviceError(f"{device} has no streams", hint="stream= is for device='cuda'")
