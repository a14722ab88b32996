"""Binds the stages of one row's plan to the memory that they read and write, in order."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from samepix.core.dtypes import ITEMSIZE
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import maximum, minimum
from samepix.core.views import View, dense_strides
from samepix.core.yuv import Planes
from samepix.ops.steps import Remap, Resample, Stencil
from samepix.plan import Plan
from samepix.plan.stage import Stage
from samepix.plan.tiling import CutPlan, ImagePlan

_ALIGNMENT = 64


class Task(NamedTuple):
    """One image or the frames of a clip, and where the results go.

    Views are NHWC, or for volumes NHWCD. A target of blocks has two more axes.
    """

    plan: Plan
    planes: Planes
    target: View


class Placed(NamedTuple):
    """A stage with its memory. It may run once all stages of lower levels have."""

    stage: Stage
    planes: Planes
    target: View
    level: int


class Intermediates:
    """Lays out one row's intermediate images, starting at ``base``. It owns their views."""

    def __init__(self, base: int, place: str) -> None:
        self._base, self._place = base, place
        self.nbytes = 0

    def views(self, specs: Sequence[ImageSpec], images: int) -> list[View]:
        """Return memory for a chain of results. Each is read only to make the next."""
        views = [dense_view(spec, images, self._place) for spec in specs]
        addresses = []
        for first in range(min(len(views), 2)):
            addresses.append(self._base + self.nbytes)
            nbytes = maximum(*[view.nbytes for view in views[first::2]])
            self.nbytes += (nbytes + _ALIGNMENT - 1) & -_ALIGNMENT
        return [v._replace(address=addresses[i % 2], owner=self) for i, v in enumerate(views)]


def dense_view(spec: ImageSpec, images: int, place: str) -> View:
    axes = "DHWC" if spec.stacked else "HWC"
    shape = (images, *spec._replace(axes=axes).shape)
    view = View(0, shape, dense_strides(shape, spec.dtype), spec.dtype, place, None).as_nhwc(axes)
    return view.restrided(0, view.shape[:5], view.strides[:5])


def tasks_of(
    plan: ImagePlan, planes: Planes, target: View, memory_for: Callable[[ImageSpec], View]
) -> list[list[Task]]:
    """Return a row's tasks in phases. ``memory_for`` gives NHWC memory for what its tiles share."""
    if isinstance(plan, Plan):
        task = Task(plan, planes, target.as_nhwc(plan.result.axes))
        return [[_by_frame(task) if plan.stacked else task]]
    if plan.shared is None:
        return [list(_of_pieces(plan, planes, target))]
    shared = memory_for(plan.shared.result)
    return [[Task(plan.shared, planes, shared)], list(_of_pieces(plan, (shared,), target))]


def placed_stages(
    plan: ImagePlan,
    planes: Planes,
    target: View,
    between: Intermediates,
    stages_of: Callable[[Plan], Sequence[Stage]],
) -> list[Placed]:
    placed: list[Placed] = []
    for phase in tasks_of(plan, planes, target, lambda spec: between.views([spec], 1)[0]):
        first_level = placed[-1].level + 1 if placed else 0
        for own_plan, source, result in phase:
            stages = stages_of(own_plan)
            results = between.views([stage.result for stage in stages[:-1]], result.shape[0])
            for level, (stage, view) in enumerate(zip(stages, [*results, result], strict=True)):
                placed.append(Placed(stage, source, view, first_level + level))
                source = (view,)
    return placed


def cost_of(plan: ImagePlan) -> int:
    """Return roughly how many values a row's resizes, warps and filters read."""
    cost = 0
    for step, before, after, _ in (applied for each in plan.cases for applied in each.steps):
        rows, columns = before.size
        if isinstance(step, Remap):
            rows, columns = 2 * after.height, 2 * after.width
        elif isinstance(step, Resample):
            if not step.method.antialias and step.method.filter != "area":
                rows = minimum(rows, 2 * after.height)
        elif not isinstance(step, Stencil):
            continue
        cost += rows * columns * before.channels * before.depth * before.frames
    return cost


def _by_frame(task: Task) -> Task:
    """Treat a clip as a batch, since its frames are independent."""

    def frames(view: View) -> View:
        shape, strides = ((values[5], *values[1:5]) for values in (view.shape, view.strides))
        return view.restrided(0, shape, strides)

    return Task(task.plan, (frames(task.planes[0]),), frames(task.target))


def _of_pieces(plan: CutPlan, image: Planes, target: View) -> Iterator[Task]:
    for piece, start, end in zip(plan.pieces, plan.starts, plan.starts[1:], strict=False):
        rows = target.rows(start, end - start)
        if piece.plan.blocks is None:
            yield Task(piece.plan, image, rows.as_nhwc(plan.block.axes))
        elif piece.plan.stacked:
            yield from _of_frames(piece.plan, image[0], _as_blocks(plan, rows))
        else:
            yield Task(piece.plan, image, _as_blocks(plan, rows))


def _as_blocks(plan: CutPlan, rows: View) -> View:
    """View rows with the axes: frame group, a block's H, W and C, block, frame within a block."""
    count, strides = rows.shape[0] // plan.groups, rows.strides[1:]
    if plan.patches is not None:
        step = strides[0] // ITEMSIZE[plan.dtype]
        strides = tuple([step * each for each in dense_strides(plan.block.shape, plan.dtype)])
    view = rows.restrided(
        0,
        (plan.groups, count, *plan.block.shape),
        (count * rows.strides[0], rows.strides[0], *strides),
    )
    return view.as_nhwc("D" + plan.block.axes)


def _of_frames(plan: Plan, clip: View, blocks: View) -> Iterator[Task]:
    """Yield a task for each frame slot of a patch. The last frame fills the remaining slots."""
    frames, together = clip.shape[5], blocks.shape[5]

    def task(first: int, count: int, group: int, place: int) -> Task:
        source = clip.restrided(
            first * clip.strides[5],
            (count, *clip.shape[1:5]),
            (together * clip.strides[5], *clip.strides[1:5]),
        )
        offset = group * blocks.strides[0] + place * blocks.strides[5]
        shape = count, *blocks.shape[1:5], together if frames == 1 else 1
        return Task(plan, (source,), blocks.restrided(offset, shape, blocks.strides))

    for place in range(1 if frames == 1 else together):
        count = (frames - place + together - 1) // together
        if count:
            yield task(place, count, 0, place)
        if count < blocks.shape[0]:
            yield task(frames - 1, 1, count, place)
