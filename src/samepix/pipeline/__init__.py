"""`Pipeline`: the ops, and the path that a call takes through them."""

import os
from collections.abc import Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from samepix.core.views import HOST
from samepix.devices import canonical_name
from samepix.errors import InputError, PipelineError, SamepixError, brief
from samepix.io.depth import checked_bits
from samepix.io.inputs import gather
from samepix.io.source import HELD_BYTES, ReadOptions
from samepix.io.tensor_lists import MIN_TENSORS, alike_tensors
from samepix.ops import Op
from samepix.ops.interface import describe
from samepix.ops.read_as import chosen_yuv_rule, reading_op
from samepix.pipeline.arrays import ArrayCalls
from samepix.pipeline.call import call, call_on_one
from samepix.pipeline.planning import Planner
from samepix.replay.layout import Row
from samepix.tensor import Batch

if TYPE_CHECKING:
    from samepix.pipeline.batches import StreamBatch


class Pipeline:
    """Ops that run in order, fused into as few kernels as exactness allows.

    A pipeline is immutable, hashable, picklable and cheap to build.

    Args:
        *ops: The steps.
        orient: Whether files and encoded bytes are rotated upright by their EXIF tag, and video
            frames by their display matrix. ``PIL.Image.open`` does not do this, so pass False to
            match code that ignored the tag.
        bits: How many low bits are in use in 16-bit files and Pillow images that do not state it,
            from 8 to 16. `Convert` keeps the top 8 of them. Unset, it keeps the high byte, and
            refuses an image that is not black and has no value of 4096 or more.

    Examples:
        >>> pipe = sp.Pipeline(
        ...     sp.Resize((224, 224), filter="bilinear", like="pillow"),
        ...     sp.Normalize(0.5, 0.5, like="torchvision"),
        ...     sp.Layout("CHW"),
        ... )
        >>> pipe("cat.jpg").shape
        (1, 3, 224, 224)
    """

    __slots__ = ("_arrays", "_planner", "_reading")

    def __init__(self, *ops: Op, orient: bool = True, bits: int | None = None) -> None:
        for index, op in enumerate(ops):
            if not isinstance(op, Op):
                raise PipelineError(
                    f"step {index + 1} is {brief(op)}, not an op",
                    hint="write the ops as separate arguments, as in "
                    "Pipeline(Convert('rgb'), Layout('CHW'))",
                )
        if not isinstance(orient, bool):
            raise PipelineError(f"orient must be True or False, not {brief(orient)}")
        self._planner = Planner(ops)
        self._arrays = ArrayCalls(self._planner)
        try:
            self._reading = ReadOptions(
                orient, checked_bits(bits), reading_op(ops), chosen_yuv_rule(ops)
            )
        except InputError as error:
            raise PipelineError(error.reason) from None

    @property
    def ops(self) -> tuple[Op, ...]:
        return self._planner.ops

    @property
    def orient(self) -> bool:
        return self._reading.orient

    @property
    def bits(self) -> int | None:
        return self._reading.bits

    def __call__(
        self,
        images: Any,
        *,
        device: str | None = None,
        regions: Any = None,
        out: Any = None,
        stream: Any = None,
    ) -> Batch:
        """Run the pipeline.

        Args:
            images: One image or a list of them, in any mix of sizes and formats. Each is a path,
                encoded bytes, a binary file, a Pillow image, a PyAV frame, an array (``HW``,
                ``HWC`` or an ``NHWC`` batch), an `Image` or an earlier result. A list of video
                frames inside the list is one clip, with the axes ``FHWC``.
            device: Where to compute and leave the result; by default where the inputs are.
            regions: For one image an array, and for several, one array each. ``(K, 4)`` is whole
                boxes ``x0, y0, x1, y1``, end excluded, which are cropped first, or float boxes for
                `CropBoxes`. ``(K, 4, 2)`` is quads for `Rectify`. ``(K, 2, 3)`` and ``(K, 3, 3)``
                are matrices for ``Warp(None, ...)``. The result has a row for each, in order.
            out: An array on that device with the batch's shape and type, or a list with one
                array for each image.
            stream: The CUDA stream to queue the work on: torch's, CuPy's, cuda-core's or a raw
                handle. By default, the legacy default stream.
        """
        is_plain = regions is out is stream is None and (device is None or device == HOST)
        if is_plain:
            if type(images) is ndarray:
                if (batch := self._arrays.run_one(images)) is not None:
                    return batch
            elif type(images) is list and (batch := self._arrays.run(images)) is not None:
                return batch
        if type(images) is list and len(images) >= MIN_TENSORS and regions is out is None:
            source = alike_tensors(images, self._reading)
            if source is not None and (device is None or canonical_name(device) == source.place):
                try:
                    planned = self._planner.planned([source])
                except SamepixError:
                    pass  # it is raised again below, with the size of the image that caused it
                else:
                    return call([source], planned, device, None, stream)
        sources = gather(images, self._reading, HELD_BYTES)
        first = images[0] if type(images) is list else images
        is_lone = is_plain and len(sources) == 1 and type(first) is not ndarray
        if is_lone and (batch := call_on_one(self._planner, sources[0])) is not None:
            return batch
        planned = self._planner.planned(sources, regions)
        if is_plain and type(first) is ndarray:
            self._arrays.learn(first, planned)
        return call(sources, planned, device, out, stream)

    def batches(
        self,
        iterable: Iterable[Any],
        size: int,
        *,
        device: str | None = None,
        on_error: str = "raise",
    ) -> Generator["StreamBatch", None, None]:
        """Run over any number of images, in order, decoding ahead on other threads.

        Each batch's ``source_index`` counts from the iterable's start. Leaving the loop, or
        closing the generator, stops the threads.

        Args:
            iterable: Images, as in a call. It is read ahead, on a thread of its own. It may
                refill an array or a Pillow image that it has given: those are copied.
            size: The images in each batch. The last may have fewer.
            device: As in a call.
            on_error: ``raise``, or ``skip`` to leave out an image that is broken or that the
                pipeline refuses. Each batch's ``errors`` maps the indices that were skipped to
                their errors. If none but such images remain, the last batch is empty.

        Examples:
            >>> pipe = sp.Pipeline(sp.Letterbox(8), sp.Layout("CHW"))
            >>> image = np.zeros((12, 16, 3), np.uint8)
            >>> for batch in pipe.batches([image, b"broken", image, image], 2, on_error="skip"):
            ...     print(batch.shape, batch.source_index, list(batch.errors))
            (2, 3, 8, 8) [0 2] [1]
            (1, 3, 8, 8) [3] []
        """
        from samepix.pipeline.batches import batches

        return batches(self, iterable, size, device, on_error)

    def shapes(self, images: Any, *, regions: Any = None) -> list[tuple[int, ...]]:
        """Return the shape of each row of the result. This reads only the files' headers."""
        planned = self._planner.planned(gather(images, self._reading), regions)
        counts = planned.rows.column(Row.COUNT)[: planned.bounds[-1]]
        return [
            shape for i, count in enumerate(counts) for shape in [planned.rows.shape(i)] * count
        ]

    def explain(self, image: Any = None, device: str | None = None, *, regions: Any = None) -> str:
        """Describe each step's defaults, shapes and contract, and the kernels that they fuse to.

        Args:
            image: What you would pass to a call; by default a 480x640 RGB image.
            device: Any device's name. It need not be on this machine.
            regions: As in a call.
        """
        from samepix.pipeline.explain import explanation

        return str(explanation(self._planner, self._reading, image, device, regions))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the pipeline as versioned JSON, which `samepix.load` reads."""
        from samepix.pipeline.saved import write

        write(self, path)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pipeline):
            return NotImplemented
        return (self.ops, self._reading) == (other.ops, other._reading)

    def __hash__(self) -> int:
        return hash((self.ops, self.orient, self.bits))

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        return pickles.of_pipeline(self)

    def __repr__(self) -> str:
        return f"Pipeline({', '.join([*map(describe, self.ops), *keyword_arguments(self)])})"


def planner_of(pipe: Pipeline) -> Planner:
    return pipe._planner


def read_options_of(pipe: Pipeline) -> ReadOptions:
    return pipe._reading


def with_ops(pipe: Pipeline, ops: Iterable[Op]) -> Pipeline:
    """Return a pipeline of other ops, with the same ``orient`` and ``bits``."""
    return Pipeline(*ops, orient=pipe.orient, bits=pipe.bits)


def keyword_arguments(pipe: Pipeline) -> list[str]:
    """Return the pipeline's keyword arguments that are not at their defaults, as Python source."""
    orient = [] if pipe.orient else ["orient=False"]
    return orient if pipe.bits is None else [*orient, f"bits={pipe.bits}"]


def assembled(
    ops: Sequence[Op], orient: bool = True, assumed: Sequence[str] = (), bits: int | None = None
) -> Pipeline:
    """Build a pipeline whose `Pipeline.explain` also lists the defaults assumed for it.

    Pickles of format 1 name this function.
    """
    pipeline = Pipeline(*ops, orient=orient, bits=bits)
    pipeline._planner.assumed = tuple(assumed)
    return pipeline
