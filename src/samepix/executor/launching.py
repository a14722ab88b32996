"""Fits a plan to a device's limits, and runs it there."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.views import View, dense_strides, host_view
from samepix.devices.gpu import MAX_IMAGE_BYTES, GpuDevice
from samepix.devices.gpu.dispatch import BufferRange, Dispatch
from samepix.errors import DeviceError
from samepix.executor.arena import ALIGNMENT, aligned
from samepix.executor.fusion import PlannedLaunch
from samepix.executor.kernels import NetworkVariant
from samepix.executor.kernels.dialects import Operand
from samepix.executor.planning import NetworkPlan
from samepix.executor.tensors import Storage, TensorView, ceiling
from samepix.kernels.gpu.build import MAX_BLOCKS
from samepix.runtime.fork_safety import lazy

_UPLOAD_BYTES = 64 << 20
Homes = dict[Storage, BufferRange]


class NetworkLaunch(NamedTuple):
    variant: NetworkVariant
    grid: tuple[int, int]
    records: range  # of words
    storages: list[Storage]


class BoundPlan:
    """A plan's kernels and their numbers. A run adds only the addresses."""

    def __init__(self, plan: NetworkPlan, device: GpuDevice) -> None:
        self.plan, self._device = plan, device
        self.page = None if device.window_bytes is None else _page_bytes(device.window_bytes)
        self.launches: list[NetworkLaunch] = []
        parts, start = [np.empty(0, np.int32)], 0
        for step in plan.steps:
            across = ceiling(step.core.blocks, ceiling(step.core.blocks, MAX_BLOCKS))
            grid = across, ceiling(step.core.blocks, across)
            fields = {"grid": (across, step.core.blocks), **step.fields}
            variant = self._variant(step, fields)
            parts.append(_records(step, fields))
            storages = [tensor.storage for tensor in step.operands.values()]
            records = range(start, start + len(parts[-1]))
            self.launches.append(NetworkLaunch(variant, grid, records, storages))
            start = records.stop
        self.records = np.concatenate(parts)
        self.constants: Homes | None = None

    @lazy
    def own_bytes(self) -> int:
        """Of a run's arena and outputs."""
        outputs = sum(aligned(tensor.storage.nbytes) for tensor in self.plan.outputs.values())
        return aligned(self.plan.arena_bytes) + outputs

    @lazy
    def spec(self) -> Hashable | None:
        """Equal for programs that can share launches; None if this one cannot with any."""
        plan = self.plan
        roles: dict[Storage, object] = {
            storage: place
            for place, storage in enumerate(
                [
                    *plan.inputs.values(),
                    *(out.storage for out in plan.outputs.values()),
                    *plan.slots,
                ]
            )
        }
        roles |= {
            key: (id(home.owner), home.address) for key, home in (self.constants or {}).items()
        }
        spread = any(
            grid[1] > 1 or any(operand.pages > 1 for operand in variant.operands)
            for variant, grid, _, _ in self.launches
        )
        if spread or plan.suspects or not self.launches:
            return None
        return tuple(
            (variant, own, tuple(map(roles.get, storages)))
            for variant, _, own, storages in self.launches
        )

    def _variant(self, step: PlannedLaunch, fields: Mapping[str, Sequence[int]]) -> NetworkVariant:
        device, operands = self._device, []
        for name, tensor in step.operands.items():
            nbytes = tensor.storage.nbytes
            if nbytes > MAX_IMAGE_BYTES:
                raise _too_large(step, f"has a tensor of {nbytes:,} bytes, past a kernel's 2 GiB")
            # An input may start anywhere after an aligned address.
            pages = 1 if self.page is None else ceiling(nbytes + ALIGNMENT, self.page)
            operands.append(Operand(name, tensor.storage.dtype, pages))
        if device.most_bindings and sum(each.pages for each in operands) >= device.most_bindings:
            raise _too_large(step, f"needs more memory at once than {device.name} can bind")
        if (
            device.loop_limit is not None
            and step.core.iterations + _finishing(step) > device.loop_limit
        ):
            raise _too_large(step, f"needs longer loops than {device.name}'s software driver runs")
        layout = tuple((name, len(numbers)) for name, numbers in fields.items())
        core = step.core
        return NetworkVariant(
            core.kind, core.options, step.program, tuple(operands), layout, self.page
        )

    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        homes: Homes = dict(self.constants or {})
        try:
            for name, storage in self.plan.inputs.items():
                homes[storage] = BufferRange(feeds[name].owner, feeds[name].address, storage.nbytes)
            self._allocate(homes, stream)
            self._launch(homes, stream)
            return {
                name: viewed(tensor, homes[tensor.storage], self._device)
                for name, tensor in self.plan.outputs.items()
            }
        finally:  # a traceback would otherwise hold the arena
            homes.clear()

    def _allocate(self, homes: Homes, stream: Any) -> None:
        plan = self.plan
        try:
            for storage in (tensor.storage for tensor in plan.outputs.values()):
                homes[storage] = self._new(storage.nbytes, stream)
            if plan.slots:
                arena = self._new(plan.arena_bytes, stream)
                for storage, offset in plan.slots.items():
                    homes[storage] = BufferRange(
                        arena.owner, arena.address + offset, storage.nbytes
                    )
        except DeviceError as error:
            raise unfitting(plan, error) from error

    def _new(self, nbytes: int, stream: Any) -> BufferRange:
        address, owner = self._device.allocate(aligned(nbytes), stream)
        return BufferRange(owner, address, nbytes)

    def _launch(self, homes: Homes, stream: Any) -> None:
        records, dispatches = self.records.copy(), []
        addresses = records.view(np.int64)
        written = [homes[tensor.storage].owner for tensor in self.plan.outputs.values()]
        try:
            for variant, grid, own, storages in self.launches:
                dispatches.append(Dispatch(variant, grid, own, []))
                for index, storage in enumerate(storages):
                    pages = variant.operands[index].pages
                    address = bind(homes[storage], self.page, pages, dispatches[-1].spans)
                    addresses[own.start // 2 + index] = address
            if dispatches:
                self._device.dispatch(dispatches, records, written, stream)
        finally:
            for dispatch in dispatches:
                dispatch.spans.clear()
            written.clear()


def bind(home: BufferRange, page: int | None, pages: int, spans: list[BufferRange]) -> int:
    """Add the spans through which a kernel sees this memory, and give its address there."""
    if page is None:
        spans.append(home)
        return home.address
    lead = home.address % ALIGNMENT if home.nbytes else 0
    start = home.address - lead if home.nbytes else 0
    nbytes = max(ceiling(lead + home.nbytes, 4) * 4, 4)
    for index in range(pages):
        skip = index * page if index * page < nbytes else 0  # the last may be spare
        spans.append(BufferRange(home.owner, start + skip, min(nbytes - skip, page)))
    return lead


def viewed(tensor: TensorView, home: BufferRange, device: GpuDevice) -> View:
    strides = dense_strides(tensor.shape, tensor.dtype)
    return View(home.address, tensor.shape, strides, tensor.dtype, device.place, home.owner)


def unfitting(plan: NetworkPlan, error: DeviceError) -> DeviceError:
    sizes = {step.node: step.operands["target"].storage.nbytes for step in plan.steps}
    blamed = f", of which {max(sizes, key=sizes.__getitem__)} makes the largest" if sizes else ""
    return error._replace(reason=f"the model's values do not fit{blamed}: {error.reason}")


def _finishing(step: PlannedLaunch) -> int:
    """At most, the iterations of the loops that follow a core's own."""
    powers = sum(instruction.function == "power" for instruction in step.program)
    return 48 + 24 * 32 * powers  # up to 24 outputs, and a turn for each bit of an exponent


def _page_bytes(window_bytes: int) -> int:
    return window_bytes - window_bytes % ALIGNMENT


def _too_large(step: PlannedLaunch, fault: str) -> DeviceError:
    return DeviceError(f"{step.node} {fault}", hint="use a smaller input or batch, or device='cpu'")


def _records(step: PlannedLaunch, fields: Mapping[str, Sequence[int]]) -> Array:
    """Two words for each operand's address, then the fields, then the table."""
    numbers = [0, 0] * len(step.operands) + [n for field in fields.values() for n in field]
    if not -(1 << 31) <= min(numbers) <= max(numbers) < 1 << 31:
        raise _too_large(step, "has a length or stride that needs more than 32 bits")
    table = np.empty(0, np.int32) if step.core.table is None else step.core.table.ravel()
    words = np.zeros(aligned(4 * (len(numbers) + len(table))) // 4, np.int32)
    words[: len(numbers)] = numbers
    words[len(numbers) : len(numbers) + len(table)] = table
    return words


def uploaded(constants: Sequence[Storage], device: GpuDevice, stream: Any) -> Homes:
    """Constants travel many at a time, since each transfer and allocation has its cost."""
    groups: list[dict[Storage, int]] = []
    sizes: list[int] = []
    for storage in constants:
        if not groups or sizes[-1] + storage.nbytes > _UPLOAD_BYTES:
            groups.append({})
            sizes.append(0)
        groups[-1][storage] = sizes[-1]
        sizes[-1] += aligned(storage.nbytes)
    homes = {}
    for offsets, nbytes in zip(groups, sizes, strict=True):
        packed = np.zeros(nbytes, np.uint8)
        for storage, offset in offsets.items():
            packed[offset : offset + storage.nbytes].view(storage.dtype)[:] = np.ravel(
                np.asarray(storage.constant)
            )
        (view,) = device.upload([host_view(packed, "uint8")], stream)
        for storage, offset in offsets.items():
            homes[storage] = BufferRange(view.owner, view.address + offset, storage.nbytes)
    return homes
