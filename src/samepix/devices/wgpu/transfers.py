"""Copies between the host and wgpu buffers, through a few reused staging buffers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import cycle
from queue import SimpleQueue
from typing import Any

import numpy as np

from samepix.core.views import address_of
from samepix.devices.gpu import staging
from samepix.devices.gpu.staging import PackedUpload

STAGING_BYTES = 8 << 20


class Transfers:
    """Copies in slices, so that the GPU moves one slice while the host works on another.

    The caller must hold the device's lock.
    """

    def __init__(self, device: Any) -> None:
        self._device = device
        self._renew_staging()
        _mapping_requests()  # starts the thread

    def upload(self, packed: PackedUpload, target: Any) -> None:
        with self._transferring():
            for start in range(0, packed.nbytes, STAGING_BYTES):
                nbytes = min(STAGING_BYTES, packed.nbytes - start)
                with _mapped(next(self._writers), "WRITE", nbytes) as writer:
                    # The public `write_mapped` would hold the GIL, and take a call for each row.
                    mapped = writer._experimental_get_mapped_range(0, nbytes)  # noqa: SLF001
                    packed.gather(_address(mapped), start, nbytes)
                self._copy(writer, 0, target, start, nbytes)

    def download(self, source: Any, low: int, high: int, target: int) -> None:
        def request(start: int) -> tuple[Any, int]:
            reader, nbytes = next(self._readers), min(STAGING_BYTES, high - start)
            self._copy(source, start, reader, 0, nbytes)
            return reader, nbytes

        with self._transferring():
            pending = request(low)
            for start in range(low, high, STAGING_BYTES):
                reader, nbytes = pending
                with _mapped(reader, "READ", nbytes):
                    if start + nbytes < high:
                        pending = request(start + nbytes)
                    mapped = _address(reader.read_mapped(0, nbytes, copy=False))
                    staging.copy(target + start - low, mapped, nbytes)

    def _renew_staging(self) -> None:
        create = partial(self._device.create_buffer, size=STAGING_BYTES)
        self._writers = cycle([create(usage="MAP_WRITE|COPY_SRC") for _ in range(3)])
        self._readers = cycle([create(usage="MAP_READ|COPY_DST") for _ in range(2)])
        self._in_transfer = False

    @contextmanager
    def _transferring(self) -> Iterator[None]:
        """Replace the staging buffers if Ctrl-C interrupted a transfer: one may still be mapped."""
        if self._in_transfer:
            self._renew_staging()
        self._in_transfer = True
        yield
        self._in_transfer = False

    def _copy(self, source: Any, source_offset: int, target: Any, offset: int, nbytes: int) -> None:
        encoder = self._device.create_command_encoder()
        encoder.copy_buffer_to_buffer(source, source_offset, target, offset, nbytes)
        self._device.queue.submit([encoder.finish()])


def _address(mapped: memoryview) -> int:
    return address_of(np.frombuffer(mapped, np.uint8))


@cache
def _mapping_requests() -> SimpleQueue[Any]:
    """Return the queue of a thread that maps buffers, which Ctrl-C cannot interrupt.

    wgpu waits on Python's events. An interrupt can leave the lock of one held, and wgpu hung.
    """
    requests: SimpleQueue[Any] = SimpleQueue()

    def serve(map_buffer: Callable[[], None], reply: SimpleQueue[Exception | None]) -> None:
        try:
            map_buffer()
            reply.put(None)
        except Exception as error:
            reply.put(error)

    def serve_all() -> None:
        while True:
            serve(*requests.get())

    threading.Thread(target=serve_all, name="samepix", daemon=True).start()
    return requests


@contextmanager
def _mapped(buffer: Any, mode: str, nbytes: int) -> Iterator[Any]:
    """Map a buffer, after waiting until the GPU has finished with it."""
    reply: SimpleQueue[Exception | None] = SimpleQueue()
    _mapping_requests().put((partial(buffer.map_sync, mode, 0, nbytes), reply))
    if error := reply.get():
        raise error
    try:
        yield buffer
    finally:
        buffer.unmap()
