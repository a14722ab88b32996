"""Reads inputs one at a time, so that a broken one costs no other its result."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from samepix.dtypes import ITEMSIZE
from samepix.errors import InputError, PipelineError, SamepixError
from samepix.form import Form
from samepix.image import Image, make_image
from samepix.io.inputs import gather
from samepix.io.source import HELD_BYTES, Source
from samepix.limits import LIMITS, past_limit
from samepix.ops.base import QuadOp
from samepix.pipeline.planning import Planned, Planner

if TYPE_CHECKING:
    from samepix.pipeline import Pipeline

Result = TypeVar("Result")
USUAL_PHOTO = Form(480, 640, 3, "uint8", "rgb")


class Loaded(NamedTuple):
    """One input's pixels, or why it has none."""

    images: Sequence[Image] = ()
    pixel_bytes: int = 0
    result_bytes: int = 0
    error: SamepixError | None = None


class Loader:
    """Decodes what a pipeline will take. Its messages name a file, and no place in a batch."""

    def __init__(self, pipe: "Pipeline") -> None:
        for number, op in enumerate(pipe.ops, 1):
            if op._rows() is not None or isinstance(op, QuadOp):
                needs = "regions" if op._rows() is None else "images that its PerImage is for"
                raise PipelineError(
                    f"step {number}, {type(op).__name__}: it needs one call with the {needs}, "
                    "so it cannot run over a stream; call the pipeline itself"
                )
        # From `Pad(to_largest=True)` on, what the steps accept depends on the other images.
        whole_batch_step = pipe._planner._whole_batch_step
        self.needs_whole_batch = whole_batch_step is not None
        self._planner = Planner(pipe.ops[: whole_batch_step[0]] if whole_batch_step else pipe.ops)
        self._orient = pipe.orient

    def sources(self, item: Any, room: int = 0) -> list[Source]:
        """Of a file over ``room`` bytes, only the header is read."""
        try:
            return gather([item], self._orient, room)
        except InputError as error:
            raise InputError(str(error).removeprefix("image 0: ")) from error.__cause__

    def planned(self, source: Source) -> Planned:
        try:
            return self._planner.planned([source])
        except PipelineError as error:
            cause = str(error).removeprefix(f"image 0 ({source.name or source.form}), ")
            raise PipelineError(f"{source.name}: {cause}" if source.name else cause) from None

    def load(self, item: Any) -> Loaded:
        images, pixel_bytes, result_bytes = [], 0, 0
        try:
            for source in self.sources(item, HELD_BYTES):
                planned = self.planned(source)
                for plan, count in zip(planned.plans, planned.counts, strict=True):
                    result_bytes += count * plan.strides[0]
                if result_bytes > LIMITS.output_bytes:
                    what = past_limit("output_bytes", f"a result of {result_bytes:,} bytes")
                    raise what._replace(file=source.name or None)
                pixel_bytes += _pixel_bytes(source)
                planes = source.planes if source.decode is None else source.decode()
                images.append(make_image(source.form, planes))
        except (InputError, PipelineError) as error:
            # A new error has no traceback, whose frames would keep a half-decoded image.
            kind = InputError if isinstance(error, InputError) else PipelineError
            return Loaded(error=kind(str(error)))
        return Loaded(images, pixel_bytes, result_bytes)


def run_what_works(
    run: Callable[[list[Image]], Result], images: Mapping[int, Image]
) -> tuple[Result | None, dict[int, str]]:
    """The result for the images that ``run`` takes, if any, and why it refuses each other."""
    refusals = {}
    with suppress(InputError, PipelineError):
        return run(list(images.values())) if images else None, {}
    for key, image in images.items():
        try:
            run([image])
        except (InputError, PipelineError) as error:
            refusals[key] = str(error).removeprefix("image 0: ")
    rest = [image for key, image in images.items() if key not in refusals]
    return run(rest) if rest else None, refusals


def _pixel_bytes(source: Source) -> int:
    form = source.form
    if source.decode is not None:
        return source.decoded_bytes
    return source.images * math.prod(form.shape) * ITEMSIZE[form.dtype]
