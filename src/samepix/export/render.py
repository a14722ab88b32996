"""Converts a pipeline's ops to nodes, for an image whose size is known only when the graph runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from samepix import ops
from samepix.arithmetic.sizes.rules import SIZE_RULES
from samepix.core.geometry import Rect
from samepix.core.limits import size_error
from samepix.core.spec import RGB_FORMATS, ImageSpec, Provenance
from samepix.errors import PipelineError
from samepix.export import paths, pixels
from samepix.export.graph import NotRenderableError, Value
from samepix.export.paths import Action
from samepix.export.pixels import Pixels
from samepix.export.resample import mixes_channels, resampled
from samepix.ops import steps
from samepix.ops.base import Category
from samepix.ops.interface import category_of, per_image_count, region_kinds, steps_of
from samepix.ops.resize import formula_of
from samepix.ops.steps import Mix, Reframe, Resample, Step, ValueStep


class Rendering:
    """The result of some ops on ``image``, which is uint8 ``(1, H, W, C)`` in the given format.

    In ``spec``, a side that depends on the image is a float64 value, which holds it exactly.
    """

    def __init__(self, pipeline_ops: Sequence[ops.Op], image: Value, format: str) -> None:
        self._graph = g = image.graph
        shape = g.float64(g.node("Shape", image, dtype="int64"))
        sides: Any = shape.take(1), shape.take(2)
        channels, provenance = len(RGB_FORMATS[format]), Provenance("array")
        self.spec = ImageSpec(sides[0], sides[1], channels, format=format, provenance=provenance)
        self._is_empty = sides[0] * sides[1] == 0
        image = g.checked(image, self._is_empty, "the image has no pixels")
        self._pixels = Pixels(image.reshaped(*self.spec.shape), "HWC")
        # These steps wait, and then run in this order. A resize waits for a crop that may follow,
        # a choice of channels for fewer pixels, and value steps for others to share a table with.
        self._resize: tuple[Resample, ImageSpec] | None = None
        self._channels: tuple[int, ...] | None = None
        self._pending: list[ValueStep] = []
        self._pending_spec = self.spec
        needs_planes = any(isinstance(op, ops.Normalize | ops.Layout) for op in pipeline_ops)
        self._resized_axes = "CHW" if needs_planes else "HWC"
        for number, op in enumerate(pipeline_ops, 1):
            label = f"step {number}, {type(op).__name__}"
            try:
                self._add(op, label)
            except NotRenderableError as error:
                raise PipelineError(f"{label} cannot be exported to ONNX: {error}") from None

    @property
    def known(self) -> ImageSpec:
        """The result's spec, with None for a side that depends on the image."""
        sides: Any = tuple(None if isinstance(side, Value) else side for side in self.spec.size)
        return self.spec.sized(sides)

    def require(self, axis: str, length: int, message: str) -> None:
        """Stop any run in which the result's axis ``H`` or ``W`` has another length."""
        field = "height" if axis == "H" else "width"
        self._fail_if(getattr(self.spec, field) != length, message)
        self.spec = self.spec._replace(**{field: length})  # type: ignore[arg-type]

    def result(self) -> Value:
        axes = self.spec.axes if "C" in self.spec.axes else "C" + self.spec.axes
        # A product comes after the Reshape, which would copy the floats to a graph's output.
        if factors := pixels.as_product(self._pending, self._pending_spec):
            self._pending = []
        value = self._flushed().transposed(axes).reshaped(1, *self.spec.shape)
        if factors:
            value = pixels.multiplied(value, *factors, self._is_empty)
        return value.astype(self.spec.dtype)

    def _add(self, op: ops.Op, label: str) -> None:
        if region_kinds(op) or category_of(op) is Category.SPLIT:
            raise NotRenderableError("the graph gives one result for one whole image")
        if (rule := formula_of(op)) and not SIZE_RULES[rule].exportable:
            raise NotRenderableError(f"the size rule {rule!r} is not supported")
        if per_image_count(op):
            raise NotRenderableError("the graph takes one image, so give one value for PerImage")
        tree = paths.explore(self._graph, lambda: list(map(_as_action, steps_of(op, self.spec))))
        for message, condition in paths.errors(tree).items():
            self._fail_if(condition, f"{label}: {message}")
        for action in paths.in_sequence(tree):
            self._add_step(_as_step(action), action.condition)
        height, width = self.known.size
        if problem := size_error(height or 1, width or 1):
            raise PipelineError(f"{label}: {problem.reason}", hint=problem.hint)

    def _fail_if(self, condition: Value | bool, message: str) -> None:
        if isinstance(condition, Value):
            checked = self._graph.checked(self._pixels.value, condition, message)
            self._pixels = self._pixels.with_value(checked)
        elif condition:
            raise PipelineError(message)

    def _add_step(self, step: Step, condition: Value | bool) -> None:
        if isinstance(condition, Value) and isinstance(step, Reframe):
            sides = zip(step.rect, Rect(0, 0, *self.spec.size), strict=True)
            rect: Any = [self._graph.where(condition, given, whole) for given, whole in sides]
            step, condition = replace(step, rect=Rect(*rect)), True
        if condition is not True:
            if not isinstance(step, Mix):
                raise NotRenderableError("its steps depend on the image's size")
            self._pixels = self._mixed_if(step, condition)
        elif isinstance(step, ValueStep):
            if not self._pending:
                self._pending_spec = self.spec
            self._pending.append(step)
        elif not isinstance(step, steps.Relabel):
            self._add_pixel_step(step)
        self.spec = step.result(self.spec)

    def _add_pixel_step(self, step: Step) -> None:
        if self._pending:
            self._flushed()
        match step:
            case steps.Select(channels):
                earlier = self._channels
                self._channels = tuple(earlier[c] for c in channels) if earlier else channels
            case Resample():
                self._finish_resize()
                if mixes_channels(step):
                    self._flushed()
                self._resize = step, self.spec
            case Reframe():
                self._reframe(step)
            case Mix():
                self._pixels = pixels.mixed(self._flushed(), step, self.spec.channels)
            case steps.Reorient(orientation):
                self._pixels = pixels.reoriented(self._flushed(), orientation)

    def _reframe(self, step: Reframe) -> None:
        g, rect, spec = self._graph, step.rect, self.spec
        if self._resize is not None:
            top, left = g.clip(rect.top, 0, spec.height - 1), g.clip(rect.left, 0, spec.width - 1)
            height = g.clip(rect.top + rect.height, top + 1, spec.height) - top
            width = g.clip(rect.left + rect.width, left + 1, spec.width) - left
            kept: Any = top, left, height, width
            self._finish_resize(Rect(*kept))
            rect = Rect(rect.top - kept[0], rect.left - kept[1], *rect.size)
            spec = spec.sized(kept[2:])
        if len(set(step.fill)) > 1:
            self._flushed()
        self._pixels = pixels.reframed(self._pixels, rect, step.fill, spec)

    def _finish_resize(self, rect: Rect | None = None) -> None:
        if self._resize is not None:
            (step, spec), self._resize = self._resize, None
            rect = rect or Rect(0, 0, *step.size)
            self._pixels = resampled(self._pixels, step, spec, rect, self._resized_axes)

    def _mixed_if(self, step: Mix, condition: Value | bool) -> Pixels:
        """Pillow premultiplies alpha only if the size changes."""
        image = self._flushed()

        def mix() -> Value:
            return pixels.mixed(image, step, self.spec.channels).transposed(image.axes)

        return image.with_value(self._graph.choose(condition, mix, lambda: image.value))

    def _flushed(self) -> Pixels:
        self._finish_resize()
        if self._channels is not None:
            self._pixels, self._channels = self._pixels.take("C", self._channels), None
        self._pixels = pixels.apply_value_steps(self._pixels, self._pending, self._pending_spec)
        self._pending = []
        return self._pixels


def _as_action(step: Step) -> Action[Step]:
    """Separate a step from its sizes, which differ from path to path."""
    match step:
        case Resample():
            return Action(replace(step, size=(0, 0)), step.size)
        case Reframe():
            return Action(replace(step, rect=Rect(0, 0, 0, 0)), step.rect)
        case steps.Select() | Mix() | steps.Relabel() | steps.Reorient():
            return Action(step)
        case steps.Rescale() | steps.Lookup() | steps.Round(ties_away=False):
            return Action(step)
    raise NotRenderableError("filters and warps are not supported")


def _as_step(action: Action[Step]) -> Step:
    match action.kind:
        case Resample():
            return replace(action.kind, size=(action.numbers[0], action.numbers[1]))
        case Reframe():
            return replace(action.kind, rect=Rect(*action.numbers))
    return action.kind
