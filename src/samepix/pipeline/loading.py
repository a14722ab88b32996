"""Decodes inputs one at a time, so that an error in one does not affect the others."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import ITEMSIZE
from samepix.core.interop import is_instance
from samepix.core.limits import LIMITS, limit_error
from samepix.core.spec import ImageSpec
from samepix.core.views import HOST, View, host_view
from samepix.errors import InputError, PipelineError, SamepixError
from samepix.image import Image, frame_info, make_image, planes_of, spec_of
from samepix.io.classify import InputType, classify, is_clip
from samepix.io.inputs import gather
from samepix.io.source import HELD_BYTES, Source
from samepix.ops.interface import name_of, per_image_count, region_kinds
from samepix.pipeline import Pipeline, planner_of, read_options_of
from samepix.pipeline.planning import Planned
from samepix.pipeline.strips import finished_in_strips
from samepix.pipeline.windows import windows_read
from samepix.tensor import result_view

TYPICAL_PHOTO = ImageSpec(480, 640, 3, "uint8", "rgb")


class Loaded(NamedTuple):
    """One input's decoded images and their size in memory, or the error that it caused.

    The images suit only the loader's pipeline: pixels that it does not read may be undefined.
    """

    images: Sequence[Any] = ()  # each is an `Image`, or a `FinishedFile`
    image_count: int = 0  # one `Image` can be a batch of several
    pixel_bytes: int = 0
    result_bytes: int = 0
    error: SamepixError | None = None
    file: str | None = None


def unstreamable_step(pipe: Pipeline) -> PipelineError | None:
    """Return an error for the first step that needs all the images or regions in one call."""
    for number, op in enumerate(pipe.ops, 1):
        if per_image_count(op) is not None or region_kinds(op):
            needs = "regions" if per_image_count(op) is None else "images that its PerImage is for"
            return PipelineError(
                f"it needs one call with the {needs}, so it cannot run over a stream",
                hint="call the pipeline itself",
                step=number,
                op=name_of(op),
            )
    return None


class Loader:
    """Decodes inputs for a pipeline. Its errors name the file, but no index in a batch.

    Args:
        device: The canonical name of the device that will run the pipeline, if it is known. For
            the CPU, a large JPEG is run at once, in strips, so that its pixels are never held.
    """

    def __init__(self, pipe: Pipeline, device: str | None = None) -> None:
        if error := unstreamable_step(pipe):
            raise error
        # From `Pad(to_largest=True)` on, what the steps accept depends on the other images.
        self._planner = planner_of(pipe).before_padding
        self.needs_whole_batch = self._planner is not planner_of(pipe)
        self.pipe = pipe
        self._runs_strips = device == HOST and not self.needs_whole_batch

    def sources(self, item: Any, room: int = 0) -> list[Source]:
        """Return an input's sources. If a file is over ``room`` bytes, only its header is read."""
        try:
            return gather([item], read_options_of(self.pipe), room)
        except SamepixError as error:
            raise error._replace(image=None) from error.__cause__

    def planned(self, source: Source) -> Planned:
        try:
            return self._planner.planned([source])
        except PipelineError as error:
            raise error._replace(image=None) from None

    def load(self, item: Any, reserve: Callable[[Loaded], None] = lambda _: None) -> Loaded:
        """Decode an input. Before that, call ``reserve`` with the sizes that its header gives."""
        try:
            if isinstance(item, Loaded):
                reserve(item)
                return item
            sources = self.sources(item, HELD_BYTES)
            plans = [self.planned(source) for source in sources]
            loaded = _measure(sources, plans)
            reserve(loaded)
            return loaded._replace(images=list(map(self._decode, sources, plans)))
        except (InputError, PipelineError) as error:
            # The copy has no traceback, whose frames would keep a half-decoded image alive.
            return Loaded(error=error._replace())

    def _decode(self, source: Source, planned: Planned) -> Any:
        if source.frame is not None and source.frame.clip:
            return source.frame.clip
        if self.needs_whole_batch and source.spec.provenance.depth is not None:
            with suppress(PipelineError):  # the `Convert` may come after the padding
                planned = planner_of(self.pipe).planned([source])
        window = windows_read(planned.rows, planned.bounds)[0] if source.window_decoder else None
        if window and self._runs_strips and (done := finished_in_strips(planned, source, window)):
            return done
        return source.image(planned.rows.signature(0).reduces_depth, window)

    def detached(self, items: Iterable[Any]) -> Iterator[Any]:
        """Yield each item for `load`, copied if the iterable could overwrite it later."""
        fresh = object()
        unshared = sys.getrefcount(fresh)
        for item in items:
            # Nothing else refers to such an image or its file, so it can be decoded on any thread.
            is_ours = sys.getrefcount(item) == unshared and _is_opened_by_path(item)
            yield item if is_ours or cannot_change(item) else self._copy(item)

    def _copy(self, item: Any) -> Any:
        if isinstance(item, bytearray | memoryview):
            return bytes(item)
        if is_clip(item):  # the list may be refilled, but not a decoder's frames
            return tuple(item)
        if hasattr(item, "read"):
            from samepix.io.files import in_memory

            try:
                return in_memory(item)
            except InputError as error:
                return Loaded(error=error._replace())
        loaded = Loader(self.pipe).load(item)  # without strips, which keep the item itself
        copies = [
            make_image(spec_of(x), tuple(map(copy_of, planes_of(x))), frame_info(x))
            for x in loaded.images
        ]
        return loaded._replace(images=copies)


def _measure(sources: Sequence[Source], plans: Sequence[Planned]) -> Loaded:
    pixel_bytes = sum(
        source.decoded_bytes
        or source.images * math.prod(source.spec.shape) * ITEMSIZE[source.spec.dtype]
        for source in sources
    )
    result_bytes = sum(each.rows.totals.nbytes for each in plans)
    file = sources[0].name if sources else None
    if result_bytes > LIMITS.output_bytes:
        raise limit_error("output_bytes", f"a result of {result_bytes:,} bytes")._replace(file=file)
    image_count = sum(source.images for source in sources)
    return Loaded((), image_count, pixel_bytes, result_bytes, file=file)


def cannot_change(item: Any) -> bool:
    """Return whether the caller has no way to modify the input's pixels in place."""
    if isinstance(item, Image):
        # Only samepix uploads YUV to a wgpu device, and its planes must stay in one buffer.
        is_upload = len(planes_of(item)) > 1 and not traits_of(item.device).has_pointers
        return is_upload or spec_of(item).provenance.container in ("file", "frame")
    return classify(item) is InputType.PATH or isinstance(item, bytes)


def _is_opened_by_path(item: Any) -> bool:
    return is_instance(item, "PIL.ImageFile", "ImageFile") and bool(item.filename)


def copy_of(plane: View) -> View:
    """Return a copy of the plane on the same device."""
    if plane.device == HOST:
        return host_view(plane.as_array().copy("K"), plane.dtype)
    _, height, width, channels, *stack = plane.shape
    spec = ImageSpec(height, width, channels, plane.dtype)
    if stack:
        spec = spec._replace(axes="FDHWC", depth=stack[0], frames=stack[1])
    return result_view(Pipeline()(make_image(spec, (plane,)))).as_nhwc(spec.axes)
