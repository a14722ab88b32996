"""One call of a stand-in: it runs the pipeline straight into the arrays that are returned."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from samepix.errors import InputError
from samepix.forking import lazy
from samepix.geometry import Size
from samepix.io.inputs import gather
from samepix.io.source import Reading
from samepix.ops import Pad
from samepix.ops.steps import Resample
from samepix.pipeline import Pipeline
from samepix.pipeline.planning import ImagePlan
from samepix.plan import Plan
from samepix.processors.memory import Memory


class Call:
    """The images of a call in one flat list, and ways to lay out their rows.

    Args:
        given: The images as the caller nested them.
        prompts: How many images each prompt has, for a class that keeps them apart.
        pipeline_with: Gives the pipeline for ``settings`` with some changes.
    """

    def __init__(
        self,
        given: Any,
        images: list[Any],
        prompts: list[int],
        settings: Mapping[str, Any],
        memory: Memory,
        pipeline: Pipeline,
        pipeline_with: Callable[[Mapping[str, Any]], Pipeline],
    ) -> None:
        self.given, self.images, self.prompts = given, images, prompts
        self.settings, self.memory = settings, memory
        self._pipeline, self._pipeline_with = pipeline, pipeline_with
        self._runs: list[tuple[Pipeline, Sequence[int]]] = [(pipeline, range(len(images)))]

    def set_apart(self, indices: Sequence[int], changes: Mapping[str, Any]) -> None:
        """Give some images other settings. This comes before all else."""
        if indices:
            others = sorted(set(range(len(self.images))).difference(indices))
            runs = [(self._pipeline, others), (self._pipeline_with(changes), indices)]
            self._runs = [(pipeline, own) for pipeline, own in runs if own]

    @lazy
    def plans(self) -> list[ImagePlan]:
        plans: dict[int, ImagePlan] = {}
        for pipeline, indices in self._runs:
            sources = gather([self.images[index] for index in indices], Reading(orient=False))
            plans.update(zip(indices, pipeline._planner.plans(sources), strict=True))
        return [plans[index] for index in range(len(plans))]

    @property
    def counts(self) -> list[int]:
        """Of each image's rows."""
        return [plan.rows for plan in self.plans]

    @property
    def source_sizes(self) -> list[Size]:
        return [plan.source.size for plan in self.plans]

    @property
    def resized_sizes(self) -> list[Size]:
        return [_resized_size(plan) for plan in self.plans]

    @lazy
    def padding(self) -> Pad | None:
        """The op that brings the images to one size, if there is one."""
        pads = [op for op in self._pipeline.ops if isinstance(op, Pad)]
        return next((pad for pad in pads if pad.size or pad.to_largest), None)

    @property
    def unpadded_sizes(self) -> list[Size]:
        if self.padding is None:
            return [plan.result.size for plan in self.plans]
        place = self._pipeline.ops.index(self.padding)
        steps = [applied for plan in self.plans if isinstance(plan, Plan) for applied in plan.steps]
        return [applied.before.size for applied in steps if applied.op == place]

    def rows(self) -> Any:
        """All rows as one array, or if they differ in shape, a list of them."""
        first = self.plans[0]
        if self.padding is not None and self.padding.size:
            self._check_fit(self.padding.size)
        if any(plan.shape != first.shape for plan in self.plans):
            blocks = [self.memory.empty((p.rows, *p.shape), p.dtype) for p in self.plans]
            self._run(blocks)
            return [row for block in blocks for row in block]
        whole = self.memory.empty((sum(self.counts), *first.shape), first.dtype)
        self._run(split(whole, self.counts))
        return whole

    def slots(self, groups: Sequence[int], length: int | None = None) -> Any:
        """For each group of so many images, their rows and then zeros, up to ``length`` rows."""
        first = self.plans[0]
        if self.padding is None and any(plan.shape != first.shape for plan in self.plans):
            raise InputError("the images give rows of different shapes, which cannot be one array")
        grouped = split(self.counts, groups)
        longest = max(map(sum, grouped))
        if length is not None and longest > length:
            index = self.counts.index(longest)
            raise InputError(
                f"image {index} has {longest:,} patches, and there is room for {length:,}"
            )
        whole = self.memory.empty((len(groups), length or longest, *first.shape), first.dtype)
        blocks = []
        for slot, counts in zip(whole, grouped, strict=True):
            blocks += split(slot, counts)
            slot[sum(counts) :] = 0
        self._run(blocks)
        return whole

    def listed(self, whole: Any) -> Any:
        """An array where the original has a list, which ``return_tensors`` stacks."""
        return whole if self.settings.get("return_tensors") else list(whole)

    def nested(self, rows: Any, counts: Sequence[int], lists: bool = False) -> Any:
        """`listed` for groups of rows. With ``lists``, the original has each as a list too."""
        is_even = len(set(counts)) == 1 and not isinstance(rows, list)
        if is_even and self.settings.get("return_tensors"):
            return rows.reshape(len(counts), counts[0], *rows.shape[1:])
        return [list(group) if lists else group for group in split(rows, counts)]

    def _check_fit(self, frame: object) -> None:
        for index, plan in enumerate(self.plans):
            if plan.result.size != frame:
                height, width = self.unpadded_sizes[index]
                raise InputError(f"image {index} is {height}x{width} here, over pad_size={frame}")

    def _run(self, blocks: Sequence[Any]) -> None:
        for pipeline, indices in self._runs:
            pipeline(
                [self.images[index] for index in indices],
                device=self.memory.device,
                out=[blocks[i] if pipeline._planner.cuts else blocks[i][0] for i in indices],
                stream=self.memory.stream,
            )


def split(items: Any, counts: Sequence[int]) -> list[Any]:
    """Consecutive slices of these lengths."""
    return [items[start:end] for start, end in pairwise([0, *accumulate(counts)])]


def _resized_size(plan: ImagePlan) -> Size:
    steps = plan.steps if isinstance(plan, Plan) else []
    resized = [applied.after.size for applied in steps if isinstance(applied.step, Resample)]
    return resized[-1] if resized else plan.source.size
