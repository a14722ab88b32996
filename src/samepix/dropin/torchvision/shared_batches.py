"""Reuses the shared memory in which a ``DataLoader``'s worker sends its batches.

torch maps new pages for each batch, which takes longer than decoding and transforming its images.

A block is a file in memory that the worker keeps mapped. For each batch, the file is opened anew
and locked, and the batch's tensor is made from that descriptor. Every copy of the descriptor, in
any process, shares the lock. So the lock is free exactly when no process holds the batch.
"""

import math
import mmap
import os
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate_tensor_fn, default_collate_fn_map
from torchvision import tv_tensors

from samepix.runtime.fork_safety import in_each_child
from samepix.runtime.pool import size_class

_MIN_BYTES = 1 << 20  # a smaller batch has too few pages to gain
_MAX_BLOCKS, _MAX_BYTES = 6, 512 << 20  # that a worker keeps, with those that are in use


class _Block:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        descriptor = os.memfd_create("samepix batch")
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, nbytes)
        self._path = f"/proc/self/fd/{descriptor}"
        self.bytes = torch.frombuffer(mmap.mmap(descriptor, nbytes), dtype=torch.uint8)

    def lend(self, nbytes: int) -> Any:
        """Return a new storage for the block's first bytes, or None if an earlier one is alive."""
        import fcntl  # which Windows lacks

        with open(self._path, "r+b", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            return torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), nbytes)


_blocks: deque[_Block] = deque(maxlen=_MAX_BLOCKS)
in_each_child(_blocks.clear)


def _lent(nbytes: int) -> tuple[_Block, Any]:
    for block in _blocks.copy():
        if nbytes <= block.nbytes <= 2 * nbytes and (storage := block.lend(nbytes)) is not None:
            return block, storage
    block = _Block(size_class(nbytes))
    storage = block.lend(nbytes)
    if block.lend(nbytes) is None:  # a sandbox might only pretend to lock
        _blocks.append(block)
    while sum(each.nbytes for each in _blocks.copy()) > _MAX_BYTES:
        _blocks.popleft()
    return block, storage


def shared_batch(shape: tuple[int, ...], dtype: Any, fill: Callable[[Any], object]) -> Any:
    """Return a tensor that a worker sends without a copy, or None if that would not help.

    ``fill`` is given a tensor to write the values to, and must not keep it.
    """
    nbytes = math.prod(shape) * dtype.itemsize
    if (
        get_worker_info() is None
        or not _MIN_BYTES <= nbytes <= _MAX_BYTES
        or not hasattr(os, "memfd_create")
        or torch.multiprocessing.get_sharing_strategy() != "file_descriptor"
    ):
        return None
    try:
        block, storage = _lent(nbytes)
    except OSError:  # no /proc, or no descriptors or memory left
        return None
    fill(block.bytes[:nbytes].view(dtype).view(shape))
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape)


def _collate(tensors: Any, **options: Any) -> Any:
    stacked = None
    with torch._C.DisableTorchFunctionSubclass():  # which makes an `Image` slow to inspect
        if all(map(_is_plain, tensors)) and len({(x.shape, x.dtype) for x in tensors}) == 1:
            shape, dtype = (len(tensors), *tensors[0].shape), tensors[0].dtype
            stacked = shared_batch(shape, dtype, lambda out: torch.stack(tensors, out=out))
    if stacked is None:
        return collate_tensor_fn(tensors, **options)
    return as_stack_of(stacked, type(tensors[0]))


def as_stack_of(batch: Any, kind: type) -> Any:
    """Give a batch the class that stacking would, which ``tv_tensors.set_return_type`` changes."""
    if kind is not torch.Tensor and type(torch.stack([torch.empty(0).as_subclass(kind)])) is kind:
        return batch.as_subclass(kind)
    return batch


def _is_plain(tensor: Any) -> bool:
    if type(tensor) not in (torch.Tensor, tv_tensors.Image):
        return False
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return bool(is_dense and tensor.is_cpu and not tensor.requires_grad)


def share_collated_batches() -> None:
    """In a worker, have ``default_collate`` use `shared_batch`, unless the user has extended it."""
    if get_worker_info() and default_collate_fn_map.get(torch.Tensor) is collate_tensor_fn:
        default_collate_fn_map[torch.Tensor] = _collate
