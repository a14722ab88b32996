"""Fits a network's plan to a GPU's limits, and runs it there."""

import traceback
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import ceil_div, round_up
from samepix.core.views import View, dense_strides, host_view
from samepix.devices.gpu import GpuDevice
from samepix.devices.gpu.launch import BINDING_ALIGNMENT, BufferRange, Launch
from samepix.devices.gpu.planning import MAX_IMAGE_BYTES
from samepix.errors import DeviceError
from samepix.executor.arena import aligned
from samepix.executor.fusion import PlannedLaunch
from samepix.executor.kernels import NetworkVariant
from samepix.executor.planning import NetworkPlan
from samepix.executor.tensors import Storage, TensorView
from samepix.kernels.gpu.build import MAX_BLOCKS
from samepix.kernels.lang.gpu import BufferSpec, KernelInterface
from samepix.runtime.fork_safety import lazy

_UPLOAD_BYTES = 64 << 20
_MAX_OUTPUTS_PER_THREAD = 24
Locations = dict[Storage, BufferRange]


class NetworkLaunch(NamedTuple):
    """A `Launch` whose buffers have no addresses yet."""

    variant: NetworkVariant
    grid: tuple[int, int, int]
    records: range  # in bytes
    storages: list[Storage]


@contextmanager
def releasing_on_error() -> Iterator[None]:
    """Clear the variables of failed calls, so that a traceback does not keep GPU memory alive."""
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise


class BoundPlan:
    """A plan's kernels and records on one GPU. A run adds only the addresses."""

    def __init__(self, plan: NetworkPlan, device: GpuDevice) -> None:
        self.plan, self._device = plan, device
        limit = device.max_binding_bytes
        self.page_bytes = None if limit is None else limit - limit % BINDING_ALIGNMENT
        self.launches: list[NetworkLaunch] = []
        parts, start = [np.empty(0, np.int32)], 0
        for step in plan.steps:
            blocks = step.core.blocks
            across = ceil_div(blocks, ceil_div(blocks, MAX_BLOCKS))
            fields = {"grid": (across, blocks), **step.fields}
            variant, grid = self._variant(step, fields), (across, ceil_div(blocks, across), 1)
            parts.append(_records(step, fields))
            storages = [tensor.storage for tensor in step.operands.values()]
            records = range(start, start + parts[-1].nbytes)
            self.launches.append(NetworkLaunch(variant, grid, records, storages))
            start = records.stop
        self.records = np.concatenate(parts)
        self.constants: Locations | None = None

    @lazy
    def run_bytes(self) -> int:
        """The size of one run's arena and outputs."""
        outputs = sum(aligned(tensor.storage.nbytes) for tensor in self.plan.outputs.values())
        return aligned(self.plan.arena_bytes) + outputs

    @lazy
    def sharing_key(self) -> Hashable | None:
        """A value that is equal for plans that can share launches, or None if this one cannot."""
        plan = self.plan
        variable = [*plan.inputs.values(), *(x.storage for x in plan.outputs.values()), *plan.slots]
        roles: dict[Storage, object] = {storage: index for index, storage in enumerate(variable)}
        roles |= {key: (id(at.owner), at.address) for key, at in (self.constants or {}).items()}
        is_large = any(
            launch.grid[1] > 1 or any(x.pages > 1 for x in launch.variant.interface.buffers)
            for launch in self.launches
        )
        if is_large or plan.guard_messages or not self.launches:
            return None
        return tuple(
            (x.variant, x.records, tuple(map(roles.get, x.storages))) for x in self.launches
        )

    def _variant(self, step: PlannedLaunch, fields: Mapping[str, Sequence[int]]) -> NetworkVariant:
        device, core, buffers = self._device, step.core, []
        for name, tensor in step.operands.items():
            nbytes = tensor.storage.nbytes
            if nbytes > MAX_IMAGE_BYTES:
                raise _too_large(step, f"has a tensor of {nbytes:,} bytes, past a kernel's 2 GiB")
            # An input may start anywhere after an aligned address.
            pages = ceil_div(nbytes + BINDING_ALIGNMENT, self.page_bytes) if self.page_bytes else 1
            buffers.append(BufferSpec(name, tensor.storage.dtype, pages))
        if device.max_bindings and sum(each.pages for each in buffers) >= device.max_bindings:
            raise _too_large(step, f"needs more memory at once than {device.name} can bind")
        if device.loop_limit is not None and _iterations(step) > device.loop_limit:
            raise _too_large(step, f"needs longer loops than {device.name}'s driver allows")
        layout = tuple((name, len(numbers)) for name, numbers in fields.items())
        interface = KernelInterface(tuple(buffers), is_stage=False, page_bytes=self.page_bytes)
        return NetworkVariant(core.kind, core.options, step.program, interface, layout)

    @releasing_on_error()
    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        plan, locations = self.plan, dict(self.constants or {})
        for name, storage in plan.inputs.items():
            locations[storage] = BufferRange(feeds[name].owner, feeds[name].address, storage.nbytes)
        for tensor in plan.outputs.values():
            locations[tensor.storage] = self.allocate(tensor.storage.nbytes, stream)
        if plan.slots:
            arena = self.allocate(plan.arena_bytes, stream)
            for storage, offset in plan.slots.items():
                locations[storage] = BufferRange(
                    arena.owner, arena.address + offset, storage.nbytes
                )
        if self.launches:
            self._launch(locations, stream)
        return {
            name: view_at(locations[tensor.storage], tensor, self._device)
            for name, tensor in plan.outputs.items()
        }

    def allocate(self, nbytes: int, stream: Any) -> BufferRange:
        """Allocate memory for a run. An error names the node with the largest result."""
        try:
            address, owner = self._device.allocate(aligned(nbytes), stream)
        except DeviceError as error:
            sizes = {step.node: step.operands["target"].storage.nbytes for step in self.plan.steps}
            which = (
                f", of which {max(sizes, key=sizes.__getitem__)} makes the largest" if sizes else ""
            )
            reason = f"the model's values do not fit{which}: {error.reason}"
            raise error._replace(reason=reason) from error
        return BufferRange(owner, address, nbytes)

    def _launch(self, locations: Locations, stream: Any) -> None:
        records, launches = self.records.copy(), []
        addresses = records.view(np.int64)
        for variant, grid, record_bytes, storages in self.launches:
            buffers: list[BufferRange] = []
            for index, spec in enumerate(variant.interface.buffers):
                address = self.bind(locations[storages[index]], spec.pages, buffers)
                addresses[record_bytes.start // 8 + index] = address
            launches.append(Launch(variant, grid, record_bytes, buffers))
        outputs = {locations[tensor.storage].owner for tensor in self.plan.outputs.values()}
        self._device.submit(launches, records, outputs, stream)

    def bind(self, memory: BufferRange, pages: int, buffers: list[BufferRange]) -> int:
        """Append the bindings of some memory, and return the address that a kernel sees it at."""
        if (page := self.page_bytes) is None:
            buffers.append(memory)
            return memory.address
        lead = memory.address % BINDING_ALIGNMENT if memory.nbytes else 0
        start = memory.address - lead if memory.nbytes else 0
        nbytes = max(round_up(lead + memory.nbytes, 4), 4)
        for index in range(pages):
            skip = index * page if index * page < nbytes else 0  # the last page may be unused
            buffers.append(BufferRange(memory.owner, start + skip, min(nbytes - skip, page)))
        return lead


def view_at(memory: BufferRange, tensor: TensorView, device: GpuDevice) -> View:
    strides = dense_strides(tensor.shape, tensor.dtype)
    return View(memory.address, tensor.shape, strides, tensor.dtype, device.place, memory.owner)


def _iterations(step: PlannedLaunch) -> int:
    """Return an upper bound on the iterations of all loops in one thread."""
    powers = sum(instruction.function == "power" for instruction in step.program)
    # Storing an output takes up to 2 iterations, and a power one for each bit of its exponent.
    return step.core.iterations + _MAX_OUTPUTS_PER_THREAD * (2 + 32 * powers)


def _too_large(step: PlannedLaunch, reason: str) -> DeviceError:
    return DeviceError(
        f"{step.node} {reason}", hint="use a smaller input or batch, or device='cpu'"
    )


def _records(step: PlannedLaunch, fields: Mapping[str, Sequence[int]]) -> Array:
    """Return two words for each operand's address, followed by the fields and the table."""
    numbers = [0, 0] * len(step.operands) + [n for field in fields.values() for n in field]
    if not -(1 << 31) <= min(numbers) <= max(numbers) < 1 << 31:
        raise _too_large(step, "has a length or stride that needs more than 32 bits")
    table = np.empty(0, np.int32) if step.core.table is None else step.core.table.ravel()
    words = np.zeros(aligned(4 * (len(numbers) + len(table))) // 4, np.int32)
    words[: len(numbers)] = numbers
    words[len(numbers) : len(numbers) + len(table)] = table
    return words


def upload_constants(constants: Sequence[Storage], device: GpuDevice, stream: Any) -> Locations:
    """Upload constants many at a time, since each transfer and allocation has a fixed cost."""
    groups: list[dict[Storage, int]] = []
    sizes: list[int] = []
    for storage in constants:
        if not groups or sizes[-1] + storage.nbytes > _UPLOAD_BYTES:
            groups.append({})
            sizes.append(0)
        groups[-1][storage] = sizes[-1]
        sizes[-1] += aligned(storage.nbytes)
    locations = {}
    for offsets, nbytes in zip(groups, sizes, strict=True):
        packed = np.zeros(nbytes, np.uint8)
        for storage, offset in offsets.items():
            values = np.asarray(storage.constant).ravel()
            packed[offset : offset + storage.nbytes].view(storage.dtype)[:] = values
        (view,) = device.upload([host_view(packed, "uint8")], stream)
        for storage, offset in offsets.items():
            locations[storage] = BufferRange(view.owner, view.address + offset, storage.nbytes)
    return locations
