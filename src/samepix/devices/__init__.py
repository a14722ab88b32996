"""Finds devices by name. Each one's module loads when it is first asked for."""

import importlib
import re
from typing import cast

from samepix.core import interop, views
from samepix.devices.base import Device
from samepix.errors import DeviceError, one_of
from samepix.runtime.fork_safety import no_fork

# For each kind of device, the module and the class or function that opens one.
_OPENERS = {
    "reference": ("reference", "ReferenceDevice"),
    "cpu": ("cpu", "CpuDevice"),
    "cuda": ("cuda", "open_device"),
    "vulkan": ("wgpu", "open_device"),
    "opengl": ("wgpu", "open_device"),
    "metal": ("wgpu", "open_device"),
    "dx12": ("wgpu", "open_device"),
}
KINDS = tuple(_OPENERS)
HOST_KINDS = ("reference", "cpu")
_opened: dict[str, Device] = {}


def canonical_name(name: object) -> str:
    """The one spelling of a device's name, whether or not the device is here."""
    text = str(name)  # torch.device("cuda:1") prints as its name
    if text in _OPENERS:
        return text
    if match := re.fullmatch(r"cuda:([0-9]{1,4})", text):
        return f"cuda:{int(match[1])}" if int(match[1]) else "cuda"
    raise DeviceError(f"there is no device {name!r}", hint=f"use {one_of((*KINDS, 'cuda:1'))}")


def get_device(name: object) -> Device:
    """Open a device, or raise a `DeviceError` that says why it cannot be used."""
    if type(name) is str and name in _opened:
        return _opened[name]
    canonical = canonical_name(name)
    if canonical not in _opened:
        module, opener = _OPENERS[canonical.partition(":")[0]]
        open_device = getattr(importlib.import_module(f"samepix.devices.{module}"), opener)
        if canonical in HOST_KINDS:
            with no_fork:  # it asks LLVM about the processor
                device = open_device()
        else:
            device = open_device(canonical)
        _opened.setdefault(canonical, device)
    return _opened[canonical]


def available_devices() -> list[str]:
    """The names of the devices that open on this machine."""
    names = []
    for kind in KINDS:
        try:
            get_device(kind)
        except DeviceError:
            continue
        names.append(kind)
    return names


def _resolve(name: str) -> views.Memory | None:
    return None if canonical_name(name) in HOST_KINDS else cast(views.Memory, get_device(name))


def _locate_cuda(address: int) -> str:
    from samepix.devices.cuda import locate

    return locate(address)


views.register_resolver(_resolve)
interop.register_cuda_locator(_locate_cuda)
