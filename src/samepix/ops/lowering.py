"""Lowers a pipeline's ops to steps for one kind of image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from samepix.core.geometry import UPRIGHT, Rect, Size
from samepix.core.limits import spec_error
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.core.trace import Geometry, Move
from samepix.errors import PipelineError
from samepix.ops.base import Op, Region
from samepix.ops.pointwise import Convert, depth_reduction
from samepix.ops.read_as import ReadAs
from samepix.ops.regions import CropBoxes, check_region
from samepix.ops.steps import Reframe, Remap, Reorient, Resample, Step

_MOVES = (Reframe, Remap, Reorient, Resample)


@dataclass(frozen=True)
class GivenSteps(Op):
    """An op made of steps that are already decided."""

    steps: Sequence[Step] = ()

    def _checked(self) -> dict[str, object]:
        return {}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        return self.steps


class Applied(NamedTuple):
    """A step, with the image's spec before and after it."""

    step: Step
    before: ImageSpec
    after: ImageSpec
    op: int | None  # the index of its op; None for orienting or cropping the input


class Lowering:
    """The steps from one kind of input to its result, and the geometry that they amount to.

    Args:
        limited: Whether to refuse a step whose result exceeds the size limits.
    """

    def __init__(
        self,
        ops: Sequence[Op],
        source: ImageSpec,
        region: Region | None = None,
        limited: bool = True,
    ) -> None:
        self.source = self.result = source
        self.region = region
        self.steps: list[Applied] = []
        if source.format in YUV_FORMATS and not _converts_first(ops):
            raise PipelineError(
                f"{source.format} is YUV, so the first step must be a Convert, as in Convert('rgb')"
            )
        if source.orientation != UPRIGHT:
            self._add(Reorient(source.orientation), None)
        if isinstance(region, Rect):
            self._add(Reframe(region), None)
        for index, op in enumerate(ops):
            try:
                for step in self._steps_of(op, ops[:index]):
                    self._add(step, index)
                if limited and (problem := spec_error(self.result)):
                    raise PipelineError(problem.reason, hint=problem.hint)
            except PipelineError as error:
                raise error._replace(step=index + 1, op=op._name) from None
        # Whether a deep file's values are reduced to 8 bits, which requires a range check.
        self.reduces_depth = source.provenance.depth is not None and any(
            [applied.step] == depth_reduction(applied.before) for applied in self.steps
        )

    def _steps_of(self, op: Op, earlier: Sequence[Op]) -> Sequence[Step]:
        if not op._regions:
            return op._steps(self.result)
        for number, other in enumerate(earlier, 1):
            if other._regions:
                raise PipelineError(
                    f"only one op can take the regions, and step {number} takes them already",
                    hint="give its result to a second pipeline",
                )
        region = check_region(op, self.region)
        if any(each.op is not None and isinstance(each.step, _MOVES) for each in self.steps):
            raise PipelineError(
                "regions lie in the input image, so put it before any op that moves pixels"
            )
        return op._steps_for(self.result, region)

    def _add(self, step: Step, op: int | None) -> None:
        if "H" not in self.result.axes and isinstance(step, _MOVES):
            raise PipelineError(
                f"it needs a height and a width, and the axes are {self.result.axes}"
            )
        spec = self.result
        if spec.provenance.mode in ("1", "P") and spec.format and isinstance(step, Reframe):
            _check_no_padding(step, spec)
        after = step.result(spec)
        self.steps.append(Applied(step, spec, after, op))
        self.result = after

    @property
    def size(self) -> Size:
        return (self.steps[-1].after if self.steps else self.source).size

    @property
    def geometry(self) -> Geometry:
        moves = []
        for step, _, after, op in self.steps:
            if isinstance(step, Reorient) and op is not None:
                moves.append(Move("turn", after.size, tuple(step.orientation)))
            elif isinstance(step, Reframe):
                moves.append(Move("frame", after.size, step.rect[:2]))
            elif isinstance(step, Resample):
                moves.append(Move("resize", after.size))
            elif isinstance(step, Remap):
                kind = "padded warp" if step.border == "constant" else "warp"
                moves.append(Move(kind, after.size, step.inverse))
        return Geometry(self.source.orientation.size(self.source.size), tuple(moves))


def _converts_first(ops: Sequence[Op]) -> bool:
    acting = (op for op in ops if not isinstance(op, ReadAs) or op._converts)
    first = next((op for op in acting if not isinstance(op, CropBoxes)), None)
    return isinstance(first, Convert | ReadAs | GivenSteps)


def _check_no_padding(step: Reframe, spec: ImageSpec) -> None:
    """Refuse to pad a palette image: Pillow pads with an index, and only colours are kept here."""
    if step.rect.overlap(Rect(0, 0, *spec.size)) != step.rect:
        raise PipelineError(
            f"it would pad an image of Pillow's mode {spec.provenance.mode}",
            hint="pass image.convert('RGB')",
        )
