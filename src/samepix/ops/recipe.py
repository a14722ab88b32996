"""A pipeline's ops made concrete for one kind of image."""

from collections.abc import Sequence
from typing import NamedTuple

from samepix.errors import PipelineError
from samepix.form import YUV_FORMATS, Form
from samepix.geometry import UPRIGHT, Rect, Size
from samepix.limits import form_fault
from samepix.ops.base import Op, Region
from samepix.ops.pointwise import Convert, depth_reduction
from samepix.ops.read_as import ReadAs
from samepix.ops.regions import CropBoxes, check_region
from samepix.ops.steps import Reframe, Remap, Reorient, Resample, Step
from samepix.trace import Geometry, Move

_MOVES = (Reframe, Remap, Reorient, Resample)


class Applied(NamedTuple):
    """A step in its place."""

    step: Step
    before: Form
    after: Form
    op: int | None  # the index of its op; None for turning the input upright


class Recipe:
    """The steps from one form of input to its result, and the geometry that they add up to.

    Args:
        limited: Whether to refuse a step whose result is past the limits in force.
    """

    def __init__(
        self, ops: Sequence[Op], source: Form, region: Region | None = None, limited: bool = True
    ) -> None:
        self.source = self.result = source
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
                for step in self._steps_of(op, region):
                    self._add(step, index)
                if limited and (fault := form_fault(self.result)):
                    raise PipelineError(fault.reason, hint=fault.hint)
            except PipelineError as error:
                raise error._replace(step=index + 1, op=op._name) from None
        # Whether stored values become 8 bits, which is right only if they pass a check.
        self.reduces_depth = source.provenance.depth is not None and any(
            [step] == depth_reduction(before) for step, before, *_ in self.steps
        )

    def _steps_of(self, op: Op, region: Region | None) -> Sequence[Step]:
        if not op._regions:
            return op._steps(self.result)
        region = check_region(op, region)
        if any(index is not None and isinstance(step, _MOVES) for step, *_, index in self.steps):
            raise PipelineError(
                "regions lie in the input image, so put it before what moves pixels"
            )
        return op._steps_for(self.result, region)

    def _add(self, step: Step, op: int | None) -> None:
        if "H" not in self.result.axes and isinstance(step, _MOVES):
            raise PipelineError(
                f"it needs a height and a width, and the axes are {self.result.axes}"
            )
        form = self.result
        if form.provenance.mode in ("1", "P") and form.format and isinstance(step, Reframe):
            _check_no_padding(step, form)
        after = step.result(form)
        self.steps.append(Applied(step, form, after, op))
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
    return isinstance(first, Convert | ReadAs)


def _check_no_padding(step: Reframe, form: Form) -> None:
    """Pillow pads a palette image with an index, and here it has only its colours."""
    if step.rect.overlap(Rect(0, 0, *form.size)) != step.rect:
        raise PipelineError(
            f"it would pad an image of Pillow's mode {form.provenance.mode}",
            hint="pass image.convert('RGB')",
        )
