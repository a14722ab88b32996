"""`Pipeline.explain`: describes what a pipeline will do, without running it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from samepix.arithmetic.resize.taps import Pass
from samepix.core.device_traits import traits_of
from samepix.core.geometry import UPRIGHT, Orientation, Size
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.core.views import HOST
from samepix.core.yuv import yuv_rule
from samepix.devices import canonical_name
from samepix.errors import PipelineError
from samepix.image import FrameInfo
from samepix.io.inputs import gather
from samepix.io.source import ReadOptions, Source
from samepix.kernels.bind.variant import variants
from samepix.ops import Op, Patchify, Tile
from samepix.ops.interface import contract, describe, for_image
from samepix.ops.lowering import Lowering
from samepix.ops.steps import ColorStep, Lookup, Mix, Remap, Round, Select, Stencil, ValueStep
from samepix.pipeline.clips import has_clips
from samepix.pipeline.planning import Planner
from samepix.plan import Plan
from samepix.plan.stage import Core, Stage
from samepix.plan.tiling import CutPlan, ImagePlan
from samepix.replay.rows import Rows

_EXAMPLE = Source(ImageSpec(480, 640, 3, format="rgb"), 1)


@dataclass(frozen=True)
class ExplainedStep:
    op: str
    result: str | None = None
    contract: str | None = None


@dataclass(frozen=True)
class ExplainedStage:
    load: str
    core: str
    store: str


@dataclass(frozen=True)
class Explanation:
    device: str
    input: str
    steps: list[ExplainedStep]
    stages: list[ExplainedStage]  # of the first image
    launches: int | None  # on a GPU, for all the images
    summary: str
    assumed: tuple[str, ...]
    decoder: str | None = None  # of the first image, if it is a JPEG
    color: str | None = None  # how YUV or a video frame is converted

    def __str__(self) -> str:
        lines = [f"input: {self.input}"]
        lines += [f"decoder: {self.decoder}"] if self.decoder else []
        lines += [f"color: {self.color}"] if self.color else []
        for number, step in enumerate(self.steps, 1):
            lines.append(f"{number}. {step.op}")
            lines += [f"     -> {step.result}; {step.contract}"] if step.result else []
        lines += [f"assumed: {default}" for default in self.assumed]
        for number, stage in enumerate(self.stages, 1):
            lines += [f"kernel {number} of {len(self.stages)}:"]
            lines += [f"  {part:<5} {text}" for part, text in vars(stage).items()]
        return "\n".join([*lines, self.summary])


def explanation(
    planner: Planner, reading: ReadOptions, images: Any, device: str | None, regions: Any = None
) -> Explanation:
    sources = [_EXAMPLE] if images is None else gather(images, reading)
    places = [source.place for source in sources]
    name = canonical_name(device or next((place for place in places if place != HOST), HOST))
    try:
        planned = planner.planned(sources, regions)
    except PipelineError as error:
        if images is not None:
            raise
        steps = [ExplainedStep(describe(op)) for op in planner.ops]
        advice = f"Give an image to see shapes and kernels. The example does not fit: {error}"
        return Explanation(name, "none", steps, [], None, advice, planner.assumed)
    rows, count = planned.rows, planned.bounds[-1]
    first = rows.values(0).plan
    plan, own = first.row(0), first.cases
    described = (
        f"{plan.source}{_orientation(plan.source.orientation, ', stored so that it must be')}"
    )
    described += " (an example; give an image to see its own)" if images is None else ""
    described += f" (the first of {count})" if count > 1 else ""
    traits = traits_of(name)
    fused = [s for each in own for s in (each.uniform_stages if traits.is_gpu else each.cpu_stages)]
    stages = [] if traits.is_reference else [_stage(stage) for stage in fused]
    launches = _launches(rows) if traits.is_gpu else None
    shared = first.shared if isinstance(first, CutPlan) else None
    summary = _summary(name, own, shared, launches)
    steps = _steps([for_image(op, 0) for op in planner.ops], plan, name, first)
    file = sources[0].window_decoder
    decoder = None if file is None else file.describe_decoder()
    color = _color(sources[0], reading.yuv)
    if has_clips(sources):
        summary += (
            " For a list of frames, the final Normalize, Cast, Layout and Patchify take one more."
        )
    return Explanation(
        name, described, steps, stages, launches, summary, planner.assumed, decoder, color
    )


def _color(source: Source, yuv: str | None) -> str | None:
    """Return who converts the first input to RGB, and by which matrix and range."""
    spec, frame = source.spec, source.frame or FrameInfo()
    if frame.converted_from is not None:
        tags = f"; {frame.color_tags}" if frame.was_yuv and frame.color_tags else ""
        return (
            f"FFmpeg converts {frame.converted_from} to RGB on the host, before the kernels{tags}"
        )
    if spec.format not in YUV_FORMATS:
        return None
    rule = yuv_rule(spec, yuv)
    if rule == "opencv":
        return (
            "OpenCV's arithmetic in the kernel; matrix bt601, limited range (always, in cvtColor)"
        )
    origin = "given" if spec.matrix else "assumed"
    tags = f"matrix {spec.matrix or 'bt601'}, {spec.range or 'limited'} range ({origin})"
    arithmetic = "FFmpeg's arithmetic" if rule == "ffmpeg" else "the standard's formula"
    return f"{arithmetic} in the kernel; {frame.color_tags or tags}"


def _steps(ops: Sequence[Op], plan: Lowering, device: str, whole: ImagePlan) -> list[ExplainedStep]:
    specs = {applied.op: applied.after for applied in plan.steps}
    spec, steps, cut = specs.get(None, plan.source), [], ""
    for index, op in enumerate(ops):
        promise = contract(op, spec, device, plan.region)
        spec = specs.get(index, spec)
        cut = {Tile: "tiles", Patchify: "patches"}.get(type(op), cut)
        result = str(spec)
        if cut and isinstance(whole, CutPlan):
            patches = f"{whole.rows} patches of {whole.shape[0]} {spec.dtype} values"
            tiles = len(whole.pieces) if whole.patches else whole.rows
            size = whole.block.size if tiles > len(whole.pieces) else spec.size
            result = patches if cut == "patches" else f"{tiles} tiles of {spec.sized(size)}"
        steps.append(ExplainedStep(describe(op), result, str(promise)))
    return steps


def _launches(rows: Rows) -> int:
    kernels = {
        (depth, variant)
        for index in range(rows.count)
        for plan in rows.values(index).plan.cases
        for depth, stage in enumerate(plan.uniform_stages)
        for variant in variants(stage)
    }
    return len(kernels)


def _summary(device: str, plans: Sequence[Plan], shared: Plan | None, launches: int | None) -> str:
    if traits_of(device).is_reference:
        return "On reference: NumPy runs one step at a time, and nothing is fused."
    stages = [plan.stages if launches is not None else plan.cpu_stages for plan in plans]
    pairs = zip(plans, stages, strict=True)
    kept = [stage for plan, own in pairs for stage in own[: None if plan is shared else -1]]
    between = ", ".join(str(stage.result) for stage in kept)
    memory = f"with {between} in between" if between else "with no intermediate image"
    if launches is None:
        count = sum(map(len, stages))
        passes = "1 pass" if count == 1 else f"{count} passes"
        return f"On {device}: {passes} over each image, {memory}."
    launched = "1 launch" if launches == 1 else f"{launches} launches"
    return f"On {device}: {launched} for the batch, {memory}."


def _orientation(orientation: Orientation, lead: str = ",") -> str:
    if orientation == UPRIGHT:
        return ""
    words = ("transposed", "flipped vertically", "flipped horizontally")
    return f"{lead} " + " and ".join(w for w, done in zip(words, orientation, strict=True) if done)


def _pointwise(steps: Sequence[ColorStep | ValueStep]) -> str:
    def name(step: ColorStep | ValueStep) -> str:
        if isinstance(step, Select):
            return f"channels {list(step.channels)}"
        if isinstance(step, Mix):
            return step.rule.__name__.replace("_", " ")
        if isinstance(step, Lookup):
            return "lookup table"
        return f"cast to {step.dtype}" if isinstance(step, Round) else "normalize"

    return "".join(f", {name(step)}" for step in steps)


def _core(core: Core | None) -> str:
    if isinstance(core, Stencil):
        windows = ["x".join(str(len(taps)) for taps in term.taps) for term in core.terms]
        return f"separable filter of {' + '.join(windows)} taps"
    if isinstance(core, Remap):
        kind = "affine" if len(core.inverse) == 6 else "perspective"
        return "{} {} warp to {}x{}".format(core.filter, kind, *core.size)
    if not isinstance(core, Pass):
        return "copy"
    order = ", vertical pass first" if core.vertical_first else ""
    return "{} resample to {}x{}".format(core.sums.value, *core.size) + order


def _core_size(stage: Stage) -> Size:
    loaded = stage.load_orientation.size(stage.window.size)
    return stage.core.size if isinstance(stage.core, Pass | Remap) else loaded


def _stage(stage: Stage) -> ExplainedStage:
    top, left, height, width = stage.window
    load = f"{stage.source.format or 'plain'} {stage.source.dtype}, {height}x{width}"
    load += f" at ({top}, {left})" if top or left else ""
    if stage.channels != tuple(range(stage.source.channels)):
        load += _pointwise([Select(stage.channels)])
    load += _orientation(stage.load_orientation) + _pointwise(stage.load_color)
    core = _core(stage.core)
    if stage.core is not None and stage.content.size != _core_size(stage):
        core += ", computing only {2}x{3} at ({0}, {1})".format(*stage.content)
    store = _pointwise(stage.store_color + stage.values)
    store += ", pad to {}x{}".format(*stage.canvas.size) if stage.padded else ""
    store += f"{_orientation(stage.store_orientation)}, write {stage.result}"
    if stage.blocks is not None:
        store += " in blocks of {}x{}".format(*stage.blocks.size)
        store += f", {stage.blocks.copies} times each" if stage.blocks.copies > 1 else ""
    return ExplainedStage(load, core, store.removeprefix(", "))
