"""One call of a stand-in: it runs the pipeline straight into the arrays that are returned."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from samepix.core.geometry import Size
from samepix.core.views import HOST, View
from samepix.dropin.transformers.allocation import OutputAllocator
from samepix.errors import InputError
from samepix.io.inputs import gather
from samepix.io.source import HELD_BYTES, Source
from samepix.ops import Pad, Resize
from samepix.pipeline import Pipeline, planner_of, read_options_of
from samepix.pipeline.call import call
from samepix.pipeline.planning import Planned, Planner
from samepix.pipeline.traces import RowTraces
from samepix.runtime.fork_safety import lazy
from samepix.tensor import result_view

Item = TypeVar("Item")


class ProcessorCall:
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
        memory: OutputAllocator,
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
    def _planned(self) -> list[tuple[list[Source], Planned]]:
        """For each run."""
        found = []
        for pipeline, indices in self._runs:
            images = [self.images[index] for index in indices]
            sources = gather(images, read_options_of(pipeline), HELD_BYTES)
            found.append((sources, planner_of(pipeline).planned(sources)))
        return found

    def _for_each(self, function: Callable[[list[Source], Planned], Iterable[Item]]) -> list[Item]:
        """Put what a function gives for each run's images into the order of the call."""
        if len(self._runs) == 1:
            return list(function(*self._planned[0]))
        items: dict[int, Item] = {}
        for (_, indices), run in zip(self._runs, self._planned, strict=True):
            items.update(zip(indices, function(*run), strict=True))
        return [items[index] for index in range(len(items))]

    @lazy
    def plans(self) -> list[RowTraces]:
        return self._for_each(
            lambda _, run: [RowTraces(run.rows, i) for i in range(run.rows.count)]
        )

    @lazy
    def _blocks(self) -> list[View]:
        """The shape and type of each image's rows."""
        return self._for_each(
            lambda _, run: [run.rows.target(i, 0, HOST, None) for i in range(run.rows.count)]
        )

    @property
    def counts(self) -> list[int]:
        """Of each image's rows."""
        return [block.shape[0] for block in self._blocks]

    @property
    def source_sizes(self) -> list[Size]:
        return self._for_each(lambda sources, _: [source.spec.size for source in sources])

    @property
    def resized_sizes(self) -> list[Size]:
        ops = self._pipeline.ops
        return self._sizes_after(max([n for n, x in enumerate(ops, 1) if type(x) is Resize] or [0]))

    def _sizes_after(self, steps: int) -> list[Size]:
        """Images that were set apart have no such sizes."""
        rows = _first_steps(planner_of(self._pipeline), steps).planned(self._planned[0][0]).rows
        return [rows.result(index).size for index in range(rows.count)]

    @lazy
    def padding(self) -> Pad | None:
        """The op that brings the images to one size, if there is one."""
        pads = [op for op in self._pipeline.ops if isinstance(op, Pad)]
        return next((pad for pad in pads if pad.size or pad.to_largest), None)

    @property
    def unpadded_sizes(self) -> list[Size]:
        if self.padding is None:
            return [plan.result.size for plan in self.plans]
        return self._sizes_after(self._pipeline.ops.index(self.padding))

    @property
    def _are_alike(self) -> bool:
        return len({block.shape[1:] for block in self._blocks}) == 1

    def rows(self) -> Any:
        """All rows as one array, or if they differ in shape, a list of them."""
        if self.padding is not None and self.padding.size:
            self._check_fit(self.padding.size)
        sources, planned = self._planned[0]
        if len(self._runs) == 1 and not self.memory.on_card and not planned.rows.totals.differences:
            batch = call(sources, planned, self.memory.device, None, None)  # no `out` to check
            return self.memory.from_view(result_view(batch))
        if not self._are_alike:
            blocks = [self.memory.empty(block.shape, block.dtype) for block in self._blocks]
            self._run(blocks)
            return [row for block in blocks for row in block]
        first = self._blocks[0]
        whole = self.memory.empty((sum(self.counts), *first.shape[1:]), first.dtype)
        if len(self._runs) == 1:
            call(sources, planned, self.memory.device, whole, self.memory.stream)
        else:
            self._run(split(whole, self.counts))
        return whole

    def slots(self, groups: Sequence[int], length: int | None = None) -> Any:
        """For each group of so many images, their rows and then zeros, up to ``length`` rows."""
        first = self._blocks[0]
        if self.padding is None and not self._are_alike:
            raise InputError("the images give rows of different shapes, which cannot be one array")
        grouped = split(self.counts, groups)
        longest = max(map(sum, grouped))
        if length is not None and longest > length:
            index = self.counts.index(longest)
            raise InputError(
                f"image {index} has {longest:,} patches, and there is room for {length:,}"
            )
        whole = self.memory.empty((len(groups), length or longest, *first.shape[1:]), first.dtype)
        blocks = []
        for slot, counts in zip(self.memory.for_slicing(whole), grouped, strict=True):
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
        for (_, indices), (sources, planned) in zip(self._runs, self._planned, strict=True):
            out = [blocks[i] if planned.cuts else blocks[i][0] for i in indices]
            call(sources, planned, self.memory.device, out, self.memory.stream)


def split(items: Any, counts: Sequence[int]) -> list[Any]:
    """Consecutive slices of these lengths."""
    return [items[start:end] for start, end in pairwise([0, *accumulate(counts)])]


@lru_cache(maxsize=64)
def _first_steps(planner: Planner, count: int) -> Planner:
    return Planner(planner.ops[:count])
