"""What every GPU does alike: cut work to fit, send host inputs, and group images into launches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from samepix.devices import staging
from samepix.devices.base import Task
from samepix.devices.dispatch import Dispatch
from samepix.devices.staging import Packing, Parcel
from samepix.devices.steps import MOST_IMAGE_BYTES, Prepared, Sending, Steps, has_excerpt
from samepix.dtypes import Array
from samepix.kernels.bank import Stored
from samepix.kernels.gpu.build import MOST_BLOCKS, Item, Shader
from samepix.kernels.gpu.excerpt import ALIGNMENT
from samepix.memory import HOST, View
from samepix.plan.boxes import BoxPlan
from samepix.planes import Planes

__all__ = ["MOST_IMAGE_BYTES", "GpuDevice", "reach"]

_SMALL_IMAGE = 64 << 10  # bytes; an array of many such images is not taken apart

# A task, or as much of one as fits the limits. If it has a parcel, its planes lie in that.
Piece = tuple[Prepared, Planes, View, Parcel | None]


class GpuDevice:
    """A subclass provides the memory, `_send` and `_launch`."""

    name: str
    place: str
    chunk_bytes = 256 << 20  # of scratch memory at once
    sent_bytes = 32 << 20  # of host inputs, whose kernels then run while the next are on their way
    window_bytes: int | None = None  # the most memory that a kernel can be given, if limited
    grid_width = MOST_BLOCKS
    loop_limit: int | None = None  # iterations after which the driver ends a thread's loops
    most_bindings: int | None = None  # buffers for one kernel, if limited
    uploads = downloads = 0  # transfers of arrays so far; a launch's own numbers do not count

    def __init__(self) -> None:
        self._steps = Steps(self)

    def stream(self, stream: object) -> Any:
        raise NotImplementedError

    def allocate(self, nbytes: int, stream: Any) -> tuple[int, object]:
        raise NotImplementedError

    def _is_pinned(self, views: Sequence[View]) -> bool:
        """Whether the GPU had better fetch these host arrays itself."""
        return False

    def _send(self, packing: Packing, stream: Any, kept: bool) -> tuple[int, object]:
        """Queue a copy of the packed memory into an allocation.

        Unless it is ``kept``, only the launches before the next `_send` may read that.
        """
        raise NotImplementedError

    def _launch(self, shader: Shader, items: Sequence[Item], stream: Any) -> None:
        raise NotImplementedError

    def dispatch(
        self, dispatches: Sequence[Dispatch], records: Array, results: Sequence[Any], stream: Any
    ) -> None:
        """Queue kernels in order. ``results`` own the new memory that others will read."""
        raise NotImplementedError

    def upload(self, views: Sequence[View], stream: object) -> list[View]:
        if 0 in views[0].shape:  # a batch of no regions
            address, owner = self.allocate(1, self.stream(stream))
            return [
                view._replace(address=address, device=self.place, owner=owner) for view in views
            ]
        parcel = staging.whole(views, self._is_pinned(views))
        address, owner = self._send(Packing([parcel]), self.stream(stream), kept=True)
        self.uploads += 1
        return list(self._placed(parcel.views, address, owner))

    def run(self, tasks: Sequence[Task], stream: Any) -> None:
        chunk: list[Piece] = []
        parcels: dict[int, Parcel] = {}
        banks: dict[int, int] = {}  # the bytes of each that the chunk reads
        scratch = sent = 0
        for piece in self._pieces(tasks):
            prepared, _, target, parcel = piece
            own = prepared.table_bytes + target.shape[0] * prepared.image_bytes
            full = False
            if parcel is not None and id(parcel) not in parcels:
                full = sent + parcel.nbytes > min(self.sent_bytes, self.chunk_bytes)
            if prepared.steps[0].launches[0].rows is not None:
                own += _growth(banks, _banks(prepared))
            if chunk and (full or scratch + own > self.chunk_bytes):
                self._run_chunk(chunk, parcels.values(), stream)
                chunk, parcels, banks, scratch, sent = [], {}, {}, 0, 0
                own += _growth(banks, _banks(prepared))
            chunk.append(piece)
            scratch += own
            if parcel is not None and id(parcel) not in parcels:
                parcels[id(parcel)] = parcel
                sent += parcel.nbytes
        if chunk:
            self._run_chunk(chunk, parcels.values(), stream)

    # Cutting

    def _pieces(self, tasks: Sequence[Task]) -> Iterator[Piece]:
        on_host: defaultdict[int, list[Task]] = defaultdict(list)
        for task in tasks:
            _, planes, target = task
            if planes[0].device == HOST:
                on_host[id(planes)].append(task)
            elif target.shape[0] == 1:
                yield self._steps.of(task), planes, target, None
            else:
                yield from self._halved(task, None)
        for sharing in on_host.values():
            plan, planes, _ = sharing[0]
            if planes[0].shape[0] == 1 and (len(sharing) > 1 or isinstance(plan, BoxPlan)):
                yield from self._sent_once(sharing)
            else:
                for task in sharing:
                    yield from self._sent_alone(task)

    def _sent_once(self, tasks: Sequence[Task]) -> Iterator[Piece]:
        """The regions or tiles of one host image."""
        planes = tasks[0].planes
        self._steps.check_size(sum([plane.nbytes for plane in planes]))
        parcel = staging.whole(planes, self._is_pinned(planes), _rows_read(tasks))
        for plan, _, target in tasks:
            yield from self._halved(Task(plan, parcel.views, target), parcel)

    def _sent_alone(self, task: Task) -> Iterator[Piece]:
        """The host images of one array, as many at a time as travel together."""
        plan, planes, target = task
        images, pinned, prepared = target.shape[0], self._is_pinned(planes), None
        each = sum([plane.nbytes for plane in planes]) // images
        if (images == 1 or each > _SMALL_IMAGE) and has_excerpt(task):
            prepared = self._steps.of(task, Sending(staging.neighbours(planes), pinned))
        excerpt = prepared and prepared.excerpt
        if excerpt and excerpt.nbytes <= staging.MOST_WASTE * each + _SMALL_IMAGE:
            each = excerpt.nbytes
        else:
            prepared = excerpt = None
            self._steps.check_size(each)
        most = max(min(self.sent_bytes, self.chunk_bytes) // each, 1)
        for start in range(0, images, most):
            _, some, rows = (
                task if images <= most else _part(task, start, min(most, images - start))
            )
            if excerpt:
                parcel = staging.excerpt_of(some, excerpt, pinned and excerpt.regular)
            else:
                parcel = staging.whole(some, pinned)
            yield from self._halved(Task(plan, parcel.views, rows), parcel, prepared)

    def _halved(
        self, task: Task, parcel: Parcel | None, prepared: Prepared | None = None
    ) -> Iterator[Piece]:
        """The task, halved until its scratch memory and its windows fit."""
        _, planes, target = task
        images = target.shape[0]
        if images == 1 or self._fits_windows(task):
            own = prepared or self._steps.of(task)
            if images == 1 or _divisible_bytes(own, images) <= self.chunk_bytes:
                yield own, planes, target, parcel
                return
        for start, count in ((0, images // 2), (images // 2, images - images // 2)):
            yield from self._halved(_part(task, start, count), parcel, prepared)

    def _fits_windows(self, task: Task) -> bool:
        return self.window_bytes is None or all(
            high - low <= self.window_bytes
            for low, high in map(reach, [task.planes, [task.target]])
        )

    # Launching

    def _run_chunk(self, pieces: Sequence[Piece], parcels: Iterable[Parcel], stream: Any) -> None:
        """Run every piece's first stage, then every second one, and so on."""
        if parcels:
            pieces = self._delivered(pieces, Packing(parcels), stream)
        depth = 0
        while pieces:
            groups: defaultdict[Shader, list[Item]] = defaultdict(list)
            unfinished: list[Piece] = []
            scratch = self._scratch(pieces, depth, stream)
            for prepared, planes, target, _ in pieces:
                launches, between = prepared.steps[depth]
                if between is not None:
                    final, target = target, next(scratch)
                    unfinished.append((prepared, (target,), final, None))
                for launch in launches:
                    groups[launch.shader].append((launch, planes, target))
            for shader, items in groups.items():
                self._launch(shader, items, stream)
            pieces, depth = unfinished, depth + 1

    def _delivered(self, pieces: Sequence[Piece], packing: Packing, stream: Any) -> list[Piece]:
        base, owner = self._send(packing, stream, kept=False)
        self.uploads += 1
        delivered: list[Piece] = []
        for prepared, planes, target, parcel in pieces:
            if parcel is not None:
                planes = self._placed(planes, base + packing.offsets[id(parcel)], owner)
            delivered.append((prepared, planes, target, None))
        return delivered

    def _placed(self, views: Planes, base: int, owner: object) -> Planes:
        return tuple([View(base + view.address, *view[1:4], self.place, owner) for view in views])

    def _scratch(self, pieces: Sequence[Piece], depth: int, stream: Any) -> Iterator[View]:
        """Where each piece that has a further stage leaves this one's result."""
        views, nbytes = [], 0
        for prepared, _, target, _ in pieces:
            if between := prepared.steps[depth].between:
                shape = (target.shape[0], *between.shape[1:])
                views.append(between.restrided(nbytes, shape, between.strides))
                nbytes += -(-views[-1].nbytes // ALIGNMENT) * ALIGNMENT
        yield from self._placed(tuple(views), *self.allocate(nbytes, stream))


def reach(views: Sequence[View]) -> tuple[int, int]:
    """The lowest address in the views, and the one after their highest."""
    lows, highs = zip(*[view.extent() for view in views], strict=True)
    return min(lows), max(highs)


def _part(task: Task, start: int, count: int) -> Task:
    plan, planes, target = task
    if isinstance(plan, BoxPlan):
        return Task(plan.part(start, count), planes, target.rows(start, count))
    return Task(plan, tuple([p.rows(start, count) for p in planes]), target.rows(start, count))


def _rows_read(tasks: Sequence[Task]) -> range:
    """Of the one image, as it is stored."""
    tops, bottoms = [], []
    for plan, _, _ in tasks:
        if isinstance(plan, BoxPlan):
            windows = [group.window for group in plan.groups()]
            tops += [int(np.min(each.top)) for each in windows]
            bottoms += [int(np.max(each.top + each.height)) for each in windows]
        else:
            window = plan.uniform_stages[0].window
            tops.append(window.top)
            bottoms.append(window.top + window.height)
    return range(min(tops), max(bottoms))


def _banks(prepared: Prepared) -> list[Stored]:
    return [launch.bank for launch in prepared.steps[0].launches if launch.bank is not None]


def _growth(counted: dict[int, int], banks: Sequence[Stored]) -> int:
    """Count the banks, which pieces share, and give how many bytes that adds."""
    before = sum(counted.values())
    counted |= {id(bank.words): bank.nbytes for bank in banks}
    return sum(counted.values()) - before


def _divisible_bytes(prepared: Prepared, images: int) -> int:
    """The scratch memory of which half the images would need less."""
    tables = prepared.table_bytes + sum([b.nbytes for b in _banks(prepared) if b.overflowed])
    return tables + images * prepared.image_bytes
