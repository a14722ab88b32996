"""One call of an accelerated processor. The pipeline writes directly to the returned arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import PIL.Image

from samepix.core.geometry import Size
from samepix.core.views import HOST, View
from samepix.dropin.allocation import OutputAllocator
from samepix.dropin.transformers.inputs import InputOptions, Inputs
from samepix.dropin.transformers.pipelines import CallSettings
from samepix.errors import InputError
from samepix.image import Image, spec_of
from samepix.importers.transformers.quirks import Quirks
from samepix.io.inputs import gather
from samepix.io.source import HELD_BYTES, Source
from samepix.ops import Resize
from samepix.pipeline import Pipeline, planner_of, read_options_of
from samepix.pipeline.call import device_for, run_rows
from samepix.pipeline.outputs import Reserved
from samepix.pipeline.planning import Planned, Planner
from samepix.pipeline.traces import RowTraces
from samepix.runtime.fork_safety import lazy
from samepix.tensor import array_view

Item = TypeVar("Item")


class ProcessorCall:
    """The images of a call in one flat list, with methods that compute and arrange their rows.

    Args:
        dtype: The type that the pixels are cast to.
        changes: The settings in which this part of a call differs from the whole.

    Attributes:
        prompts: How many images each prompt has, for a class that keeps them apart.
    """

    def __init__(
        self,
        inputs: Inputs,
        settings: CallSettings,
        quirks: Quirks,
        allocator: OutputAllocator,
        dtype: str | None,
        changes: Mapping[str, Any] = {},
    ) -> None:
        self.inputs, self.prompts, self._changes = inputs, inputs.prompts, dict(changes)
        self.quirks, self.allocator, self.on_pillow = quirks, allocator, settings.kind.on_pillow
        self.settings = {**settings.values, **changes} if changes else settings.values
        self._all_settings, self._dtype, self.built = settings, dtype, settings.built
        found = settings.pipeline(quirks, dtype, changes)
        self._pipeline, self.bound, self.padding = found.pipeline, found.bound, found.padding
        unconverted = found.unconverted
        layout = self.settings.get("input_data_format")
        options = InputOptions(not unconverted, self.on_pillow, layout, unconverted, quirks)
        self.images = options.adapted(inputs.items)
        self._groups: list[tuple[Pipeline, Sequence[int]]] = [
            (self._pipeline, range(len(self.images)))
        ]

    def part(
        self, changes: Mapping[str, Any], indices: Sequence[int] | None = None
    ) -> "ProcessorCall":
        """Return a call with other settings, of some of the images or by default of all."""
        items = self.inputs.items
        return self.with_items(items if indices is None else [items[n] for n in indices], changes)

    def with_arrays(self, arrays: list[Any], changes: Mapping[str, Any]) -> "ProcessorCall":
        """Return a call whose images are replaced by these HWC arrays."""
        return self.with_items([Image(array, "rgb") for array in arrays], changes)

    def with_items(self, items: list[Any], changes: Mapping[str, Any]) -> "ProcessorCall":
        """Return a call whose images are replaced by these."""
        inputs, settings = self.inputs._replace(items=items), self._all_settings
        return ProcessorCall(inputs, settings, self.quirks, self.allocator, self._dtype, changes)

    def on_host(
        self, changes: Mapping[str, Any], items: list[Any] | None = None
    ) -> "ProcessorCall":
        """Return a call that gives NumPy arrays without a cast, of other images if given."""
        inputs = self.inputs if items is None else self.inputs._replace(items=items)
        allocator = OutputAllocator("cpu", False)
        return ProcessorCall(inputs, self._all_settings, self.quirks, allocator, None, changes)

    def override(self, indices: Sequence[int], changes: Mapping[str, Any]) -> None:
        """Change the settings of some images. Call this before anything is planned or run."""
        if indices:
            changed = self._all_settings.pipeline(
                self.quirks, self._dtype, {**self._changes, **changes}
            )
            groups = [(x, [n for n in members if n not in indices]) for x, members in self._groups]
            groups.append((changed.pipeline, list(indices)))
            self._groups = [(pipeline, members) for pipeline, members in groups if members]

    @lazy
    def input_sizes(self) -> list[Size]:
        """The size of each image, without planning it."""
        return [
            (each.height, each.width) if isinstance(each, PIL.Image.Image) else spec_of(each).size
            for each in self.images
        ]

    @lazy
    def _planned(self) -> list[tuple[list[Source], Planned]]:
        """The sources and the measured rows of each group of images."""
        planned = []
        for pipeline, indices in self._groups:
            images = [self.images[index] for index in indices]
            sources = gather(images, read_options_of(pipeline), HELD_BYTES)
            planned.append((sources, planner_of(pipeline).planned(sources)))
        return planned

    def _for_each(self, function: Callable[[list[Source], Planned], Iterable[Item]]) -> list[Item]:
        """Apply a function to each group, and return its items in the order of the images."""
        if len(self._groups) == 1:
            return list(function(*self._planned[0]))
        items: dict[int, Item] = {}
        for (_, indices), group in zip(self._groups, self._planned, strict=True):
            items.update(zip(indices, function(*group), strict=True))
        return [items[index] for index in range(len(items))]

    @lazy
    def plans(self) -> list[RowTraces]:
        return self._for_each(
            lambda _, group: [RowTraces(group.rows, i) for i in range(group.rows.count)]
        )

    @lazy
    def _targets(self) -> list[View]:
        """The shape and dtype of each image's rows."""
        return self._for_each(
            lambda _, group: [group.rows.target(i, 0, HOST, None) for i in range(group.rows.count)]
        )

    @property
    def counts(self) -> list[int]:
        """The number of rows of each image."""
        return [target.shape[0] for target in self._targets]

    @property
    def source_sizes(self) -> list[Size]:
        return self._for_each(lambda sources, _: [source.spec.size for source in sources])

    @property
    def resized_sizes(self) -> list[Size]:
        resizes = [n for n, op in enumerate(self._pipeline.ops, 1) if type(op) is Resize]
        return self._sizes_after(max(resizes, default=0))

    def _sizes_after(self, steps: int) -> list[Size]:
        """Return each image's size after so many ops. It does not support `override`."""
        rows = _first_steps(planner_of(self._pipeline), steps).planned(self._planned[0][0]).rows
        return [rows.result(index).size for index in range(rows.count)]

    @property
    def unpadded_sizes(self) -> list[Size]:
        if self.padding is None:
            return [plan.result.size for plan in self.plans]
        return self._sizes_after(self._pipeline.ops.index(self.padding))

    @property
    def _same_shape(self) -> bool:
        return len({target.shape[1:] for target in self._targets}) == 1

    @property
    def _is_one_array(self) -> bool:
        return len(self._groups) == 1 and not self._planned[0][1].rows.totals.differences

    def empty(self, *leading: int) -> Any:
        """Return an uninitialized array of rows, with these axes before those of a row."""
        first = self._targets[0]
        return self.allocator.empty((*leading, *first.shape[1:]), first.dtype)

    def rows(self, may_exceed_padding: bool = False) -> Any:
        """Return all rows as one array, or as a list if they differ in shape."""
        if self.padding is not None and self.padding.size and not may_exceed_padding:
            self._check_fit(self.padding.size)
        sources, planned = self._planned[0]
        is_one_array = self._is_one_array
        if is_one_array and not self.allocator.on_gpu:
            view = self._run_rows(sources, planned, None)
            assert isinstance(view, View)
            return self.allocator.from_view(view)
        if not self._same_shape:
            targets = [self.allocator.empty(target.shape, target.dtype) for target in self._targets]
            self.run(targets)
            return [row for target in targets for row in target]
        array = self.empty(sum(self.counts))
        if is_one_array:
            self._run_rows(sources, planned, array)
        else:
            self.run(split(array, self.counts))
        return array

    def regions(self, regions: Sequence[Any]) -> Any:
        """Return one array with a row for each of each image's regions."""
        sources = gather(self.images, read_options_of(self._pipeline), HELD_BYTES)
        planned = planner_of(self._pipeline).planned(sources, regions)
        first = planned.rows.target(0, 0, HOST, None)
        array = self.allocator.empty((planned.rows.count, *first.shape[1:]), first.dtype)
        self._run_rows(sources, planned, array)
        return array

    def padded_rows(self, groups: Sequence[int], length: int | None = None) -> Any:
        """Return the rows of each group of images, padded with zeros to ``length`` rows."""
        if self.padding is None and not self._same_shape:
            raise InputError("the images' rows differ in shape, so they cannot be one array")
        grouped = split(self.counts, groups)
        longest = max(map(sum, grouped))
        if length is not None and longest > length:
            index = self.counts.index(longest)
            raise InputError(f"image {index} has {longest:,} patches, but the limit is {length:,}")
        array = self.empty(len(groups), length or longest)
        if len(groups) == 1 and self._is_one_array and not self.allocator.on_gpu:
            if length:
                array[0, longest:] = 0
            self._run_rows(*self._planned[0], Reserved(array_view(array)))
            return array
        targets = []
        for slot, counts in zip(self.allocator.for_slicing(array), grouped, strict=True):
            targets += split(slot, counts)
            slot[sum(counts) :] = 0
        self.run(targets)
        return array

    def nested(self, rows: Any, counts: Sequence[int]) -> Any:
        """Return groups of rows, as one array if they are alike."""
        if len(set(counts)) == 1 and not isinstance(rows, list):
            return rows.reshape(len(counts), counts[0], *rows.shape[1:])
        return split(rows, counts)

    def _check_fit(self, size: object) -> None:
        for index, plan in enumerate(self.plans):
            if plan.result.size != size:
                height, width = plan.result.size
                raise InputError(f"image {index} is {height}x{width}, larger than pad_size={size}")

    def run(self, targets: Sequence[Any]) -> None:
        """Write each image's rows to its target."""
        for (_, indices), (sources, planned) in zip(self._groups, self._planned, strict=True):
            out = [targets[i] if planned.cuts else targets[i][0] for i in indices]
            self._run_rows(sources, planned, out)

    def _run_rows(self, sources: list[Source], planned: Planned, out: Any) -> Any:
        device = device_for(sources, self.allocator.device)
        return run_rows(sources, planned, device, out, self.allocator.stream)


def split(items: Any, counts: Sequence[int]) -> list[Any]:
    """Return consecutive slices with these lengths."""
    return [items[start:end] for start, end in pairwise([0, *accumulate(counts)])]


@lru_cache(maxsize=64)
def _first_steps(planner: Planner, count: int) -> Planner:
    return Planner(planner.ops[:count])
