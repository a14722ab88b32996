"""Opens devices by name. A device's module is imported when the device is first used."""

import importlib
import re
from typing import cast

from samepix.core import views
from samepix.core.device_traits import DEVICES, traits_of
from samepix.devices import host
from samepix.devices.base import Device
from samepix.errors import DeviceError, one_of
from samepix.runtime.fork_safety import no_fork

_opened: dict[str, Device] = {}


def canonical_name(name: object) -> str:
    """Return the standard spelling of a device's name, even if this machine lacks the device."""
    text = str(name)  # torch.device("cuda:1") prints as its name
    if text in DEVICES:
        return text
    match = re.fullmatch(r"(\w+):([0-9]{1,4})", text)
    if match and match[1] in DEVICES and DEVICES[match[1]].has_ordinals:
        return f"{match[1]}:{int(match[2])}" if int(match[2]) else match[1]
    raise DeviceError(f"there is no device {name!r}", hint=f"use {one_of((*DEVICES, 'cuda:1'))}")


def get_device(name: object) -> Device:
    """Open a device, or raise a `DeviceError` that says why it cannot be used."""
    if type(name) is str and name in _opened:
        return _opened[name]
    canonical = canonical_name(name)
    if canonical not in _opened:
        traits = traits_of(canonical)
        module, opener = traits.opener.split(".")
        open_device = getattr(importlib.import_module(f"samepix.devices.{module}"), opener)
        if traits.is_gpu:
            device = open_device(canonical)
        else:
            with no_fork:  # opening `cpu` queries LLVM for the processor's features
                device = open_device()
        _opened.setdefault(canonical, device)
    return _opened[canonical]


def available_devices() -> list[str]:
    """Return the names of the devices that can be opened on this machine.

    Examples:
        >>> sp.available_devices()[:2]
        ['reference', 'cpu']
    """
    names = []
    for name in DEVICES:
        try:
            get_device(name)
        except DeviceError:
            continue
        names.append(name)
    return names


def empty_cache() -> None:
    """Free the memory that samepix keeps for reuse, on the host and on every GPU that it has used.

    Results that are still referenced stay valid. On CUDA this first waits for all queued work.

    Examples:
        >>> batch = sp.load("imagenet")("cat.jpg")
        >>> sp.empty_cache()
        >>> batch.numpy().shape
        (1, 3, 224, 224)
    """
    for device in list(_opened.values()):
        device.empty_cache()
    host.empty_pool()  # downloads from a GPU use it too


def _memory_of(name: str) -> views.Memory | None:
    return cast(views.Memory, get_device(name)) if traits_of(canonical_name(name)).is_gpu else None


def _locate_cuda(address: int) -> str:
    from samepix.devices.cuda import locate

    return locate(address)


views.device_hooks.memory_of = _memory_of
views.device_hooks.locate_cuda = _locate_cuda
