"""Runs one call: from planned sources to a `Batch`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import Any

from samepix.core.dtypes import Array
from samepix.core.geometry import ceil_div
from samepix.core.views import HOST, View
from samepix.core.yuv import Planes
from samepix.devices import get_device
from samepix.devices.base import Device, Work
from samepix.errors import InputError, SamepixError
from samepix.io.source import Source
from samepix.pipeline import clips, outputs
from samepix.pipeline.converting import converted_once
from samepix.pipeline.planning import Planned, Planner
from samepix.pipeline.strips import run_in_strips
from samepix.pipeline.traces import Parts
from samepix.pipeline.windows import windows_read
from samepix.replay.rows import Rows
from samepix.runtime.prefetch import decoding_budget
from samepix.runtime.threads import parallel_map, thread_count
from samepix.tensor import Batch, result_view, whole_view

_is_ready, _window_decoder = attrgetter("is_ready"), attrgetter("window_decoder")
_frame_of = attrgetter("frame")
_ONE_IMAGE = [0, 1]


def call(
    sources: Sequence[Source], planned: Planned, name: str | None, out: Any, stream: Any
) -> Batch:
    device = device_for(sources, name)
    views = run_rows(sources, planned, device, out, stream)
    whole = views if type(views) is View else None
    index = planned.index_of_rows()
    times = _times(sources, index) if any(map(_frame_of, sources)) else None
    return Batch(Parts(planned, views), whole, device.name, index, times)


def call_on_one(planner: Planner, source: Source) -> Batch | None:
    """Run a call on one image in host memory, or return None if it needs the general path."""
    if not (source.is_ready and source.images == 1 and source.place == HOST) or source.frame:
        return None
    rows = planner.only_row(source)
    return None if rows is None else run_alone(planner, rows)


def run_alone(planner: Planner, rows: Rows) -> Batch | None:
    """Return the result of `CpuDevice.run_alone`, if there is one."""
    view = get_device(HOST).run_alone(rows)  # type: ignore[attr-defined]
    if view is None:
        return None
    planned = tuple.__new__(Planned, (rows, _ONE_IMAGE, None, planner))
    index = planned.index_of_rows() if planner.cuts else None
    return Batch(Parts(planned, view), view, HOST, index)


def run_rows(
    sources: Sequence[Source], planned: Planned, device: Device, out: Any, stream: Any
) -> View | Sequence[View]:
    """Run a call, and return the memory of the whole result or of each row."""
    stream = device.stream(stream)
    inputs, running, has_frames = sources, planned, any(map(_frame_of, sources))
    if has_frames and clips.has_clips(sources):
        if planned.bounds[-1]:
            inputs, running = clips.run_frames(sources, planned, partial(_batch, device, stream))
    elif planned.regions is not None and device.place == HOST and not device.traits.is_reference:
        inputs = converted_once(sources, planned, _pixels_after) or sources
        if inputs is not sources:
            running = planned.planner.measured(inputs, planned.regions)
    rows, bounds, _, _ = running
    if out is not None and isinstance(out, Batch) and whole_view(out) is None:
        out = list(out)
    if type(out) is outputs.Reserved:
        views, base, owners = out.outputs()
    elif out is None or (isinstance(out, list | tuple) and not out and not bounds[-1]):
        views, base, owners = outputs.allocate(device, running, stream)
    else:
        views, base, owners = outputs.adopt(out, device, sources, running)
    if not all(map(_is_ready, inputs)) and (bounds[-1] or not has_frames):
        _run_decoded(inputs, running, Work(rows, (), bounds, base, owners), device, stream)
    elif bounds[-1]:
        held = () if device.place == HOST else [source.planes for source in inputs]
        device.run(tuple.__new__(Work, (rows, held, bounds, base, owners)), stream)
    return views


def _times(sources: Sequence[Source], source_index: Array | None) -> list[float | None]:
    """Return the time of each row's frame."""
    times = [x.frame.time if x.frame else None for x in sources for _ in range(x.images)]
    return times if source_index is None else [times[image] for image in source_index.tolist()]


def _batch(device: Device, stream: Any, planner: Planner, sources: Sequence[Source]) -> View:
    return result_view(call(sources, planner.planned(sources), device.name, None, stream))


def _pixels_after(planner: Planner, source: Source) -> Planes:
    return (result_view(call([source], planner.planned([source]), HOST, None, None)),)


def _run_decoded(
    sources: Sequence[Source], planned: Planned, work: Work, device: Device, stream: Any
) -> None:
    """Decode and check the sources a few at a time, and run their rows."""
    rows, _, bounds, base, owners = work
    reduced = {
        index
        for index, source in enumerate(sources)
        if source.spec.provenance.depth is not None
        and bounds[index] < bounds[index + 1]
        and rows.signature(bounds[index]).reduces_depth
    }
    # The reference decodes whole files, so that it checks the windows of the other devices.
    has_windows = not device.traits.is_reference and any(map(_window_decoder, sources))
    windows = windows_read(rows, bounds) if has_windows else [None] * len(sources)

    def pixels(threads: int, index: int) -> Planes:
        """Return a source's planes, or none if its result has been written in strips."""
        source, window = sources[index], windows[index]
        try:
            if window and run_in_strips(device, planned, work, index, source, window, threads):
                return ()
            return source.pixels(index in reduced, window, threads)
        except SamepixError as error:
            row = sum(earlier.images for earlier in sources[:index])
            raise error._replace(image=row) from error.__cause__

    def run(start: int, inputs: list[Planes]) -> None:
        own = bounds[start : start + len(inputs) + 1]
        for index in range(len(inputs)):
            rows.place(own[index], own[index + 1], inputs[index])
        if own[0] < own[-1]:
            device.run(Work(rows, inputs, own, base, owners), stream)

    if len(sources) == 1:
        if planes := pixels(thread_count(), 0):
            run(0, [planes])
        return
    for chunk in _chunks(sources, device.chunk_bytes):
        inputs = parallel_map(partial(pixels, ceil_div(thread_count(), len(chunk))), chunk)
        if all(inputs):
            run(chunk.start, inputs)
        else:
            for index in compress(chunk, inputs):
                run(index, [inputs[index - chunk.start]])
        del inputs  # before the next chunk is decoded


def device_for(sources: Sequence[Source], name: str | None) -> Device:
    """Return the requested device, or else the inputs' device. Only host inputs are copied."""
    device = None if name is None else get_device(name)
    index = 0
    for source in sources:
        place = source.place
        if place != HOST:
            device = device or get_device(place)
            if place != device.place:
                raise InputError(
                    f"it is on {place}, but the pipeline runs on {device.name}",
                    hint=f"run it there, or move the image with Image(...).to({device.name!r})",
                    image=index,
                )
        index += source.images
    return device or get_device(HOST)


def _chunks(sources: Sequence[Source], budget: int) -> Iterator[range]:
    """Yield the indices of the sources that are decoded together.

    A chunk may exceed ``budget`` so that each thread has a file, but it exceeds `decoding_budget`
    only if a single file does.
    """
    start = decoded_bytes = undecoded = 0
    ceiling = decoding_budget()
    for end, source in enumerate(sources, 1):
        decoded_bytes += source.decoded_bytes
        undecoded += source.decode is not None
        if (
            end == len(sources)
            or (decoded_bytes >= budget and undecoded >= thread_count())
            or decoded_bytes + sources[end].decoded_bytes > ceiling
        ):
            yield range(start, end)
            start, decoded_bytes, undecoded = end, 0, 0
