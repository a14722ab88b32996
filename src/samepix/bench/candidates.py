"""Builds the candidates that are timed: samepix, its peers and the floor."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from samepix.bench import gpu
from samepix.bench.libraries import stacked, torch_batches, torch_supports, whole_job
from samepix.bench.memory_floor import METHODS, aligned_bytes, mover
from samepix.bench.workload import Feed, Job, Peer, Scenario, Workload, first_array
from samepix.core.device_traits import traits_of
from samepix.core.spec import YUV_FORMATS
from samepix.core.views import HOST, on_host
from samepix.image import Image
from samepix.runtime.threads import parallel_map, thread_count
from samepix.tensor import Batch, result_view


class Candidate(NamedTuple):
    """A call to time, and the way to prepare its inputs."""

    name: str
    run: Callable[[Any], Any]
    feed: Feed
    place: str  # the device that is passed to `feed`
    wait: Callable[[], None] | None = None  # waits for the work that `run` has queued
    # Returns a call's seconds on the GPU, given the call, its input and its seconds on the host.
    on_device: Callable[[Callable[[Any], Any], Any, float], float] | None = None


def _on_torch_cuda(device: str) -> bool:
    return traits_of(device).is_cuda and torch_supports(device)


def _as_user_input(workload: Workload, item: Any) -> Any:
    """Return an input as a user passes it: bare, unless its format or axes must be stated."""
    if (workload.axes or workload.format in YUV_FORMATS) and not isinstance(item, Image):
        return Image(item, workload.format, axes=workload.axes)
    return item


def call_on(workload: Workload, job: Job, device: str) -> Batch:
    """Return the pipeline's result for a whole job."""
    if workload.regions:
        return workload.pipeline(_as_user_input(workload, job[0]), regions=job[1], device=device)
    return workload.pipeline([_as_user_input(workload, item) for item in job], device=device)


def rank_of(workload: Workload, job: Job) -> int:
    """Return the number of axes in each row of the result."""
    regions = job[1][:1] if workload.regions else None
    return len(workload.pipeline.shapes(_as_user_input(workload, job[0]), regions=regions)[0])


def for_samepix(workload: Workload, row: Scenario, device: str) -> Candidate:
    """Return samepix's candidate: the public call, as a user makes it."""
    if workload.custom_call:
        return for_peer(workload.custom_call, row, device, batched=False)
    run = partial(call_on, workload, device=device)
    if not traits_of(device).is_gpu:
        if row.host_batch > 1 or workload.regions:
            return Candidate("samepix", run, whole_job, HOST)
        return Candidate("samepix", _on_one_image(workload, device), first_array, HOST)
    if _on_torch_cuda(device):
        feed = _device_feed(workload, partial(gpu.tensor, memory=row.memory))
        if row.hot:
            return Candidate("samepix", run, feed, device)
        on_device = gpu.stopwatch(device) if row.memory == "gpu" else None
        return Candidate("samepix", run, feed, device, gpu.waiter(device), on_device)

    def upload(array: Any, place: str) -> Any:
        image = Image(array, workload.format, axes=workload.axes)
        return image.to(place) if row.memory == "gpu" else image

    waiting = run if row.hot else lambda job: _wait_for(run(job))
    return Candidate("samepix", waiting, _device_feed(workload, upload), device)


def _on_one_image(workload: Workload, device: str) -> Callable[[Any], Any]:
    if workload.host_call:
        return workload.host_call(device)
    if workload.axes or workload.format in YUV_FORMATS:
        return lambda array: workload.pipeline(_as_user_input(workload, array), device=device)
    return partial(workload.pipeline, device=device)


def _device_feed(workload: Workload, move: Callable[[Any, str], Any]) -> Feed:
    """Return a feed that moves a job's arrays, stacked if possible. Regions stay on the host."""

    def feed(job: Job, place: str) -> Job:
        if workload.regions:
            return [move(job[0], place), job[1]]
        is_ragged = len({array.shape for array in job}) > 1
        return [move(x, place) for x in (job if workload.axes or is_ragged else stacked(job))]

    return whole_job if workload.make else feed


def _wait_for(batch: Batch) -> Batch:
    view = result_view(batch[-1])
    on_host(view.restrided(0, (4,), view.strides[-1:]))  # a download waits for the kernels
    return batch


def for_peer(peer: Peer, row: Scenario, device: str, batched: bool) -> Candidate:
    if not traits_of(device).is_gpu:
        if batched and not peer.batches:
            return Candidate(peer.name, _for_each(peer.run), _per_image_feed(peer.feed), HOST)
        return Candidate(peer.name, peer.run, peer.feed, HOST)
    if row.memory == "gpu" or peer.feed is not torch_batches:
        return Candidate(peer.name, peer.run, peer.feed, device, gpu.waiter(device))

    def upload_and_run(batches: list[Any]) -> Any:
        return peer.run(gpu.uploaded(batches, device))

    return Candidate(peer.name, upload_and_run, _host_feed(row.memory), device, gpu.waiter(device))


def _for_each(run: Callable[[Any], Any]) -> Callable[[list[Any]], list[Any]]:
    """Spread the images over all the threads. Stacking the results is not timed."""
    if thread_count() > 1:
        return partial(parallel_map, run)
    return lambda images: [run(image) for image in images]


# Feeds are cached so that the candidates that use the same one share its inputs.
@cache
def _per_image_feed(feed: Feed) -> Feed:
    return lambda job, place: [feed([image], place) for image in job]


@cache
def _host_feed(memory: str) -> Feed:
    return lambda job, place: [gpu.tensor(batch, place, memory) for batch in stacked(job)]


def floors(read: int, written: int, row: Scenario, device: str, threads: int) -> list[Candidate]:
    """Return candidates that only read and write this many bytes, if the device has any."""
    if row.hot:
        return []
    if not traits_of(device).is_gpu:
        output = aligned_bytes(written)
        return [
            Candidate(f"floor: {name}", mover(method, read, output, threads), _bytes, HOST)
            for name, method in METHODS.items()
        ]
    if not _on_torch_cuda(device):
        return []
    wait = gpu.waiter(device)
    if row.memory != "gpu":
        return [Candidate("floor: upload", gpu.uploader(read, device), first_array, HOST, wait)]
    copy = gpu.copier(read + written, device)
    return [Candidate("floor: copy", copy, first_array, HOST, wait, gpu.stopwatch(device))]


def _bytes(job: Job, device: str) -> Any:
    flat = [array.reshape(-1).view(np.uint8) for array in job]
    return flat[0] if len(flat) == 1 else np.concatenate(flat)


def plain_upload(row: Scenario, device: str) -> list[Candidate]:
    """Return a candidate that only uploads the images with torch, if they start on the host."""
    if row.memory == "gpu" or not _on_torch_cuda(device):
        return []
    upload = partial(gpu.uploaded, device=device)
    return [Candidate("torch's upload", upload, _host_feed(row.memory), device, gpu.waiter(device))]
