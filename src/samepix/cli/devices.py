"""``samepix devices``."""

from samepix.cli import options
from samepix.cli.terminal import emit, emit_json, printable
from samepix.core.device_traits import DEVICES
from samepix.devices import get_device
from samepix.errors import DeviceError


def devices(as_json: options.AsJson = False) -> None:
    """List the available devices, and the reason why each of the others is absent."""
    found = [device_status(name) for name in DEVICES]
    if as_json:
        emit_json({"devices": found})
        return
    width = max(map(len, DEVICES))
    for device in found:
        state = "available" if device["available"] else "absent"
        detail = printable(str(device["description"] or device["reason"]))
        emit(f"{device['name']:{width}}  {state:9}  {detail}")


def device_status(name: str) -> dict[str, object]:
    try:
        description, reason = get_device(name).description, None
    except DeviceError as error:
        description, reason = None, str(error)
    return {"name": name, "available": reason is None, "description": description, "reason": reason}
